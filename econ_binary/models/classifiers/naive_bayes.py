"""Each column's distribution within each class, for naive Bayes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.formula.columns import Columns
from econ_binary.formula.factors import Factor
from econ_binary.formula.sample import Sample


@dataclass(frozen=True)
class Feature:
    """``table`` has a column per class, and a row per level or else the mean and the deviation."""

    name: str
    factor: Factor
    column: int
    levels: tuple[Any, ...] | None
    table: Array

    def log_density(self, columns: Columns) -> Array:
        values = self.factor.checked(columns)
        values = values if values.ndim == 1 else values[:, self.column]
        if self.levels is None:
            mean, deviation = self.table
            return np.asarray(
                -(((values[:, None] - mean) / deviation) ** 2) / 2 - np.log(deviation)
            )
        if self.factor.levels is None and (odd := values[values * values != values]).size:
            raise DataError(
                f"`{self.name}` was 0 or 1 in the fit, so naive Bayes took it as categorical. "
                f"Here it has {odd[0]:g}."
            )
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.table)[values.astype(int)])


def learn_features(sample: Sample, smoothing: float) -> list[Feature]:
    part = sample.parts.whole("NaiveBayes")
    y = part.block.y.astype(int)
    weights = part.block.row_weights
    totals = sample.class_weights
    features = []
    for factor in sample.designs[0].factors.values():
        values = factor.checked(part.rows.columns)
        for j, x in enumerate(values.T if values.ndim == 2 else [values]):
            name = factor.code if factor.width == 1 else f"{factor.code}[{j}]"
            levels = factor.levels or ((0, 1) if (x * x == x).all() else None)
            if levels is None:
                table = _moments(sample, name, x, y, weights)
            else:
                counts = np.bincount(
                    x.astype(int) * len(totals) + y, weights, len(levels) * len(totals)
                )
                table = (counts.reshape(len(levels), -1) + smoothing) / (
                    totals + smoothing * len(levels)
                )
            features.append(Feature(name, factor, j, levels, table))
    return features


def _moments(sample: Sample, name: str, x: Array, y: Array, weights: Array) -> Array:
    totals = sample.class_weights
    for j, label in enumerate(sample.labels):
        if not np.ptp(x[y == j]):
            cause = (
                f"The class `{label}` has a single row"
                if np.sum(y == j) == 1
                else f"`{name}` is constant in the class `{label}`"
            )
            raise DataError(
                f"{cause}, so `{name}` has no variance there. Leave it out, write C({name}), or "
                "merge the class."
            )
    means = np.bincount(y, weights * x) / totals
    # Survey weights are not counts: this is their form of the divisor n − 1.
    lost = np.bincount(y, weights**2) / totals if sample.spec.weighting == "survey" else 1
    return np.array(
        [means, np.sqrt(np.bincount(y, weights * (x - means[y]) ** 2) / (totals - lost))]
    )
