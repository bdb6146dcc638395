"""How much better a model looks on its own rows than on new ones (Harrell, Lee and Mark 1996)."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from econ_binary.common import Array, progress
from econ_binary.diagnostics.calibration import recalibration
from econ_binary.diagnostics.classification import area, roc_curve
from econ_binary.errors import ConvergenceError, DataError, EconBinaryError, check_count, listing
from econ_binary.estimation.equations import Equations
from econ_binary.notes import noted
from econ_binary.report import numbers
from econ_binary.report.document import Cell, Grid
from econ_binary.report.table import Notes, Table
from econ_binary.variance.covariance import FAILED_REPLICATES, Covariance
from econ_binary.variance.replicates import Bootstrap

MEASURES = {
    "auc": "Area under the ROC curve",
    "brier": "Brier score",
    "intercept": "Calibration intercept",
    "slope": "Calibration slope",
}


class Optimism(Table):
    """A table of apparent scores, their optimism, and the scores corrected for it."""

    _scores: pd.DataFrame

    def __init__(self, scores: pd.DataFrame, notes: list[str]) -> None:
        header = [Cell(text) for text in ("", "Apparent", "Optimism", "Corrected")]
        body = [
            [Cell(MEASURES[name]), *(Cell(numbers.fixed(x, 3), True, value=x) for x in values)]
            for name, *values in scores.itertuples(index=False)
        ]
        caption = "Performance, corrected for optimism"
        super().__init__(Grid([header], [body], centred=True, caption=caption), Notes(notes))
        self._set(_scores=scores)

    def tidy(self) -> pd.DataFrame:
        """Return a row per ``measure``: ``apparent``, ``optimism`` and ``corrected``."""
        return self._scores.copy()


def _scores(y: Array, predicted: Array, weights: Array) -> Array:
    """Return each of MEASURES. The last two are NaN where they do not exist."""
    drawn = weights > 0
    y, predicted, weights = y[drawn], predicted[drawn], weights[drawn]
    try:
        line = recalibration(y, predicted, weights).coefficients
    except DataError:
        line = np.full(2, np.nan)
    auc = area(*roc_curve(y == 1, predicted[:, 1], weights)[1:])
    return np.array([auc, np.average((y - predicted[:, 1]) ** 2, weights=weights), *line])


def bootstrap_optimism(
    equations: Equations,
    covariance: Covariance,
    predictions: Callable[[Array], Array],
    reps: int,
    seed: int,
) -> Optimism:
    """``predictions`` gives each row's two probabilities at a point."""
    check_count("reps", reps, 2, most=1_000_000)
    check_count("seed", seed, 0)
    sample = equations.sample
    design, block = covariance.design_of(sample), sample.blocks.whole("optimism()")
    if sample.spec.weights.holds_trials:
        raise EconBinaryError(
            "optimism() draws single observations, and a row of trials= holds several. Give each "
            "outcome a row of its own, with its count as freq_weights=."
        )
    if crossed := sample.spec.units.crossed:
        raise EconBinaryError(
            f"optimism() resamples independent groups, and those of {listing(crossed)} are "
            "crossed. Use eb.cross_validate() instead."
        )
    if len(design.clusters) > 1:
        raise EconBinaryError("The bootstrap resamples one cluster column, not two.")

    def gaps() -> Iterator[Array]:
        for batch in Bootstrap(design, reps, seed, equations.refits_at_once).weights():
            for weights, point in zip(batch, equations.refits(batch), strict=True):
                if point is not None:
                    predicted = predictions(point)
                    own, original = (
                        _scores(block.y, predicted, w) for w in (weights, block.row_weights)
                    )
                    yield own - original

    found = np.reshape(list(progress(gaps(), "Bootstrap", reps)), (-1, len(MEASURES)))
    if len(found) < max(2, reps / 2):
        raise ConvergenceError(
            f"{reps - len(found):,} of {reps:,} bootstrap replicates failed, too many for the rest "
            "to mean anything. The model has too many terms for these data: merge rare levels, or "
            "use FirthLogit."
        )
    apparent = _scores(block.y, predictions(equations.point), block.row_weights)
    known = pd.DataFrame(found)
    optimism = known.mean().where(known.count() >= 0.9 * len(found)).to_numpy()
    scores = pd.DataFrame(
        {
            "measure": list(MEASURES),
            "apparent": apparent,
            "optimism": optimism,
            "corrected": apparent - optimism,
        }
    )
    drawn = "PSUs within strata" if design.survey else "clusters" if design.clusters else ""
    notes = [
        f"From {len(found):,} bootstrap replicates" + f", resampling {drawn}" * bool(drawn) + "."
    ]
    if failed := reps - len(found):
        notes.append(str(noted(FAILED_REPLICATES(failed=failed, reps=reps))))
    if scores["corrected"].isna().any():
        notes.append(
            "There is no calibration slope: some predictions have no finite log odds, or "
            "separate the outcomes."
        )
    return Optimism(scores.dropna(ignore_index=True), notes)
