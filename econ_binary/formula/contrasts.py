"""patsy's contrasts: the base level that the user names, and pickling."""

from __future__ import annotations

import copyreg
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

from patsy import contrasts

from econ_binary.errors import DataError, listing, nearest_name, suggestion
from econ_binary.formula.factors import Factor
from econ_binary.formula.operations import CONTRASTS


def _rebuilt(kind: type, state: dict[str, Any]) -> Any:
    contrast: Any = object.__new__(kind)
    vars(contrast).update(state)
    return contrast


# patsy refuses to pickle them, and a formula must travel to Dask's workers and other processes.
for _kind in CONTRASTS.values():
    copyreg.pickle(_kind, lambda own: (_rebuilt, (type(own), vars(own))))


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
    if (labelled or numeric) and isinstance(factor.contrast, contrasts.Treatment):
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
