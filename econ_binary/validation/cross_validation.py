"""Cross-validation of several models on the same splits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array, progress
from econ_binary.diagnostics.classification import Judged
from econ_binary.errors import DataError, EconBinaryError, counted, warn
from econ_binary.models.base import Model
from econ_binary.numerics.partitions import spans
from econ_binary.results.plots import named
from econ_binary.validation.common_rows import Common, absorbed_notes, common_rows, whole_groups
from econ_binary.validation.fit_options import options_by_model
from econ_binary.validation.metrics import accuracy, measures
from econ_binary.validation.result import METRICS, CrossValidation
from econ_binary.validation.scoring import guessed, nearest_class, score_splits
from econ_binary.validation.splits import Plan


def cross_validate(
    models: Any,
    test_size: float | None = None,
    repeats: int | None = None,
    folds: int | str | None = None,
    groups: str | None = None,
    seed: int = 0,
    *,
    n_jobs: int = 1,
    fit_options: Mapping[str, Any] | None = None,
) -> CrossValidation:
    """Score models on rows that they were not fitted to. All see the same rows and splits.

    Whatever a formula learns, it learns on the training rows. A split that separates is scored
    after 25 Newton steps. A test row that cannot be predicted, as with an unseen level, gets the
    training set's class shares, and so does a split whose fit fails. All three are counted.

    Parameters
    ----------
    models : unfitted model, list or dict
    test_size : float, optional
        The share held out of each stratified split: 0.2 unless ``folds`` is given.
    repeats : int, optional
        100 splits by default; with ``folds``, one round.
    folds : int or "loo", optional
    groups : str, optional
        A column whose groups stay whole, on one side of every split. By default it is the
        ``group=`` of the models, if they have one.
    seed : int
    n_jobs : int
        Processes to use, or −1 for one per core. The scores do not depend on it.
    fit_options : dict, optional
        Options of ``fit()`` for every model, as ``{"max_epochs": 50}``, or by the model's name, as
        ``{"Perceptron": {"max_epochs": 50}}``. An option that a model does not have is refused.

    Examples
    --------
    >>> found = eb.cross_validate([eb.Logit(formula, mroz), eb.LDA(formula, mroz)], folds=5)
    >>> len(found.scores), round(found.baseline, 2)
    (10, 0.57)
    """
    from joblib import Parallel, delayed, effective_n_jobs

    plan = Plan(test_size, repeats, folds, seed)
    chosen: dict[str, Model] = dict(named(models))
    if not chosen or not all(isinstance(model, Model) for model in chosen.values()):
        raise EconBinaryError(
            "cross_validate() takes unfitted models, such as eb.Logit(formula, data) without "
            ".fit(). A result has its own as .model."
        )
    if not isinstance(n_jobs, Integral) or not n_jobs:
        raise EconBinaryError(
            f"n_jobs must be a number of processes, or -1 for all cores, not {n_jobs!r}."
        )
    options = options_by_model(chosen, fit_options)
    groups = whole_groups(chosen, groups)
    common = common_rows(chosen, groups)
    units = np.arange(len(common.y)) if common.groups is None else common.groups
    tests = list(
        plan.tests(
            nearest_class(common.y)
            if common.groups is None
            else np.zeros(units.max() + 1, dtype=int)
        )
    )
    if len(tests) < 2 and folds:
        raise DataError("There must be at least two rows or groups to leave out.")

    def run(batch: list[Array]) -> list[list[tuple[dict[str, Any], Judged | None]]]:
        """Return, for each split, every model's scores and then the baseline's."""
        trains = [~np.isin(units, test) for test in batch]
        scored = [
            score_splits(model, frame, common, trains, own)
            for model, frame, own in zip(chosen.values(), common.frames, options, strict=True)
        ]
        return [
            [
                *((row, judged if folds == "loo" else None) for row, judged in split),
                (_baseline_scores(common, train), None),
            ]
            for train, *split in zip(trains, *scored, strict=True)
        ]

    size = min(
        max(model._splits_at_once for model in chosen.values()),
        math.ceil(len(tests) / effective_n_jobs(n_jobs)),
    )
    jobs = Parallel(n_jobs, return_as="generator")(
        delayed(run)(tests[batch]) for batch in spans(len(tests), size)
    )
    splits = progress(itertools.chain.from_iterable(jobs), "Cross-validation", len(tests))
    *by_model, guesses = zip(*splits, strict=True)
    rows = [
        {"model": name, "split": split} | row
        for name, own in zip(chosen, by_model, strict=True)
        for split, (row, _) in enumerate(own)
    ]
    trouble = ["separated", "unpredicted", "failure"]
    training = ["train_log_loss", "train_brier", "train_auc"]
    scores = pd.DataFrame(rows)[["model", "split", *METRICS, *trouble, *training]]
    if troubles := _troubles(scores):
        warn(" ".join(troubles))
    notes = absorbed_notes(chosen)
    if common.dropped:
        dropped = counted(common.dropped, "row")
        notes.append(f"{dropped} that not every model can use are left out for all.")
    pooled = {}
    if not common.outcome.has_classes:
        notes.append("A share has no accuracy or AUC. Its Brier score is the mean squared error.")
    elif folds == "loo" and groups is None:
        pooled = {
            name: measures(
                Judged(*map(np.concatenate, zip(*(j for _, j in own), strict=True))),
                True,
                common.outcome,
            )["auc"]
            for name, own in zip(chosen, by_model, strict=True)
        }
        notes.append("One row has no AUC, so it is taken over all left-out predictions together.")
    baseline = pd.DataFrame([row for row, _ in guesses])
    held = baseline["held"].mean()
    unit = "case" if len(common.y) < len(common.observation) else "row"
    if groups:
        unit = "group"
    return CrossValidation(
        scores,
        baseline,
        held / (1 - held),
        pooled,
        plan.describe(unit),
        troubles + notes,
        common.outcome,
    )


def _baseline_scores(common: Common, train: Array) -> dict[str, Any]:
    guess = guessed(common, train)
    return measures(guess.where(~train), False, common.outcome) | {
        "train_accuracy": accuracy(guess.where(train).by_class(common.outcome)),
        "held": np.mean(~train),
    }


def _troubles(scores: pd.DataFrame) -> list[str]:
    found: dict[str, list[str]] = {}
    for name, own in scores.groupby("model", sort=False):
        failures = own["failure"][own["failure"] != ""]
        if len(failures) == len(own):
            raise DataError(f"{name} could not be fitted on any training set. {failures.iloc[0]}")
        for count, rule in (
            (
                own["separated"].sum(),
                "Splits whose training rows are separated, scored after 25 Newton steps",
            ),
            (
                own["unpredicted"].sum(),
                "Test rows with an unseen level or out of a spline's range, given the training "
                "shares",
            ),
            (
                len(failures),
                "Splits whose fit failed (see scores.failure), scored by the training shares",
            ),
        ):
            if count:
                found.setdefault(rule, []).append(f"{count:,} for {name}")
    return [f"{rule}: {', '.join(counts)}." for rule, counts in found.items()]
