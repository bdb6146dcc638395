"""McFadden's conditional logit on long data: a row per alternative in each case."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.kernel import Evaluation, Objective, Scores
from econ_binary.numerics.linalg import variances_of
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.prediction import Sums, Tangents, log_odds_intervals
from econ_binary.numerics.segments import Segments


@dataclass(frozen=True)
class Choices(Objective):
    """ℓ = Σ w·log(exp(v_chosen) / Σ exp(v_j)) over cases, with v = x'β (McFadden 1974).

    ``block`` holds each row's design and offset minus those of its case's chosen row.
    """

    block: Block
    cases: Segments
    gram: Array

    @property
    def metric(self) -> Array:
        return self.gram

    def _log_shares(self, point: Array) -> Array:
        utilities = self.block.designs[0].times(point)
        return self.cases.log_shares(
            utilities if self.block.offset is None else utilities + self.block.offset
        )

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        x, weights = self.block.designs[0].dense, self.block.row_weights
        with np.errstate(all="ignore"):
            logs = self._log_shares(point)
            shares = np.exp(logs)
            centred = self.cases.centred(x, shares) if second else None
            information = None if centred is None else (centred.T * (weights * shares)) @ centred
            return Evaluation(
                float(weights @ np.where(self.block.y, logs, 0)),
                -(weights * shares) @ x,
                information,
            )

    def scores(self, point: Array) -> Scores:
        """The terms of a case's rows sum to its score."""
        terms = [(self.block.designs[0], -np.exp(self._log_shares(point)))]
        return lambda block: terms

    def reweighted(self, weights: Array) -> Choices:
        return replace(self, block=replace(self.block, weights=weights))


@dataclass(frozen=True)
class ChoicePredictor:
    """Design 0 holds the attributes and design 1 the case's columns, each after an intercept."""

    case: str
    alternative: str
    outcomes: list[Any]
    base: int
    constants: bool
    varying: frozenset[str]
    basis: Basis | None = None
    bounded = True
    smooth = True

    def alternatives(self, columns: dict[str, Any]) -> Segments:
        values = columns[self.alternative]
        position = {label: i for i, label in enumerate(self.outcomes)}
        lookup = np.array([position.get(label, -1) for label in values.categories.tolist()])
        return Segments(lookup[values.codes], len(self.outcomes))

    def expand(self, attributes: Array, own: Array, alternatives: Segments) -> Array:
        own = own[:, (not self.constants) :]
        others = [j for j in range(alternatives.count) if j != self.base]
        attributes = np.broadcast_to(attributes, (len(alternatives.codes), attributes.shape[1]))
        return np.hstack(
            [attributes[:, 1:], *(own * (alternatives.codes == j)[:, None] for j in others)]
        )

    def at(self, block: Block, coefficients: Array, columns: dict[str, Any]) -> ChoicePrediction:
        return ChoicePrediction(self, block, coefficients, columns)

    def targets(self, variable: str) -> list[Any]:
        return self.outcomes if variable in self.varying else [None]


class ChoicePrediction:
    def __init__(
        self, predictor: ChoicePredictor, block: Block, coefficients: Array, columns: dict[str, Any]
    ) -> None:
        self.predictor = predictor
        self.coefficients = coefficients
        self.widths = [d.width for d in block.designs]
        self.cases = Segments.of(columns[predictor.case])
        self.alternatives = predictor.alternatives(columns)
        self.x = self._expanded(dict(enumerate(block.designs)))
        self.indexes = [self.x @ coefficients + (0 if block.offset is None else block.offset)]
        self.logs = self.cases.log_shares(self.indexes[0])
        self.shares = np.exp(self.logs)

    @cached_property
    def centred(self) -> Array:
        return self.cases.centred(self.x, self.shares)

    def _expanded(self, designs: dict[int, Matrix]) -> Array:
        attributes, own = (
            designs[i].toarray() if i in designs else np.zeros((1, w))
            for i, w in enumerate(self.widths)
        )
        return self.predictor.expand(attributes, own, self.alternatives)

    def classes(self) -> Array:
        return np.array([1 - self.shares, self.shares])

    def intervals(self, covariance: Array, transform: Array, reach: float) -> Array:
        jacobian = self.centred @ transform * self.shares[:, None]
        return log_odds_intervals(
            self.shares[None], variances_of(jacobian, covariance)[None], reach
        )

    def identified(self, designs: dict[int, Matrix], size: float = 1.0) -> Array:
        basis = self.predictor.basis
        if basis is None or basis.probe is None:
            return np.ones(len(self.x), dtype=bool)
        x = self._expanded(designs)
        first = np.unique(self.cases.codes, return_index=True)[1]
        lost = ~basis.determines(Matrix.of(x - x[first[self.cases.codes]]), size)
        return np.asarray(self.cases.sums(lost)[self.cases.codes] == 0)

    def _sums(self, values: Array, jacobian: Array, weights: Array, log: bool) -> Sums:
        # A probability is zero where its alternative is absent, but it has no logarithm there.
        totals = (
            self.alternatives.sums(weights)
            if log
            else np.full(self.alternatives.count, weights @ self.shares)
        )
        return (
            self.alternatives.sums(values * weights),
            self.alternatives.sums(jacobian * weights[:, None]),
            totals,
        )

    def level(self, weights: Array, log: bool) -> Sums:
        if log:
            return self._sums(self.logs, self.centred, weights, log)
        return self._sums(self.shares, self.centred * self.shares[:, None], weights, log)

    def slope(self, tangents: Tangents, weights: Array, log: bool) -> Sums:
        moved = self.cases.centred(self._expanded(tangents.designs), self.shares)
        speed = moved @ self.coefficients
        if tangents.offset is not None:
            speed = speed + self.cases.centred(tangents.offset, self.shares)
        jacobian = (
            moved - self.cases.sums(self.centred * (self.shares * speed)[:, None])[self.cases.codes]
        )
        if log:
            return self._sums(speed, jacobian, weights, log)
        return self._sums(
            self.shares * speed,
            (jacobian + self.centred * speed[:, None]) * self.shares[:, None],
            weights,
            log,
        )
