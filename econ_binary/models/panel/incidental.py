"""What a fit does about a parameter for each of many groups: correct, refuse, or nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from econ_binary.errors import DataError, EconBinaryError, check_flag
from econ_binary.estimation.equations import Equations
from econ_binary.formula.sample import Sample
from econ_binary.models.panel.bias import own_levels
from econ_binary.models.panel.dynamics import refuse_lagged_outcome
from econ_binary.numerics.linalg import variances_of
from econ_binary.sampling.short_groups import (
    SHORT,
    TOO_SHORT_TO_CORRECT,
    Groups,
    absorbed_groups,
    short_dummies,
)

NEGLIGIBLE_BIAS = 0.1  # standard errors


def check_correction(correct_bias: Any, sample: Sample) -> None:
    """Refuse, before the fit, what is known by then not to hold."""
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
            refuse_lagged_outcome(sample, levels.columns, "A fixed-effects fit")
        _refuse_short(sample, absorbed_groups(sample), asked=bool(correct_bias))


def needs_correction(equations: Equations, correct_bias: bool | None) -> bool:
    """Decide after the fit, which may have dropped rows and columns, or refuse."""
    sample = equations.sample
    if (correct_bias is not None and not correct_bias) or sample.outcome.obstacle:
        return False
    omitted = [
        parameter.term for parameter in equations.parameter_map.parameters if parameter.omitted
    ]
    for groups in [] if sample.spec.units.together else short_dummies(sample, omitted):
        _refuse_short(sample, groups, asked=bool(correct_bias))
    if not sample.spec.absorbed:
        return False
    groups = absorbed_groups(sample)
    _refuse_short(sample, groups, asked=bool(correct_bias))
    if correct_bias:
        return True
    # The bias is about β/T, and so about |z|/T standard errors.
    rows = equations.parameter_map.estimated_rows
    z = rows @ equations.point / np.sqrt(variances_of(rows, equations.bread))
    return bool(np.abs(z).max() / groups.rows > NEGLIGIBLE_BIAS) and not _obstacle(sample)


def _obstacle(sample: Sample) -> str | None:
    """Say what keeps the absorbed effects from having a correction, if anything does."""
    if obstacle := sample.spec.weights.obstacle or sample.outcome.obstacle:
        return f"{obstacle}, since it takes the likelihood as right. The LPM needs no correction"
    if len(sample.spec.absorbed) > 2:
        dummies = sample.blocks.whole("Absorbed effects").absorbed
        if (factors := sum(bool(own.any()) for own in dummies.split(own_levels(dummies)))) > 2:
            return (
                f"{factors} absorbed factors, only with one or two. A factor with long groups "
                "causes little bias: write it before the bar, as C(name)"
            )
    return None


def _refuse_short(sample: Sample, groups: Groups, asked: bool) -> None:
    """``asked`` says that the user named the correction, which then runs on any length."""
    if groups.rows >= SHORT:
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
        f"away from zero: the incidental parameters problem. {lack} {remedies(sample, groups)} "
        "For the biased maximum itself, use fit(correct_bias=False)."
    )


def remedies(sample: Sample, groups: Groups) -> str:
    if len(sample.labels) > 2 or len(sample.designs) > 1:
        return "Use fewer, larger groups."
    linear = f"the LPM with 'y ~ x | {groups.name}'"
    if sample.outcome.obstacle or sample.spec.weights.obstacle:
        return f"Use {linear}, which has no such bias."
    unbiased = f"{_conditional_logit(sample, groups)}, or {linear}. Neither has such a bias."
    if groups.absorbed or groups.rows < TOO_SHORT_TO_CORRECT:
        return f"Use {unbiased}"
    return f"Write the groups after a bar, as in 'y ~ x | {groups.name}'. Or use {unbiased}"


def _conditional_logit(sample: Sample, groups: Groups) -> str:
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
