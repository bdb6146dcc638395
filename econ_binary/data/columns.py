"""Data columns as they really come, and the rules by which labels and ids are read."""

from __future__ import annotations

import re
import unicodedata
import uuid
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, counted, listing
from econ_binary.numerics.matrix import is_ascending

# --------------------------------------------------------------------------------------------------
# Labels and ids. Text that differs only in outer spaces or Unicode form is one label.


def trimmed(label: Any) -> Any:
    """Return what all the spellings of one label have in common."""
    return unicodedata.normalize("NFKC", label).strip() if isinstance(label, str) else label


def is_blank(label: Any) -> bool:
    """Tell whether a text is blank, which is how Stata and spreadsheets store a missing one."""
    return isinstance(label, str) and not label.strip()


def respellings(labels: Iterable[Any]) -> dict[str, str]:
    """Map each spelling of a label that has several to the tidiest of them.

    A label with one spelling keeps it, so that the user can go on typing it as the data have it.
    """
    texts = [label for label in labels if isinstance(label, str)]
    if all(text.isascii() and text == text.strip() for text in texts):
        return {}
    spellings: dict[str, set[str]] = {}
    for text in texts:
        spellings.setdefault(trimmed(text), set()).add(text)
    return {
        text: min(twins, key=lambda twin: (twin != key, len(twin), twin))
        for key, twins in spellings.items()
        if len(twins) > 1
        for text in twins
    }


def merged_spellings(codes: Array, labels: pd.Index) -> tuple[Array, pd.Index]:
    """Give all spellings of a label one code. A code of −1 stays."""
    if labels.dtype.kind != "O" or not (tidiest := respellings(labels.tolist())):
        return codes, labels
    merged, labels = pd.factorize(labels.map(lambda label: tidiest.get(label, label)))
    return np.append(merged, -1)[codes], labels


def places_among(known: pd.Index, labels: Any) -> Array:
    """Return each label's position among the known ones, in any spelling, or −1.

    A whole number and its digits as text are one id, since files and joins often change the type.
    """
    places: Array = known.get_indexer(labels)
    has_text = "O" in (known.dtype.kind, pd.Index(labels[:1]).dtype.kind)
    if has_text and len(unknown := np.flatnonzero(places < 0)):
        by_text = {id_text(label): place for place, label in enumerate(known.tolist())}
        missed = np.asarray(labels, dtype=object)[unknown]
        places[unknown] = [by_text.get(id_text(label), -1) for label in missed]
    return places


def id_text(label: Any) -> Any:
    """Spell an id so that it is the same whether a file holds it as a number or as text."""
    if isinstance(label, tuple):
        return tuple(map(id_text, label))
    is_number = isinstance(label, Real | Decimal) and not isinstance(label, bool)
    return str(int(label)) if is_number and label % 1 == 0 else trimmed(label)


# --------------------------------------------------------------------------------------------------
# Data columns as they really come, reduced to three kinds: numbers, flags and factors.


Column: TypeAlias = Any  # a NumPy array of numbers or booleans, or a pandas Categorical
Columns: TypeAlias = dict[str, Column]
MOST_COLUMNS = 5000
ADVICE_ON_IDS = (
    "If it is an ID, take it out of the formula (cluster= may be what you want), or absorb its "
    "effects, as in 'y ~ x | id'. Otherwise merge its levels."
)

_NUMBER_AS_TEXT = re.compile(
    r"[-+−(<>]?\s*[$€£¥]?\s*[-+−]?([.,]?\d[\d.,' \xa0\u202f]*)([eE][-+]?\d+)?\s*[%$€£)]?"
)
_OPEN_END = re.compile(r"(?i)\s*(\d+\s*(\+|(or|and) \w+)|[<>≤≥]=?\s*\d+)\s*")
FEW_CLASSES = 12
_DATE_AS_TEXT = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}([ T].*)?")
PLACEHOLDERS = {".", "..", "-", "--", "?", "na", "n/a", "nan", "null", "none", "#n/a", "missing"}
_DATES = {"date", "datetime", "datetime64", "timedelta", "timedelta64", "period", "time"}


class Text(pd.Categorical):  # type: ignore[misc]
    """Labels that are held as codes for speed, but were no Categorical in the user's frame."""


class Respelled(str):
    """A number in a column of text. It is a level by its spelling, and itself in an expression."""

    value: Any

    @staticmethod
    def of(value: Any) -> str:
        if isinstance(value, str):
            return value
        text = Respelled(value)
        text.value = value
        return text


def as_labels(values: Column) -> pd.Categorical:
    return values if isinstance(values, pd.Categorical) else Text(values)


def folded(value: Any) -> Any:
    """Return text with its case, spacing and Unicode form made uniform."""
    if not isinstance(value, str):
        return value
    return " ".join(unicodedata.normalize("NFKC", value).split()).casefold()


def native(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def without_point(value: Any) -> Any:
    """Return a whole float as an integer: a level is called 2, and not 2.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def sorted_levels(levels: Any) -> list[Any]:
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def clean(
    series: pd.Series,
    name: str,
    dates: bool = False,
    merge: bool = True,
    labels: bool = False,
    blanks: bool = False,
) -> tuple[Column, Array | None]:
    """Return the values and a mask of the missing ones, or None where none is missing.

    ``dates`` says that dates are acceptable, as labels or as the input of an expression.
    ``merge=False`` leaves the spellings of a label apart, for a `ColumnType` to match.
    ``labels`` says that numbers are labels too, which must keep every digit. ``blanks`` takes
    blank text as a value.
    """
    values, missing = _cleaned(series, name, dates, merge, labels)
    if blanks and isinstance(values, pd.Categorical):
        missing = values.codes < 0
    return values, missing


def _cleaned(
    series: pd.Series, name: str, dates: bool, merge: bool, labels: bool
) -> tuple[Column, Array | None]:
    if isinstance(series.dtype, pd.ArrowDtype) and hasattr(series.dtype.pyarrow_dtype, "ordered"):
        series = from_dictionary(series.array.__arrow_array__().to_pandas())
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _factor(pd.Categorical, series.array.codes, dtype.categories, dtype.ordered, merge)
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
    if kind == "boolean":
        return series.to_numpy(dtype=bool, na_value=False), series.isna().to_numpy()
    if kind == "integer" or (labels and kind in ("decimal", "mixed-integer-float", "integer-na")):
        return _exact_numbers(series, labels)
    if kind in ("floating", "decimal", "mixed-integer-float", "integer-na", "empty"):
        return _floats(series)
    if kind == "complex" or (kind in _DATES and not dates):
        raise DataError(
            f"`{name}` holds {'complex numbers' if kind == 'complex' else 'dates or times'}, which "
            f"cannot enter a model as they are. Make a numeric column from it, such as the year or "
            f"the days since a start, or write C({name}) for a dummy per value."
        )
    try:
        codes, levels = pd.factorize(series)
    except TypeError as error:
        raise DataError(f"`{name}` holds lists or other objects, not numbers or labels.") from error
    if kind == "mixed" and all(isinstance(level, uuid.UUID) for level in levels):
        levels = levels.map(str)
    elif labels and all(isinstance(level, tuple) for level in levels):
        levels = pd.Index(list(map(str, levels)), dtype=object)  # ids made by zip()
    elif kind != "string" and kind not in _DATES and kind != "interval":
        if not any(isinstance(level, str | bytes) for level in levels):
            try:
                return _floats(series)
            except (TypeError, ValueError) as error:
                raise DataError(f"`{name}` mixes values of different kinds.") from error
        merged, levels = pd.factorize(pd.Index(list(map(Respelled.of, levels)), dtype=object))
        codes = np.append(merged, -1)[codes]
    return _factor(Text, codes, levels, False, merge)


def from_dictionary(series: pd.Series) -> pd.Series:
    """Sort the categories of an Arrow dictionary whose order is only that of first appearance."""
    codes = series.cat.codes.to_numpy()
    accidental = np.array_equal(pd.unique(codes[codes >= 0]), range(len(series.cat.categories)))
    if series.cat.ordered or not accidental:
        return series
    return series.cat.reorder_categories(sorted_levels(series.cat.categories))


def with_gaps(values: Column, missing: Array | None) -> Column:
    """Return the column with its missing values as NaN, for an expression that looks at them."""
    if missing is None or not missing.any():
        return values
    if isinstance(values, pd.Categorical):
        return type(values).from_codes(np.where(missing, -1, values.codes), dtype=values.dtype)
    if values.dtype.kind in "iu" and np.abs(values.astype(float)).max() >= 2**53:
        codes, exact = pd.factorize(values)  # beside NaN they would be rounded to floats
        return Text.from_codes(np.where(missing, -1, codes), pd.Index(exact.tolist(), dtype=object))
    return np.where(missing, np.nan, values)


def gapped_columns(
    frame: pd.DataFrame, names: Iterable[str], blanks: Container[str] = ()
) -> Columns:
    """Return these columns on every row, missing values and all."""
    return {
        name: with_gaps(*clean(frame[name], name, dates=True, labels=True, blanks=name in blanks))
        for name in names
    }


def read_ids(series: pd.Series, name: str) -> tuple[Column, Array | None]:
    """Read a column of ids, clusters, strata or groups, as `clean` does any labels.

    Floats skip whole numbers past 2⁵³, or 2²⁴ in single precision, so such ids have merged.
    """
    values, missing = clean(series, name, dates=True, labels=True)
    is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f"
    if is_float and (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)).any():
        raise DataError(
            f"`{name}` holds ids as {values.dtype}, and they are too long for that type: different "
            "ids may have been rounded to one. Read the column as text or as whole numbers, as "
            f"with dtype={{{name!r}: 'Int64'}} in pd.read_csv."
        )
    return values, missing


def label_codes(column: pd.Series) -> tuple[Array, Array]:
    """Number ids in order of appearance. Return the codes, −1 where missing, and the ids."""
    values, missing = read_ids(column, str(column.name))
    if values.dtype.kind == "i" and missing is None and is_ascending(values):
        # The ids of a sorted panel need no hashing, which takes four times as long.
        is_new = np.ones(len(values), dtype=bool)
        is_new[1:] = values[1:] != values[:-1]
        starts = np.flatnonzero(is_new)
        codes = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values)))
        labels = values[starts]
    elif missing is None or not missing.any():
        codes, labels = pd.factorize(values)
    else:
        codes = np.full(len(values), -1)
        codes[~missing], labels = pd.factorize(values[~missing])
    labels = np.asarray(labels)
    if labels.dtype.kind == "O":  # each partition may have its own spelling
        labels = np.fromiter(map(trimmed, labels), object, len(labels))
    return codes, labels


def combination_codes(columns: list[pd.Series]) -> tuple[Array, pd.Index]:
    """As `label_codes`, for the combinations of one or more columns."""
    coded = [label_codes(column) for column in columns]
    if len(coded) == 1:
        return coded[0][0], pd.Index(coded[0][1])
    complete = np.all([codes >= 0 for codes, _ in coded], axis=0)
    cells = np.zeros(complete.sum(), dtype=np.int64)
    for codes, labels in coded:
        cells = pd.factorize(cells * len(labels) + codes[complete])[0]
    first = np.unique(cells, return_index=True)[1]
    combined = np.full(len(complete), -1)
    combined[complete] = cells
    return combined, pd.MultiIndex.from_arrays(
        [labels[codes[complete][first]] for codes, labels in coded]
    )


def _exact_numbers(series: pd.Series, labels: bool) -> tuple[Column, Array | None]:
    """Return whole numbers as integers. Labels that no machine number holds become a factor."""
    missing = series.isna().to_numpy()
    if series.dtype.kind in "iu":
        return series.to_numpy(dtype=f"{series.dtype.kind}8", na_value=0), missing
    codes, distinct = pd.factorize(series.mask(missing, None))
    exact = [int(x) if abs(x) < np.inf and x == int(x) else x for x in distinct]
    if all(isinstance(x, int) and abs(x) < 2**63 for x in exact):
        return np.array([*exact, 0])[codes], missing
    if not labels or all(float(x) == x or len(str(x)) < 16 for x in exact):
        return _floats(series)
    return _factor(Text, codes, pd.Index(exact, dtype=object), False, merge=False)


def _floats(series: pd.Series) -> tuple[Array, Array | None]:
    """Return a column of floats. Single precision stays, since its 0.2 is not double's 0.2."""
    dtype = getattr(series.dtype, "numpy_dtype", series.dtype)
    dtype = np.float32 if dtype == np.float32 else np.float64
    plain = isinstance(series.dtype, np.dtype) and series.dtype.kind == "f"
    values = series.to_numpy(dtype) if plain else series.to_numpy(dtype, na_value=np.nan)
    return values, None if all_finite(values) else np.isnan(values)


def all_finite(values: Array) -> bool:
    return bool(np.isfinite(values).all())


def _factor(
    kind: Any, codes: Array, levels: pd.Index, ordered: bool, merge: bool
) -> tuple[Column, Array | None]:
    if merge:
        codes, levels = merged_spellings(codes, levels)
    blank = list(map(is_blank, levels.tolist()))
    missing = np.array([*blank, True])[codes] if any(blank) else codes < 0
    dtype = pd.CategoricalDtype(levels, ordered)
    return kind.from_codes(codes, dtype=dtype, validate=False), missing


def refuse_infinite(values: Column, name: str) -> None:
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise DataError(
            f"`{name}` is infinite (inf) in {counted(np.isinf(values).sum(), 'row')}, often from "
            "a division by zero or the log of zero. Correct those values, or set them to NaN to "
            "drop the rows."
        )


@dataclass(frozen=True)
class ColumnType:
    """What a column holds in the estimation sample."""

    kind: str  # "number", "flag" or "factor"; or "raw" for dates and ids that only feed expressions
    levels: tuple[Any, ...] = ()  # those that occur
    declared: tuple[Any, ...] | None = None  # a Categorical's categories, in its own order
    ordered: bool = False
    storage: str = "float64"  # of a number; or "float32" or "int64"

    @staticmethod
    def of(values: Column) -> ColumnType:
        if values.dtype == bool:
            return ColumnType("flag", (False, True))
        if not isinstance(values, pd.Categorical):
            storage = "int64" if values.dtype.kind in "iu" else f"float{8 * values.itemsize}"
            return ColumnType("number", storage=storage)
        present = np.bincount(values.codes + np.intp(1), minlength=len(values.categories) + 1)[1:]
        order = None if isinstance(values, Text) else tuple(values.categories.tolist())
        # One level past the limit is enough to refuse an ID, and spares sorting a million.
        levels = tuple(values.categories[present > 0][: MOST_COLUMNS + 2].tolist())
        return ColumnType("factor", levels, order, values.ordered)._arranged()

    @property
    def holds_dates(self) -> bool:
        return pd.api.types.infer_dtype(self.levels[:1]) in _DATES

    @property
    def has_value_labels(self) -> bool:
        """Whether it is a Categorical of text, whose codes the user may know from a codebook."""
        return any(isinstance(category, str) for category in self.declared or ())

    def stored(self, values: Array) -> Array:
        """Return numbers in this column's own type, where that changes none of them."""
        if values.dtype == self.storage or values.dtype == bool:
            return values
        if self.storage == "int64" and values.dtype.kind in "iu":
            return values
        if self.storage == "float64" and values.dtype.kind == "f":
            return values
        with np.errstate(invalid="ignore", over="ignore"):
            converted = values.astype(self.storage)
        return converted if np.array_equal(converted, values) else values

    def _arranged(self) -> ColumnType:
        """Order the levels, with one spelling of each."""
        tidiest = respellings([*self.levels, *(self.declared or ())])
        present = {tidiest.get(level, level) for level in self.levels}
        declared = self.declared and tuple(dict.fromkeys(tidiest.get(x, x) for x in self.declared))
        levels = (
            sorted_levels(present) if declared is None else [x for x in declared if x in present]
        )
        return replace(self, levels=tuple(levels[: MOST_COLUMNS + 2]), declared=declared)

    def merged(self, other: ColumnType, name: str) -> ColumnType:
        if self.kind != other.kind:
            raise DataError(f"`{name}` holds numbers in some partitions and labels in others.")
        declared = self.declared if self.declared == other.declared else None
        storage = self.storage if self.storage == other.storage else "float64"
        levels = self.levels + other.levels
        return ColumnType(self.kind, levels, declared, self.ordered, storage)._arranged()

    def conform(self, values: Column, name: str) -> tuple[Column, list[Any]]:
        """Return the values as this type, with the labels that are not among its levels."""
        if self.kind == "raw":
            return values, []
        if self.kind == "number":
            if not isinstance(values, pd.Categorical):
                return self.stored(values), []
            if values.categories.dtype.kind not in "iuf" and len(values):
                raise DataError(
                    f"`{name}` was numeric when the model was fitted, but here it holds text such "
                    f"as {values[0]!r}. Convert it with pd.to_numeric."
                )
            return self.stored(np.asarray(values, dtype=float)), []
        if self.kind == "flag" and not isinstance(values, pd.Categorical) and values.dtype == bool:
            return values, []
        codes, unseen = level_codes(values, self.levels)
        if self.kind == "flag":
            if unseen:
                raise DataError(
                    f"`{name}` must be True or False, as in the fit, not {unseen[0]!r}."
                )
            return codes == 1, []
        return self.from_codes(codes), unseen

    def including(self, labels: list[Any]) -> ColumnType:
        """Return the type with further levels."""
        declared = self.declared and tuple(dict.fromkeys([*self.declared, *labels]))
        return replace(self, levels=(*self.levels, *labels), declared=declared)

    def from_codes(self, codes: Array) -> pd.Categorical:
        """Return the factor whose rows have the levels at these positions."""
        categories = self.declared or self.levels
        if len(categories) > len(self.levels):  # an expression may compare with an unused one
            position = {category: i for i, category in enumerate(categories)}
            codes = np.array([*(position[level] for level in self.levels), -1])[codes]
        mixed = any(isinstance(category, Respelled) for category in categories)
        index = pd.Index(categories, dtype=object if mixed else None, tupleize_cols=False)
        kind = Text if self.declared is None else pd.Categorical
        return kind.from_codes(
            codes, dtype=pd.CategoricalDtype(index, self.ordered), validate=False
        )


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
    position = {trimmed(level): i for i, level in enumerate(levels)}
    position |= {level: i for i, level in enumerate(levels)}
    position |= {x.value: i for i, x in enumerate(levels) if isinstance(x, Respelled)}
    lookup = np.array([position.get(x, position.get(trimmed(x), -1)) for x in labels] + [-1])
    positions = lookup.take(codes)
    if not len(positions) or positions.min() >= 0:
        return positions, []
    return positions, [[*labels, np.nan][i] for i in np.unique(codes[positions < 0])]


def _has_numbers(labels: Iterable[Any]) -> bool:
    return any(isinstance(label, Real | Respelled) for label in labels)


def check_comparison(name: str, values: Column, constant: Any, code: str) -> None:
    """Refuse a comparison of labels with a number, or the reverse, which no row can satisfy."""
    if not isinstance(values, pd.Categorical):
        if isinstance(constant, str) and constant.strip() and values.dtype.kind in "iuf":
            raise DataError(
                f"`{code}` compares `{name}` with the text {constant!r}, but `{name}` holds "
                "numbers. Write the number, without quotes."
            )
        return
    labels = values.categories[:MOST_COLUMNS].tolist()
    texts = [label for label in labels if isinstance(label, str)]
    if isinstance(constant, str) or not texts or constant in labels:
        return
    if not (isinstance(values, Text) and _has_numbers(labels)):
        raise DataError(
            f"`{code}` compares `{name}` with the number {constant!r}, but `{name}` holds labels: "
            f"{listing(map(repr, texts), '')}. Write the label, in quotes. For the codes of a "
            "Stata or SPSS file, read it with convert_categoricals=False."
        )


def check_text(name: str, column: ColumnType, wrapped: bool) -> None:
    """Refuse numbers or dates stored as text, and numbers of which only some have a label."""
    texts = [level for level in column.levels if isinstance(level, str)]
    if not wrapped and column.has_value_labels and _has_numbers(column.declared or ()):
        label = next(x for x in column.declared or () if isinstance(x, str))
        raise DataError(
            f"`{name}` mixes numbers with labels such as {label!r}, so it may be a number or a "
            "factor. For the number, read the codes: pd.read_stata and pd.read_spss take "
            f"convert_categoricals=False. For a dummy per value, write C({name})."
        )
    # A few counts with an open end, such as "3+", can be nothing but classes.
    classes = len(texts) <= FEW_CLASSES and any(map(_OPEN_END.fullmatch, texts))
    if not wrapped and column.declared is None and not classes:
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
            beside = f", beside {listing(others[:3], chr(34))}" if others else ""
            raise DataError(
                f"`{name}` holds numbers stored as text, such as "
                f"{listing(digits[:2], chr(34))}{beside}. Read them as numbers (pd.read_csv takes "
                f"decimal=, thousands= and na_values=; or use pd.to_numeric), or write C({name}) "
                "if they are categories."
            )


def case_twins(name: str, column: ColumnType) -> str | None:
    """Say which levels of a column of text differ only in case or inner spaces, if any do."""
    spellings: dict[str, list[str]] = {}
    for level in column.levels if column.declared is None else ():
        spellings.setdefault(folded(level), []).append(level)
    if not (twins := next((group for group in spellings.values() if len(group) > 1), None)):
        return None
    return (
        f"`{name}` has levels that differ only in case or inner spaces, such as "
        f"{listing(twins, chr(34))}. If they are one level, merge them with "
        f"data[{name!r}].str.lower().str.split().str.join(' ')."
    )
