"""Whether predicted probabilities match observed shares, within bins of the prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics.classification import ScoredRows, unscored_note
from econ_binary.errors import DataError, check_count
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.report import numbers, style
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.sampling.design import Precision

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def quantile_bins(values: Array, weights: Array, groups: int) -> Array:
    """Bin rows by quantile as Stata does: a bin includes its upper cut, and ties stay together."""
    check_count("groups", groups, 2, most=100_000)
    rounded = values.round(12)  # equal predictions may differ in their last bit
    order = np.argsort(rounded, kind="stable")
    cumulative = np.cumsum(weights[order])
    cuts = rounded[
        order[np.searchsorted(cumulative, cumulative[-1] * (np.arange(1, groups) / groups - 1e-12))]
    ]
    return np.unique(np.searchsorted(cuts, rounded), return_inverse=True)[1]


def binned_means(bins: Array, weights: Array, *values: Array) -> list[Array]:
    return [np.bincount(bins, weights * value) / np.bincount(bins, weights) for value in values]


class Calibration(Displayed):
    """Observed shares against mean predictions in quantile bins, with 95% Wilson intervals."""

    _table: pd.DataFrame
    _notes: list[str]
    _classes_of: str  # the data column

    def __init__(
        self,
        scored: ScoredRows,
        labels: list[Any],
        groups: int,
        precision: Precision,
        unscored: int = 0,
        classes_of: str = "",
    ) -> None:
        if not len(scored.y):
            raise DataError("No row has both an outcome and a prediction.")
        frames = []
        for j in scored.events:
            bins = quantile_bins(scored.probabilities[:, j], scored.weights, groups)
            predicted, observed = binned_means(
                bins, scored.weights, scored.probabilities[:, j], scored.y == j
            )
            rows = precision.effective_rows(bins, scored.weights, scored.y == j, scored.rows)
            pull = precision.critical_value**2 / rows
            centre = observed + pull / 2
            margin = np.sqrt(pull * observed * (1 - observed) + pull**2 / 4)
            columns = {
                "outcome": labels[j],
                "bin": np.arange(len(observed)) + 1,
                "rows": np.bincount(bins, scored.weights),
                "predicted": predicted,
                "observed": observed,
            }
            bounds = np.clip([(centre - margin) / (1 + pull), (centre + margin) / (1 + pull)], 0, 1)
            frames.append(pd.DataFrame(columns | {"conf_low": bounds[0], "conf_high": bounds[1]}))
        self._set(
            _table=pd.concat(frames, ignore_index=True),
            _notes=[*precision.notes, *unscored_note(unscored)],
            _classes_of=classes_of,
        )

    def tidy(self) -> pd.DataFrame:
        """Return a row per bin: ``rows``, ``predicted``, ``observed`` and its interval."""
        return self._table.copy()

    def plot(self, *, labels: LabelDict | None = None, ax: Axes | None = None) -> Axes:
        """Draw the bins against the diagonal on which a calibrated model lies."""
        ax = style.axes(
            ax, "Mean predicted probability", "Observed share", "Calibration", (4.6, 4.4)
        )
        ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
        words = Labels(labels)
        several = self._table["outcome"].nunique() > 1
        for index, (outcome, bins) in enumerate(self._table.groupby("outcome", sort=False)):
            ax.vlines(
                bins["predicted"],
                bins["conf_low"],
                bins["conf_high"],
                color=style.colour(index),
                alpha=0.6,
            )
            ax.scatter(
                bins["predicted"],
                bins["observed"],
                label=style.literal(words.outcome(self._classes_of, outcome)) if several else None,
                **style.point_style(index, 30, 1),
            )
        style.legend(ax)
        style.relabel(words, ax)
        return ax

    def _document(self) -> list[Element]:
        table = self._table.assign(rows=self._table["rows"].round().astype(int))
        table.columns = ["Outcome", "Bin", "Rows", "Predicted", "Observed", "[2.5%", "97.5%]"]
        return [Heading("Calibration"), numbers.frame_grid(table, 2), *self._notes]


def hosmer_lemeshow(scored: ScoredRows, groups: int) -> HypothesisTest:
    probability = scored.probabilities[:, 1]
    if ((probability < 0) | (probability > 1)).any():
        raise DataError(
            "The Hosmer–Lemeshow test needs predictions inside [0, 1]. Use calibration() instead."
        )
    bins = quantile_bins(probability, scored.weights, groups)
    rows = np.bincount(bins, scored.weights)
    expected, observed = binned_means(bins, scored.weights, probability, scored.y)
    if len(rows) < 3:
        raise DataError(
            f"The predictions fall into {len(rows)} groups, and the Hosmer–Lemeshow test needs at "
            "least 3."
        )
    statistic = np.sum(
        rows * (observed - expected) ** 2 / np.maximum(expected * (1 - expected), 1e-300)
    )
    notes = [f"Ties in the predictions leave {len(rows)} groups."] if len(rows) < groups else []
    null = f"in each of {len(rows)} groups of predicted probability, the observed share matches it"
    return HypothesisTest("Hosmer–Lemeshow test", null, statistic, len(rows) - 2, notes=notes)
