"""Train on one split and score it, by a stated rule whatever goes wrong."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics.classification import Judged, area, predicted_codes, roc_curve
from econ_binary.errors import (
    DataError,
    EconBinaryError,
    check_choice,
    listing,
    silenced,
)
from econ_binary.formula.frames import check_column
from econ_binary.formula.outcome import Outcome
from econ_binary.formula.sample import Sample
from econ_binary.models.access import model_sample, trained_on_each
from econ_binary.models.base import Model, Trained
from econ_binary.numerics.matrix import Block
from econ_binary.results.access import sample_of, scorer_of
from econ_binary.sampling.units import require_constant

CLASS_METRICS = ("accuracy", "train_accuracy", "auc")
LEAST_PROBABILITY = 1e-15
MOST_REPEATED_ROWS = 5_000_000


@dataclass(frozen=True)
class Common:
    """The rows that every model can use. An observation is a row, or in long data a case."""

    frames: list[pd.DataFrame]  # each model's own columns on those rows
    observation: Array  # of each row
    y: Array  # of each observation
    weights: Array
    outcome: Outcome
    classes: list[Any]
    groups: Array | None
    dropped: int


def nearest_class(y: Array) -> Array:
    """Return each row's class, and for a share or a row of trials the one that it has more of."""
    return np.asarray(np.rint(y).astype(int))


def _same_outcome(samples: tuple[Sample, Sample], first: Array, second: Array) -> bool:
    if type(samples[0].outcome) is not type(samples[1].outcome):
        return False
    if samples[0].outcome.fractional:
        return np.allclose(first, second, rtol=1e-9, atol=0)
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def _group_columns(models: dict[str, Model]) -> list[str]:
    """Name the columns whose groups some model takes as its independent units."""
    units = [model_sample(model).spec.units for model in models.values()]
    named = (own.independent for own in units if own.independent != own.together)
    return list(dict.fromkeys(filter(None, named)))


def whole_groups(models: dict[str, Model], groups: str | None) -> str | None:
    """Return the column whose groups no split may cut: the user's, or else the models' own."""
    own = _group_columns(models)
    if groups is None and len(own) > 1:
        raise DataError(
            f"The models have different groups, {listing(own)}. Give groups= a column that keeps "
            "all of them whole."
        )
    return own[0] if groups is None and own else groups


def _check_levels_are_shared(
    name: str, sample: Sample, block: Block, groups: str, ids: Array
) -> None:
    """Refuse groups that take whole levels of an absorbed factor into the test set."""
    for factor, levels in enumerate(sample.coder.absorbed):
        codes, home = block.absorbed.codes[factor], np.zeros(len(levels), dtype=int)
        home[codes] = ids
        if np.array_equal(home[codes], ids):
            raise DataError(
                f"groups=`{groups}` holds out whole levels of `{levels.name}`. {name} absorbs "
                "their effects, and cannot predict a level that it has not seen. To predict new "
                "groups use a pooled or a random-effects model. To predict new rows of known "
                "groups, leave out groups= or hold out periods."
            )


def absorbed_notes(models: dict[str, Model]) -> list[str]:
    """Say what the scores of a model with absorbed effects are scores of."""
    return [
        f"{name} learns the effects of {listing(level.name for level in absorbed)} from other rows "
        "of the same groups, so its scores do not hold for new groups."
        for name, model in models.items()
        if (absorbed := model_sample(model).coder.absorbed)
    ]


def common_rows(models: dict[str, Model], groups: str | None) -> Common:
    # Leaving out the groups whose outcome never varies would choose the rows by their outcome.
    samples = [model_sample(model).with_settled() for model in models.values()]
    parts = [sample.parts.whole("Cross-validation") for sample in samples]
    first = samples[0]
    for sample in samples:
        sample.require_rowwise(
            "cross-validation, by leaking between training and test rows", reads_outcome=True
        )
    if any(not part.rows.frame.index.equals(parts[0].rows.frame.index) for part in parts):
        raise DataError(
            "The models are on different data. Build them all from one frame, so that they see "
            "the same splits."
        )
    rows = functools.reduce(np.intersect1d, [part.rows.positions for part in parts])
    if not len(rows):
        if any(sample.spec.subset for sample in samples):
            raise DataError(
                "The models' subsets have no complete row in common, so they cannot share splits. "
                "Cross-validate each subset by itself."
            )
        raise DataError("No row is complete for all of the models.")
    blocks = [part.block.take(np.searchsorted(part.rows.positions, rows)) for part in parts]
    for name, sample, block in zip(models, samples, blocks, strict=True):
        if (
            not _same_outcome((first, sample), blocks[0].y, block.y)
            or sample.spec.units.together != first.spec.units.together
        ):
            raise DataError(
                f"{listing([next(iter(models)), name])} explain different outcomes, so their "
                "scores cannot be compared."
            )
        if sample.spec.weights != first.spec.weights:
            raise DataError(
                f"{listing([next(iter(models)), name])} have different weights, so their scores "
                "cannot be compared."
            )
    frames = [
        part.rows.frame[sample.spec.needs()].iloc[rows]
        for sample, part in zip(samples, parts, strict=True)
    ]
    y = blocks[0].y.astype(float if first.outcome.fractional else int)
    weights = blocks[0].row_weights
    ids = None
    if groups is not None:
        check_column(groups, first.names, "groups=")
        if (ids := pd.factorize(parts[0].rows.frame[groups].iloc[rows])[0]).min() < 0:
            raise DataError(
                f"groups=`{groups}` is missing in some rows that the models use. Fill it in first."
            )
        for unit in _group_columns(models):
            frame = parts[0].rows.frame.iloc[rows]
            require_constant(frame, unit, ids, f"groups=`{groups}`")
        for name, sample, block in zip(models, samples, blocks, strict=True):
            _check_levels_are_shared(name, sample, block, groups, ids)
    order = np.arange(len(rows))
    # The weight of a case or a group counts such units, so its rows cannot be repeated in it.
    tied = any(sample.spec.units.independent for sample in samples)
    copies = None if tied else first.spec.weights.copies(blocks[0].weights)
    if copies is not None:
        if copies.sum() > MOST_REPEATED_ROWS:
            raise DataError(
                "Cross-validation splits the repeated rows, and takes at most "
                f"{MOST_REPEATED_ROWS:,} of them."
            )
        order = np.repeat(order, copies.round().astype(int))
        weights = np.ones(len(rows))
        frames = [frame.assign(**{str(first.spec.weights.column): 1}) for frame in frames]
    frames = [frame.iloc[order].reset_index(drop=True) for frame in frames]
    classes = first.labels
    observation, leading = np.arange(len(order)), order
    if first.spec.units.together:
        observation = pd.factorize(frames[0][first.spec.units.together])[0]
        leading = np.flatnonzero(y)[np.argsort(observation[y == 1])]
        classes = list(first.coder.schema[str(first.spec.units.alternative)].levels)
        y = pd.Index(classes).get_indexer(frames[0][first.spec.units.alternative])
    dropped = len(parts[0].rows.frame) - len(rows)
    return Common(
        frames,
        observation,
        y[leading],
        weights[leading],
        first.outcome,
        classes,
        None if ids is None else pd.factorize(ids[leading])[0],
        dropped,
    )


def measures(judged: Judged, hard: bool, outcome: Outcome) -> dict[str, float]:
    """Return the scores. A share has no accuracy or AUC, and its Brier score is mean (y − p)²."""
    scores = _class_measures(judged.by_class(outcome), hard)
    if outcome.has_classes:
        return scores
    errors = judged.y - np.clip(judged.probabilities[:, 1], 0, 1)
    brier = float(np.average(errors**2, weights=judged.weights))
    return scores | {"brier": brier} | {"accuracy": np.nan, "auc": np.nan}


def _class_measures(judged: Judged, hard: bool) -> dict[str, float]:
    y, weights = judged.y, judged.weights
    p = np.clip(judged.probabilities, 0, 1)  # the LPM's predictions may lie outside
    squares = np.sum((p - np.eye(p.shape[1])[y]) ** 2, axis=1) / (2 if p.shape[1] == 2 else 1)
    loss = -np.log(np.maximum(p[np.arange(len(y)), y], LEAST_PROBABILITY))
    areas = [
        area(*roc_curve(y == j, judged.ranking[:, j], weights)[1:])
        for j in judged.events
        if 0 < np.sum(y == j) < len(y)
    ]
    return {
        "accuracy": accuracy(judged),
        "log_loss": np.nan if hard else float(np.average(loss, weights=weights)),
        "brier": float(np.average(squares, weights=weights)),
        "auc": float(np.mean(areas)) if areas else np.nan,
    }


def check_metric(metric: str, known: Iterable[str], outcome: Outcome) -> None:
    check_choice("metric", metric, list(known))
    if metric in CLASS_METRICS and not outcome.has_classes:
        raise EconBinaryError(
            f"metric={metric!r} needs an outcome with classes, and `{outcome.name}` is a share. "
            "Use metric='brier', the mean squared error, or 'log_loss'."
        )


def accuracy(judged: Judged) -> float:
    return float(
        np.average(predicted_codes(judged.probabilities) == judged.y, weights=judged.weights)
    )


def guessed(common: Common, train: Array) -> Judged:
    """Give every observation the class shares of the training set."""
    _, y, weights = common.outcome.split(common.y[train], common.weights[train])
    shares = np.bincount(y, weights, len(common.classes)) / weights.sum()
    probabilities = np.tile(shares, (len(common.y), 1))
    rows = np.arange(len(common.y))
    return Judged(common.y, probabilities, common.weights, probabilities.copy(), rows)


def options_by_model(models: dict[str, Model], given: Any) -> list[Mapping[str, Any]]:
    """Read ``fit_options=``: one dict for all the models, or a dict of dicts by model name."""
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise EconBinaryError(
            f'fit_options= takes a dict, such as {{"max_epochs": 50}}, not {given!r}.'
        )
    # Of fit()'s own options, only start= may be a dict.
    by_name = any(
        key in models or (isinstance(value, Mapping) and key != "start")
        for key, value in given.items()
    )
    if not by_name:
        given = dict.fromkeys(models, given)
    for name, options in given.items():
        if name not in models or not isinstance(options, Mapping):
            raise EconBinaryError(
                f"fit_options= by model needs a dict of options under a model's name, and has "
                f"{name!r}: {options!r}. The models are {listing(models)}."
            )
        accepted = inspect.signature(models[name].fit).parameters
        for option in options:
            if option not in accepted:
                raise EconBinaryError(
                    f"fit_options= gives `{option}` to {name}, whose fit() has no such option. "
                    'Check the spelling, or give it to one model only: {"its name": {...}}.'
                )
            if option in ("cov_type", "cluster", "reps"):
                raise EconBinaryError(
                    f"`{option}` changes only standard errors, which cross-validation does not "
                    "use. Remove it from fit_options=. To keep clusters whole, use groups=."
                )
    return [given.get(name, {}) for name in models]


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
        fits = trained_on_each(model, frames, options)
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
        sample = sample_of(result)
        separated = not reached
        hard = scorer_of(result).hard
        part = sample.coder.read_new(frame, sample.spec.needs(True), outcome=True, lenient=True)
        own = scorer_of(result).judge(part)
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
