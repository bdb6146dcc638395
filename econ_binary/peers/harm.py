"""A finding of the audit: its cause, the size of its harm, and the line that mends it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from econ_binary.numerics.distributions import critical_value
from econ_binary.peers.pair import Pair
from econ_binary.peers.reading import has_errors, their_df
from econ_binary.report.numbers import decimal
from econ_binary.results.inference import InferenceResult

# Harm is how far an end of the 95% interval is from where it belongs, in right standard errors.
NOTABLE = 0.2  # a standard error that is a tenth off does this much
UNSEEN = 0.02  # no reader of a table would see this much
RUINOUS = np.inf
OURS = "eb.from_statsmodels(fit)"


class Printed(NamedTuple):
    """An estimate as a reader sees it."""

    estimate: float
    std_error: float
    df: int | None = None

    @property
    def half_width(self) -> float:
        return critical_value(0.05, self.df) * self.std_error


class Harm(NamedTuple):
    """One of their estimates beside the right one."""

    term: str
    theirs: Printed
    right: Printed
    source: str  # of the right one, as in "with a constant"
    quotes_errors: bool = True  # False where ours are not of their kind

    @property
    def shift(self) -> float:
        return abs(self.theirs.estimate - self.right.estimate) / self.right.std_error

    @property
    def size(self) -> float:
        stretch = abs(self.theirs.half_width - self.right.half_width) / self.right.std_error
        return self.shift + float(np.nan_to_num(stretch))

    def __str__(self) -> str:
        theirs, right = self.theirs, self.right
        if theirs.estimate == right.estimate:
            ratio = theirs.half_width / right.half_width
            test = f", with t on {right.df} degrees of freedom," if _matters(theirs, right) else ""
            return (
                f"For `{self.term}` its standard error is {decimal(theirs.std_error)}, and "
                f"{self.source} it is {decimal(right.std_error)}. So{test} the 95% interval is "
                f"{abs(ratio - 1):.0%} too {'short' if ratio < 1 else 'long'}."
            )
        words = [
            decimal(each.estimate)
            + (f" (standard error {decimal(each.std_error)})" if self.quotes_errors else "")
            for each in (theirs, right)
        ]
        return f"For `{self.term}` it gives {words[0]}, and {self.source} it is {words[1]}."


def _matters(theirs: Printed, right: Printed) -> bool:
    """Tell whether the right critical value is noticeably larger than theirs."""
    return critical_value(0.05, right.df) > 1.01 * critical_value(0.05, theirs.df)


def worst(harms: Iterable[Harm]) -> Harm | None:
    measured = (harm for harm in harms if harm.right.std_error > 0 and harm.size > 0)
    return max(measured, key=lambda harm: harm.size, default=None)


def harms_beside(
    pair: Pair, right: InferenceResult[Any], source: str, labels: Mapping[str, str] | None = None
) -> list[Harm]:
    """Set their slopes beside those of a better fit; without any slope, their constant.

    ``labels`` turns the better fit's labels into those of our refit, where they differ.
    """
    fit, keys = pair.fit, pair.res._fit.parameters.keys
    df = their_df(fit)
    std_errors = pair.theirs(fit.bse) if has_errors(fit) else np.full(len(keys), np.nan)
    theirs = zip(keys, pair.labels, pair.theirs(fit.params), std_errors, strict=True)
    params, bse = (values.rename(labels or {}) for values in (right.params, right.bse))
    slopes, constants = list[Harm](), list[Harm]()
    for key, label, estimate, error in theirs:
        if key.label in params and key.role != "cut" and key.identified:
            ours = Printed(params[key.label], bse[key.label], right._covariance.df)
            harm = Harm(label, Printed(estimate, error, df), ours, source, bool(error > 0))
            (slopes if key.term else constants).append(harm)
    return slopes or constants


def harm_beside(pair: Pair, right: InferenceResult[Any], source: str) -> Harm | None:
    return worst(harms_beside(pair, right, source))


def harm_of_errors(pair: Pair, right: InferenceResult[Any], source: str) -> Harm | None:
    """Compare the standard errors alone, wherever their optimiser stopped."""
    return worst(
        harm._replace(theirs=harm.theirs._replace(estimate=harm.right.estimate))
        for harm in harms_beside(pair, right, source)
    )


@dataclass(frozen=True)
class Finding:
    cause: str
    harm: Harm | None = None
    # Code that mends it, in which y and X are the data, model is theirs, and fit is its result.
    line: str = ""
    advice: str = ""  # where no line does it all
    unmeasured: float = 1.0  # the size by which to rank it, if no harm could be measured
    explains: str = ""  # the rows that differ, in a few words
    of_the_model: bool = True  # and not only of what statsmodels prints, so a refit shares it

    @property
    def size(self) -> float:
        return self.harm.size if self.harm and self.unmeasured != RUINOUS else self.unmeasured

    def __str__(self) -> str:
        mend = f"To mend it, write `{self.line}`." if self.line else ""
        if self.line.startswith(OURS):
            mend = f"statsmodels has no line for this, so write `{self.line}`."
        return " ".join(filter(None, [self.cause, str(self.harm or ""), mend, self.advice]))
