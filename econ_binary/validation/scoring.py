"""Train on one split and score it, by a stated rule whatever goes wrong."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics.classification import Judged
from econ_binary.errors import (
    EconBinaryError,
    silenced,
)
from econ_binary.models.base import Model, Trained
from econ_binary.validation.common_rows import Common
from econ_binary.validation.metrics import measures


def nearest_class(y: Array) -> Array:
    """Return each row's class, and for a share or a row of trials the one that it has more of."""
    return np.asarray(np.rint(y).astype(int))


def guessed(common: Common, train: Array) -> Judged:
    """Give every observation the class shares of the training set."""
    _, y, weights = common.outcome.split(common.y[train], common.weights[train])
    shares = np.bincount(y, weights, len(common.classes)) / weights.sum()
    probabilities = np.tile(shares, (len(common.y), 1))
    rows = np.arange(len(common.y))
    return Judged(common.y, probabilities, common.weights, probabilities.copy(), rows)


def score_splits(
    model: Model,
    frame: pd.DataFrame,
    common: Common,
    trains: list[Array],
    options: Mapping[str, Any],
) -> list[tuple[dict[str, Any], Judged]]:
    """Return, for each mask of training observations, its scores and its test predictions."""
    with silenced():
        frames = (frame[train[common.observation]] for train in trains)
        fits = model._trained_on_each(frames, options)
        return [_score(fit, frame, common, train) for fit, train in zip(fits, trains, strict=True)]


def _score(
    fit: Trained | EconBinaryError, frame: pd.DataFrame, common: Common, train: Array
) -> tuple[dict[str, Any], Judged]:
    judged = guessed(common, train)
    known = np.zeros(len(train), dtype=bool)
    hard = False
    separated, failure = False, ""
    if isinstance(fit, EconBinaryError):
        failure = str(fit)
    else:
        result, reached = fit
        sample = result._sample
        separated = not reached
        hard = result._scorer.hard
        part = sample.coder.read_new(frame, sample.spec.needs(True), outcome=True, lenient=True)
        own = result._scorer.judge(part)
        seen = pd.unique(common.observation[part.rows.positions])
        valid = np.asarray(~np.isnan(own.probabilities).any(axis=1))
        seen, own = seen[valid], own.where(valid)
        # Models may order the classes differently, and a training set may lack an alternative.
        place = _places(
            result.classes, common.classes, nearest_class(own.y), nearest_class(common.y[seen])
        )
        known[seen] = True
        judged.probabilities[seen] = 0
        judged.ranking[seen] = 0
        judged.probabilities[np.ix_(seen, place)] = own.probabilities
        judged.ranking[np.ix_(seen, place)] = own.ranking
        if hard:
            judged.ranking[~known] = 0
    test = judged.where(~train)
    trouble = {
        "separated": separated,
        "unpredicted": 0 if failure else int(np.sum(~known & ~train)),
        "failure": failure,
    }
    training = {
        f"train_{name}": value
        for name, value in measures(judged.where(train), hard, common.outcome).items()
    }
    return measures(test, hard, common.outcome) | training | trouble, test


def _places(own: list[Any], common: list[Any], own_y: Array, common_y: Array) -> list[int]:
    matched = dict(zip(own_y.tolist(), common_y.tolist(), strict=True))
    spare = [j for j in range(len(common)) if j not in matched.values()]
    places = []
    for j, label in enumerate(own):
        if j in matched:
            places.append(matched[j])
        else:
            places.append(common.index(label) if label in common else spare.pop(0))
    return places
