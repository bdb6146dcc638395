"""Data columns as they really come, reduced to three kinds: numbers, flags and factors."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, counted, listing, warn

Column: TypeAlias = Any  # a NumPy array of numbers or booleans, or a pandas Categorical
Columns: TypeAlias = dict[str, Column]
MOST_COLUMNS = 5000

_NUMBER_AS_TEXT = re.compile(
    r"[-+−(<>]?\s*[$€£¥]?\s*[-+−]?([.,]?\d[\d.,' \xa0\u202f]*)([eE][-+]?\d+)?\s*[%$€£)]?"
)
_DATE_AS_TEXT = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}([ T].*)?")
PLACEHOLDERS = {".", "..", "-", "--", "?", "na", "n/a", "nan", "null", "none", "#n/a", "missing"}
_DATES = {"date", "datetime", "datetime64", "timedelta", "timedelta64", "period", "time"}


def folded(value: Any) -> Any:
    """Return text with its case, spacing and Unicode form made uniform."""
    if not isinstance(value, str):
        return value
    return " ".join(unicodedata.normalize("NFKC", value).split()).casefold()


def native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def sorted_levels(levels: Any) -> list[Any]:
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def clean(series: pd.Series, name: str, as_labels: bool = False) -> tuple[Column, Array | None]:
    """Return the values and a mask of the missing ones, or None where none is missing.

    ``as_labels`` says that the user wants categories, so that dates are acceptable.
    """
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _factor(series.array.codes, dtype.categories, dtype.ordered)
    if isinstance(dtype, np.dtype) and dtype.kind in "biu":
        return series.to_numpy(), None
    if dtype.kind == "f":
        return _floats(series)
    kind = {"b": "boolean", "i": "integer", "u": "integer", "M": "date", "m": "date"}.get(
        dtype.kind
    )
    if isinstance(dtype, pd.ArrowDtype) and kind is None and dtype.kind != "U":
        series = series.astype(object)
    kind = kind or pd.api.types.infer_dtype(series, skipna=True)
    if kind in ("boolean", "integer"):
        missing = series.isna().to_numpy()
        return series.to_numpy(dtype=bool if kind == "boolean" else np.int64, na_value=0), missing
    if kind in ("floating", "decimal", "mixed-integer-float", "integer-na", "empty"):
        return _floats(series)
    if kind == "complex" or (kind in _DATES and not as_labels):
        raise DataError(
            f"`{name}` holds {'complex numbers' if kind == 'complex' else 'dates or times'}, which "
            f"cannot be a regressor. Make a numeric column from it, such as the year or the days "
            f"since a start, or write C({name}) for a dummy per value."
        )
    try:
        codes, levels = pd.factorize(series)
    except TypeError as error:
        raise DataError(f"`{name}` holds lists or other objects, not numbers or labels.") from error
    if kind != "string" and kind not in _DATES and kind != "interval":
        if not any(isinstance(level, str | bytes) for level in levels):
            try:
                return _floats(series)
            except (TypeError, ValueError) as error:
                raise DataError(f"`{name}` mixes values of different kinds.") from error
        merged, levels = pd.factorize(pd.Index([str(level) for level in levels], dtype=object))
        codes = np.append(merged, -1)[codes]
    return _factor(codes, levels, False)


def _floats(series: pd.Series) -> tuple[Array, Array | None]:
    plain = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
    values = series.to_numpy(np.float64) if plain else series.to_numpy(np.float64, na_value=np.nan)
    return values, None if all_finite(values) else np.isnan(values)


def all_finite(values: Array) -> bool:
    return bool(np.isfinite(values).all())


def _factor(codes: Array, levels: pd.Index, ordered: bool) -> tuple[Column, Array | None]:
    # Stata and spreadsheets store a missing text as an empty one.
    blank = [isinstance(level, str) and not level.strip() for level in levels.tolist()]
    missing = np.array([*blank, True])[codes] if any(blank) else codes < 0
    dtype = pd.CategoricalDtype(levels, ordered)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False), missing


def refuse_infinite(values: Column, name: str) -> None:
    if (
        not isinstance(values, pd.Categorical)
        and values.dtype.kind == "f"
        and not all_finite(values)
    ):
        raise DataError(
            f"`{name}` is infinite (inf) in {counted(np.isinf(values).sum(), 'row')}, often from "
            "a division by zero or the log of zero. Correct those values, or set them to NaN to "
            "drop the rows."
        )


@dataclass(frozen=True)
class ColumnType:
    """What a column holds in the estimation sample."""

    kind: str  # "number", "flag" or "factor"
    levels: tuple[Any, ...] = ()  # those that occur
    declared: tuple[Any, ...] | None = None  # a Categorical's categories, in its own order
    ordered: bool = False

    @staticmethod
    def of(values: Column, declared: bool = False) -> ColumnType:
        if not isinstance(values, pd.Categorical):
            return (
                ColumnType("flag", (False, True)) if values.dtype == bool else ColumnType("number")
            )
        present = np.bincount(values.codes, minlength=len(values.categories)) > 0
        order = tuple(values.categories.tolist()) if declared else None
        # One level past the limit is enough to refuse an ID, and spares sorting a million.
        levels = tuple(values.categories[present][: MOST_COLUMNS + 2].tolist())
        return ColumnType("factor", levels, order, values.ordered)._arranged()

    def _arranged(self) -> ColumnType:
        present = set(self.levels)
        levels = (
            sorted_levels(present)
            if self.declared is None
            else [x for x in self.declared if x in present]
        )
        return ColumnType(self.kind, tuple(levels[: MOST_COLUMNS + 2]), self.declared, self.ordered)

    def merged(self, other: ColumnType, name: str) -> ColumnType:
        if self.kind != other.kind:
            raise DataError(f"`{name}` holds numbers in some partitions and labels in others.")
        declared = self.declared if self.declared == other.declared else None
        return ColumnType(self.kind, self.levels + other.levels, declared, self.ordered)._arranged()

    def conform(self, values: Column, name: str) -> tuple[Column, list[Any]]:
        """Return the values as this type, with the labels that are not among its levels."""
        if self.kind == "number":
            if not isinstance(values, pd.Categorical):
                return values, []
            if values.categories.dtype.kind not in "iuf" and len(values):
                raise DataError(
                    f"`{name}` was numeric when the model was fitted, but here it holds text such "
                    f"as {values[0]!r}. Convert it with pd.to_numeric."
                )
            return np.asarray(values, dtype=float), []
        if self.kind == "flag" and not isinstance(values, pd.Categorical) and values.dtype == bool:
            return values, []
        codes, unseen = level_codes(values, self.levels)
        if self.kind == "flag":
            if unseen:
                raise DataError(
                    f"`{name}` must be True or False, as in the fit, not {unseen[0]!r}."
                )
            return codes == 1, []
        dtype = pd.CategoricalDtype(pd.Index(self.levels, tupleize_cols=False), self.ordered)
        return pd.Categorical.from_codes(codes, dtype=dtype, validate=False), unseen


def level_codes(values: Column, levels: tuple[Any, ...]) -> tuple[Array, list[Any]]:
    """Return each value's position among the levels (−1 if absent), and the absent values."""
    if isinstance(values, pd.Categorical):
        codes, labels = values.codes, values.categories.tolist()
        if tuple(labels) == levels and codes.min(initial=0) >= 0:
            return codes.astype(np.intp), []
    elif values.dtype == bool:
        codes, labels = values.view(np.int8), [False, True]
    else:
        codes, uniques = pd.factorize(values)
        labels = uniques.tolist()
    position = {level: i for i, level in enumerate(levels)}
    lookup = np.array([position.get(label, -1) for label in labels] + [-1])
    found = lookup.take(codes)
    if not len(found) or found.min() >= 0:
        return found, []
    return found, [[*labels, np.nan][i] for i in np.unique(codes[found < 0])]


def check_text(name: str, column: ColumnType, wrapped: bool) -> None:
    """Refuse numbers or dates stored as text, and warn of levels that are probably one."""
    texts = [level for level in column.levels if isinstance(level, str)]
    if not wrapped and column.declared is None:
        words = [text.strip() for text in texts if folded(text) not in PLACEHOLDERS]
        if 2 * sum(bool(_DATE_AS_TEXT.fullmatch(word)) for word in words) > len(words):
            raise DataError(
                f"`{name}` holds dates stored as text, such as {words[0]!r}. Make a numeric column "
                f"from them, such as the year, or write C({name}) for a dummy per date."
            )
        if 2 * sum(bool(_NUMBER_AS_TEXT.fullmatch(word)) for word in words) > len(words):
            digits = [word for word in words if _NUMBER_AS_TEXT.fullmatch(word)]
            digits.sort(key=lambda word: bool(re.fullmatch(r"-?\d+\.?\d*", word)))  # odd ones first
            others = [text for text in texts if not _NUMBER_AS_TEXT.fullmatch(text.strip())]
            beside = f", beside {listing(others[:3], chr(34))}" * bool(others)
            raise DataError(
                f"`{name}` holds numbers stored as text, such as "
                f"{listing(digits[:2], chr(34))}{beside}. Read them as numbers (pd.read_csv takes "
                f"decimal=, thousands= and na_values=; or use pd.to_numeric), or write C({name}) "
                "if they are categories."
            )
    spellings: dict[str, list[str]] = {}
    for text in texts:
        spellings.setdefault(folded(text), []).append(text)
    if twins := next((group for group in spellings.values() if len(group) > 1), None):
        warn(
            f"`{name}` has levels that differ only in case, spaces or Unicode form, such as "
            f"{listing(twins, chr(34))}. They are fitted as different levels; "
            ".str.normalize('NFKC').str.casefold().str.split().str.join(' ') would merge them."
        )
