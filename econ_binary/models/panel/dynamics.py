"""Notice a regressor that is the outcome of the group's previous row."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.formula.columns import combination_codes
from econ_binary.formula.sample import Part, Sample

LONG_SERIES = 200  # rows in a group, past which the bias from a lagged outcome is negligible
LEAST_PAIRS = 20
LEAST_GROUPS = 50  # each balances by chance with at most 3/4
MOST_ROWS = 50_000  # enough to tell
AGREEMENT = 0.9  # below 1, since a frame with gaps has neighbours that are not one period apart


def refuse_lagged_outcome(
    sample: Sample,
    group: Sequence[str],
    subject: str,
    further: str = "",
    columns: Iterable[int] | None = None,
) -> None:
    """Refuse an estimator that needs strictly exogenous regressors, if a design column is a lag."""
    if (name := _lagged_outcome(sample, group, columns)) is not None:
        raise DataError(
            f"`{name}` is the outcome of a neighbouring period in the same `{':'.join(group)}`. "
            f"{subject} needs regressors that do not respond to the outcome, and is badly biased "
            "by a lagged outcome. Use Wooldridge's dynamic probit: RandomEffectsProbit with the "
            "lag, each group's first outcome as a further regressor, and mundlak=[...] with the "
            f"other regressors.{further}"
        )


def _lagged_outcome(
    sample: Sample, group: Sequence[str], columns: Iterable[int] | None
) -> str | None:
    part = sample.parts.whole("A model of groups")
    x, y = part.block.designs[0], part.block.y
    binary = [
        j
        for j, column in zip(x.dense_columns, x.dense[:1000].T, strict=True)
        if np.isin(column, (0, 1)).all() and j
    ]
    chosen = binary if columns is None else [j for j in columns if j in binary]
    if not chosen or sample.outcome.fractional:
        return None
    codes, labels = combination_codes([part.rows.frame[name] for name in group])
    length = len(codes) / len(labels)
    # The bias is about √(groups / length) standard errors.
    if length >= min(LONG_SERIES, 4 * len(labels)):
        return None
    earlier, later = _neighbours(part, codes, len(labels))
    for j in chosen:
        values = x.dense[:, np.flatnonzero(x.dense_columns == j)[0]]
        # A frame may run backwards in time, and a dummy may mark the zeros.
        for (source, row), column in itertools.product(
            [(earlier, later), (later, earlier)], [values, 1 - values]
        ):
            if _repeats(column[row], y[source], y[row]):
                return str(sample.designs[0].names[j])
        if _alternates(values, y, codes[part.rows.positions]):
            return str(sample.designs[0].names[j])
    return None


def _alternates(values: Array, y: Array, groups: Array) -> bool:
    """Find a lag in any order of rows: a group enters the event as often as it leaves it, ± 1."""
    changes, net, events = (np.bincount(groups, own) for own in (values != y, y - values, y))
    telling = changes >= 2
    # Matched sets with a fixed number of cases and of exposed rows balance too.
    if telling.sum() < LEAST_GROUPS or len(np.unique(events[telling])) < 3:
        return False
    return bool(np.mean(np.abs(net[telling]) <= 1) >= 0.98)


def _neighbours(part: Part, codes: Array, count: int) -> tuple[Array, Array]:
    """Return the pairs of rows used that follow each other within a group of the frame."""
    order = np.flatnonzero((codes >= 0) & (codes < count * MOST_ROWS / len(codes)))
    order = order[np.argsort(codes[order], kind="stable")]
    places = np.full(len(codes), -1)
    places[part.rows.positions] = np.arange(len(part.block))
    earlier, later = places[order[:-1]], places[order[1:]]
    paired = (codes[order[:-1]] == codes[order[1:]]) & (earlier >= 0) & (later >= 0)
    return earlier[paired], later[paired]


def _repeats(values: Array, source: Array, outcome: Array) -> bool:
    """A column that merely predicts a persistent outcome fails where the outcome changes."""
    transitions = 2 * source + outcome
    counts = np.bincount(transitions, minlength=4)
    agreeing = np.bincount(transitions, values == source, minlength=4)
    enough = len(values) >= LEAST_PAIRS and np.count_nonzero(counts) >= 3
    return bool(enough and (agreeing >= AGREEMENT * counts).all())
