"""A short tour, on data that statsmodels bundles: ``python -m econ_binary``."""

from __future__ import annotations

import io
import sys

import econ_binary as eb


def main() -> None:
    from statsmodels.datasets import anes96

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    voters = anes96.load_pandas().data
    formula = "vote ~ selfLR + age + I(age**2) + educ + income"
    lpm = eb.LPM(formula, voters).fit()
    logit = eb.Logit(formula, voters).fit()
    probit = eb.Probit(formula, voters).fit()
    print("Who voted for Dole in 1996? (American National Election Study)")
    print(
        "vote is 1 for Dole and 0 for Clinton. selfLR runs from 1 (very liberal) to 7 (very\n"
        "conservative). age is in years; educ (1 to 7) and income (1 to 24) are ranked groups."
    )
    for call, output in {
        f'lpm = eb.LPM("{formula}", voters).fit()\n>>> lpm.diagnose()': lpm.diagnose(),
        f'res = eb.Logit("{formula}", voters).fit()': logit,
        "res.margins()": logit.margins(),
        'eb.table([lpm, res, probit], show="ame")': eb.table([lpm, logit, probit], show="ame"),
        "res.crosscheck()": logit.crosscheck(),
    }.items():
        print(f"\n>>> {call}\n{output}")


if __name__ == "__main__":
    main()
