"""Difference-in-differences for a binary outcome, with two groups or staggered adoption."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from econ_binary.common import Array
from econ_binary.errors import (
    DataError,
    EconBinaryError,
    FormulaError,
    SeparationError,
    check_choice,
    listing,
    spelled,
    warn,
)
from econ_binary.estimation.keys import Measure
from econ_binary.formula.parse import Formula
from econ_binary.hints import with_options_of
from econ_binary.inference.estimates import RATIOS, Estimates
from econ_binary.inference.hypothesis import HypothesisTest, wald
from econ_binary.inference.joining import side_by_side
from econ_binary.inference.quantities import Quantities
from econ_binary.models.base import Model, Shared
from econ_binary.models.treatment.cells import ALWAYS, CellModel, Timing, effect_key
from econ_binary.models.treatment.composition import require_stable_cohorts
from econ_binary.models.treatment.degrees import CohortDegrees
from econ_binary.models.treatment.result import TreatmentResult, require_several_clusters
from econ_binary.notes import NoteKind
from econ_binary.numerics.families import Bernoulli, Linear
from econ_binary.numerics.links import checked_link
from econ_binary.report import style
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.sample.reading import Specification
from econ_binary.sample.sample import Dropped, Sample
from econ_binary.sampling.design import SamplingDesign
from econ_binary.saving import saved_as, stored
from econ_binary.variance.covariance import Covariance, estimate_covariance
from econ_binary.variance.options import CovarianceOptions, covariance_options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TREATED_THROUGHOUT = NoteKind(
    "always treated",
    "{count:#row} of units that are treated from the first period {count:is|are} dropped.",
    "They have no untreated period to compare with.",
)
LONE_COHORTS = NoteKind(
    "cohorts in one cluster",
    "The {cohorts:cohort|cohorts} {cohorts:list} {cohorts:has|have} a single cluster, so the "
    "standard errors cannot see that chance variation.",
    "Estimates that depend much on it have none. Leave out such cohorts, or merge cohorts with "
    "longer periods.",
    warns=True,
)
UNIFORM_CELLS = NoteKind(
    "uniform cells",
    "All rows have the same outcome for {cells}. That share counts as it is.",
    "An estimate that rests mostly on such cells has no standard error.",
    warns=True,
)
ROUNDING = 1e-12  # of a probability: what is left where two equal shares are subtracted
LEADS = NoteKind(
    "leads",
    "Before treatment, each estimate is against the cohort's last untreated period.",
)


@dataclass(frozen=True)
class CellEffects:
    """Each cell's effect, and what it takes to average them."""

    cells: Quantities
    sizes: Array
    is_uniform: Array
    degrees: CohortDegrees | None  # where some cohort has few clusters

    def averaged(self, by: str | None) -> Quantities:
        """Average the cells' effects by their rows."""
        cells = self.cells
        if by == "cell":
            keys, codes = cells.keys, np.arange(len(cells.keys))
        else:
            values = [dict(key.by)[by] if by else 0 for key in cells.keys]
            codes, groups = pd.factorize(pd.Series(values, dtype=object), sort=True)
            keys = [effect_key(**{by: group} if by else {}) for group in groups]
        # In a sparse product, a NaN stays in its group.
        weights = self.sizes / np.bincount(codes, self.sizes)[codes]
        shares = sparse.csr_array((weights, (codes, np.arange(len(codes)))))
        jacobian, recompute = shares @ cells.jacobian, cells.recompute
        jacobian[shares @ self.is_uniform > 0.5] = np.nan
        effects = shares @ cells.values
        return replace(
            cells,
            keys=keys,
            values=np.where(np.abs(effects) < ROUNDING, 0.0, effects),
            jacobian=jacobian,
            recompute=lambda point: np.asarray(shares @ recompute(point)),
            df_by_estimate=None if self.degrees is None else self.degrees.of_each(jacobian),
        )

    @staticmethod
    def of(
        fit: CellModel, covariance: Covariance, degrees: CohortDegrees | None, measure: Measure
    ) -> CellEffects:
        if degrees and not degrees.has_small_cohort:
            degrees = None
        return CellEffects(*fit.effects(covariance, measure), fit.is_uniform, degrees)


@saved_as("event study")
class EventStudy(Estimates):
    """Effects by the time since the treatment began, with the leads before them."""

    def plot(
        self, *, alpha: float = 0.05, labels: LabelDict | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw each effect with its interval, and the base that the leads are compared with."""
        words, rows = Labels(labels, self._origin.columns), self.tidy(alpha)
        title = words.heading("Event study of ", self._numbers.measure.subject)
        interval = f"Effect, with {100 * (1 - alpha):g}% interval"
        ax = style.axes(ax, "Time since the treatment began", interval, title)
        leads, later = rows[rows["event"] < 0], rows[rows["event"] >= 0]
        for index, name, own in [(1, "Before", leads), (0, "After", later)][leads.empty :]:
            ax.vlines(own["event"], own["conf_low"], own["conf_high"], color=style.colour(index))
            known = own[own["std_error"].notna()]
            ax.scatter(
                known["event"], known["estimate"], label=name, **style.point_style(index, 32, 1)
            )
        if len(bare := rows[rows["std_error"].isna()]):
            ax.scatter(
                bare["event"], bare["estimate"], marker="x", color=style.GREY, label="No interval"
            )
        if not leads.empty:
            base = leads["event"].max() / 2  # the last lead is two periods before
            ax.scatter(base, 0, facecolors="white", edgecolors=style.GREY, zorder=3, label="Base")
        style.reference(ax, y=0)
        ax.locator_params(axis="x", integer=True)
        style.legend(ax)
        style.relabel(words, ax)
        return ax


@saved_as("difference-in-differences")
class DiDResult(TreatmentResult):
    """The average effect on the treated (ATT), over all treated rows."""

    _model: DiD
    _asked: CovarianceOptions
    _cells: CellEffects

    def __init__(
        self, model: DiD, fit: CellModel, asked: CovarianceOptions, design: SamplingDesign
    ) -> None:
        sample, timing = model._sample, fit.timing
        covariance, degrees = _covariance(fit, asked, design)
        measure = Measure(
            "Average effect on ",
            sample.outcome.subject,
            " among the treated",
            "average effects on the treated",
            "effects",
        )
        cells = CellEffects.of(fit, covariance, degrees, measure)
        overall = cells.averaged(None)
        if design.clusters and asked.kind is None:
            require_stable_cohorts(fit, design, overall)
        copies = sample.spec.weights.copies(sample.blocks.whole("DiD").weights)
        is_treated = timing.now >= timing.start
        cohorts = np.unique(timing.treated // timing.count)
        facts = [
            ("Method", f"difference-in-differences, with a {model._link_name} link"),
            ("Periods", f"{timing.count:,}, by {timing.time}"),
            ("Cohorts", listing(map(spelled, map(timing.label, cohorts)), "")),
            ("Treated rows", f"{np.sum(is_treated * (1 if copies is None else copies)):,.0f}"),
        ]
        notes = []
        if always := sample.dropped.get(Dropped.ALWAYS_TREATED):
            notes.append(TREATED_THROUGHOUT(count=always))
        if fit.is_uniform.any():
            notes.append(UNIFORM_CELLS(cells=timing.in_words(fit.cells[fit.is_uniform])))
        if covariance.is_default and (lone := _lone_cohorts(design, timing)):
            notes.append(LONE_COHORTS(cohorts=lone))
        self._start("DiD", sample, overall, facts, notes)
        cells = replace(cells, cells=replace(cells.cells, notes=self._numbers.notes))
        self._set(_model=model, _asked=asked, _cells=cells)

    def _shown_as(self, show: str) -> Estimates:
        if show in RATIOS:
            raise EconBinaryError(
                f"DiD gives differences in probability, and no {show} ratio. Give show= a list "
                "with 'ame' for its column."
            )
        return self

    def _columns_read(self) -> set[Any]:
        return super()._columns_read() | (
            self._model._columns_read() if "_model" in vars(self) else set()
        )

    @stored("effects")
    def _effects(self) -> dict[str, Quantities]:
        return {by: self._cells.averaged(by) for by in ("event", "cohort", "time", "cell")}

    def att(self, by: str | None = None) -> Estimates:
        """Return the effect on the treated: overall, or by ``"event"``, ``"cohort"`` or ``"time"``.

        Event time is 0 in the first treated period. ``"cell"`` gives each cohort in each period.
        """
        check_choice("by", by, [None, "event", "cohort", "time", "cell"])
        return self._derived(self._numbers if by is None else self._effects[by])

    @stored("leads")
    def _leads(self) -> tuple[Quantities, Quantities]:
        """The leads by event time, and each one's coefficient, from a second fit."""
        model = self._model
        if not len(model._timing.leads):
            raise DataError(
                "No cohort has two periods before its treatment, so trends cannot be compared."
            )
        fit = CellModel.fit(model._sample, model._timing, model._family, leads=True)
        covariance, degrees = _covariance(fit, self._asked, self._asked.design_of(model._sample))
        leads = CellEffects.of(fit, covariance, degrees, self._numbers.measure)
        rows = fit.equations.parameter_map.transform[fit.dummies]

        coefficients = replace(
            leads.cells,
            values=rows @ fit.equations.point,
            jacobian=rows,
            recompute=partial(np.matmul, rows),
            nonlinear=False,
            df_by_estimate=np.full(len(rows), _joint_df(degrees, rows)) if degrees else None,
        )
        return leads.averaged("event"), coefficients

    def pretrend_test(self) -> HypothesisTest:
        """Test that each cohort moved like the untreated, in every period before its treatment.

        A second fit gives each such cell a dummy, against the cohort's last untreated period. A
        large p-value does not prove parallel trends: read the intervals in ``plot()`` too.
        """
        leads = self._leads[1]
        covariance, counts = leads.covariance, Counter(dict(key.by)["cohort"] for key in leads.keys)
        if (lone := leads.unmeasured | leads.withheld).any():
            cohorts = dict.fromkeys(dict(key.by)["cohort"] for key in compress(leads.keys, lone))
            raise DataError(
                "There is no test of pre-trends: where a cohort lies in a single cluster, chance "
                f"cannot be told from its trend. That affects {listing(cohorts, '')}. Each cohort "
                "needs more clusters than leads, so read the intervals of event_study() instead."
            )
        if leads.df_by_estimate is not None:
            # Many restrictions at once need Hotelling's correction, even with many clusters.
            covariance = replace(covariance, kind="CR3", df=int(leads.df_by_estimate[0]))
            if leads.df_by_estimate[0] < len(leads.values):
                raise DataError(
                    f"There is no joint test of the {len(leads.values)} leads: some cohort has too "
                    "few clusters for its periods before the treatment. Each needs more clusters "
                    f"than leads, and cohort {max(counts)} has {counts[max(counts)]} leads. Read "
                    "the intervals of event_study(), or keep fewer early periods with subset=."
                )
        null = "before their treatment, all cohorts moved in parallel"
        return wald(null, leads.values, leads.jacobian, covariance, "Test of pre-trends")

    def event_study(self) -> Estimates:
        """Return the effects by event time, with the leads before them."""
        parts = [self._leads[0].with_note(LEADS()), self._effects["event"]]
        joined = side_by_side([part.on_own_point()[0] for part in parts])
        return EventStudy(joined, None, self._origin)

    def plot(
        self, *, alpha: float = 0.05, labels: LabelDict | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw the event study. The leads are drawn too, where there are some."""
        study: Estimates = EventStudy(self._effects["event"], None, self._origin)
        try:
            study = self.event_study()
        except SeparationError as error:
            warn(f"The leads are not drawn. {error}")
        except DataError:
            pass  # two periods have none
        return study.plot(alpha=alpha, labels=labels, ax=ax)


def _joint_df(degrees: CohortDegrees, leads: Array) -> float:
    """A cohort with no more clusters than leads has a singular variance, and so leaves none."""
    starts, counts = np.unique(degrees.fit.cells // degrees.fit.timing.count, return_counts=True)
    clusters = np.round([degrees.clusters[start] for start in starts])
    return 0.0 if (clusters <= counts).any() else degrees.of_all(leads)


def _covariance(
    fit: CellModel, asked: CovarianceOptions, design: SamplingDesign
) -> tuple[Covariance, CohortDegrees | None]:
    """With few clusters in a cohort the usual clustered variance is too small, so take CR3."""
    degrees = CohortDegrees.of(fit, design)
    is_few = asked.kind is None and degrees and degrees.has_small_cohort
    chosen = replace(asked, kind="CR3") if is_few else asked
    covariance = estimate_covariance(
        fit.equations, chosen, replace(design, sample=fit.equations.sample)
    )
    return replace(covariance, is_default=asked.kind is None, options=asked), degrees


def _lone_cohorts(design: SamplingDesign, timing: Timing) -> list[Any]:
    if not design.clusters:
        return []
    clusters = pd.Series(design.fewest_clusters.codes(design.sample.parts.whole("DiD")))
    ends = clusters.groupby(timing.start).agg(["min", "max"])
    lone = ends.index[(ends["min"] == ends["max"]) & (ends.index < timing.count)]
    return [spelled(timing.label(start)) for start in lone]


class DiD(Model):
    """Difference-in-differences for a 0/1 outcome, in a panel or in repeated cross-sections.

    Each cohort has its own effect in each treated period, and only rows that are not yet treated
    serve as the comparison (Wooldridge 2023). So it is right under staggered adoption, where
    two-way fixed effects are not. It assumes that, without the treatment, all cohorts' indexes
    would have moved in parallel, and that nobody reacts before the treatment starts or leaves it
    later. If units enter or leave a panel in a way that moves the estimate, the fit is refused.

    Parameters
    ----------
    formula : str
        ``"y ~ 1"``, or with covariates that the treatment does not change. Each is interacted with
        the cohorts, the periods and the treated cells.
    cohort : str
        The column with the first treated period of the row's unit or group, and NaN for never.
        Units that are treated from the first period are dropped.
    time : str
        The column of periods: numbers, dates or Periods.
    link : {"logit", "probit", "linear"}
        The scale on which the trends are parallel.

    Examples
    --------
    >>> rows = mroz.assign(wave=mroz.index % 2, first=mroz.city.where(mroz.city == 1))
    >>> fit = eb.DiD("inlf ~ 1", rows, cohort="first", time="wave").fit(cov_type="robust")
    >>> list(fit.att().params.index)
    ['ATT']
    """

    _result = DiDResult  # type: ignore[assignment]
    _refused: ClassVar = {"offset": "put it among the covariates"}
    _bar_refusal = (
        "DiD has its own dummies for the cohorts and the periods, and needs none for units. Leave "
        "out the bar, and name the units with fit(cluster=)."
    )
    _columns: tuple[str, str]
    _link_name: str
    _timing: Timing

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        cohort: str,
        time: str,
        link: str = "logit",
        **shared: Unpack[Shared],
    ) -> None:
        check_choice("link", link, ["logit", "probit", "linear"])
        self._set(_columns=(cohort, time), _link_name=link)
        super().__init__(formula, data, **shared)

    @property
    def _family(self) -> Bernoulli | Linear:
        return Linear() if self._link_name == "linear" else Bernoulli(checked_link(self._link_name))

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        if named := [name for name in formula.columns if name in self._columns]:
            raise FormulaError(
                f"DiD makes its own dummies of {listing(named)}. Keep only covariates in the "
                "formula, or write 'y ~ 1'."
            )
        return replace(spec, formulas=(formula.with_intercept(),))

    def _columns_read(self) -> set[Any]:
        return super()._columns_read() | set(self._columns)

    def _attach(self, sample: Sample) -> None:
        timing = Timing.read(sample, *self._columns)
        if (later := timing.start != ALWAYS).any() and not later.all():
            sample = sample.keeping(lambda _: later, Dropped.ALWAYS_TREATED)
            timing = replace(timing, now=timing.now[later], start=timing.start[later])
        timing.require_comparisons()
        self._set(_sample=sample, _timing=timing)

    @with_options_of(covariance_options)
    def fit(self, **errors: Any) -> DiDResult:  # type: ignore[override]
        """Estimate the effects. The treated rows, and their covariates, count as fixed.

        Parameters
        ----------
        cluster : str or list of two str
            The units to which the treatment was given, such as states, or else the persons.
        cov_type : str, optional
            Without ``cluster`` it must be named. ``"robust"`` holds only if each row is another
            person, and nothing but the treatment moves a whole cohort.
        """
        asked, timing = covariance_options(**errors), self._timing
        if not asked.keywords:
            raise EconBinaryError(
                "DiD needs fit(cluster=): the column of the units that were treated, such as "
                "states or persons. If every row is independent, write fit(cov_type='robust')."
            )
        if asked.time == timing.time:
            raise EconBinaryError(
                "The periods' dummies leave no variation between the periods, so time= would give "
                "standard errors that are too small. Use cluster= with the treated units."
            )
        design = asked.design_of(self._sample)
        require_several_clusters(design, lambda _: 1 * (timing.start < timing.count))
        fit = CellModel.fit(self._sample, timing, self._family, leads=False)
        return DiDResult(self, fit, asked, design)
