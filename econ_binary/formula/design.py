"""From factors and their contrasts to a design matrix."""

from __future__ import annotations

import copyreg
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import patsy
import patsy.builtins

from econ_binary.common import Array
from econ_binary.data.columns import ADVICE_ON_IDS, MOST_COLUMNS, Columns
from econ_binary.errors import DataError, FormulaError, listing, nearest_name, suggestion
from econ_binary.formula.factors import Factor
from econ_binary.formula.interpreter import CONTRASTS
from econ_binary.formula.parse import Formula, Product
from econ_binary.formula.terms import Term, factor_atoms, products
from econ_binary.numerics import threads
from econ_binary.numerics.matrix import Coded, Matrix

# --------------------------------------------------------------------------------------------------
# patsy's contrasts: the base level that the user names, and pickling.


def _rebuilt(kind: type, state: dict[str, Any]) -> Any:
    contrast: Any = object.__new__(kind)
    vars(contrast).update(state)
    return contrast


# patsy refuses to pickle them, and a formula must travel to Dask's workers and other processes.
for _kind in CONTRASTS.values():
    copyreg.pickle(_kind, lambda contrast: (_rebuilt, (type(contrast), vars(contrast))))


def check_base(factor: Factor, occurs: Callable[[Any], bool], labelled: bool) -> None:
    """Refuse a base that is no level. ``occurs`` tells whether the data had it before any drop.

    patsy takes an integer that is no level for a position. That is plain only in a column of text:
    among numbers, or ``labelled`` codes, the user may well mean a value.
    """
    base = getattr(factor.contrast, "reference", getattr(factor.contrast, "omit", None))
    if base is None or factor.levels is None or base in factor.levels:
        return
    levels = f"Its levels are {listing(map(repr, factor.levels), '')}."
    if occurs(base):
        raise DataError(
            f"The base of `{factor.code}` is {base!r}, but no row that is used has that level, "
            f"since each has a missing value or no weight. Choose another base. {levels}"
        )
    if not (isinstance(base, Integral) and -len(factor.levels) <= int(base) < len(factor.levels)):
        nearest = nearest_name(base, factor.levels)
        raise DataError(
            f"The base of `{factor.code}` is {base!r}, which is not one of its levels. "
            + (levels if nearest is None else suggestion(base, factor.levels))
        )
    if str(base) in factor.levels:
        raise DataError(
            f"The base of `{factor.code}` is the number {base!r}, but its levels are text. Write "
            f"Treatment({str(base)!r}). {levels}"
        )
    numeric = any(isinstance(level, Real) for level in factor.levels)
    if (labelled or numeric) and isinstance(factor.contrast, patsy.Treatment):
        raise DataError(
            f"The base of `{factor.code}` is {base!r}, which is not one of its levels. If you "
            f"mean the level at that position, write Treatment({factor.levels[int(base)]!r}). "
            f"{levels}"
        )


def contrast_name(value: Any) -> str | None:
    """Return the name of one of patsy's contrasts, given as the class or as an instance."""
    kind = value if isinstance(value, type) else type(value)
    return next((name for name, known in CONTRASTS.items() if known is kind), None)


def contrast_from(name: str, state: dict[str, Any] | None) -> Any:
    kind = CONTRASTS[name]
    return kind if state is None else _rebuilt(kind, state)


# --------------------------------------------------------------------------------------------------
# patsy decides the columns and their coding; the filling is done here, without Python loops.


Values = dict[str, Array]  # by factor code: a matrix of numbers, or a vector of level codes
# Dummies are kept as codes from this width and this many cells; below, dense is as fast.
LEAST_CODED_WIDTH, LEAST_CODED_CELLS = 6, 500_000


@dataclass(frozen=True)
class Piece:
    """Adjacent columns: every product of one column from each factor, the first varying fastest."""

    codes: tuple[str, ...]
    contrasts: tuple[Array | None, ...]  # levels × columns; None for a numeric factor
    start: int
    width: int
    slots: Array | None = None  # where kept as codes: the column of each combination of levels

    def columns(self, values: Values, average: Array | None) -> Iterator[Array | float]:
        parts = []
        for code, contrast in zip(self.codes, self.contrasts, strict=True):
            part = values[code]
            if contrast is not None and average is not None:
                part = (
                    np.array([np.bincount(part, row, len(contrast)) for row in average]) @ contrast
                )
            elif contrast is not None:
                part = contrast.T.take(part, axis=1).T
            elif average is not None and len(part) > 1:
                part = average @ part
            parts.append(part.T)
        for combination in itertools.product(*reversed(parts)):
            yield math.prod(combination[-2::-1], start=combination[-1]) if parts else 1.0

    def coded(self, values: Values) -> Coded:
        assert self.slots is not None
        codes, stride, multiplier = None, 1, None
        for code, contrast in zip(self.codes, self.contrasts, strict=True):
            if contrast is None:
                multiplier = values[code][:, 0] * (1.0 if multiplier is None else multiplier)
            else:
                codes = values[code] if codes is None else codes + stride * values[code]
                stride *= len(contrast)
        assert codes is not None
        return Coded(
            codes,
            self.slots,
            None if multiplier is None else np.broadcast_to(multiplier, len(codes)),
        )


@dataclass(frozen=True)
class Design:
    """The columns that a formula's right-hand side gives, and how to fill them for any rows."""

    formula: Formula
    factors: dict[str, Factor]
    names: list[str]
    pieces: list[Piece]

    @property
    def width(self) -> int:
        return len(self.names)

    @property
    def has_intercept(self) -> bool:
        return () in self.formula.terms

    @cached_property
    def variables(self) -> list[tuple[str, ...]]:
        """The data columns behind each design column."""
        return [
            tuple(
                dict.fromkeys(
                    n for code in piece.codes for n in self.factors[code].expression.columns
                )
            )
            for piece in self.pieces
            for _ in range(piece.width)
        ]

    @cached_property
    def terms(self) -> list[Term]:
        """What each design column stands for."""
        terms = []
        for piece in self.pieces:
            factors = [self.factors[code] for code in piece.codes]
            terms += products(list(map(factor_atoms, factors, piece.contrasts)))
        return terms

    def reading(self, names: Any) -> list[Factor]:
        """Return the factors that read any of these data columns."""
        wanted = set(names)
        return [f for f in self.factors.values() if not wanted.isdisjoint(f.expression.columns)]

    def values(self, columns: Columns) -> Values:
        return {code: factor.checked(columns) for code, factor in self.factors.items()}

    def blank(self, rows: int) -> Matrix:
        """Stand in for a design that a prediction does not read."""
        return Matrix(np.zeros((rows, 0)), self.width, np.zeros(0, dtype=int))

    def matrix(self, values: Values, rows: int, average: Array | None = None) -> Matrix:
        """Fill the design. With ``average`` (r × n), each factor is first averaged to r rows."""
        return self._fill([(piece, [values]) for piece in self.pieces], rows, average)

    def refilled(self, matrix: Matrix, values: Values, changed: Any) -> Matrix:
        """Fill the design anew after some columns changed, keeping its dense part if it can."""
        moved = {factor.code for factor in self.reading(changed)}
        if any(piece.slots is None and moved & set(piece.codes) for piece in self.pieces):
            return self.matrix(values, len(matrix))
        coded = tuple(piece.coded(values) for piece in self.pieces if piece.slots is not None)
        return replace(matrix, coded=coded)

    def tangent(
        self, sides: list[tuple[Values, Values]], rows: int, average: Array | None = None
    ) -> Matrix:
        """Differentiate by the product rule, and sum over some (values, slopes of the factors).

        The result has one row if it is the same in all.
        """
        slopes = sides[0][1]
        moved = [
            (piece, [at | {c: side[c]} for at, side in sides for c in piece.codes if c in slopes])
            for piece in self.pieces
            if not slopes.keys().isdisjoint(piece.codes)
        ]
        uniform = all(
            len(piece.codes) == 1 and len(slopes[piece.codes[0]]) == 1 for piece, _ in moved
        )
        return self._fill(moved, 1, None) if uniform else self._fill(moved, rows, average)

    def _fill(
        self, sums: list[tuple[Piece, list[Values]]], rows: int, average: Array | None
    ) -> Matrix:
        """Fill each piece with the sum of its columns over the given sets of values."""
        dense = [
            (piece, terms) for piece, terms in sums if piece.slots is None or average is not None
        ]
        at = [j for piece, _ in dense for j in range(piece.start, piece.start + piece.width)]
        out = np.empty((rows if average is None else len(average), len(at)), order="F")
        starts = itertools.accumulate((piece.width for piece, _ in dense), initial=0)

        def fill(job: tuple[tuple[Piece, list[Values]], int]) -> None:
            (piece, terms), start = job
            for j, first, *rest in zip(
                itertools.count(start), *(piece.columns(v, average) for v in terms)
            ):
                out[:, j] = sum(rest, first)

        list(threads.each_if_large(fill, list(zip(dense, starts, strict=False)), len(out)))
        coded = tuple(
            piece.coded(values)
            for piece, terms in sums
            if piece.slots is not None and average is None
            for values in terms
        )
        return Matrix(
            out, self.width, None if len(at) == self.width else np.array(at, dtype=int), coded
        )


@dataclass(frozen=True)
class _Prototype:
    """Stands in for a factor, so that patsy codes the terms without seeing the data."""

    code: str
    width: int
    levels: Any = field(compare=False)
    contrast: Any = field(compare=False)
    origin = None

    def name(self) -> str:
        return self.code

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        if self.levels is None:
            return np.zeros((1, self.width))
        return patsy.builtins.C([], self.contrast, levels=self.levels)


def _coding(terms: tuple[tuple[_Prototype, ...], ...]) -> patsy.DesignInfo:
    builders = patsy.design_matrix_builders(
        [list(map(patsy.Term, terms))], lambda: iter([{}]), patsy.EvalEnvironment([{}])
    )
    return builders[0]


# Without levels, the terms alone decide the coding. It is an eighth of a fit to 750 rows, and
# cross-validation asks for it again in every split.
_numeric_coding = lru_cache(256)(_coding)


def build_design(formula: Formula, learned: dict[str, Factor], rows: int) -> Design:
    factors = {expression.code: learned[expression.code] for expression in formula.expressions}
    _refuse_too_wide(formula, factors)
    prototypes = {
        code: _Prototype(code, factor.width, factor.levels, factor.contrast)
        for code, factor in factors.items()
    }
    terms = tuple(tuple(prototypes[factor.code] for factor in term) for term in formula.terms)
    numeric = all(factor.levels is None for factor in factors.values())
    try:
        info = _numeric_coding(terms) if numeric else _coding(terms)
    except (patsy.PatsyError, TypeError, ValueError, IndexError) as error:
        reason = getattr(error, "message", error)
        raise FormulaError(f"The factors in {formula.text!r} cannot be coded: {reason}.") from error
    width = len(info.column_names)
    if width > MOST_COLUMNS:
        raise _too_wide(formula.text, width)
    codings = []
    for subterm in itertools.chain.from_iterable(info.term_codings.values()):
        codes = tuple(prototype.name() for prototype in subterm.factors)
        coded = subterm.contrast_matrices
        codings.append(
            (codes, tuple(coded[p].matrix if p in coded else None for p in subterm.factors))
        )
    return assemble_design(formula, factors, list(info.column_names), codings, rows)


def assemble_design(
    formula: Formula,
    factors: dict[str, Factor],
    names: list[str],
    codings: Iterable[tuple[tuple[str, ...], tuple[Array | None, ...]]],
    rows: int,
) -> Design:
    """Lay out the columns ``names``, given each piece's factors and their contrasts."""
    pieces, start = [], 0
    for codes, contrasts in codings:
        count = math.prod(
            factors[code].width if contrast is None else contrast.shape[1]
            for code, contrast in zip(codes, contrasts, strict=True)
        )
        pays = count >= LEAST_CODED_WIDTH and count * rows >= LEAST_CODED_CELLS
        single = all(factors[code].width == 1 for code in codes)
        slots = _slots(contrasts, start, len(names)) if pays and single else None
        pieces.append(Piece(codes, contrasts, start, count, slots))
        start += count
    return Design(formula, factors, names, pieces)


def _slots(contrasts: tuple[Array | None, ...], start: int, width: int) -> Array | None:
    """Return the column of each combination of levels, if the coding is plain dummies."""
    slots, stride = np.zeros(1), 1
    for contrast in contrasts:
        if contrast is None:
            continue
        level, column = np.nonzero(contrast)
        if (
            len(level) != contrast.shape[1]
            or len(set(level)) != len(level)
            or (contrast[level, column] != 1).any()
        ):
            return None
        level_slots = np.full(len(contrast), np.nan)
        level_slots[level] = column
        slots = np.add.outer(stride * level_slots, slots).ravel()
        stride = stride * contrast.shape[1]
    return np.where(np.isnan(slots), width, start + slots).astype(int)


def _refuse_too_wide(formula: Formula, factors: dict[str, Factor]) -> None:
    def width(term: Product, dropped: int) -> int:
        of_term = [factors[expression.code] for expression in term]
        return math.prod(f.width if f.levels is None else len(f.levels) - dropped for f in of_term)

    # With its lower-order terms, written or not, an interaction has a column for every cell.
    widest = max(formula.terms, key=lambda term: width(term, 0), default=())
    least = max(sum(width(term, 1) for term in formula.terms), width(widest, 0))
    if least > MOST_COLUMNS:
        raise _too_wide(":".join(factor.code for factor in widest), least)


def _too_wide(term: str, width: int) -> DataError:
    return DataError(
        f"The design would have at least {width:,} columns, most of them from `{term}`, and the "
        f"limit is {MOST_COLUMNS:,}. {ADVICE_ON_IDS}"
    )
