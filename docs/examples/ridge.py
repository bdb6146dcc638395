"""A logit with a ridge penalty, as an example of a penalised objective."""

from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.problem import Problem
from econ_binary.estimation.single_index import index_problem
from econ_binary.models.base import LikelihoodModel
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import Evaluation
from econ_binary.numerics.links import LOGIT
from econ_binary.numerics.penalised import Penalised
from econ_binary.results.likelihood import LikelihoodResult


@dataclass(frozen=True)
class Ridge(Penalised):
    """The penalty is −½ Σ b² over the slopes, which are ``slopes @ point``."""

    slopes: Array

    def penalty(self, point: Array, information: Array, second: bool) -> Evaluation:
        curvature = self.slopes.T @ self.slopes
        return Evaluation(-point @ curvature @ point / 2, -curvature @ point, curvature)


class RidgeLogit(LikelihoodModel[LikelihoodResult]):
    def _problem(self) -> Problem:
        logit = index_problem(self._sample, Bernoulli(LOGIT))
        is_slope = [not parameter.constant for parameter in logit.parameter_map.parameters]
        slopes = logit.parameter_map.transform[np.array(is_slope)]
        return logit.penalised(Ridge(logit.objective, slopes))
