"""Estimates that were made elsewhere, and arrive as bare numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError, check_count, listing
from econ_binary.estimation.keys import EstimateKey, Measure
from econ_binary.inference.covariance import Covariance
from econ_binary.inference.quantities import Quantities
from econ_binary.report.names import variable_of
from econ_binary.report.spelling import parse_term


@dataclass(frozen=True)
class Variances(Covariance):
    """Standard errors alone. The zeros off the diagonal are placeholders, and must not be used.

    Without errors either, the matrix is NaN and the kind is "none".
    """

    def require_known(self, jacobian: Array) -> None:
        if self.kind == "none":
            raise EconBinaryError("This needs standard errors. Give bse= or cov= to from_values().")
        if not self.knows(jacobian):
            raise EconBinaryError(
                "This combines several estimates, so it needs their covariances. Give cov= to "
                "from_values(): standard errors alone are not enough."
            )

    def knows(self, jacobian: Array) -> bool:
        return bool(self.kind != "none" and np.count_nonzero(jacobian.any(axis=0)) <= 1)


def named_key(name: Any) -> EstimateKey:
    """Describe a coefficient of which only the name is known."""
    term = parse_term("Intercept" if name == "const" else str(name))
    variables = tuple(map(variable_of, term))
    return EstimateKey(str(name), term, variables=variables, aliases=(str(name), *variables))


def given_quantities(params: Any, bse: Any, cov: Any, df: int | None) -> Quantities:
    if isinstance(params, Mapping | pd.Series):
        names = list(map(str, params.keys()))
    elif isinstance(cov, pd.DataFrame):
        names = list(map(str, cov.index))
    else:
        names = [f"b{i + 1}" for i in range(np.size(params))]
    if not names or len(set(names)) < len(names):
        raise EconBinaryError("params needs at least one estimate, and each under its own name.")
    values = _vector("params", params, names)
    if df is not None:
        check_count("df", df)
    return Quantities(
        measure=Measure("Estimates"),
        keys=list(map(named_key, names)),
        values=values,
        jacobian=np.eye(len(names)),
        covariance=_covariance(names, bse, cov, df),
        recompute=np.asarray,
        derived=False,
    )


def _covariance(names: list[str], bse: Any, cov: Any, df: int | None) -> Covariance:
    errors = None if bse is None else _vector("bse", bse, names)
    if errors is not None and (errors < 0).any():
        raise EconBinaryError("bse= holds standard errors, which cannot be negative.")
    if cov is None:
        if errors is None:
            return Variances("none", np.full((len(names), len(names)), np.nan), df=df)
        return Variances("given", np.diag(errors**2), df=df)
    matrix = _matrix(cov, names)
    if errors is not None and not np.allclose(errors**2, matrix.diagonal(), rtol=1e-6, atol=0):
        raise EconBinaryError(
            "bse= is not the root of the diagonal of cov=. Give only one of them."
        )
    return Covariance("given", matrix, df=df)


def _numbers(option: str, given: Any, shape: tuple[int, ...]) -> Array:
    try:
        values = np.array(given, dtype=float, ndmin=len(shape))
    except (TypeError, ValueError) as error:
        raise EconBinaryError(f"{option} takes numbers. {error}") from error
    if values.shape != shape:
        raise EconBinaryError(f"{option} has the shape {values.shape}, and needs {shape}.")
    if not np.isfinite(values).all():
        raise EconBinaryError(
            f"{option} has a value that is missing or infinite. Leave that estimate out."
        )
    return values


def _order(option: str, own: Any, names: list[str]) -> list[int]:
    """Return where each name stands. pandas' default index names nothing, and goes by position."""
    known = list(map(str, own))
    if isinstance(own, pd.RangeIndex) and set(known) != set(names):
        return list(range(len(known)))
    if missing := [name for name in names if name not in known]:
        raise EconBinaryError(f"{option} has nothing for {listing(missing)}.")
    return [known.index(name) for name in names]


def _vector(option: str, given: Any, names: list[str]) -> Array:
    if isinstance(given, Mapping | pd.Series):
        series = pd.Series(given)
        given = series.iloc[_order(option, series.index, names)]
    return _numbers(option, given, (len(names),))


def _matrix(cov: Any, names: list[str]) -> Array:
    if isinstance(cov, pd.DataFrame):
        cov = cov.iloc[_order("cov", cov.index, names), _order("cov", cov.columns, names)]
    matrix = _numbers("cov", cov, (len(names), len(names)))
    if (matrix.diagonal() < 0).any():
        raise EconBinaryError("cov= has a negative variance on its diagonal.")
    spreads = np.sqrt(matrix.diagonal())
    bounds = np.outer(spreads, spreads)
    if (abs(matrix - matrix.T) > 1e-6 * bounds).any() or (abs(matrix) > 1.000001 * bounds).any():
        raise EconBinaryError(
            "cov= is no covariance matrix: it must be symmetric, with correlations from −1 to 1."
        )
    return np.asarray((matrix + matrix.T) / 2)
