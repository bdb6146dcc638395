"""Which observations train and which test."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, check_count, check_share
from econ_binary.formula.columns import label_codes
from econ_binary.formula.frames import check_column, read_frames

MOST_REPEATS = 100_000


def stratified_test(strata: Array, test_size: float, random: np.random.Generator) -> Array:
    """Return the test positions: each stratum's share, to the nearest whole row."""
    total = round(len(strata) * test_size)
    if not 0 < total < len(strata):
        raise DataError(
            f"test_size={test_size:g} of {len(strata):,} rows or groups leaves nothing to test or "
            "to train on."
        )
    # Even steps through rows sorted by stratum take the right number from each.
    steps = (np.arange(total) + random.random()) * len(strata) / total
    return np.sort(_shuffled_by_stratum(strata, random)[steps.astype(int)])


def _shuffled_by_stratum(strata: Array, random: np.random.Generator) -> Array:
    order = random.permutation(len(strata))
    return order[np.argsort(strata[order], kind="stable")]


@dataclass(frozen=True)
class Plan:
    """The user's choice of splits."""

    test_size: float | None
    repeats: int | None
    folds: int | str | None
    seed: int

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)
        if self.test_size is not None:
            check_share("test_size", self.test_size)
        if self.repeats is not None:
            check_count("repeats", self.repeats, most=MOST_REPEATS)
        if self.folds is not None and self.folds != "loo":
            check_count('folds (a number or "loo")', self.folds, 2)
        if self.folds is not None and self.test_size is not None:
            raise EconBinaryError("folds= sets the size of the test sets, so leave test_size= out.")
        if self.folds == "loo" and (self.repeats or 1) > 1:
            raise EconBinaryError(
                "Leaving one out gives the same splits every time, so leave repeats= out."
            )

    def describe(self, unit: str) -> str:
        if self.folds == "loo":
            return f"leaving out one {unit} at a time"
        kind = "stratified" if unit != "group" else "grouped"
        if self.folds:
            repeated = f", repeated {self.repeats} times" if (self.repeats or 1) > 1 else ""
            return f"{self.folds} {kind} folds{repeated}"
        return (
            f"{self.repeats or 100} {kind} splits with {100 * (self.test_size or 0.2):g}% held out"
        )

    def tests(self, strata: Array) -> Iterator[Array]:
        """Yield the test positions of each split."""
        random, count = np.random.default_rng(self.seed), len(strata)
        if self.folds is None:
            yield from (
                stratified_test(strata, self.test_size or 0.2, random)
                for _ in range(self.repeats or 100)
            )
        elif self.folds == "loo":
            yield from np.arange(count)[:, None]
        elif (folds := int(self.folds)) > count:
            raise DataError(f"There are only {count:,} rows or groups for {folds:,} folds.")
        else:
            for _ in range(self.repeats or 1):
                order = _shuffled_by_stratum(strata, random)
                yield from (np.sort(order[fold::folds]) for fold in range(folds))


def train_test_split(
    data: Any, test_size: float = 0.2, stratify: str | None = None, seed: int = 0
) -> tuple[Any, Any]:
    """Split a frame's rows at random into a training frame and a test frame of the same kind.

    ``stratify`` names a column whose shares both frames keep. Rows keep their order and index.

    Examples
    --------
    >>> train, test = eb.train_test_split(mroz, stratify="inlf")
    >>> len(train), len(test)
    (602, 151)
    """
    check_share("test_size", test_size)
    check_count("seed", seed, 0)
    frames, names = read_frames(data)
    frame = frames.whole("train_test_split()")
    strata = np.zeros(len(frame), dtype=int)
    if stratify is not None:
        check_column(stratify, names, "stratify=")
        strata = label_codes(frame[stratify])[0]
    test = stratified_test(strata, test_size, np.random.default_rng(seed))
    train = np.setdiff1d(np.arange(len(frame)), test)
    if not isinstance(data, pd.DataFrame):
        import narwhals as nw

        if isinstance(own := nw.from_native(data, pass_through=True), nw.DataFrame):
            return own[train].to_native(), own[test].to_native()
    return frame.iloc[train].copy(), frame.iloc[test].copy()
