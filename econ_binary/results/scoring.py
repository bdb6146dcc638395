"""From coded rows to class probabilities, for classification, ROC curves and validation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from econ_binary.common import Array
from econ_binary.diagnostics.classification import Judged
from econ_binary.formula.sample import Part
from econ_binary.inference.fit import Fit


class Scorer(ABC):
    """Gives n × K class probabilities for coded rows. It holds no data, so it can travel."""

    hard: ClassVar[bool] = False  # its probabilities are 0 or 1, and ``ranking`` has its scores

    @abstractmethod
    def probabilities(self, part: Part) -> Array:
        """Return n × K, with NaN in the rows whose prediction is not identified."""

    def ranking(self, part: Part, probabilities: Array) -> Array:
        """Return n × K numbers that order the rows from the least to the most likely."""
        return probabilities

    def judge(self, part: Part) -> Judged:
        probabilities = self.probabilities(part)
        ranking = self.ranking(part, probabilities)
        rows = np.arange(len(probabilities))
        return Judged(part.block.y, probabilities, part.block.row_weights, ranking, rows)

    def known(self, part: Part) -> Judged:
        judged = self.judge(part)
        lost = np.isnan(judged.probabilities[:, 0])
        return judged.where(~lost) if lost.any() else judged


@dataclass(frozen=True)
class StateScorer(Scorer):
    """The scorer of any model with a `Predictor`."""

    state: Fit

    def probabilities(self, part: Part) -> Array:
        return self.state.per_row(lambda prediction: prediction.classes(), part)
