"""Rubin's rules, for fits to multiply imputed data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, listing
from econ_binary.formula.terms import listed
from econ_binary.inference.estimates import Estimates, Variances
from econ_binary.inference.quantities import Quantities
from econ_binary.notes import NoteKind, noted
from econ_binary.report.display import name_of
from econ_binary.results.inference import InferenceResult
from econ_binary.results.jointly import estimates_in, shared_origin
from econ_binary.results.several import OfSeveralFits

MOST_DF = 1e6  # t is then the normal to six digits
POOLED = NoteKind("pooled imputations", "The estimates are pooled over {count} imputations.")
UNEQUAL_ROWS = NoteKind(
    "pooled unequal rows",
    "The pooled fits have from {least:,} to {most:,} rows.",
    "Imputations of one frame have the same, unless a subset depends on an imputed column. To "
    "compare fits to different rows, use jointly().",
    warns=True,
)


def pool(parts: Sequence[Any]) -> Estimates:
    """Pool fits to imputed frames by Rubin's rules. The package does not make the imputations.

    The mean of m estimates has the variance W + (1 + 1/m)·B, where W is the mean of their
    covariances and B the covariance between them. Each has its own degrees of freedom (Barnard
    and Rubin 1999), and a joint test takes the fewest. Ratios are pooled as logarithms.

    Parameters
    ----------
    parts : list
        A result for each imputed frame, or the same effects or ratios of each. From results or
        their ``crude()`` you get the coefficients, with ``margins()`` and the ratios as methods.

    Examples
    --------
    >>> frames = [mroz.assign(educ=mroz.educ.mask(mroz.index < 50, guess)) for guess in (8, 12, 16)]
    >>> pooled = eb.pool([eb.Logit("inlf ~ educ", frame).fit() for frame in frames])
    >>> list(pooled.odds_ratios("educ").params.index)
    ['educ']
    """
    parts = list(parts.values() if isinstance(parts, Mapping) else listed(parts))
    if len(parts) < 2:
        raise EconBinaryError("pool() takes a list with a fit for each of two or more imputations.")
    each = [estimates_in(part, "pool()") for part in parts]
    pooled = _rubin([estimates._numbers for estimates in each]).with_note(POOLED(count=len(each)))
    statistics = [estimates._origin_of_rows.statistics for estimates in each]
    if len({(name_of(x), own.get("model")) for x, own in zip(parts, statistics, strict=True)}) > 1:
        raise EconBinaryError("pool() needs the same model and method in every imputation.")
    if len(sizes := {own.get("nobs", 0) for own in statistics}) > 1:
        pooled = pooled.with_note(noted(UNEQUAL_ROWS(least=min(sizes), most=max(sizes))))
    if not all(isinstance(part, InferenceResult | OfSeveralFits) for part in parts):
        return Estimates(pooled, None, shared_origin(each))
    coefficients = Pooled(pooled, None, shared_origin(each))
    coefficients._set(_fits=parts)
    return coefficients


class Pooled(OfSeveralFits):
    """Coefficients pooled over imputations. Each method pools the fits' own, with its options."""

    def _of_each(self, method: str, variables: Sequence[Any], **options: Any) -> Estimates:
        return pool([getattr(fit, method)(*variables, **options) for fit in self._fits])

    def average_prediction(self, **options: Any) -> Estimates:
        """Return pooled average predictions."""
        return self._of_each("average_prediction", (), **options)


def _rubin(parts: Sequence[Quantities]) -> Quantities:
    first, count = parts[0], len(parts)
    for number, part in enumerate(parts, 1):
        _require_alike(first, part, number)
    if first.ratios:
        logarithms = [part.logarithms for part in parts if part.logarithms]
        return _rubin(logarithms).exponentiated(first.measure)
    parts = [part.on_own_point()[0] for part in parts]
    values = np.array([part.values for part in parts])
    if not np.nansum(np.ptp(values, axis=0)):
        raise DataError(
            "The estimates are the same in every fit, so there is nothing to pool. Each fit needs "
            "its own imputed frame."
        )
    lacking = np.any([np.isnan(part.jacobian).any(axis=1) for part in parts], axis=0)
    within = np.mean([p.jacobian @ p.covariance.matrix @ p.jacobian.T for p in parts], axis=0)
    between = (1 + 1 / count) * np.atleast_2d(np.cov(values.T))
    total = np.where(lacking | lacking[:, None], 0, within + between)
    covariance = parts[0].covariance
    if all(part.covariance.knows(part.jacobian[~lacking]) for part in parts):
        jacobian, signs = _root(total)
        covariance = replace(covariance, matrix=np.diag(signs), draws=None, root=None)
    else:
        jacobian, blocks = np.eye(len(total)), np.arange(len(total))
        known = Variances(**vars(covariance))
        covariance = replace(known, matrix=np.diag(total.diagonal()), blocks=blocks, draws=None)
    jacobian[lacking] = np.nan
    complete = np.min(
        [np.broadcast_to(np.inf if p.df is None else p.df, len(total)) for p in parts], axis=0
    )
    means = values.mean(axis=0)
    return replace(
        parts[0],
        values=means,
        jacobian=jacobian,
        covariance=covariance,
        recompute=lambda point: means + jacobian @ point,
        notes=list(dict.fromkeys(note for part in parts for note in part.notes)),
        nonlinear=True,
        derived=first.derived and not first.measure.on_index,
        df_by_estimate=_barnard_rubin(between.diagonal(), total.diagonal(), count, complete),
    )


def _require_alike(first: Quantities, other: Quantities, number: int) -> None:
    other.covariance.require_known(other.jacobian[:0])
    if list(other.covariance.clusters) != list(first.covariance.clusters):
        raise DataError(
            f"pool() needs the same clusters in each fit. The first has standard errors that are "
            f"{first.covariance.description}, and number {number} {other.covariance.description}."
        )
    if other.measure != first.measure:
        raise DataError(
            f"pool() needs the same estimates of each fit. The first has "
            f"{str(first.measure).lower()}, and number {number} has {str(other.measure).lower()}."
        )
    if [(key.label, key.term) for key in other.keys] != [(k.label, k.term) for k in first.keys]:
        odd = listing(sorted(set(first.labels) ^ set(other.labels))) or "their order or base levels"
        raise DataError(
            f"pool() needs the same estimates of each fit, and number {number} differs from the "
            f"first in {odd}. Use one formula, and merge any level that some imputations lack."
        )


def _root(matrix: Array) -> tuple[Array, Array]:
    """Return J and signs s with J·diag(s)·J' = matrix. Tests then see its rank in J."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    units = np.where(sizes > 0, sizes, 1)
    values, vectors = np.linalg.eigh(matrix / units / units[:, None])
    kept = np.abs(values) >= 1e-13 * np.abs(values).max()  # if all are zero, all stay
    return sizes[:, None] * vectors[:, kept] * np.sqrt(np.abs(values[kept])), np.sign(values[kept])


def _barnard_rubin(between: Array, total: Array, count: int, complete: Array) -> Array:
    """``complete`` are the degrees of freedom without missing data: infinite for a z test."""
    missing = np.divide(between, total, out=np.zeros(len(total)), where=total > 0)
    # Both are inverses, so that no missing information and a z test need no cases of their own.
    of_imputations = missing**2 / (count - 1)
    of_rows = (1 + 2 / (complete + 1)) / complete / np.maximum(1 - missing, 1e-12)
    return np.asarray(1 / np.maximum(of_imputations + of_rows, 1 / MOST_DF))
