"""The perceptron and its result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics.classification import predicted_codes
from econ_binary.errors import DataError, EconBinaryError, check_count, counted, warn
from econ_binary.formula.sample import Part
from econ_binary.hints import naming_options
from econ_binary.models.base import Trained
from econ_binary.models.classifiers import perceptron_rule
from econ_binary.models.classifiers.base import Classifier, ClassifierResult, KeyedRows
from econ_binary.models.classifiers.gaussians import posterior
from econ_binary.notes import Note
from econ_binary.numerics.basis import Basis
from econ_binary.report import style
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.results.base import FactList
from econ_binary.results.scoring import Scorer
from econ_binary.saving import saved_as

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MOST_PERCEPTRON_ROWS = 1_000_000
MOST_CELLS_IN_LOCKSTEP = 2**21  # of the designs of the splits that are trained together
EPOCHS = 1000


@saved_as("highest score", "basis", "weights", "history", "separated")
@dataclass(frozen=True)
class HighestScore(Scorer):
    """The class with the highest w'x gets the probability 1."""

    basis: Basis
    weights: Array  # columns × classes
    history: list[tuple[int, int]]  # as in `Training`
    separated: bool
    hard: ClassVar[bool] = True

    def scores(self, part: Part) -> Array:
        x = part.block.designs[0]
        scores = x.toarray()[:, self.basis.kept] @ self.weights
        return np.where(self.basis.determines(x)[:, None], scores, np.nan)

    def probabilities(self, part: Part) -> Array:
        scores = self.scores(part)
        codes = predicted_codes(posterior(scores))
        return np.where(codes[:, None] < 0, np.nan, np.eye(scores.shape[1])[codes])

    def ranking(self, part: Part, probabilities: Array) -> Array:
        return self.scores(part)


class PerceptronResult(ClassifierResult["Perceptron"]):
    """The result of ``Perceptron``. It is a hard classifier: ``predict`` gives 0 or 1."""

    _scorer: HighestScore

    @property
    def _basis(self) -> Basis:
        return self._scorer.basis

    @property
    def converged(self) -> bool:
        """Whether the weights classify every row correctly."""
        return self._scorer.separated

    @property
    def history(self) -> pd.DataFrame:
        """A row per ``epoch``: its ``mistakes``, and the ``pocket_errors`` of the best weights."""
        rows = [(epoch, *counts) for epoch, counts in enumerate(self._scorer.history, 1)]
        return pd.DataFrame(rows, columns=["epoch", "mistakes", "pocket_errors"])

    @property
    def _table(self) -> pd.DataFrame:
        table = pd.DataFrame(self._scorer.weights, self._keys, self.classes, copy=True)
        return table.iloc[:, 1:] if self._is_binary else table

    @property
    def params(self) -> pd.Series:
        """The weights, in the columns' own units. Only their direction means anything."""
        return self._coefficients()

    def linear_index(self, data: Any = None) -> Any:
        """Return the score w'x; with more than two classes, a column for each."""
        scores, binary = self._scorer.scores, self._is_binary

        return self._per_row(
            data, lambda part: scores(part)[:, 1] if binary else scores(part), self.classes, "index"
        )

    def plot_history(self, *, labels: LabelDict | None = None, ax: Axes | None = None) -> Axes:
        """Draw the mistakes of each epoch, and the errors of the best weights so far."""
        ax = style.axes(ax, "Epoch", "Rows", "The perceptron's mistakes")
        history = self.history
        ax.plot(
            history["epoch"],
            history["mistakes"],
            label="Mistakes in the epoch",
            color=style.colour(0),
            linewidth=1,
        )
        ax.plot(
            history["epoch"],
            history["pocket_errors"],
            label="Errors of the best weights",
            **style.line_style(1),
        )
        ax.set_ylim(bottom=0)
        ax.locator_params(integer=True)
        style.legend(ax)
        style.relabel(Labels(labels), ax)
        return ax

    def _plot_itself(self, labels: LabelDict | None, ax: Axes | None) -> Axes:
        return self.plot_history(labels=labels, ax=ax)

    @property
    def _verdict(self) -> str:
        epochs = counted(len(self._scorer.history), "epoch")
        errors = counted(self._scorer.history[-1][1], "error")
        if self.converged:
            return f"The perceptron separated the classes in {epochs}."
        return (
            f"The perceptron did not separate the classes in {epochs}. These are the best weights "
            f"seen (the pocket), with {errors}."
        )

    def _details(self) -> tuple[FactList, list[str | KeyedRows]]:
        table = self._table.set_axis(["Weight"], axis=1) if self._is_binary else self._table
        return [("Epochs", f"{len(self._scorer.history):,}")], [
            KeyedRows(table),
            self._verdict,
        ]


def _check_options(max_epochs: int, seed: int) -> None:
    check_count("max_epochs", max_epochs, most=1_000_000)
    check_count("seed", seed, 0)


@saved_as("perceptron")
class Perceptron(Classifier):
    """Rosenblatt's rule: on each mistake, w ← w + y·x, with y = ±1 and the columns standardised.

    With more classes, the right one gains x and its strongest rival loses it. ``event`` and
    ``freq_weights`` are as in every `Model`.

    Examples
    --------
    >>> eb.Perceptron("I(age > 40) ~ age", mroz).fit().converged
    True
    """

    _result = PerceptronResult
    _refused: ClassVar = Classifier._refused | {
        "survey_weights": "its rule takes one whole row at a time"
    }

    @naming_options
    def fit(self, *, max_epochs: int = EPOCHS, seed: int = 0) -> PerceptronResult:
        """Pass over the shuffled rows until none is wrong, or else keep the best weights seen."""
        _check_options(max_epochs, seed)
        data = self._standardised()
        [training] = perceptron_rule.train([data.rows], len(self._sample.labels), max_epochs, seed)
        result = data.result(training)
        if not training.separated:
            warn(result._verdict)
        return result

    def _standardised(self) -> _Standardised:
        (basis, omissions), sample = self._independent(), self._sample
        if sample.nobs > MOST_PERCEPTRON_ROWS:
            raise DataError(
                "The perceptron visits rows one by one, and takes at most "
                f"{MOST_PERCEPTRON_ROWS:,}. Use a sample, or Logit."
            )
        block = sample.blocks.whole(self._name)
        rows = np.repeat(np.arange(len(block)), block.row_weights.round().astype(int))
        x = block.designs[0].toarray()[np.ix_(rows, basis.kept)]
        centre = np.append(0, x[:, 1:].mean(axis=0))
        scale = np.append(1, x[:, 1:].std(axis=0))
        return _Standardised(
            self, ((x - centre) / scale, block.y[rows]), centre, scale, basis, omissions
        )

    @property
    def _splits_at_once(self) -> int:
        if len(self._sample.labels) > 2:
            return 1
        cells = int(self._sample.nobs) * len(self._sample.designs[0].names)
        return max(1, min(100, MOST_CELLS_IN_LOCKSTEP // cells))

    def _trained_on_each(
        self, frames: Iterable[pd.DataFrame], options: Mapping[str, Any]
    ) -> Iterator[Trained | EconBinaryError]:
        max_epochs, seed = options.get("max_epochs", EPOCHS), options.get("seed", 0)
        _check_options(max_epochs, seed)
        splits: list[_Standardised | EconBinaryError] = []
        for frame in frames:
            try:
                splits.append(self._with_data(frame)._standardised())
            except EconBinaryError as error:
                splits.append(error)
        samples = [split.rows for split in splits if isinstance(split, _Standardised)]
        trainings = iter(perceptron_rule.train(samples, len(self._sample.labels), max_epochs, seed))
        for split in splits:
            if isinstance(split, _Standardised):
                yield split.result(next(trainings)), True
            else:
                yield split


@dataclass(frozen=True)
class _Standardised:
    """A perceptron's rows as (x − centre) / scale, and the way back to the columns' own units."""

    model: Perceptron
    rows: perceptron_rule.Rows
    centre: Array
    scale: Array
    basis: Basis
    omissions: list[Note]

    def result(self, training: perceptron_rule.Training) -> PerceptronResult:
        weights = training.weights / self.scale[:, None]
        weights[0] -= self.centre @ weights
        scorer = HighestScore(self.basis, weights, training.history, training.separated)
        return PerceptronResult(self.model, scorer, self.omissions)
