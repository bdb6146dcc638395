"""Predictions from an index with absorbed effects: P = F(x′b + offset + the row's effects)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.families import Response
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.prediction import RowPrediction, RowPredictor, Sums, Tangents
from econ_binary.saving import saved_as


@saved_as(
    "with fixed effects",
    *("response", "basis", "effects", "probe", "omitted", "direction", "spread", "shift"),
)
@dataclass(frozen=True)
class AbsorbedPredictor:
    """Its arrays have a number for each of the L levels, in the order of `Dummies`.

    Its Jacobians have a column for each coefficient, and then one for each level.
    """

    response: Response
    basis: Basis
    effects: Array  # NaN for a level without rows in the fit
    probe: Array  # D times it is zero where the fit determines a row's sum of effects
    omitted: Array | None = None  # D times it is what the effects explain of X @ basis.probe
    direction: Array | None = None  # as in Pruning, and NaN for the levels that were never seen
    # The mean of g(index) has the bias mean(g″·D spread + g′·D shift), which averages subtract.
    spread: Array | None = None
    shift: Array | None = None

    @property
    def outcomes(self) -> None:
        return None

    @property
    def bounded(self) -> bool:
        return self.response.bounded

    @property
    def smooth(self) -> bool:
        return self.response.smooth

    def without_levels(self, factors: int) -> AbsorbedPredictor:
        """Return the predictor that knows no level. Each factor keeps its place for the unseen."""
        omitted = None if self.omitted is None else np.zeros(factors)
        return AbsorbedPredictor(
            self.response, self.basis, np.full(factors, np.nan), np.zeros(factors), omitted
        )

    def at(self, block: Block, coefficients: Array, columns: dict[str, Any]) -> AbsorbedPrediction:
        return AbsorbedPrediction(self, block, coefficients)

    def targets(self, variable: str) -> list[Any]:
        return [None]


@dataclass(frozen=True)
class _OnRows(Response):
    """A response on n particular rows, of which some are settled at a probability of 0 or 1."""

    inner: Response
    limits: Array  # 1 or −1 in a settled row, and 0 in the others
    bias: tuple[Array, Array] | None = None  # each row's D spread and D shift

    def _finite(self, indexes: list[Array]) -> list[Array]:
        return [np.where(self.limits == 0, indexes[0], 0)]

    def probabilities(self, indexes: list[Array]) -> Array:
        indexes = self._finite(indexes)
        values = self.inner.probabilities(indexes)
        if self.bias is not None:
            values = values - self.bias[0] * self.inner.curvature(indexes, 0)[0]
            values -= self.bias[1] * self.inner.gradient(indexes)[0]
        return np.where(self.limits == 0, values, self.limits > 0)

    def gradient(self, indexes: list[Array]) -> Array:
        indexes = self._finite(indexes)
        slopes = self.inner.gradient(indexes)
        if self.bias is not None:
            up, down = (self.inner.curvature([indexes[0] + step], 0) for step in (1e-4, -1e-4))
            slopes = slopes - self.bias[0] * (up - down) / 2e-4
            slopes -= self.bias[1] * self.inner.curvature(indexes, 0)
        return np.where(self.limits == 0, slopes, 0)

    def curvature(self, indexes: list[Array], along: int) -> Array:
        return np.where(self.limits == 0, self.inner.curvature(self._finite(indexes), along), 0)

    def classes(self, indexes: list[Array]) -> Array:
        settled = [self.limits < 0, self.limits > 0]
        return np.where(self.limits == 0, self.inner.classes(self._finite(indexes)), settled)


class AbsorbedPrediction(RowPrediction):
    def __init__(self, predictor: AbsorbedPredictor, block: Block, coefficients: Array) -> None:
        if block.dummies is None:
            raise EconBinaryError(
                "There is no typical row with absorbed effects: a group's effect is estimated only "
                "roughly, or is infinite, so it has no useful mean. Leave out atmeans=, and set "
                "columns with at= if you wish."
            )
        self.absorbed, self.dummies = predictor, block.dummies
        effects, limits = self.dummies.times(predictor.effects), np.zeros(len(block))
        if predictor.direction is not None:
            moves = self.dummies.times(predictor.direction)
            limits = np.where(np.abs(moves) > 0.5, np.sign(moves), 0)
        determined = ~np.isnan(effects) & (np.abs(self.dummies.times(predictor.probe)) < 1e-6)
        self.known = determined | (limits != 0)
        offset = np.where(determined, effects, 0) + block.row_offsets
        bias = None
        if predictor.spread is not None and predictor.shift is not None:
            bias = self.dummies.times(predictor.spread), self.dummies.times(predictor.shift)
        self.on_rows = _OnRows(predictor.response, limits, bias)
        super().__init__(
            RowPredictor(self.on_rows, (0,), (predictor.basis,)),
            replace(block, offset=offset),
            np.concatenate([coefficients, predictor.effects]),
        )
        self.indexes = [np.where(limits == 0, self.indexes[0], np.copysign(np.inf, limits))]

    def _pulled_back(self, derivative: Array) -> Array:
        levels = self.dummies.sums(derivative[0, 0])
        return np.hstack([super()._pulled_back(derivative), levels[None]])

    def identified(self, designs: dict[int, Matrix], size: float = 1.0) -> Array:
        predictor, x = self.absorbed, designs.get(0)
        if x is not self.matrices[0]:  # a tangent, along which the levels stay as they are
            return super().identified(designs, size)
        if predictor.basis.probe is None or predictor.omitted is None:
            return np.asarray(self.known)
        slack = 1e-7 + 1e-6 * x.absolute().times(np.abs(predictor.basis.probe))
        gap = self.dummies.removed(x.times(predictor.basis.probe), predictor.omitted)
        return np.asarray(self.known & ((np.abs(gap) <= slack) | (self.on_rows.limits != 0)))

    def level(self, weights: Array, log: bool) -> Sums:
        self._check_proportional(log)
        values, jacobian, totals = super().level(weights, log)
        if self.on_rows.bias is not None:
            # The correction is of a lower order than the error, and adds nothing to it.
            plain = replace(self.on_rows, bias=None).gradient(self.indexes)
            jacobian = self._pulled_back(plain * weights)
        return values, jacobian, totals

    def slope(self, tangents: Tangents, weights: Array, log: bool) -> Sums:
        self._check_proportional(log)
        return super().slope(tangents, weights, log)

    def _check_proportional(self, log: bool) -> None:
        if log and (self.on_rows.limits < 0).any():
            raise DataError(
                "A proportional change in the probability is undefined, because the groups whose "
                "outcome is always 0 have a probability of zero. Use kind='dydx' or 'dyex'."
            )
        if log and self.on_rows.bias is not None:
            raise EconBinaryError(
                "The correction for incidental parameters does not cover a proportional change in "
                "the probability. Use kind='dydx' or 'dyex'."
            )

    def intervals(self, covariance: Array, transform: Array, reach: float) -> Array:
        raise EconBinaryError(
            "With absorbed effects a row's prediction has no interval here: it needs the error of "
            "the row's own effects, which rest on few rows. For the mean over some rows use "
            "average_prediction(), with at= or by=."
        )
