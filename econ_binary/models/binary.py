"""Binary models with one index: P(y = 1 | x) = F(x'β)."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Unpack

from econ_binary.errors import DataError, check_choice, warn
from econ_binary.estimation.least_squares import row_sum
from econ_binary.estimation.maximising import Search
from econ_binary.estimation.problem import Fit, Problem
from econ_binary.estimation.separation import Separated
from econ_binary.estimation.single_index import index_problem
from econ_binary.models.base import LikelihoodModel, Shared
from econ_binary.models.firth import Firth
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.linalg import invert_definite
from econ_binary.numerics.links import CLOGLOG, LINKS, LOGIT, PROBIT, Link
from econ_binary.results.binary import BinaryResult, FirthResult


class _OneIndex(LikelihoodModel[BinaryResult]):
    _link: Link
    _result = BinaryResult
    _separation_rules = ("raise", "drop")
    _remedy = (
        'Use FirthLogit, or fit(on_separation="drop") to leave out the variable and those rows.'
    )

    @property
    def _likelihood(self) -> Any:
        return self._link._shape()

    def _problem(self) -> Problem:
        return index_problem(self._sample, Bernoulli(self._link))

    def _estimate(self, search: Search, on_separation: str) -> Fit:
        try:
            return super()._estimate(search, on_separation)
        except Separated as found:
            if on_separation == "raise":
                complete = found.rows == self._sample.rows_used  # so dropping would leave nothing
                remedy = "Leave out what only restates the outcome, or else use FirthLogit."
                raise found.error(remedy if complete else self._remedy) from None
            rest = self._sample.without(found.system.settled, "predicted perfectly")
            if not rest.rows_used or not rest.class_weights.all():
                raise found.error(
                    "Without those rows nothing is left to explain. Use FirthLogit."
                ) from None
            note = (
                f"{found.finding}. Those rows are dropped, with the coefficients that only they "
                "determine."
            )
        warn(note)
        fit = self._replace(_sample=rest)._estimate(replace(search, start=None), on_separation)
        return replace(fit, notes=[note, *fit.notes])


class Logit(_OneIndex):
    """Logistic regression: P = 1 / (1 + exp(−x'β)), by maximum likelihood and with no penalty.

    It has the options of every `Model`: ``event``, the two kinds of weights, and ``offset``.

    Examples
    --------
    >>> fit = eb.Logit("inlf ~ educ + kidslt6", mroz).fit()
    >>> list(fit.params.index)
    ['Intercept', 'educ', 'kidslt6']
    """

    _link = LOGIT


class Probit(_OneIndex):
    """P = Φ(x'β), with the options of every `Model`.

    Examples
    --------
    >>> round(eb.Probit(formula, mroz).fit().llf, 2)
    -401.3
    """

    _link = PROBIT


class CLogLog(_OneIndex):
    """The complementary log-log model, P = 1 − exp(−exp(x'β)), with the options of every `Model`.

    Examples
    --------
    >>> eb.CLogLog(formula, mroz).fit().nobs
    753
    """

    _link = CLOGLOG


class Binary(_OneIndex):
    """P = F(x'β) for any link, with the options of every `Model`.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "loglog", "cauchit"} or Link

    Examples
    --------
    >>> eb.Binary(formula, mroz, link="cauchit").fit().df_model
    7
    """

    def __init__(
        self, formula: str, data: Any, *, link: str | Link = "logit", **shared: Unpack[Shared]
    ) -> None:
        if not isinstance(link, Link):
            check_choice("link", link, LINKS)
            link = LINKS[link]
        link._check()
        self._set(_link=link)
        super().__init__(formula, data, **shared)

    @property
    def _name(self) -> str:
        return f"Binary ({self._link.name})"


class FirthLogit(LikelihoodModel[FirthResult]):
    """Firth's logit maximises ℓ(β) + ½ log det I(β), and so is finite even under separation.

    Its standard errors are from I(β)⁻¹. The options are those of every `Model`.

    Examples
    --------
    >>> firth = eb.FirthLogit("inlf ~ educ + I(kidslt6 == 3)", mroz).fit()
    >>> bool(firth.conf_int(method="profile").abs().max().max() < 10)
    True
    """

    _result = FirthResult
    _link = LOGIT

    @property
    def _likelihood(self) -> None:
        """Two designs have different penalties."""

    def _problem(self) -> Problem:
        self._sample.blocks.whole("FirthLogit")
        problem = index_problem(self._sample, Bernoulli(LOGIT))
        return replace(problem, objective=Firth(row_sum(problem)), separation=None)

    def _estimate(self, search: Search, on_separation: str) -> Fit:
        fit = super()._estimate(search, on_separation)
        assert fit.problem.expected is not None
        information = fit.problem.expected.evaluate(fit.point).information
        if information is None or (bread := invert_definite(information)) is None:
            raise DataError(
                "The information matrix is singular at Firth's estimate. Use fewer terms."
            )
        return replace(fit, bread=bread, classical=bread)
