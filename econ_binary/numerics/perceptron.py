"""Rosenblatt's rule, with Gallant's pocket for classes that it does not separate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from econ_binary.common import Array, progress

LOOK_AHEAD = 32  # rows scored at once, in search of the next mistake
MOST_CANDIDATES = 256  # of an epoch's weights, judged for the pocket


class Training(NamedTuple):
    weights: Array  # columns × classes; of two classes, the first's are minus the second's
    history: list[tuple[int, int]]  # per epoch: its mistakes, and the errors of the best weights
    separated: bool


def _two_class_epoch(x: Array, y: Array, weights: Array) -> list[Array]:
    signed = x * (2.0 * y - 1)[:, None]
    own = weights[:, 1]
    visited = []
    start = 0
    while start < len(x):
        wrong = signed[start : start + LOOK_AHEAD].dot(own) <= 0
        if wrong[first := int(wrong.argmax())]:
            visited.append(own := own + signed[start + first])
            start += first + 1
        else:
            start += LOOK_AHEAD
    return list(np.multiply.outer(visited, [-1.0, 1.0]))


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


def _errors(x: Array, y: Array, candidates: Array) -> Array:
    if candidates.shape[2] == 2:
        return np.asarray(np.count_nonzero(candidates[..., 1] @ (x.T * (2.0 * y - 1)) <= 0, axis=1))
    return np.array([np.count_nonzero((x @ weights).argmax(axis=1) != y) for weights in candidates])


def train(x: Array, y: Array, classes: int, max_epochs: int, seed: int) -> Training:
    random = np.random.default_rng(seed)
    epoch = _two_class_epoch if classes == 2 else _many_class_epoch
    weights = best = np.zeros((x.shape[1], classes))
    fewest = len(x) + 1
    history: list[tuple[int, int]] = []
    most = max(1, min(MOST_CANDIDATES, 2**24 // len(x)))
    for _ in progress(range(max_epochs), "Perceptron"):
        order = random.permutation(len(x))
        if not (visited := epoch(x[order], y[order], weights)):
            return Training(weights, [*history, (0, 0)], True)
        weights, candidates = visited[-1], np.array(visited[-most:])
        errors = _errors(x, y, candidates)
        if errors.min() < fewest:
            fewest = int(errors.min())
            best = candidates[errors.argmin()]
        history.append((len(visited), fewest))
    return Training(best, history, not fewest)
