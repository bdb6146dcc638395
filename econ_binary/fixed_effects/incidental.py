"""When a parameter for each group biases the slopes, and what a fit does about it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.data.columns import combination_codes
from econ_binary.errors import DataError, EconBinaryError, check_flag
from econ_binary.estimation.equations import Equations
from econ_binary.fixed_effects.binary import corrected, unshared_levels
from econ_binary.numerics.linalg import variances_of
from econ_binary.sample.sample import Part, Sample
from econ_binary.sampling.short_groups import (
    SHORT,
    TOO_SHORT_TO_CORRECT,
    GroupLength,
    absorbed_groups,
    short_dummies,
)

# --------------------------------------------------------------------------------------------------
# Notice a regressor that is the outcome of the group's previous row.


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
    """Recognise a lagged outcome whatever the order of the rows.

    Within a group, the outcome goes from 0 to 1 as often as from 1 to 0, to within one.
    """
    changes, net, events = (np.bincount(groups, series) for series in (values != y, y - values, y))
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
    """Tell whether a column repeats the previous row's outcome.

    A column that only predicts a persistent outcome differs from it where the outcome changes.
    """
    transitions = 2 * source + outcome
    counts = np.bincount(transitions, minlength=4)
    agreeing = np.bincount(transitions, values == source, minlength=4)
    enough = len(values) >= LEAST_PAIRS and np.count_nonzero(counts) >= 3
    return bool(enough and (agreeing >= AGREEMENT * counts).all())


# --------------------------------------------------------------------------------------------------
# What a fit does about a parameter for each of many groups: correct, refuse, or nothing.


# In standard errors.
NEGLIGIBLE_BIAS = 0.1
RUINOUS_BIAS = 1.5
MOST_OVERSHOOT = 2.5
LONG = 50  # rows for each effect, from which the bias is about 2% or less
# In simulations the correction is right while it takes off up to this share of a slope.
SAFE_CORRECTION = 0.22


_TO_FIT_ANYWAY = " For the biased maximum itself, use fit(correct_bias=False)."


def check_correction(correct_bias: Any, sample: Sample) -> None:
    """Refuse before the fit, if the bias correction is needed and is clearly impossible."""
    if correct_bias is not None:
        check_flag("correct_bias", correct_bias)
    if correct_bias and not sample.spec.absorbed:
        raise EconBinaryError(
            "correct_bias=True corrects for absorbed effects in Logit, Probit, CLogLog or Binary, "
            "and this model has none. Write the groups after a bar, as in 'y ~ x | id', and not "
            "as C(id)."
        )
    if correct_bias and (obstacle := _obstacle(sample)):
        raise EconBinaryError(f"correct_bias=True does not hold with {obstacle}.")
    if sample.spec.absorbed and not sample.outcome.obstacle and correct_bias in (None, True):
        for levels in sample.coder.absorbed:
            refuse_lagged_outcome(sample, levels.columns, "A fixed-effects fit", _TO_FIT_ANYWAY)
        _refuse_short(sample, absorbed_groups(sample), asked=bool(correct_bias))


def with_correction(equations: Equations, correct_bias: bool | None) -> Equations:
    """Return the fit, corrected if its groups need that. Refuse it if they cannot have it."""
    if not _needs_correction(equations, correct_bias):
        return equations
    better = corrected(equations)
    if correct_bias is None:
        _refuse_overshoot(equations, better)
    return better


def _needs_correction(equations: Equations, correct_bias: bool | None) -> bool:
    """Decide after the fit, which may have dropped rows and columns, or refuse."""
    sample = equations.sample
    if (correct_bias is not None and not correct_bias) or sample.outcome.obstacle:
        return False
    omitted = [
        parameter.term for parameter in equations.parameter_map.parameters if parameter.omitted
    ]
    dummies = [] if sample.spec.units.together else short_dummies(sample, omitted, LONG)
    if not dummies and not sample.spec.absorbed:
        return False
    # The bias is about β/T, and so about |z|/T standard errors.
    strength = float(np.abs(_slopes_in_errors(equations, equations.point)).max(initial=0))
    for groups in dummies:
        _refuse_short(sample, groups, bool(correct_bias), strength)
    if not sample.spec.absorbed:
        return False
    groups = absorbed_groups(sample)
    _refuse_short(sample, groups, bool(correct_bias), strength)
    matters = strength / groups.rows > NEGLIGIBLE_BIAS
    return bool(correct_bias) or (matters and not _obstacle(sample))


def _refuse_overshoot(maximum: Equations, better: Equations) -> None:
    """Refuse a bias correction that is too large to trust.

    It is of first order only, so a large one overshoots and can change a slope's sign.
    """
    before, after = (_slopes_in_errors(maximum, fit.point) for fit in (maximum, better))
    if np.max(np.abs(before - after) - SAFE_CORRECTION * np.abs(before)) <= MOST_OVERSHOOT:
        return
    groups = absorbed_groups(maximum.sample)
    raise DataError(
        f"`{groups.name}` has an effect for every {groups.rows:.1f} rows, which biases the slopes "
        "away from zero: the incidental parameters problem. The regressors predict so well that "
        f"the correction would go much too far. {remedies(maximum.sample, groups)} For either "
        "estimate all the same, use fit(correct_bias=True) or fit(correct_bias=False)."
    )


def _slopes_in_errors(maximum: Equations, point: Array) -> Array:
    """Return the slopes at a point, in classical standard errors of the maximum."""
    parameter_map = maximum.parameter_map
    slopes = [p.role == "slope" for p in parameter_map.estimated]
    rows = parameter_map.estimated_rows[slopes]
    return np.asarray(rows @ point / np.sqrt(variances_of(rows, maximum.bread)))


def _obstacle(sample: Sample) -> str | None:
    """Say what keeps the absorbed effects from having a correction, if anything does."""
    if obstacle := sample.spec.weights.obstacle or sample.outcome.obstacle:
        return f"{obstacle}, since it takes the likelihood as right. The LPM needs no correction"
    if len(sample.spec.absorbed) > 2:
        dummies = sample.blocks.whole("Absorbed effects").absorbed
        if (
            factors := sum(
                bool(of_factor.any()) for of_factor in dummies.split(unshared_levels(dummies))
            )
        ) > 2:
            return (
                f"{factors} absorbed factors, only with one or two. A factor with long groups "
                "causes little bias: write it before the bar, as C(name)"
            )
    return None


def _refuse_short(sample: Sample, groups: GroupLength, asked: bool, strength: float = 0) -> None:
    """``asked`` says that the user named the correction. ``strength`` is the largest |z|."""
    if groups.rows >= SHORT and (groups.rows >= LONG or strength / groups.rows < RUINOUS_BIAS):
        return
    if not groups.absorbed:
        lack = "Dummies in the formula cannot be corrected for that."
    elif obstacle := _obstacle(sample):
        lack = f"The correction does not hold with {obstacle}."
    elif groups.rows < TOO_SHORT_TO_CORRECT and not asked:
        lack = f"A correction needs {TOO_SHORT_TO_CORRECT} rows for each."
    else:
        return
    raise DataError(
        f"`{groups.name}` has an effect for every {groups.rows:.1f} rows, which biases the slopes "
        f"away from zero: the incidental parameters problem. {lack} {remedies(sample, groups)}"
        + _TO_FIT_ANYWAY
    )


def remedies(sample: Sample, groups: GroupLength) -> str:
    if len(sample.labels) > 2 or len(sample.designs) > 1:
        return "Use fewer, larger groups."
    if not groups.columns:
        groups = groups._replace(columns=("id",))
        return f"Make one column `id` of them, as pd.from_dummies does. {remedies(sample, groups)}"
    linear = f"the LPM with 'y ~ x | {groups.name}'"
    if sample.outcome.obstacle or sample.spec.weights.obstacle:
        return f"Use {linear}, which has no such bias."
    unbiased = f"{_conditional_logit(sample, groups)}, or {linear}. Neither has such a bias."
    if groups.absorbed or groups.rows < TOO_SHORT_TO_CORRECT:
        return f"Use {unbiased}"
    return f"Write the groups after a bar, as in 'y ~ x | {groups.name}'. Or use {unbiased}"


def _conditional_logit(sample: Sample, groups: GroupLength) -> str:
    """Spell out the conditional logit of this model. It takes one column as its group."""
    call = f"ConditionalLogit(..., group={groups.name!r})"
    if len(groups.columns) > 1:
        column = f"data.groupby({list(groups.columns)!r}).ngroup()"
        call = f"ConditionalLogit(..., group='cell') after data['cell'] = {column}"
    if sample.outcome.fractional:
        call += ", on a row for each trial"
    elif sample.spec.weights.repeats_units:
        call += ", on rows repeated by their weights"
    if len(sample.spec.absorbed) > groups.absorbed:
        call += ", with any other factor as C(name)"
    return call
