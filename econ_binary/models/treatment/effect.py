"""The average effect of a binary treatment, given that the confounders are observed."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, FormulaError, check_choice, listing
from econ_binary.estimation.keys import EstimateKey, Measure, Role
from econ_binary.estimation.parameters import SCALES
from econ_binary.formula.parse import Formula, read_formula
from econ_binary.formula.terms import Atom
from econ_binary.hints import with_options_of
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.quantities import Quantities, Solved
from econ_binary.models.base import Model, Shared
from econ_binary.models.treatment.moments import (
    PROPENSITY,
    Moments,
    PotentialMeans,
    solve,
    treatment_of,
    with_propensity,
)
from econ_binary.models.treatment.overlap import (
    Balance,
    ColumnBalance,
    plot_propensities,
    propensity_shares,
    require_overlap,
)
from econ_binary.models.treatment.result import TreatmentResult, require_several_clusters
from econ_binary.notes import NoteKind, warn_of_omissions
from econ_binary.numerics.links import Link, checked_link
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.report.numbers import percent
from econ_binary.sample import outcome
from econ_binary.sample.outcome import two_events
from econ_binary.sample.reading import Specification
from econ_binary.saving import saved_as, stored
from econ_binary.variance.covariance import Covariance, estimate_covariance
from econ_binary.variance.options import covariance_options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METHODS = {
    "aipw": "augmented weighting (doubly robust)",
    "ipwra": "weighted regression adjustment (doubly robust)",
    "ipw": "inverse-probability weighting",
    "ra": "regression adjustment",
}
NO_CHECK_OF_OVERLAP = NoteKind(
    "unchecked overlap",
    "Where the groups do not overlap, regression adjustment rests on the shape of its model alone.",
    "Check with plot_overlap().",
    in_table=False,
)


@saved_as("treatment effect")
class TreatmentEffectResult(TreatmentResult):
    """The ``effect``, and the means that it is the difference of.

    ``mean(0)`` is the outcome's probability if nobody were treated, and ``mean(1)`` if all were.
    """

    _moments: Moments

    def __init__(self, means: PotentialMeans, covariance: Covariance) -> None:
        sample, moments = means.sample, means.moments
        jacobian = np.array([[-1.0, 1], [1, 0], [0, 1]])
        roles: dict[str, Role] = {
            "effect": "effect",
            "mean(0)": "prediction",
            "mean(1)": "prediction",
        }
        whom = " among the treated" if moments.on_treated else ""
        treatment = sample.coder.outcomes[1]
        numbers = Quantities(
            measure=Measure(
                f"Average effect of {treatment.name} on ",
                sample.outcome.subject,
                whom,
                f"average effects of the treatment{whom}",
                "effects",
            ),
            keys=[EstimateKey(n, (Atom(n),), role=role, aliases=(n,)) for n, role in roles.items()],
            values=jacobian @ means.point,
            jacobian=jacobian,
            covariance=covariance,
            recompute=partial(np.matmul, jacobian),
            scales=[None, *("logit" if 0 < mean < 1 else None for mean in means.point)],
            solved=Solved(means),
            derived=False,
        )
        share = sample.class_weights[1::2].sum() / sample.nobs
        facts = [
            ("Method", f"{METHODS[moments.method]}, with a {moments.link.name} link"),
            ("Treated", f"{treatment.having(1)} ({percent(share)})"),
        ]
        notes = [NO_CHECK_OF_OVERLAP()] if moments.method == "ra" else []
        self._start(f"TreatmentEffect ({moments.method})", sample, numbers, facts, notes)
        self._set(_moments=moments)

    def ratio(self, kind: str = "risk") -> Estimates:
        """Return mean(1) / mean(0), or with ``"odds"`` their odds ratio. It is tested against 1."""
        check_choice("kind", kind, ["risk", "odds"])
        numbers, scale = self._numbers, SCALES["log" if kind == "risk" else "logit"]
        means, recompute = numbers.values[1:], numbers.recompute
        if not ((means > 0) & (means < 1)).all():
            raise DataError("A mean lies outside (0, 1), so there is no ratio. Use method='ipwra'.")
        name = f"{kind} ratio"
        logarithm = replace(
            numbers,
            keys=[EstimateKey(name, (Atom(name),), role="effect", aliases=(name,))],
            values=np.diff(scale[0](means)),
            jacobian=np.diff(scale[2](means)[:, None] * numbers.jacobian[1:], axis=0),
            recompute=lambda point: np.diff(scale[0](recompute(point)[1:])),
            scales=(),
        )
        measure = numbers.measure
        measure = replace(
            measure, opening=f"{name.capitalize()} of ", plural=f"{name}s{measure.ending}"
        )
        return self._derived(logarithm.exponentiated(measure))

    def _shown_as(self, show: str) -> Estimates:
        if show == "hazard":
            raise EconBinaryError("A treatment effect has no hazard ratio. Use show='risk'.")
        return self.ratio(show) if show in ("risk", "odds") else self

    @cached_property
    def _weighted(self) -> Moments:
        """Regression adjustment fits the propensity only when it is asked for."""
        moments = self._moments
        return (
            moments if PROPENSITY in moments.models else with_propensity(moments, self._sample)[0]
        )

    @stored("balance")
    def _balance(self) -> ColumnBalance:
        return ColumnBalance.of(self._sample, self._weighted)

    @stored("propensities")
    def _propensities(self) -> Array:
        return propensity_shares(self._sample, self._weighted)

    def balance(self, *, labels: LabelDict | None = None, caption: str | None = None) -> Balance:
        """Compare the groups on each column of both formulas, before and after weighting.

        A standardised difference that stays above about 0.1 calls for more terms in the
        treatment's formula, such as squares or interactions.
        """
        with Labels(labels, self._origin.columns) as words:
            return Balance(self._balance, words, caption)

    def plot_overlap(self, *, labels: LabelDict | None = None, ax: Axes | None = None) -> Axes:
        """Draw the propensities of the two groups. Where only one has rows, nothing compares."""
        return plot_propensities(self._propensities, Labels(labels, self._origin.columns), ax)


def _treatment_coding(event: Any, observed: outcome.Observed) -> list[Any]:
    try:
        return outcome.binary(event)(observed)
    except DataError:
        raise DataError(
            f"The treatment `{observed.name}` has the values {listing(observed.labels, '', 6)}. It "
            "needs two, and it must be clear which means treated. Code it as 0 and 1, or give "
            "event= a pair: the outcome's event and the treated value."
        ) from None


class TreatmentEffect(Model):
    """The average effect of a 0/1 treatment on a 0/1 outcome, from observational data.

    It is a causal effect only if the formulas hold all that moves both the treatment and the
    outcome, and nothing that the treatment itself changes. The standard errors allow for the
    estimation of both models.

    Parameters
    ----------
    formula1 : str
        The outcome's model, ``"y ~ x"``, without the treatment. It is fitted in each group.
    formula2 : str
        The treatment's model, ``"d ~ x"``, which gives the propensity.
    link : {"logit", "probit", "cloglog", "loglog", "cauchit"} or Link
        The link of both models.
    event : optional
        The value that counts as 1 in both formulas, or a pair of values.

    Examples
    --------
    >>> fit = eb.TreatmentEffect("inlf ~ educ + age", "city ~ educ + age", mroz).fit()
    >>> list(fit.params.index)
    ['effect', 'mean(0)', 'mean(1)']
    """

    _result = TreatmentEffectResult  # type: ignore[assignment]
    _refused: ClassVar = {"offset": "there are two models that it could belong to"}
    _second: str
    _events: tuple[Any, Any]
    _link: Link

    def __init__(
        self,
        formula1: str,
        formula2: str,
        data: Any,
        *,
        link: str | Link = "logit",
        **shared: Unpack[Shared],
    ) -> None:
        self._set(
            _second=formula2, _events=two_events(shared.get("event")), _link=checked_link(link)
        )
        super().__init__(formula1, data, **shared)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        formulas = formula, read_formula(self._second, names)
        codings = outcome.binary(self._events[0]), partial(_treatment_coding, self._events[1])
        spec = replace(spec, formulas=formulas, codings=codings)
        (y, d), regressors = spec.outcomes, set(spec.regressors())
        if y.name == d.name or set(y.columns) <= regressors:
            raise FormulaError(
                f"`{y.name}` is the outcome, so it cannot be in the treatment's formula. The call "
                "is TreatmentEffect('y ~ x', 'd ~ x', data)."
            )
        if d.source is None and d.name in regressors:
            raise FormulaError(
                f"The outcome's model is fitted apart for each value of `{d.name}`. Remove it from "
                "the first formula."
            )
        return spec

    @with_options_of(covariance_options)
    def fit(self, *, method: str = "aipw", on: str = "all", **errors: Any) -> TreatmentEffectResult:  # type: ignore[override]
        """Estimate the effect. If a few rows would carry the weights, refuse and name them.

        Parameters
        ----------
        method : {"aipw", "ipwra", "ipw", "ra"}
            ``"ra"`` averages the predictions of the outcome's model. ``"ipw"`` weights each row by
            1 over the chance of the treatment that it got. ``"ipwra"`` fits the outcome's model
            with those weights, and ``"aipw"`` adds its weighted residuals. The last two are right
            if either model is.
        on : {"all", "treated"}
            Whose average effect it is.
        cov_type : str, optional
            ``"robust"``, ``"cluster"``, ``"CR3"``, ``"jackknife"``, ``"bootstrap"`` or ``"hac"``.
            By default they are robust, or clustered with ``cluster``.
        """
        check_choice("method", method, METHODS)
        check_choice("on", on, ["all", "treated"])
        asked, sample = covariance_options(**errors), self._sample
        design = asked.design_of(sample)
        require_several_clusters(design, lambda part: treatment_of(part.block).astype(int))
        moments, omissions = solve(sample, self._link, method, on == "treated", require_overlap)
        warn_of_omissions(omissions)
        means = PotentialMeans.of(sample, moments)
        return TreatmentEffectResult(means, estimate_covariance(means, asked, design))
