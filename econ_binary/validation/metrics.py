"""Accuracy, log loss, Brier score and AUC of some predictions."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from econ_binary.diagnostics.classification import Judged, area, predicted_codes, roc_curve
from econ_binary.errors import (
    EconBinaryError,
    check_choice,
)
from econ_binary.formula.outcome import Outcome

CLASS_METRICS = ("accuracy", "train_accuracy", "auc")
LEAST_PROBABILITY = 1e-15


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
