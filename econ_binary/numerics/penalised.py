"""A log-likelihood plus a penalty."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from econ_binary.common import Array
from econ_binary.numerics.kernel import Evaluation, Objective, RowSum, Scores


@dataclass(frozen=True)
class Penalised(Objective):
    """Q(point) = ℓ(point) + penalty(point). A subclass supplies ``penalty``.

    The bootstrap reweights ℓ and keeps the penalty, and ``llf`` leaves the penalty out.
    """

    likelihood: RowSum
    penalised: ClassVar[bool] = True

    @abstractmethod
    def penalty(self, point: Array, information: Array, second: bool) -> Evaluation:
        """Return the penalty and its derivatives, given the likelihood's own k × k information."""

    @property
    def metric(self) -> Array:
        return self.likelihood.metric

    @property
    def unpenalised(self) -> RowSum:
        return self.likelihood

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        unpenalised = self.likelihood.evaluate(point)
        assert unpenalised.information is not None
        added = self.penalty(point, unpenalised.information, second)
        information = (
            None if added.information is None else unpenalised.information + added.information
        )
        return Evaluation(
            unpenalised.value + added.value, unpenalised.gradient + added.gradient, information
        )

    def scores(self, point: Array) -> Scores:
        return self.likelihood.scores(point)

    def reweighted(self, weights: Array) -> Self:
        return replace(self, likelihood=self.likelihood.reweighted(weights))

    def log_likelihood(self, point: Array, value: float) -> float:
        return self.likelihood.evaluate(point, second=False).value
