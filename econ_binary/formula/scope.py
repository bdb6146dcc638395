"""The user's own functions and constants, as they stand when a model is built."""

from __future__ import annotations

import copy
import types
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.errors import user_frame

Caller = ChainMap[str, Any]  # the locals, then the globals, of the code that builds the model

_CONTAINERS = (list, dict, set, np.ndarray, pd.Series, pd.DataFrame)
_STATELESS_PACKAGES = {"builtins", "econ_binary", "math", "numpy", "pandas", "patsy", "scipy"}


_CARRIED: ContextVar[dict[str, Any] | None] = ContextVar("carried", default=None)


def callers_names() -> Caller:
    frame, _ = user_frame()
    visible = frame.f_locals
    if carried := _CARRIED.get():
        visible = {k: v for k, v in carried.items() if k not in frame.f_globals} | dict(visible)
    return ChainMap(visible, frame.f_globals)


@contextmanager
def carrying(names: dict[str, Any]) -> Iterator[None]:
    """Lend the user's names to a model that is built on a worker, where they are out of sight."""
    token = _CARRIED.set(names)
    try:
        yield
    finally:
        _CARRIED.reset(token)


def frozen(value: Any, home: dict[str, Any], done: dict[int, Any] | None = None) -> Any:
    """Return a copy that later changes to the user's variables do not reach.

    A function of the module ``home`` is copied with the globals and the closure that it reads.
    """
    done = {} if done is None else done
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, _CONTAINERS):
        try:
            return copy.deepcopy(value)
        except TypeError:  # it holds a module or a lock, say
            return value
    if not isinstance(value, types.FunctionType) or value.__globals__ is not home:
        return value
    own: dict[str, Any] = {
        name: home[name] for name in ("__builtins__", "__name__") if name in home
    }
    cells = tuple(types.CellType() for _ in value.__closure__ or ())
    twin = done[id(value)] = types.FunctionType(value.__code__, own, value.__name__, None, cells)
    twin.__defaults__ = tuple(frozen(x, home, done) for x in value.__defaults__ or ())
    twin.__kwdefaults__ = value.__kwdefaults__
    twin.__dict__.update(value.__dict__)
    own |= {name: frozen(home[name], home, done) for name in _names(value.__code__) if name in home}
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        if original != types.CellType():  # a cell is empty until its variable is assigned
            cell.cell_contents = frozen(original.cell_contents, home, done)
    return twin


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def may_change(value: Any) -> bool:
    """Tell whether a captured value may read state that ``frozen`` cannot copy."""
    if isinstance(value, np.vectorize | types.ModuleType):
        return True
    module = getattr(value, "__module__", None) or type(value).__module__
    return str(module).partition(".")[0] not in _STATELESS_PACKAGES
