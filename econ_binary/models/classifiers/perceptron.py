"""The perceptron: its learning rule, its model and its result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from econ_binary.common import Array, PerRow, progress
from econ_binary.diagnostics.classification import predicted_codes
from econ_binary.errors import DataError, check_count, counted, warn
from econ_binary.hints import naming_options
from econ_binary.models.classifiers.base import Classifier, ClassifierResult, KeyedRows, posterior
from econ_binary.numerics.basis import Basis
from econ_binary.report import style
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.results.base import FactList, Scorer
from econ_binary.sample.sample import Part
from econ_binary.saving import saved_as

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# --------------------------------------------------------------------------------------------------
# Rosenblatt's rule, with Gallant's pocket for classes that it does not separate.


LOOK_AHEAD = 8  # rows scored at once, in search of the next mistake
MOST_CANDIDATES = 256  # of an epoch's weights, judged for the pocket
# Close to separation an epoch has few mistakes, and the rule may need many epochs to get there.
FEWEST_IDLE_MISTAKES = 4000


class Training(NamedTuple):
    weights: Array  # columns × classes; of two classes, the first's are minus the second's
    history: list[tuple[int, int]]  # per epoch: its mistakes, and the errors of the best weights
    separated: bool


class _TwoClasses:
    """The second class's weights alone. A row is wrong where its margin ±x'w is 0 or less."""

    def __init__(self, x: Array, y: Array) -> None:
        self.signed = x * (2.0 * y - 1)[:, None]
        self.start = np.zeros(x.shape[1])

    def epoch(self, order: Array, weights: Array) -> list[Array]:
        """Return the weights after each mistake."""
        signed, visited, seen = self.signed[order], [], 0
        while seen < len(signed):
            for margin in signed[seen : seen + LOOK_AHEAD].dot(weights).tolist():
                seen += 1
                if margin <= 0:
                    visited.append(weights := weights + signed[seen - 1])
                    break
        return visited

    def errors(self, candidates: Array) -> Array:
        return np.asarray((candidates @ self.signed.T <= 0).sum(axis=1, dtype=np.int32))

    def by_class(self, weights: Array) -> Array:
        return np.outer(weights, [-1.0, 1.0])


class _ManyClasses:
    """The weights are classes × columns."""

    def __init__(self, x: Array, y: Array, classes: int) -> None:
        self.x, self.y = x, y
        self.start = np.zeros((classes, x.shape[1]))
        self.members = [x[y == label].T.copy() for label in range(classes)]

    def epoch(self, order: Array, weights: Array) -> list[Array]:
        """On a mistake the right class gains the row, and its strongest rival loses it."""
        visited = []
        for row, label in zip(self.x[order], self.y[order].tolist(), strict=True):
            scores = weights.dot(row).tolist()
            own, scores[label] = scores[label], -np.inf
            if (strongest := max(scores)) >= own:
                weights = weights.copy()
                weights[label] += row
                weights[scores.index(strongest)] -= row
                visited.append(weights)
        return visited

    def errors(self, candidates: Array) -> Array:
        errors = np.zeros(len(candidates), dtype=int)
        for label, rows in enumerate(self.members):
            wrong = np.zeros((len(candidates), rows.shape[1]), dtype=bool)
            for rival in set(range(len(self.members))) - {label}:
                margins = (candidates[:, label] - candidates[:, rival]) @ rows
                wrong |= margins <= 0 if rival < label else margins < 0  # a tie goes to the first
            errors += wrong.sum(axis=1)
        return errors

    def by_class(self, weights: Array) -> Array:
        return weights.T


def train(
    x: Array, y: Array, classes: int, max_epochs: int, patience: int | None, seed: int
) -> Training:
    rule = _TwoClasses(x, y) if classes == 2 else _ManyClasses(x, y, classes)
    random, most = np.random.default_rng(seed), max(1, min(MOST_CANDIDATES, 2**24 // len(x)))
    weights = best = rule.start
    fewest, history, idle = len(x) + 1, list[tuple[int, int]](), list[int]()
    for _ in progress(range(max_epochs), "Perceptron"):
        if not (visited := rule.epoch(random.permutation(len(x)), weights)):
            return Training(rule.by_class(weights), [*history, (0, 0)], True)
        weights, candidates = visited[-1], np.array(visited[-most:])
        idle.append(len(visited))
        if (errors := rule.errors(candidates)).min() < fewest:
            best, fewest, idle = candidates[errors.argmin()], int(errors.min()), []
        history.append((len(visited), fewest))
        if patience and len(idle) >= patience and sum(idle) >= FEWEST_IDLE_MISTAKES:
            break
    return Training(rule.by_class(best), history, not fewest)


# --------------------------------------------------------------------------------------------------
# The perceptron and its result.


MOST_PERCEPTRON_ROWS = 1_000_000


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

    def linear_index(self, data: Any = None) -> PerRow:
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
        mistakes = counted(self._scorer.history[-1][1], "error")
        if self.converged:
            return f"The perceptron separated the classes in {epochs}."
        return (
            f"The perceptron did not separate the classes in {epochs}. These are the best weights "
            f"seen (the pocket), with {mistakes}."
        )

    def _details(self) -> tuple[FactList, list[str | KeyedRows]]:
        table = self._table.set_axis(["Weight"], axis=1) if self._is_binary else self._table
        return [("Epochs", f"{len(self._scorer.history):,}")], [
            KeyedRows(table),
            self._verdict,
        ]


@saved_as("perceptron")
class Perceptron(Classifier):
    """Rosenblatt's perceptron: on each mistake, w ← w + y·x, with y = ±1 and standardised columns.

    It gives classes, and no probabilities. With more than two classes, the right one gains x and
    its strongest rival loses it.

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
    def fit(
        self, *, max_epochs: int = 1000, patience: int | None = 20, seed: int = 0
    ) -> PerceptronResult:
        """Pass over the shuffled rows until none is wrong, or else keep the best weights seen.

        Parameters
        ----------
        max_epochs : int
            The most passes over the rows.
        patience : int or None
            Stop once this many epochs, with 4,000 mistakes or more, have found no better weights.
            None goes on to ``max_epochs``.
        seed : int
            For the shuffling.
        """
        check_count("max_epochs", max_epochs, most=1_000_000)
        check_count("seed", seed, 0)
        if patience is not None:
            check_count("patience", patience)
        (basis, omissions), sample = self._independent(), self._sample
        if sample.nobs > MOST_PERCEPTRON_ROWS:
            raise DataError(
                "The perceptron visits rows one by one, and takes at most "
                f"{MOST_PERCEPTRON_ROWS:,}. Use a sample, or Logit."
            )
        block = sample.blocks.whole(self._name)
        rows = np.repeat(np.arange(len(block)), block.row_weights.round().astype(int))
        x, y = block.designs[0].toarray()[np.ix_(rows, basis.kept)], block.y[rows]
        centre = np.append(0, x[:, 1:].mean(axis=0))
        scale = np.append(1, x[:, 1:].std(axis=0))
        training = train((x - centre) / scale, y, len(sample.labels), max_epochs, patience, seed)
        weights = training.weights / scale[:, None]
        weights[0] -= centre @ weights
        scorer = HighestScore(basis, weights, training.history, training.separated)
        result = PerceptronResult(self, scorer, omissions)
        if not training.separated:
            warn(result._verdict)
        return result
