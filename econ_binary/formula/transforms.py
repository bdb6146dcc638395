"""Transforms that learn from the estimation sample and then apply unchanged to new data."""

from __future__ import annotations

import inspect
import math
from numbers import Real
from typing import Any, Protocol

import numpy as np
import pandas as pd
from patsy.mgcv_cubic_splines import CC, CR, TE
from patsy.splines import BS

from econ_binary.common import Array
from econ_binary.errors import DataError, FormulaError
from econ_binary.formula.dual import Dual

MOST_REPEATED_ROWS = 50_000_000
MOST_SPLINE_COLUMNS = 1000


class Transform(Protocol):
    def learn(self, counts: Array | None, /, *args: Any, **kwargs: Any) -> None:
        """Take in one partition, whose rows occur ``counts`` times each."""

    def finish(self) -> None: ...

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


def _numbers(x: Any) -> Any:
    return x if isinstance(x, Dual) else np.asarray(x, dtype=float)


class Standardize:
    """``standardize(x, center=True, rescale=True, ddof=0)``, as patsy's but vectorised."""

    count: float = 0.0
    mean: Any = 0.0  # a number, or an array with one for each column
    squares: Any = 0.0

    def learn(self, counts: Array | None, /, x: Any, *args: Any, **kwargs: Any) -> None:
        x = _numbers(x)
        count = len(x) if counts is None else counts.sum()
        mean = np.average(x, axis=0, weights=counts)
        squares = count * np.average((x - mean) ** 2, axis=0, weights=counts)
        shift, share = mean - self.mean, count / (self.count + count)
        self.squares = self.squares + squares + shift**2 * self.count * share
        self.mean, self.count = self.mean + shift * share, self.count + count

    def finish(self) -> None:
        """Do nothing, since `learn` has already found the moments."""

    def __call__(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Any:
        x = _numbers(x) - self.mean * center
        return x / np.sqrt(self.squares / (self.count - ddof)) if rescale else x


class Center(Standardize):
    def __call__(self, x: Any) -> Any:  # type: ignore[override]
        return _numbers(x) - self.mean


class Poly:
    """``poly(x, degree, raw=False)``: R's orthogonal polynomials, each column of length 1."""

    degree: int
    centres: Array
    norms: Array

    def __init__(self) -> None:
        self.points = np.zeros(0)
        self.weights: Array = np.zeros(0)
        self.degree = 0

    def learn(self, counts: Array | None, /, x: Any, degree: int = 1, raw: bool = False) -> None:
        if degree != int(degree) or not 1 <= degree <= 100:
            raise FormulaError(f"poly() takes a whole degree from 1 to 100, not {degree!r}.")
        self.degree = int(degree)
        if len(self.points) > 10_000:
            self._compress()
        x = np.append(self.points, _numbers(x))
        weights = np.append(
            self.weights, np.ones(len(x) - len(self.points)) if counts is None else counts
        )
        self.points, position = np.unique(x, return_inverse=True)
        self.weights = np.bincount(position, weights)

    def _recurrence(self) -> tuple[Array, Array]:
        """Return the centres and norms of the three-term recurrence (Stieltjes' procedure)."""
        centres, norms = [], [np.sqrt(self.weights.sum())]
        current = np.full(len(self.points), 1 / norms[0])
        previous = np.zeros_like(current)
        for _ in range(self.degree):
            centres.append(self.weights @ (self.points * current**2))
            following = (self.points - centres[-1]) * current - norms[-1] * previous
            norms.append(np.sqrt(self.weights @ following**2))
            previous, current = current, following / norms[-1]
        centres.append(self.weights @ (self.points * current**2))
        return np.array(centres), np.array(norms)

    def _compress(self) -> None:
        """Replace the points by their Gauss quadrature, which has all the moments that matter."""
        centres, norms = self._recurrence()
        self.points, vectors = np.linalg.eigh(np.diag(centres) + np.diag(norms[1:], -1))
        self.weights = (norms[0] * vectors[0]) ** 2

    def finish(self) -> None:
        if len(self.points) <= self.degree:
            raise DataError(
                f"poly() of degree {self.degree} needs more than {self.degree} distinct values, "
                f"and there are {len(self.points)}. Lower the degree."
            )
        self.centres, self.norms = self._recurrence()
        del self.points, self.weights

    def __call__(self, x: Any, degree: int = 1, raw: bool = False) -> Any:
        x = _numbers(x)
        if raw:
            return np.column_stack([x**power for power in range(1, self.degree + 1)])
        columns: list[Any] = [0.0, 1 / self.norms[0]]
        for j in range(self.degree):
            following = (x - self.centres[j]) * columns[-1] - self.norms[j] * columns[-2]
            columns.append(following / self.norms[j + 1])
        return np.column_stack(columns[2:])


class FromPatsy:
    """Any of patsy's stateful transforms, held as its attributes because it refuses to pickle."""

    def __init__(self, kind: type) -> None:
        self.kind, self.state = kind, vars(kind())

    def _transform(self) -> Any:
        transform: Any = object.__new__(self.kind)
        transform.__dict__ = self.state
        return transform

    def _check_width(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.kind is TE:
            width = math.prod(np.shape(basis)[1] for basis in args if np.ndim(basis) == 2)
        else:
            given = inspect.signature(self.kind.transform).bind(None, *args, **kwargs).arguments  # type: ignore[attr-defined]
            sizes = [given.get("df"), given.get("degree"), np.size(given.get("knots", ()))]
            width = max(size for size in sizes if isinstance(size, Real))
        if width > MOST_SPLINE_COLUMNS:
            raise FormulaError(
                f"This spline would have {width:,.0f} columns, and the limit is "
                f"{MOST_SPLINE_COLUMNS:,}. Lower df=: most curves need fewer than ten."
            )

    def learn(self, counts: Array | None, /, *args: Any, **kwargs: Any) -> None:
        self._check_width(args, kwargs)
        if counts is not None:
            if counts.sum() > MOST_REPEATED_ROWS:
                raise DataError(
                    f"A spline cannot place its knots among more than {MOST_REPEATED_ROWS:,} "
                    "frequency-weighted rows. Build its columns in the data instead."
                )
            args = tuple(
                np.repeat(np.asarray(x), counts.astype(int), axis=0)
                if np.shape(x)[:1] == counts.shape
                else x
                for x in args
            )
        self._transform().memorize_chunk(*args, **kwargs)

    def finish(self) -> None:
        self._transform().memorize_finish()

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        if self.kind is TE:
            self._check_width((x, *args), kwargs)
        if self.kind is not BS:
            return self._transform().transform(
                x if isinstance(x, pd.Series) else _numbers(x), *args, **kwargs
            )
        # A B-spline is undefined beyond its knots: NaN lets the caller name the rows.
        x, knots = np.asarray(x, dtype=float), self.state["_all_knots"]
        held = np.clip(x, knots.min(), knots.max())
        return np.where((held == x)[:, None], self._transform().transform(held), np.nan)


TRANSFORMS: dict[str, type] = {
    "center": Center,
    "standardize": Standardize,
    "scale": Standardize,
    "poly": Poly,
}


SPLINES: dict[str, type] = {"bs": BS, "cr": CR, "cc": CC, "te": TE}
