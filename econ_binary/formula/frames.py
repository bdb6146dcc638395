"""Whatever the user calls a data frame, as partitions of pandas frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from econ_binary.errors import DataError, suggestion
from econ_binary.numerics.partitions import InMemory, Partitions


def read_frames(data: Any) -> tuple[Partitions[pd.DataFrame], list[Any]]:
    """Return the partitions and the column names."""
    if type(data).__module__.startswith("dask") and hasattr(data, "columns"):
        from econ_binary.formula.distributed import Distributed

        return Distributed.of(data), list(data.columns)
    frame = to_pandas(data)
    return InMemory(frame), list(frame.columns)


def to_pandas(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=False)  # later changes to the user's columns do not reach the model
    if isinstance(data, pd.Series):
        return data.to_frame().T
    if isinstance(data, Mapping):
        try:
            one_row = not any(map(pd.api.types.is_list_like, data.values()))
            return pd.DataFrame([data] if one_row else data)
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
    # Only an Enum declares an order: a Categorical's is the accident of first appearance.
    unordered = [name for name, dtype in frame.schema.items() if dtype == nw.Categorical]
    return frame.with_columns(nw.col(name).cast(nw.String) for name in unordered).to_pandas()


def check_column(name: Any, names: list[Any], role: str) -> None:
    """Refuse a name that does not pick out exactly one column."""
    if not isinstance(name, str):
        raise DataError(f"{role} takes the name of a data column, not a {type(name).__name__}.")
    if name not in names:
        raise DataError(f"The data have no column `{name}` ({role}). {suggestion(name, names)}")
    if names.count(name) > 1:
        raise DataError(f"The data have {names.count(name)} columns called `{name}`. Rename them.")
