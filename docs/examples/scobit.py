"""Nagler's (1994) skewed logit, as an example of how to add a model."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.estimation.problem import Problem
from econ_binary.estimation.single_index import shaped_problem
from econ_binary.models.base import LikelihoodModel
from econ_binary.numerics.families import BinaryResponse
from econ_binary.numerics.links import LOGIT
from econ_binary.results.likelihood import LikelihoodResult


@dataclass(frozen=True)
class Skewed(BinaryResponse):
    """P = 1 − (1 + exp(η))^−α. The indexes are η = x'β and log α."""

    def probabilities(self, indexes: list[Array]) -> Array:
        return -np.expm1(self._log_of_no(indexes))[None]

    def gradient(self, indexes: list[Array]) -> Array:
        log_of_no = self._log_of_no(indexes)
        in_index = np.exp(indexes[1]) * special.expit(indexes[0])
        return np.exp(log_of_no) * np.array([[in_index, -log_of_no]])

    def _log_of_no(self, indexes: list[Array]) -> Array:
        return -np.exp(indexes[1]) * np.logaddexp(0, indexes[0])


class Scobit(LikelihoodModel[LikelihoodResult]):
    """A logit whose curve may be steepest away from P = 0.5. With α = 1 it is the logit."""

    def _problem(self) -> Problem:
        return shaped_problem(self._sample, Skewed(), LOGIT, shapes=["alpha"])
