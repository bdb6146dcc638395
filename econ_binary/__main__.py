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
    lpm = eb.LPM(formula, voters).fit(cov_type="robust")
    logit = eb.Logit(formula, voters).fit(cov_type="robust")
    probit = eb.Probit(formula, voters).fit(cov_type="robust")
    report = lpm.diagnose()
    print("Who voted for Dole in 1996? (American National Election Study)")
    for call, output in {
        f'res = eb.Logit("{formula}", voters).fit(cov_type="robust")': logit,
        "res.margins()": logit.margins(),
        'eb.table([lpm, res, probit], show="ame")': eb.table([lpm, logit, probit], show="ame"),
        "lpm.diagnose().breusch_pagan": report.breusch_pagan,
        "res.crosscheck()": logit.crosscheck(),
    }.items():
        print(f"\n>>> {call}\n{output}")


if __name__ == "__main__":
    main()
