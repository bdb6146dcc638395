"""Numbers, arrays and labels as strict JSON. Each keeps its type and every bit."""

from __future__ import annotations

import datetime
import decimal
import functools
import math
import operator
import re
import zoneinfo
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.formula.columns import Respelled
from econ_binary.formula.operations import MOST_ITEMS

MOST_CELLS = 10**8
_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns")
ARRAY_TYPES = (
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(f"{kind}[{unit}]" for kind in ("datetime64", "timedelta64") for unit in _UNITS),
)

_ZONE_NAME = re.compile(r"[\w/+:-]+")

Json = Any
Convert = Callable[[Any], Any]  # encodes, or decodes, a part


def _write_array(array: Array, encode: Convert) -> Json:
    flat = array.ravel()
    written: dict[str, Json] = {"dtype": str(array.dtype), "shape": list(array.shape)}
    if array.dtype.kind in "mM":
        return written | {"values": flat.astype(np.int64).tolist()}
    if array.dtype.name not in ARRAY_TYPES:
        return written | {"dtype": "object", "values": [encode(x) for x in flat.tolist()]}
    if 4 * np.count_nonzero(flat) < len(flat):  # as in the contrasts of a wide factor
        written["at"] = np.flatnonzero(flat).tolist()
        flat = flat[written["at"]]
    values = flat.tolist()
    return written | {"values": values if np.isfinite(flat).all() else list(map(encode, values))}


def cells_of(written: Json) -> int:
    """An empty array counts by its other sides, along which later code may loop."""
    return math.prod(operator.index(side) or 1 for side in written["shape"][:32])


def _read_array(written: Json, decode: Convert) -> Array:
    shape, dtype = tuple(written["shape"]), written["dtype"]
    if dtype not in (*ARRAY_TYPES, "object") or (dtype == "object" and "at" in written):
        raise ValueError("an array has an impossible type")
    if not 0 <= cells_of(written) <= MOST_CELLS:
        raise ValueError("an array has an impossible size")
    array = np.zeros(math.prod(shape), dtype)
    values = [decode(x) if isinstance(x, dict) else x for x in written["values"]]
    if len(values) != len(written.get("at", array)):
        raise ValueError("an array has the wrong number of values")
    held = np.int64 if array.dtype.kind in "mM" else dtype
    array[written.get("at", slice(None))] = np.fromiter(values, held, len(values))
    return array.reshape(shape)


def _write_time(time: pd.Timestamp, encode: Convert) -> Json:
    # A zone outside the IANA list, such as dateutil's or a fixed "PST", leaves its offset from UTC.
    return [time.isoformat(), getattr(time.tz, "key", getattr(time.tz, "zone", None))]


def _read_time(written: Json, decode: Convert) -> pd.Timestamp:
    time, zone = pd.Timestamp(written[0]), written[1]
    if zone is not None and not _ZONE_NAME.fullmatch(zone):
        raise ValueError("a time zone has an impossible name")
    if zone is None or not (zone in _zones() or zone.startswith("UTC")):
        return time  # an early file names a fixed offset too
    return time.tz_convert(zone)


_zones = functools.cache(zoneinfo.available_timezones)


def _read_range(*ends: int) -> range:
    if len(read := range(*ends)) > MOST_ITEMS:
        raise ValueError("a range is too long")
    return read


def _write_items(items: Iterable[Any], encode: Convert) -> Json:
    return [encode(item) for item in items]


def _collection(kind: Callable[[Any], Any]) -> Callable[[Json, Convert], Any]:
    return lambda written, decode: kind(map(decode, written))


def _as_text(kind: type, read: Callable[[str], Any]) -> tuple[type, Any, Any]:
    return kind, lambda value, encode: str(value), lambda written, decode: read(written)


def _by_parts(kind: Any, parts: Callable[[Any], Any], build: Any = None) -> tuple[type, Any, Any]:
    return (
        kind,
        lambda value, encode: _write_items(parts(value), encode),
        lambda written, decode: (build or kind)(*map(decode, written)),
    )


# By tag: the type, how to write it and how to read it. A subclass stands before its base.
KINDS: dict[str, tuple[type, Callable[[Any, Convert], Json], Callable[[Json, Convert], Any]]] = {
    "float": _as_text(float, float),  # only NaN and the infinities, which JSON lacks
    "array": (np.ndarray, _write_array, _read_array),
    "tuple": (tuple, _write_items, _collection(tuple)),
    "set": (set, _write_items, _collection(set)),
    "frozenset": (frozenset, _write_items, _collection(frozenset)),
    "dict": (
        dict,
        lambda own, encode: [_write_items(p, encode) for p in own.items()],
        _collection(dict),
    ),
    "range": _by_parts(range, lambda own: (own.start, own.stop, own.step), _read_range),
    "scalar": (np.generic, lambda own, encode: encode(np.asarray(own)), lambda x, d: d(x)[()]),
    "number in text": _by_parts(Respelled, lambda own: [own.value], Respelled.of),
    "bytes": (bytes, lambda own, encode: own.hex(), lambda written, decode: bytes.fromhex(written)),
    "decimal": _as_text(decimal.Decimal, decimal.Decimal),
    "timestamp": (datetime.datetime, lambda own, e: _write_time(pd.Timestamp(own), e), _read_time),
    "date": _as_text(datetime.date, datetime.date.fromisoformat),
    "time": _as_text(datetime.time, datetime.time.fromisoformat),
    "timedelta": _as_text(datetime.timedelta, pd.Timedelta),
    "period": _by_parts(pd.Period, lambda own: (str(own), own.freqstr)),
    "interval": _by_parts(pd.Interval, lambda own: (own.left, own.right, own.closed)),
    "index": _by_parts(
        pd.Index, lambda own: [own.tolist()], partial(pd.Index, tupleize_cols=False)
    ),
    "frame": _by_parts(pd.DataFrame, lambda own: (own.to_numpy(), own.index)),
    "series": _by_parts(pd.Series, lambda own: (own.tolist(), own.index)),
}
