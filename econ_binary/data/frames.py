"""Whatever the user calls a data frame, as partitions of pandas frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.stata import StataMissingValue

from econ_binary.data.columns import from_dictionary
from econ_binary.errors import DataError, suggestion
from econ_binary.numerics.partitions import InMemory, Partitions

_FROM_INDEX = "columns from the index"


def read_frames(data: Any, like: Sequence[str] = ()) -> tuple[Partitions[pd.DataFrame], list[Any]]:
    """Return the partitions and the column names. ``like`` are the columns that new data need."""
    if like and (np.isscalar(data) or isinstance(data, list | tuple | np.ndarray)):
        example = ", ".join(f"{name!r}: ..." for name in like[:4])
        raise DataError(
            f"New data need their column names, which a {type(data).__name__} lacks. Pass a data "
            f"frame, or a dict such as {{{example}}}."
        )
    if type(data).__module__.startswith("dask") and hasattr(data, "columns"):
        from econ_binary.data.distributed import Distributed

        return Distributed(data), list(data.columns)
    frame = with_index_levels(to_pandas(data))
    return InMemory(frame), list(frame.columns)


def with_index_levels(frame: pd.DataFrame) -> pd.DataFrame:
    """Let each named level of the index serve as a column, as in a panel indexed by id and year."""
    names = [name for name in frame.index.names if isinstance(name, str) and name not in frame]
    if not names or len(set(names)) < len(names):
        return frame
    frame = frame.assign(**{name: frame.index.get_level_values(name) for name in names})
    frame.attrs[_FROM_INDEX] = names
    return frame


def without_index_levels(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy with the columns that the user gave."""
    given = frame.drop(columns=frame.attrs.get(_FROM_INDEX, []))
    given.attrs.pop(_FROM_INDEX, None)
    return given


def _without_stata_codes(frame: pd.DataFrame) -> pd.DataFrame:
    """With convert_missing=True, pandas keeps Stata's . and .a to .z as objects among numbers."""
    for place in np.flatnonzero(frame.dtypes.to_numpy() == np.dtype(object)):
        column = frame.iloc[:, place]
        if pd.api.types.infer_dtype(column).startswith("mixed"):
            missing = np.array([isinstance(value, StataMissingValue) for value in column])
            if missing.any():
                frame.isetitem(place, column.mask(missing, None).infer_objects())
    return frame


def to_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        # Later edits must not reach the model. From pandas 3 on, copy-on-write sees to that.
        return _without_stata_codes(data.copy(deep=int(pd.__version__.partition(".")[0]) < 3))
    if isinstance(data, pd.Series):
        return data.to_frame().T
    if isinstance(data, Mapping):
        try:
            one_row = not any(map(pd.api.types.is_list_like, data.values()))
            return pd.DataFrame([data] if one_row else {k: _exact(v) for k, v in data.items()})
        except ValueError as error:
            raise DataError(f"The dict does not make a table: {error}.") from error
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise DataError(
            f"The data must be a data frame (pandas, polars, Arrow or Dask), not a "
            f"{type(data).__name__}. The call is Model(formula, data)."
        )
    if frame.implementation is nw.Implementation.POLARS:  # its own to_pandas() needs pyarrow
        return pd.DataFrame({name: _from_polars(frame[name]) for name in frame.columns}, copy=False)
    converted = frame.to_pandas()
    for name, dtype in frame.schema.items():
        if name not in converted:
            continue
        if dtype.is_integer() and frame[name].null_count():
            converted[name] = _integers_with_gaps(frame[name])
        elif converted[name].dtype == "category":
            converted[name] = from_dictionary(converted[name])
    return converted


def _exact(values: Any) -> Any:
    """Keep long integer ids apart: beside a None, pandas would round them to floats."""
    whole = isinstance(values, list) and pd.api.types.infer_dtype(values) == "integer"
    return pd.array(values) if whole and any(value is None for value in values) else values


def _integers_with_gaps(series: Any) -> Any:
    return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())


def _from_polars(series: Any) -> Any:
    import narwhals as nw

    if series.dtype == nw.Enum:  # a Categorical's order is the accident of first appearance
        categories = series.to_native().dtype.categories.to_list()
        return pd.Categorical(series.cast(nw.String).to_numpy(), categories, ordered=True)
    if series.dtype.is_nested() or series.dtype in (nw.Int128, nw.UInt128):
        return pd.Series(series.to_list(), dtype=object)
    if series.dtype.is_integer() and series.null_count():
        return _integers_with_gaps(series)
    if series.dtype == nw.Datetime and series.dtype.time_zone:
        return pd.to_datetime(series.to_numpy(), utc=True).tz_convert(series.dtype.time_zone)
    return series.to_numpy()


def check_column(name: Any, names: list[Any], role: str) -> None:
    """Refuse a name that does not pick out exactly one column."""
    if not isinstance(name, str):
        raise DataError(f"{role} takes the name of a data column, not a {type(name).__name__}.")
    if name not in names:
        raise DataError(f"The data have no column `{name}` ({role}). {suggestion(name, names)}")
    if names.count(name) > 1:
        raise DataError(f"The data have {names.count(name)} columns called `{name}`. Rename them.")
