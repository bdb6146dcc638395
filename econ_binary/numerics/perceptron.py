"""Rosenblatt's rule, with Gallant's pocket for classes that it does not separate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from econ_binary.common import Array, progress

LOOK_AHEAD = 32  # rows scored at once, in search of the next mistake
MOST_CANDIDATES = 256  # of an epoch's weights, judged for the pocket
FEWEST_IN_LOCKSTEP = 6  # fewer samples are trained faster one by one

Rows = tuple[Array, Array]  # a sample's design (rows × columns), and each row's class


class Training(NamedTuple):
    weights: Array  # columns × classes; of two classes, the first's are minus the second's
    history: list[tuple[int, int]]  # per epoch: its mistakes, and the errors of the best weights
    separated: bool


def _two_class_epoch(signed: Array, weights: Array) -> Array:
    """Return the weights after each mistake (mistakes × columns). A row of `signed` is ±x."""
    visited = []
    start = 0
    while start < len(signed):
        wrong = signed[start : start + LOOK_AHEAD].dot(weights) <= 0
        if wrong[first := int(wrong.argmax())]:
            visited.append(weights := weights + signed[start + first])
            start += first + 1
        else:
            start += LOOK_AHEAD
    return np.array(visited)


def _lockstep_epoch(signed: Array, weights: Array) -> list[Array]:
    """Run `_two_class_epoch` on many samples, a row of each at a time.

    `signed` is rows × columns × samples, and `weights` is columns × samples. NumPy's cost per call
    dwarfs the arithmetic of one row, and here the samples share it.
    """
    rows, columns, samples = signed.shape
    path = np.empty_like(signed)  # the weights after each row
    margins = np.empty((rows, samples))
    current = weights
    for row, margin, after in zip(signed, margins, path, strict=True):
        np.add.reduce(row * current, axis=0, out=margin)
        current = np.add(current, row * (margin <= 0), out=after)
    # A margin within rounding of 0 takes its sign from the order of the sum. A sample with such a
    # margin repeats the epoch alone, so that its weights never depend on its company.
    largest = max(np.abs(path).max(), np.abs(weights).max()) * np.abs(signed).max()
    doubtful = np.abs(margins).min(axis=0) <= 2 * columns**2 * np.finfo(float).eps * largest
    return [
        _two_class_epoch(signed[..., j].copy(), weights[:, j].copy())
        if doubtful[j]
        else path[margins[:, j] <= 0, :, j]
        for j in range(samples)
    ]


def _many_class_epoch(x: Array, y: Array, weights: Array) -> list[Array]:
    """On a mistake the right class gains the row, and its strongest rival loses it."""
    visited = []
    for row, label in zip(x, y.tolist(), strict=True):
        scores = row.dot(weights)
        own, scores[label] = scores[label], -np.inf
        if scores[rival := scores.argmax()] >= own:
            weights = weights.copy()
            weights[:, label] += row
            weights[:, rival] -= row
            visited.append(weights)
    return visited


class _Pocket:
    """One sample's progress: its current weights, and those with the fewest errors so far."""

    def __init__(self, x: Array, y: Array, shape: tuple[int, ...]) -> None:
        self.x, self.y = x, y
        self.weights = self.best = np.zeros(shape)
        self.fewest = len(x) + 1
        self.history: list[tuple[int, int]] = []
        self.finished = False

    def errors(self, candidates: Array) -> Array:
        return np.array(
            [np.count_nonzero((self.x @ w).argmax(axis=1) != self.y) for w in candidates]
        )

    def may_improve(self, candidates: Array) -> bool:
        return True

    def record(self, visited: Array) -> None:
        """Take the weights that an epoch visited, one set for each of its mistakes."""
        if not len(visited):
            self.best, self.fewest, self.finished = self.weights, 0, True
        else:
            self.weights = visited[-1]
            candidates = visited[-max(1, min(MOST_CANDIDATES, 2**24 // len(self.x))) :]
            if self.may_improve(candidates):
                errors = self.errors(candidates)
                if errors.min() < self.fewest:
                    self.best, self.fewest = candidates[errors.argmin()], int(errors.min())
        self.history.append((len(visited), self.fewest))


class _TwoClassPocket(_Pocket):
    """Keeps the second class's weights alone. A row is wrong where its margin ±x'w is 0 or less."""

    def __init__(self, x: Array, y: Array) -> None:
        super().__init__(x, y, (x.shape[1],))
        self.signed = x * (2.0 * y - 1)[:, None]
        self.rough = self.signed.astype(np.float32)
        longest = np.abs(x).sum(axis=1).max()
        self.rounding = float((x.shape[1] + 2) * np.finfo(np.float32).eps * longest)

    def errors(self, candidates: Array) -> Array:
        return np.asarray(np.count_nonzero(candidates @ self.signed.T <= 0, axis=1))

    def may_improve(self, candidates: Array) -> bool:
        """Count, in single precision, the rows that are surely wrong. Most epochs end here."""
        margins = self.rough @ candidates.T.astype(np.float32)
        wrong = margins < np.float32(-self.rounding * np.abs(candidates).max())
        counts = wrong.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(wrong)))
        return int(counts.min()) < self.fewest


def _train_two_classes(samples: list[Rows], max_epochs: int, seed: int) -> list[Training]:
    random = np.random.default_rng(seed)
    active = pockets = [_TwoClassPocket(x, y) for x, y in samples]
    signed = np.stack([pocket.signed for pocket in active], axis=2)
    for _ in progress(range(max_epochs), "Perceptron"):
        order = random.permutation(len(signed))
        if len(active) < FEWEST_IN_LOCKSTEP:
            visits = [_two_class_epoch(pocket.signed[order], pocket.weights) for pocket in active]
        else:
            weights = np.stack([pocket.weights for pocket in active], axis=1)
            visits = _lockstep_epoch(signed[order], weights)
        for pocket, visited in zip(active, visits, strict=True):
            pocket.record(visited)
        if any(pocket.finished for pocket in active):
            active = [pocket for pocket in active if not pocket.finished]
            if not active:
                break
            signed = np.stack([pocket.signed for pocket in active], axis=2)
    return [
        Training(np.outer(pocket.best, [-1.0, 1.0]), pocket.history, not pocket.fewest)
        for pocket in pockets
    ]


def _train_many_classes(x: Array, y: Array, classes: int, max_epochs: int, seed: int) -> Training:
    random = np.random.default_rng(seed)
    pocket = _Pocket(x, y, (x.shape[1], classes))
    for _ in progress(range(max_epochs), "Perceptron"):
        order = random.permutation(len(x))
        pocket.record(np.array(_many_class_epoch(x[order], y[order], pocket.weights)))
        if pocket.finished:
            break
    return Training(pocket.best, pocket.history, not pocket.fewest)


def train(samples: list[Rows], classes: int, max_epochs: int, seed: int) -> list[Training]:
    """Train a perceptron on each sample. Each gets the weights that it would get alone."""
    if classes > 2:
        return [_train_many_classes(x, y, classes, max_epochs, seed) for x, y in samples]
    trained: dict[int, Training] = {}
    # Samples of one shape are shuffled alike, so they can advance together.
    for shape in {x.shape for x, _ in samples}:
        alike = {j: sample for j, sample in enumerate(samples) if sample[0].shape == shape}
        found = _train_two_classes(list(alike.values()), max_epochs, seed)
        trained.update(zip(alike, found, strict=True))
    return [trained[j] for j in range(len(samples))]
