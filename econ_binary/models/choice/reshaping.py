"""From a row per chooser to the long data that choice models take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from econ_binary.errors import DataError, EconBinaryError, listing
from econ_binary.formula.frames import check_column, to_pandas


def wide_to_long(
    data: Any,
    choice: str,
    attributes: Mapping[str, str | Mapping[Any, str]],
    *,
    alternatives: Any = None,
    case: str = "case",
    alternative: str = "alternative",
) -> pd.DataFrame:
    """Turn a row per chooser into a row per chooser and alternative.

    Parameters
    ----------
    choice : str
        The column that names the chosen alternative. In the result it is 1 in the chosen row.
    attributes : dict
        For each new column, a pattern such as ``"price_{}"``, or a dict from alternative to column.
        An alternative whose attributes are all missing is taken as unavailable, and gets no row.
    alternatives : list, optional
        By default, those that anyone chose.
    case, alternative : str
        Names for the result's columns. ``case`` may be an existing column of ids.

    Examples
    --------
    >>> wide = pd.DataFrame({"mode": ["bus", "car"], "cost_bus": [2, 3], "cost_car": [5, 4]})
    >>> eb.wide_to_long(wide, "mode", {"cost": "cost_{}"})
       case alternative  mode  cost
    0     0         bus     1     2
    1     0         car     0     5
    2     1         bus     0     3
    3     1         car     1     4
    """
    frame = to_pandas(data).reset_index(drop=True)
    check_column(choice, list(frame.columns), "choice")
    chosen = frame[choice].dropna().drop_duplicates().sort_values().tolist()
    labels = chosen if alternatives is None else list(alternatives)
    if strangers := [label for label in chosen if label not in labels]:
        raise DataError(f"`{choice}` has {listing(strangers)}, which alternatives= leaves out.")
    if not isinstance(attributes, Mapping) or not attributes:
        raise EconBinaryError("attributes takes a dict such as {'price': 'price_{}'}.")
    sources = {
        label: {
            name: given.format(label)
            if isinstance(given, str)
            else given.get(label, f"{name} of {label}")
            for name, given in attributes.items()
        }
        for label in labels
    }
    used = [column for own in sources.values() for column in own.values()]
    for column in used:
        check_column(column, list(frame.columns), "attributes")
    rest = frame.drop(columns=used)
    if taken := [name for name in (alternative, *attributes) if name in rest]:
        raise DataError(
            f"The data already have a column {listing(taken)}. Choose another name for the new one."
        )
    ids = rest.pop(case) if case in rest else frame.index.to_series()
    if ids.duplicated().any():
        raise DataError(f"`{case}` repeats, so it does not identify the choosers.")
    pieces = []
    for label, own in sources.items():
        values = frame[list(own.values())].set_axis(list(own), axis=1)
        picked = (frame[choice] == label).fillna(False)
        marks = rest.assign(**{choice: picked.astype(int).where(frame[choice].notna())})
        piece = pd.concat([pd.DataFrame({case: ids, alternative: label}), marks, values], axis=1)
        pieces.append(piece[values.notna().any(axis=1) | picked])
    return pd.concat(pieces).sort_index(kind="stable").reset_index(drop=True)
