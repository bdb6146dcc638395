"""McFadden's conditional logit."""

from __future__ import annotations

from econ_binary.estimation.problem import Problem
from econ_binary.models.choice.base import ChoiceModel


class ConditionalLogit(ChoiceModel):
    """P(j is chosen) = exp(v_j) / Σ exp(v_k) over a case's rows, with v = x'β + α_j + z'γ_j.

    The data are long: a row per alternative in each case, in any order. The outcome marks the
    chosen row. The intercept gives the constants α; ``- 1`` leaves them out. A case with a
    missing value is dropped whole. The options of every `Model` apply too.

    Parameters
    ----------
    case, alternative : str
        The columns that name the chooser and the alternative.
    case_vars : str, optional
        A one-sided formula of the chooser's own columns z, which get a slope per alternative.
    base : optional
        The alternative whose α and γ are zero; by default the first.

    Examples
    --------
    >>> roles = {"case": "individual", "alternative": "mode"}
    >>> fit = eb.ConditionalLogit("choice ~ gc + ttme", travel, **roles).fit()
    >>> fit.nobs
    210
    """

    def _problem(self) -> Problem:
        return self._logit()
