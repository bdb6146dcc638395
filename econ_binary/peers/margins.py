"""Compare our marginal effects with those of ``get_margeff``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError, spelled
from econ_binary.estimation.prediction import Tangents
from econ_binary.formula.terms import Term
from econ_binary.numerics.linalg import variances_of
from econ_binary.numerics.matrix import Matrix
from econ_binary.peers.pair import WITHHELD, Pair
from econ_binary.peers.report import Compared, Row, judge
from econ_binary.results.inference import InferenceResult
from econ_binary.sampling.short_groups import LEAST_DUMMIES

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

# A number as it is; a 0/1 column; one of a factor's few dummies; a column that cannot move alone,
# as x and x² cannot; or one that nobody takes for our effect, such as log x or a group's dummy.
Role = Literal["number", "dummy", "level", "tangled", "other"]


class Margin(NamedTuple):
    """A row of ``get_margeff``, beside our effect if there is one like it."""

    role: Role
    effect: Row
    std_error: Row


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


def ignores_weights(pair: Pair) -> bool:
    block = pair.res._sample.blocks.whole("crosscheck()")
    return block.weights is not None and len(pair.fit.model.exog) == len(block)


def margins_of(pair: Pair) -> Iterator[Margin]:
    if not has_margins(pair) or not affords_margins(pair):
        return
    from statsmodels.discrete.discrete_margins import DiscreteMargins

    # This is get_margeff(), without its warning that it ignores weights. The report says that.
    results = getattr(pair.fit, "_results", pair.fit)
    margins = DiscreteMargins(results, ("overall", "dydx", None, False, False))
    res, design = pair.res, pair.res._sample.designs[0]
    block, unweighted = res._sample.blocks.whole("crosscheck()"), ignores_weights(pair)
    weights = np.ones(len(block)) if unweighted else block.row_weights
    predictor, (convention, covariance) = res._equations.problem.predictor, pair.their_covariance
    prediction, ours = predictor.at(block, res._equations.coefficients, {}), _our_margins(res)
    varying = np.flatnonzero(np.ptp(pair.fit.model.exog, axis=0)).tolist()
    effects, std_errors = (
        np.reshape(x, (len(varying), -1)) for x in (margins.margeff, margins.margeff_se)
    )
    relatives, roles = set().union(*_relatives(res)), _roles(res)
    for i, j in enumerate(res._equations.problem.bases[0].kept):
        if pair.places[i] not in varying:
            continue
        tangent = Tangents({0: Matrix.of(np.eye(1, design.width, j))})
        value, jacobian, total = prediction.slope(tangent, weights, False)
        loading = jacobian / total[:, None] @ res._equations.parameter_map.transform
        per_column, spread = value / total, np.sqrt(variances_of(loading, covariance))
        name = pair.labels[i].removeprefix(f"[{res._fit.parameter_map.estimated[0].equation}]")
        reason = RELATED if relatives.intersection(design.variables[j]) else PER_COLUMN
        reason = UNWEIGHTED if unweighted else reason
        for place, k in enumerate(pair.class_order if predictor.outcomes else [0]):
            prefix = f"[{res.classes[k]}]" if predictor.outcomes else ""
            effect, error, own_loading = ours.get(prefix + _label(res, j, name), _NO_EFFECT)
            excuses, proof = [(reason, per_column[k])], (reason, spread[k])
            if roles[j] == "number" and not unweighted and own_loading is not None:
                converted = pair.converted(np.array([error]), own_loading[None], loading[[k]])
                excuses, proof = [], (WITHHELD if np.isnan(error) else convention, converted[0])
            cell = varying.index(pair.places[i]), place
            slack = max(pair.tolerance, 1e-5) * np.nan_to_num(spread[k], nan=abs(effects[cell]))
            yield Margin(
                roles[j],
                judge(
                    Compared("marginal effect", prefix + name),
                    effect,
                    effects[cell],
                    slack,
                    excuses,
                ),
                judge(
                    Compared("its standard error", prefix + name),
                    error,
                    std_errors[cell],
                    10 * slack,
                    [proof],
                ),
            )


class _Effect(NamedTuple):
    estimate: float
    std_error: float
    jacobian: Array | None


_NO_EFFECT = _Effect(np.nan, np.nan, None)


def _our_margins(res: InferenceResult[Any]) -> dict[str, _Effect]:
    try:
        margins = res.margins()
    except EconBinaryError:  # as where a transform depends on other rows
        return {}
    effects = map(_Effect, margins.params, margins.bse, margins._numbers.jacobian)
    return dict(zip(margins.params.index, effects, strict=True))


def _relatives(res: InferenceResult[Any]) -> tuple[set[str], set[str]]:
    """Name the ready-made data columns with their parents, and the dummies that have siblings."""
    regressors = res._equations.regressors
    made = {name for column in regressors.derived for name in (column.name, *column.parents)}
    return made, {name for names in regressors.siblings for name in names}


def _roles(res: InferenceResult[Any]) -> list[Role]:
    """Say for each design column how it stands to the data columns."""
    design, regressors = res._sample.designs[0], res._equations.regressors
    made, siblings = _relatives(res)
    columns_of = Counter(name for names in design.variables for name in names)
    pieces_of = Counter(name for piece in design.pieces for name in design.variables[piece.start])

    def role(names: Sequence[str], term: Term) -> Role:
        if len(term) > 1 or any(name in made or pieces_of[name] > 1 for name in names):
            return "tangled"
        several = any(columns_of[name] > 1 or name in siblings for name in names)
        if len(names) != 1:
            return "tangled" if several else "other"
        variable = regressors.variables[names[0]]
        if columns_of[variable.name] + 1 >= LEAST_DUMMIES:
            return "other"
        if variable.levels is not None or variable.dummy:
            return "level" if several else "dummy"
        if several:  # a spline or a polynomial
            return "tangled"
        return "number" if term[0].column and term[0].power == 1 else "other"

    return list(map(role, design.variables, design.terms))


def _label(res: InferenceResult[Any], column: int, name: str) -> str:
    """Return the label of our effect for a design column, or nothing if it has none."""
    design = res._sample.designs[0]
    if len(names := design.variables[column]) != 1:
        return ""
    variable, atom = res._equations.regressors.variables[names[0]], design.terms[column][-1]
    if variable.levels is not None:
        return f"{variable.name}[T.{name if atom.level is None else spelled(atom.level)}]"
    alone = sum(variable.name in variables for variables in design.variables) == 1
    bare = atom.column is not None and atom.power == 1 and len(design.terms[column]) == 1
    return variable.name if bare or alone else ""
