"""Compare our marginal effects with those of ``get_margeff``."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from econ_binary.audit.pair import WITHHELD, Pair
from econ_binary.audit.report import Compared, Row, judge
from econ_binary.common import Array
from econ_binary.errors import EconBinaryError, spelled
from econ_binary.numerics.linalg import variances_of
from econ_binary.numerics.matrix import Matrix
from econ_binary.numerics.prediction import Tangents
from econ_binary.results.inference import InferenceResult

MOST_MARGIN_CELLS = 5e7  # get_margeff builds an array of rows × parameters²
PER_COLUMN = (
    "statsmodels differentiates each design column alone; ours moves the data column through all "
    "its terms, and a dummy from 0 to 1."
)
RELATED = (
    "statsmodels moves each column alone; ours moves a ready-made square or product with the "
    "column that it was made from, and switches off the other dummies of a factor."
)
UNWEIGHTED = (
    "statsmodels leaves the weights out of its margins, and differentiates each design column "
    "alone."
)


def has_margins(pair: Pair) -> bool:
    res = pair.res
    whole = len(pair.places) == np.size(pair.fit.params)
    return (
        hasattr(pair.fit, "get_margeff")
        and res.df_model > 0
        and whole
        and not pair.weightless
        and not res._sample.spec.offset
    )


def affords_margins(pair: Pair) -> bool:
    return bool(pair.rows * len(pair.places) ** 2 <= MOST_MARGIN_CELLS)


def margin_rows(pair: Pair) -> Iterator[Row]:
    if not has_margins(pair) or not affords_margins(pair):
        return
    from statsmodels.discrete.discrete_margins import DiscreteMargins

    res = pair.res
    # This is get_margeff(), without its warning that it ignores weights. The report says that.
    found = DiscreteMargins(pair.fit._results, ("overall", "dydx", None, False, False))
    exog = pair.fit.model.exog
    block = res._sample.blocks.whole("crosscheck()")
    width = res._sample.designs[0].width
    unweighted = block.weights is not None and len(exog) == len(block)
    weights, reason = (
        (np.ones(len(block)), UNWEIGHTED) if unweighted else (block.row_weights, PER_COLUMN)
    )
    predictor, (convention, covariance) = res._equations.problem.predictor, pair.their_covariance
    prediction = predictor.at(block, res._equations.coefficients, {})
    ours = _our_margins(res)
    columns = [
        (pair.labels[i], j)
        for i, j in enumerate(res._equations.problem.bases[0].kept)
        if np.ptp(exog[:, i])
    ]
    order = pair.class_order if predictor.outcomes else [0]
    theirs, their_errors = (
        np.reshape(x, (len(columns), -1)) for x in (found.margeff, found.margeff_se)
    )
    regressors = res._equations.regressors
    related = {name for d in regressors.derived for name in (d.name, *d.parents)}.union(
        *regressors.siblings
    )
    effects, errors = [], []
    for position, (name, j) in enumerate(columns):
        value, jacobian, total = prediction.slope(
            Tangents({0: Matrix.of(np.eye(1, width, j))}), weights, False
        )
        loading = jacobian / total[:, None] @ res._equations.parameter_map.transform
        spread = np.sqrt(variances_of(loading, covariance))
        name = name.removeprefix(f"[{res._fit.parameter_map.estimated[0].equation}]")
        label, plain = _effect_of(res, j, name)
        for place, k in enumerate(order):
            prefix = f"[{res.classes[k]}]" if predictor.outcomes else ""
            mine, error, own_loading = ours.get(prefix + label, (np.nan, np.nan, None))
            if related.intersection(res._sample.designs[0].variables[j]) and not unweighted:
                excuses, proof = [(RELATED, value[k] / total[k])], (RELATED, spread[k])
            elif plain and not unweighted and own_loading is not None:
                excuses = []
                proof = (
                    WITHHELD if np.isnan(error) else convention,
                    pair.converted(np.array([error]), own_loading[None], loading[[k]])[0],
                )
            else:
                excuses, proof = [(reason, value[k] / total[k])], (reason, spread[k])
            slack = max(pair.tolerance, 1e-5) * np.nan_to_num(
                spread[k], nan=abs(theirs[position, place])
            )
            effects.append(
                judge(
                    Compared("marginal effect", prefix + name),
                    mine,
                    theirs[position, place],
                    slack,
                    excuses,
                )
            )
            errors.append(
                judge(
                    Compared("its standard error", prefix + name),
                    error,
                    their_errors[position, place],
                    10 * slack,
                    [proof],
                )
            )
    yield from effects + errors


def _our_margins(res: InferenceResult[Any]) -> dict[str, tuple[float, float, Array]]:
    try:
        found = res.margins()
    except EconBinaryError:  # as where a transform depends on other rows
        return {}
    return dict(
        zip(
            found.params.index,
            zip(found.params, found.bse, found._numbers.jacobian, strict=True),
            strict=True,
        )
    )


def _effect_of(res: InferenceResult[Any], column: int, name: str) -> tuple[str, bool]:
    """Return the label of our effect for a design column, and whether it is just its slope."""
    design = res._sample.designs[0]
    if len(names := design.variables[column]) != 1:
        return "", False
    variable, term = res._equations.regressors.variables[names[0]], design.names[column]
    if variable.levels is not None:
        level = design.terms[column][-1].level
        return f"{variable.name}[T.{name if level is None else spelled(level)}]", False
    alone = sum(variable.name in own for own in design.variables) == 1
    bare = term in (variable.name, f"Q({variable.name!r})")
    return variable.name if bare or alone else "", bare and alone and not variable.dummy
