"""What every result can do: predict, classify, judge its predictions, and describe its rows."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
import pandas as pd

from econ_binary.common import Array, Names, PerRow
from econ_binary.data.frames import without_index_levels
from econ_binary.diagnostics.calibration import Calibration
from econ_binary.diagnostics.classification import (
    Classification,
    Roc,
    Sampling,
    ScoredRows,
    check_threshold,
    confusion,
    predicted_codes,
)
from econ_binary.diagnostics.description import Description
from econ_binary.errors import (
    EconBinaryError,
    UnknownAttributeError,
    check_count,
    check_flag,
    counted,
    listing,
    warn,
)
from econ_binary.estimation.keys import EstimateKey, Reading
from econ_binary.formula.terms import listed
from econ_binary.hints import ATTRIBUTES, naming_options
from econ_binary.inference.display import Picker, row_label
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.fit import Fit
from econ_binary.report import numbers
from econ_binary.report.display import Displayed, Summary, name_of
from econ_binary.report.document import Element, Facts, Grid, Heading, Row
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.report.numbers import MOST_DIGITS
from econ_binary.report.table import Table
from econ_binary.results import plots
from econ_binary.results.plots import boundary
from econ_binary.sample.outcome import Subject
from econ_binary.sample.sample import Part, Sample
from econ_binary.sample.subset import warn_of_rows_outside
from econ_binary.sampling.design import Precision
from econ_binary.saving import stored
from econ_binary.variance.covariance import Covariance

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from econ_binary.peers.report import Crosscheck


# --------------------------------------------------------------------------------------------------
# From coded rows to class probabilities, for classification, ROC curves and validation.


class Scorer(ABC):
    """Gives n × K class probabilities for coded rows. It holds no data, so Dask can send it."""

    hard: ClassVar[bool] = False  # its probabilities are 0 or 1, and ``ranking`` has its scores

    @abstractmethod
    def probabilities(self, part: Part) -> Array:
        """Return n × K, with NaN in the rows whose prediction is not identified."""

    def ranking(self, part: Part, probabilities: Array) -> Array:
        """Return n × K numbers that order the rows from the least to the most likely."""
        return probabilities

    def score_rows(self, part: Part) -> ScoredRows:
        probabilities = self.probabilities(part)
        ranking = self.ranking(part, probabilities)
        rows = np.arange(len(probabilities))
        return ScoredRows(part.block.y, probabilities, part.block.row_weights, ranking, rows)

    def known(self, part: Part) -> ScoredRows:
        """Score the rows whose prediction is identified."""
        part.rows.require_known("A measure of fit")
        scored = self.score_rows(part)
        unidentified = np.isnan(scored.probabilities[:, 0])
        return scored.where(~unidentified) if unidentified.any() else scored


@dataclass(frozen=True)
class FitScorer(Scorer):
    """The scorer of any model with a `Predictor`."""

    fit: Fit

    def probabilities(self, part: Part) -> Array:
        return self.fit.per_row(lambda prediction: prediction.classes(), part)


# --------------------------------------------------------------------------------------------------
# Which rows a summary shows, and in whose words.


@dataclass(frozen=True)
class View:
    """The user's keep=, drop= and labels=. Without labels, rows keep the names of ``params``."""

    keep: Names = None
    drop: Names = None
    labels: Labels = field(default_factory=Labels)
    classes_of: str = ""  # the data column whose values the equations or columns are

    def kept(self, keys: Sequence[EstimateKey]) -> list[bool]:
        if self.keep is None and self.drop is None:
            return [True] * len(keys)
        return Picker(keys, self.labels).kept(self.keep, self.drop)

    def rows(self, tidy: pd.DataFrame, keys: Sequence[EstimateKey]) -> pd.DataFrame:
        """Label and select the rows of a tidy frame, which has one for each key."""
        if self.labels:
            tidy = tidy.assign(term=[row_label(key, self.labels) for key in keys])
            if "equation" in tidy:
                tidy["equation"] = [self._part(key) for key in keys]
        return tidy[self.kept(keys)]

    def _part(self, key: EstimateKey) -> str:
        return "" if key.part is None else self.labels.outcome(self.classes_of, key.part)

    def worded(self, elements: Sequence[Element]) -> list[Element]:
        """Label the headings, the facts and the paragraphs."""
        return list(map(self._worded, elements)) if self.labels else list(elements)

    def _worded(self, element: Element) -> Element:
        text = self.labels.text
        if isinstance(element, Heading):
            return Heading(text(element.text))
        if isinstance(element, Facts):
            return Facts([[(text(k), text(v)) for k, v in heading] for heading in element.columns])
        if isinstance(element, Grid):
            return replace(element, header=list(map(self._heading, element.header)))
        return text(element) if isinstance(element, str) else element

    def _heading(self, row: Row) -> Row:
        return [replace(c, text=self.labels.outcome(self.classes_of, c.text)) for c in row]


def left_out(count: int) -> list[str]:
    """Say that the model has more than the summary shows."""
    return [f"Not shown: {counted(count, 'other estimate')}."] if count else []


# --------------------------------------------------------------------------------------------------
# What every result can do: predict, classify, and judge its own predictions.


FactList = list[tuple[str, str]]


def _unscored(part: Part, scored: ScoredRows, is_new: bool) -> int:
    """Count the rows without a score. Those that the fit dropped are in its summary already."""
    unscored = len(part.block) - len(scored.y)
    return unscored + len(part.rows.frame) - len(part.block) if is_new else unscored


def _absorbed_facts(sample: Sample) -> FactList:
    """Count each absorbed factor's levels in the rows used, and those that were dropped."""
    facts = []
    for levels, used in zip(sample.coder.absorbed, sample.fixed_effects.levels, strict=True):
        dropped = f", {levels.count - used:,} more dropped" if used < levels.count else ""
        facts.append((f"Absorbed: {levels.name}", counted(used, "level") + dropped))
    return facts


M_co = TypeVar("M_co", covariant=True)  # the kind of model that was fitted


class Result(Displayed, Generic[M_co]):
    """A fitted model. It is immutable, and prints its summary.

    Attributes
    ----------
    model
        The unfitted model that it came from.
    """

    model: M_co
    _sample: Sample
    _column_per_class = False  # even of two classes

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ATTRIBUTES:
                raise UnknownAttributeError(f"There is no `{name}` here. {ATTRIBUTES[name]}")
            return object.__getattribute__(self, name)

    @cached_property
    def _scorer(self) -> Scorer:
        """What gives the class probabilities. A subclass sets it, or derives it from its fit."""
        raise NotImplementedError

    @abstractmethod
    def _document(self, view: View | None = None) -> list[Element]: ...

    @abstractmethod
    def tidy(self) -> pd.DataFrame:
        """Return a row per estimate."""

    @property
    def nobs(self) -> int:
        """The rows used, counting frequency weights or trials."""
        return self._sample.nobs

    @property
    def classes(self) -> list[Any]:
        """The outcome's labels. Of two, the event is the last."""
        return list(self._sample.labels)

    @property
    def _name(self) -> str:
        return name_of(self.model)

    @property
    def _subject(self) -> Subject:
        outcome = self._sample.outcome
        return outcome.subject if self._has_event else Subject("P", outcome.name)

    @property
    def _classes_of(self) -> str:
        """The data column whose values the classes are."""
        return self._sample.spec.units.alternative or self._sample.outcome.name

    @property
    def _is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def _has_event(self) -> bool:
        """Whether it predicts one class of two, and not each class."""
        return self._is_binary and not self._column_per_class

    def summary(
        self, *, keep: Names = None, drop: Names = None, labels: LabelDict | None = None
    ) -> Summary:
        """Return the summary, which prints as text and shows as HTML. Options are as in `table`."""
        with Labels(labels, self._sample.names) as words:
            return Summary(self._document(View(keep, drop, words, self._classes_of)))

    @naming_options
    def describe(
        self,
        by: Names = None,
        *,
        keep: Names = None,
        drop: Names = None,
        labels: LabelDict | None = None,
        counts: bool = False,
        smd: bool = False,
        digits: int | None = None,
        caption: str | None = None,
        label: str | None = None,
        notes: str | Sequence[str] | None = None,
    ) -> Table:
        """Return a table of the model's variables, on the rows used and with the fit's weights.

        A factor is described by the shares of its levels. The standard deviation of n observations
        is √(Σw(x − mean)² / Σw · n/(n − 1)).

        Parameters
        ----------
        by : str or list of str, optional
            Give each group a column, and show how each later group differs from the first. The
            error and the stars are those of a regression of the variable on the groups' dummies,
            with the fit's kind of clustered or survey errors, and otherwise robust (HC1).
        counts : bool
            Lay it out as a health journal does: n (%) or mean (SD), with a total column and no
            tests. Under survey weights the counts are unweighted, and all else is weighted.
        smd : bool
            Add standardised differences from the first group: the gap between the means, over the
            root of the mean of the two variances. That of a share p is p(1 − p).
        digits : int, optional
            Decimals: by default 3, or 1 with ``counts``.
        keep, drop, labels, caption, label, notes
            As for `table`. A factor with more than 20 levels is shown only if ``keep`` names it.

        Examples
        --------
        >>> res.describe(by="city").to_frame().loc["educ"].tolist()
        ['11.799', '12.558', '0.759***']
        """
        check_flag("counts", counts)
        check_flag("smd", smd)
        if digits is None:
            digits = 1 if counts else 3
        check_count("digits", digits, 0, most=MOST_DIGITS)
        with Labels(labels, self._sample.names) as words:
            grid, description_notes = Description(
                self._sample, self._covariance_if_any, words, digits, counts, smd
            ).build(by, keep, drop)
        return Table(
            replace(grid, caption=caption, label=label),
            replace(description_notes, added=listed(notes)),
        )

    @property
    def _covariance_if_any(self) -> Covariance | None:
        """The fit's covariance, if any. Other standard errors on its rows are of this kind."""
        return None

    def rows_used(self) -> pd.DataFrame:
        """Return the rows of the data that the fit used, with all their columns."""
        rows = self._sample.parts.whole("rows_used()").rows
        return without_index_levels(rows.frame.iloc[rows.positions])

    def glance(self) -> pd.DataFrame:
        """Return one row of fit statistics."""
        return pd.DataFrame([self._glance])

    @property
    def _variance_components(self) -> Estimates | None:
        """What a table shows beside effects and ratios too."""
        return None

    def _readings(self) -> dict[str, Reading]:
        """Return, by label, the parameters that a table must not pass off as coefficients."""
        return {}

    @cached_property
    def _glance(self) -> dict[str, Any]:
        return {name: x() if callable(x) else x for name, x in self._statistics().items()}

    @stored("accuracy")
    def _accuracy(self) -> float:
        sample = self._sample
        if sample.spec.is_selected and sample.for_averages().rows_used < sample.rows_used:
            return np.nan  # only rows of one class lack a prediction, so the rest would mislead
        return self.classification().accuracy

    def _statistics(self) -> dict[str, Any]:
        """Those that take a pass over the rows are functions, since not every caller needs them."""
        outcome = self._sample.outcome
        has_event = self._has_event and not outcome.fractional
        statistics = {
            "model": self._name,
            "outcome": ", ".join(each.name for each in self._sample.coder.outcomes),
            "event": self.classes[1] if has_event else None,
            "nobs": self.nobs,
            **self._sample.spec.weights.statistics(),
            **({"subset": subset} if (subset := self._sample.spec.subset) else {}),
        }
        if self._is_binary:
            statistics["mean"] = float(self._sample.class_weights[1] / self._sample.nobs)
        if outcome.has_classes:
            statistics["accuracy"] = lambda: self._accuracy
        return statistics

    def _per_row(
        self,
        data: Any,
        function: Callable[[Part], Array],
        columns: Any = None,
        name: str | None = None,
        outcome: bool = False,
    ) -> PerRow:
        """Return a Series or a DataFrame with a row for each row of the input."""

        absorbed = ""
        if names := self._sample.spec.absorbed_columns:
            absorbed = (
                f"the effect of a level of {listing(names)} that the fit has not seen or dropped "
                "as a singleton, or else "
            )

        def table(part: Part) -> PerRow:
            values, index = function(part), part.rows.frame.index
            is_missing = np.isnan(values if values.ndim == 1 else values[:, 0])
            if not outcome and (unidentified := (is_missing & part.rows.known).sum()):
                warn(
                    f"The prediction is not identified in {counted(unidentified, 'row')}, and is "
                    f"NaN there: it would need {absorbed}a column that the fit omitted, such as "
                    "that of an empty cell."
                )
            values = part.rows.spread(values)
            return (
                pd.Series(values, index, name=name)
                if values.ndim == 1
                else pd.DataFrame(values, index, columns)
            )

        return self._sample.new_parts(data, outcome).rows(table)

    @naming_options
    def predict(self, data: Any = None) -> PerRow:
        """Return probabilities on the input's index: a Series for the event, or a column per class.

        A row with a missing value gives NaN. Without ``data``, so does any that the fit left out.

        Examples
        --------
        >>> res.predict(mroz.head(2)).round(3).tolist()
        [0.701, 0.749]
        """
        probabilities = self._scorer.probabilities
        if self._has_event:
            return self._per_row(data, lambda part: probabilities(part)[:, 1], name="probability")
        return self._per_row(data, probabilities, self.classes)

    @naming_options
    def classify(self, data: Any = None, threshold: float = 0.5) -> pd.Series:
        """Return the event where its probability reaches the threshold, or the likeliest class."""
        self._sample.outcome.require_classes("classify()")
        check_threshold(threshold, len(self.classes))
        probabilities = self._scorer.probabilities
        labels = pd.Series(self.classes, name=self._sample.outcome.name)

        def labelled(part: Part) -> pd.Series:
            codes = np.nan_to_num(
                part.rows.spread(predicted_codes(probabilities(part), threshold)), nan=-1
            )
            return labels.reindex(codes.astype(int)).set_axis(part.rows.frame.index)

        return self._sample.new_parts(data).rows(labelled)

    @naming_options
    def classification(self, threshold: float = 0.5, data: Any = None) -> Classification:
        """Return the table of actual against predicted classes, on the sample or on new data."""
        scorer, outcome = self._scorer, self._sample.outcome
        outcome.require_classes("classification()")
        check_threshold(threshold, len(self.classes))

        is_new = data is not None

        def tally(part: Part) -> tuple[Array, int]:
            scored = scorer.known(part)
            return confusion(scored.by_class(outcome), threshold), _unscored(part, scored, is_new)

        counts, unscored = self._sample.new_parts(data, outcome=True).reduce(tally)
        warn_of_rows_outside(self._sample.spec, data)
        return Classification(counts, self.classes, threshold, unscored, self._classes_of)

    def _scored_rows(self, data: Any, purpose: str) -> ScoredRows:
        return self._scored_and_unscored(data, purpose)[0]

    def _scored_and_unscored(self, data: Any, purpose: str) -> tuple[ScoredRows, int, Part]:
        self._sample.outcome.require_classes(purpose)
        part = self._sample.new_parts(data, outcome=True).whole(purpose)
        warn_of_rows_outside(self._sample.spec, data)
        scored = self._scorer.known(part)
        return (
            scored.by_class(self._sample.outcome),
            _unscored(part, scored, data is not None),
            part,
        )

    def roc(self, data: Any = None) -> Roc:
        """Return the ROC curve and the area under it, on the sample or on new data."""
        scored, unscored, part = self._scored_and_unscored(data, "roc()")
        sampling = Sampling(part.rows.labels[scored.rows], self._precision(data), data is None)
        return Roc(scored, self.classes, sampling, unscored, self._classes_of)

    def _precision(self, data: Any) -> Precision:
        return Precision(self._sample.spec.weights)

    @naming_options
    def calibration(self, groups: int = 10, data: Any = None) -> Calibration:
        """Return observed shares against predicted probabilities, by quantile of the prediction."""
        scored, unscored, _ = self._scored_and_unscored(data, "calibration()")
        precision = self._precision(data)
        return Calibration(
            scored, self.classes, groups, precision, unscored, self._classes_of, data is None
        )

    @naming_options
    def plot(
        self,
        variable: str | None = None,
        *,
        by: Names = None,
        compare: Any = (),
        related: bool = True,
        labels: LabelDict | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the average probability along a data column, with its 95% band, over the data.

        ``by`` draws a curve per group. ``compare`` overlays other results, given as a list or a
        dict. Without a variable it draws the coefficients, or an LDA's projection. ``labels`` is
        that of `table`, and ``related`` that of ``margins``. If the event is rare, the axis stops
        short of 1.
        """
        if variable is None:
            if by is not None or plots.named(compare):
                raise EconBinaryError(
                    "by= and compare= need a variable to draw along, as in plot('educ')."
                )
            return self._plot_itself(labels, ax)
        return plots.probability_curves(
            [(self._name, self), *plots.named(compare)], variable, by, labels, ax, related=related
        )

    def _plot_itself(self, labels: LabelDict | None, ax: Axes | None) -> Axes:
        raise EconBinaryError(
            f"Name a data column to draw along, as in plot({self._sample.spec.regressors()[0]!r})."
        )

    def _curve(
        self, variable: str, values: Sequence[Any], by: Names, related: bool
    ) -> pd.DataFrame:
        """Return average predictions along a variable, as a tidy frame."""
        return plots.plain_curve(self, variable, values, by, related)

    def plot_boundary(
        self, x1: str, x2: str, *, labels: LabelDict | None = None, ax: Axes | None = None
    ) -> Axes:
        """Draw the predicted class over two numeric columns, the others at their means or modes."""
        return boundary(self, x1, x2, self._name, labels, ax)

    def save(self, path: str | os.PathLike[str], *, ids: bool = False) -> None:
        """Write the fit as JSON, without any row of the data. ``eb.load`` opens it again.

        Later releases open the file too. A failure leaves any earlier file whole.

        Parameters
        ----------
        ids : bool
            Write the ids of groups too, with their fixed effects or Mundlak's means, and long
            lists of text that only an expression reads. Predictions need them, but they can
            reveal the outcomes of single persons.
        """
        from econ_binary.storage.files import write_result

        check_flag("ids", ids)
        write_result(self, path, ids)

    def _columns_read(self) -> set[Any]:
        return set(self._sample.spec.read)

    def crosscheck(self) -> Crosscheck:
        """Refit in statsmodels on the same rows, and compare every quantity that both have.

        Examples
        --------
        >>> res.crosscheck().ok
        True
        """
        from econ_binary.peers.compare import check_result

        return check_result(self)

    def _sample_facts(self) -> FactList:
        sample, spec = self._sample, self._sample.spec
        dropped = ", ".join(
            f"{count:,} {reason.in_summary}" for reason, count in sample.dropped.items() if count
        )
        facts = [
            *self._outcome_facts(),
            ("Rows used", f"{sample.rows_used:,}"),
            ("Rows dropped", dropped or "0"),
        ]
        if spec.subset:
            facts.append(("Subset", spec.subset))
        facts += _absorbed_facts(sample)
        facts += spec.weights.facts(self.nobs)
        if spec.offset:
            facts.append(("Offset", spec.offset))
        return facts

    def _outcome_facts(self) -> FactList:
        outcome, shares = self._sample.outcome, self._sample.class_weights / self._sample.nobs
        if len(outcomes := self._sample.coder.outcomes) > 1:
            return [("Events", ", ".join(each.having(1) for each in outcomes))]
        if not outcome.has_classes:
            return [("Share", f"{outcome.name} (mean {numbers.decimal(shares[1])})")]
        if outcome.fractional:
            return [("Successes", f"{outcome.name} ({numbers.percent(shares[1])})")]
        if self._is_binary:
            return [
                ("Event", f"{outcome.name} = {outcome.labels[1]} ({numbers.percent(shares[1])})")
            ]
        return [("Outcome", f"{outcome.name} ({len(shares)} classes)")]
