"""Binary models with one index: P(y = 1 | x) = F(x'β)."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from econ_binary.diagnostics import goodness
from econ_binary.diagnostics.link_diagnosis import LinkDiagnosis
from econ_binary.diagnostics.link_evidence import LinkEvidence
from econ_binary.errors import DataError, EconBinaryError, listing
from econ_binary.estimation.equations import Equations, Maximum
from econ_binary.estimation.large import binary_maximum
from econ_binary.estimation.maximising import OptimizerOptions
from econ_binary.estimation.problem import Problem
from econ_binary.estimation.separation import DROPPED_FOR_SEPARATION, Separated, removal_advice
from econ_binary.estimation.single_index import index_problem
from econ_binary.fixed_effects import prediction
from econ_binary.fixed_effects.absorbed import Absorbed, without_perfectly_predicted
from econ_binary.fixed_effects.binary import absorbed_maximum
from econ_binary.fixed_effects.incidental import remedies
from econ_binary.formula.parse import read_formula
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.models.base import LikelihoodModel, R, Shared, Trained
from econ_binary.notes import noted
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import linear_indexes
from econ_binary.numerics.linalg import independent_columns
from econ_binary.numerics.links import (
    CLOGLOG,
    LOGIT,
    PROBIT,
    Link,
    checked_link,
    scores_of_outcomes,
)
from econ_binary.numerics.partitions import InMemory
from econ_binary.results.base import FactList
from econ_binary.results.likelihood import LikelihoodResult
from econ_binary.sample.learning import build_sample
from econ_binary.sample.sample import Dropped, Sample
from econ_binary.sampling.short_groups import short_groups
from econ_binary.saving import saved_as, stored
from econ_binary.variance.options import Pearson

# --------------------------------------------------------------------------------------------------
# A probit's score test against the heteroskedastic probit.


def variance_score_test(equations: Equations, scale: str | None) -> HypothesisTest:
    """The score test of γ = 0 in Φ(x'β / exp(z'γ)), with the expected information."""
    sample = equations.sample
    part = sample.parts.whole("The test of constant variance")
    block = part.block
    if scale is None:
        z, subject = block.designs[0].toarray(), "the regressors"
    else:
        formula = read_formula(scale, sample.names, "scale=").with_intercept()
        spec = replace(sample.spec, formulas=(*sample.spec.formulas, formula))
        wider = build_sample(spec, InMemory(part.rows.frame), sample.names, sample.coder.outcomes)
        complete = wider.parts.whole("The test")
        used = np.isin(complete.rows.positions, part.rows.positions)
        if used.sum() < sample.rows_used:
            raise DataError(
                f"{listing(formula.columns)} is missing in rows that the model uses. Drop those "
                "rows and refit."
            )
        z = complete.block.designs[-1].toarray()[used]
        subject = listing(formula.columns, "")
    x = equations.problem.bases[0].apply(block.designs[0]).toarray()
    index = linear_indexes([block.designs[0]], equations.coefficients, block.offset)[0]
    beside_constant, _, _ = independent_columns(np.column_stack([np.ones(len(z)), z]))
    z = z[:, [j - 1 for j in beside_constant[1:]]]
    columns = np.hstack([x, z * index[:, None]])
    if_zero, if_one = scores_of_outcomes(PROBIT, index)
    kept, whitening, _ = independent_columns(
        columns * np.sqrt(block.weigh(-if_zero * if_one))[:, None]
    )
    if len(kept) == x.shape[1]:
        raise DataError(
            f"A variance that depends on {subject} cannot be told from the model's own terms, so "
            "there is nothing to test."
        )
    score = block.weigh(block.y * if_one + (1 - block.y) * if_zero) @ columns[:, kept] @ whitening
    null = f"the variance of the latent error does not depend on {subject}"
    return HypothesisTest(
        "Score test of constant variance", null, score @ score, len(kept) - x.shape[1]
    )


# --------------------------------------------------------------------------------------------------
# The models and their result.


class BinaryResult(LikelihoodResult["OneIndexModel"]):
    """The result of ``Logit``, ``Probit``, ``CLogLog`` or ``Binary``."""

    fixed_effects = prediction.fixed_effects

    @property
    def _name(self) -> str:
        corrected = self._fit.method == "corrected"
        return f"{super()._name} (corrected)" if corrected else super()._name

    @property
    def _ratio_title(self) -> str | None:
        if self.model._link is CLOGLOG:
            return "Hazard ratios"
        return "Odds ratios" if self.model._link is LOGIT else None

    @property
    def _ratio_kind(self) -> str:
        return "hazard" if self.model._link is CLOGLOG else "odds"

    @property
    def _latent_variance(self) -> float | None:
        # The variance of absorbed effects cannot be told from their estimation error.
        return None if self._sample.spec.absorbed else self.model._link.variance

    @stored("dispersion")
    def dispersion(self) -> float:
        """With ``trials=``, Pearson's χ² over the data rows less the parameters.

        It is near 1 if the trials of a row are independent, and classical standard errors hold.
        """
        if not self._sample.outcome.fractional:
            raise EconBinaryError(
                "dispersion needs trials=. One 0/1 outcome has the variance p(1 − p), always."
            )
        return Pearson.of(self._equations).dispersion

    def _fit_facts(self) -> FactList:
        facts = super()._fit_facts()
        if self._sample.outcome.fractional:
            with suppress(DataError):  # a saturated model has none
                facts.append(("Dispersion", f"{self.dispersion:.2f}"))
        return facts

    def diagnose(self) -> LinkDiagnosis:
        """Check the link, curvature, calibration, influential rows, few events and stray codes.

        Examples
        --------
        >>> res.diagnose().findings
        []
        """
        self._refuse_absorbed("diagnose()")
        return LinkDiagnosis(LinkEvidence(self._equations, self.model._link, self._covariance))

    def link_test(self) -> HypothesisTest:
        """Refit on the index and its square, and test the square, as Stata's ``linktest``."""
        self._refuse_absorbed("The link test")
        return goodness.link_test(self._equations, Bernoulli(self.model._link), self._covariance)

    def influence(self) -> pd.DataFrame:
        """Return ``leverage`` h, ``cooks_distance`` r²h / (k(1 − h)²), ``standardized_residual``.

        r is the Pearson residual, and h uses the expected-information weights, as in R.
        """
        self._refuse_absorbed("An influence measure")
        return goodness.pearson_influence(self._equations, self._scorer.probabilities)

    def heteroskedasticity_test(self, scale: str | None = None) -> HypothesisTest:
        """Return a probit's score test against ``HetProbit(scale=)``, by default on all of x."""
        if self.model._link is not PROBIT:
            raise EconBinaryError("This score test is for Probit, whose alternative is HetProbit.")
        self._refuse_absorbed("The test of heteroskedasticity")
        self._require_likelihood("The score test", "HetProbit(...).fit().heteroskedasticity_test()")
        return variance_score_test(self._equations, scale)


class LinkModel(LikelihoodModel[R]):
    """E(y | x) = F(x'β), for a binary outcome or a share."""

    _link: Link
    _absorbed: Absorbed | None = None
    _absorbs = True
    _separation_rules = ("raise", "drop")
    _last_resort = ""  # besides removing the variable, where dropping rows would leave nothing

    def _attach(self, sample: Sample) -> None:
        absorbed = without_perfectly_predicted(sample) if sample.spec.absorbed else None
        self._set(_sample=absorbed.sample if absorbed else sample, _absorbed=absorbed)

    def _trained(self, **options: Any) -> Trained:
        return (self._uncorrected(options), True) if self._absorbed else super()._trained(**options)

    def _problem(self) -> Problem:
        return index_problem(self._sample, Bernoulli(self._link))

    def _estimate(self, options: OptimizerOptions, on_separation: str) -> Maximum[Problem]:
        if self._absorbed:
            return absorbed_maximum(self._absorbed, self._link, options, on_separation)
        try:
            return binary_maximum(self._sample, Bernoulli(self._link), options)
        except Separated as separated:
            groups = short_groups(self._sample)
            by_groups = groups and set(groups.name.split(":")) >= set(separated.variables)
            if groups and by_groups and on_separation == "raise":
                raise separated.error(
                    "Dropping those groups would not be enough: with so few rows in each, dummies "
                    f"bias the slopes (incidental parameters). {remedies(self._sample, groups)}"
                ) from None
            removal = removal_advice(separated.variables, self._last_resort)
            if on_separation == "raise":
                complete = (
                    separated.rows == self._sample.rows_used
                )  # so dropping would leave nothing
                raise separated.error(removal if complete else self._remedy) from None
            rest = self._sample.without(separated.system.perfectly_predicted, Dropped.SEPARATED)
            if not rest.rows_used or not rest.class_weights.all():
                raise separated.error(
                    f"Without those rows nothing is left to explain. {removal}"
                ) from None
            note = noted(DROPPED_FOR_SEPARATION(finding=separated.finding))
        equations = self._replace(_sample=rest)._estimate(
            replace(options, start=None), on_separation
        )
        return replace(equations, notes=[note, *equations.notes])


class OneIndexModel(LinkModel[BinaryResult]):
    _result = BinaryResult
    _remedy = (
        'Use FirthLogit, or fit(on_separation="drop") to leave out the variable and those rows.'
    )
    _last_resort = "use FirthLogit"
    _takes_trials = True


@saved_as("logit")
class Logit(OneIndexModel):
    """Logistic regression: P = 1 / (1 + exp(−x'β)), by maximum likelihood and with no penalty.

    A slope is a change in the log odds. ``odds_ratios()`` gives exp(β), and ``margins()`` the
    change in the probability.

    Notes
    -----
    If some regressor predicts rows perfectly, there is no estimate, and ``fit()`` raises a
    `SeparationError` that names it. If its effect matters, use `FirthLogit`. If it is only a
    control, ``fit(on_separation="drop")`` leaves out those rows, and the coefficients that only
    they determine. If a rare level is the cause, merge it with another.

    Random terms, as in ``"y ~ x + (1 + x | school)"``, make a multilevel model. Its ``fit()`` takes
    ``points=``, and gives a `MultilevelResult`. The probit, the cloglog and the ordered models do
    the same.

    Examples
    --------
    >>> fit = eb.Logit("inlf ~ educ + kidslt6", mroz).fit()
    >>> list(fit.params.index)
    ['Intercept', 'educ', 'kidslt6']
    """

    _link = LOGIT


@saved_as("probit")
class Probit(OneIndexModel):
    """The probit: P = Φ(x'β), where Φ is the standard normal distribution function.

    Its slopes are about 0.6 times a logit's, and its ``margins()`` are nearly the same.
    ``heteroskedasticity_test()`` tests it against `HetProbit`.

    Examples
    --------
    >>> round(eb.Probit(formula, mroz).fit().llf, 2)
    -401.3
    """

    _link = PROBIT


@saved_as("cloglog")
class CLogLog(OneIndexModel):
    """The complementary log-log model: P = 1 − exp(−exp(x'β)).

    Its curve is not symmetric. It suits an event that happens at some rate during a period.
    ``hazard_ratios()`` gives exp(β), the factor by which that rate changes.

    Examples
    --------
    >>> eb.CLogLog(formula, mroz).fit().nobs
    753
    """

    _link = CLOGLOG


@saved_as("binary with a link", link="_link")
class Binary(OneIndexModel):
    """A binary model with any link: P = F(x'β).

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "loglog", "cauchit"} or Link
        The function F. ``Link(name, cdf, pdf)`` makes one of your own.

    Examples
    --------
    >>> eb.Binary(formula, mroz, link="cauchit").fit().df_model
    7
    """

    def __init__(
        self, formula: str, data: Any, *, link: str | Link = "logit", **shared: Unpack[Shared]
    ) -> None:
        self._set(_link=checked_link(link))
        super().__init__(formula, data, **shared)

    @property
    def _name(self) -> str:
        return f"Binary ({self._link.name})"
