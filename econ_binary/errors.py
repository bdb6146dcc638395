"""The package's errors and warnings, and the checks on options that raise them."""

from __future__ import annotations

import difflib
import itertools
import linecache
import numbers
import re
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

import numpy as np


def plain_words(message: str) -> str:
    """Turn a message's backticks into quotation marks, for a place that shows no code style."""
    return re.sub(r"`([^`]+)`", r"‘\1’", message)


class Explained(Exception):
    """An error whose message says it all, so that a notebook shows only the user's own lines."""

    def _render_traceback_(self) -> list[str]:
        frames = traceback.walk_tb(self.__traceback__)
        before = itertools.takewhile(lambda place: _package_of(place[0]) != "econ_binary", frames)
        places = [p for p in before if _package_of(p[0]) not in ("IPython", *_PASSED_THROUGH)]
        # The last of them is the call. Any before it led there, through the user's functions.
        lines = dict.fromkeys(  # a comprehension is a second frame on the same line
            f"Line {line}: {linecache.getline(frame.f_code.co_filename, line).strip()}"
            for frame, line in places[-3:]
        )
        message = f"{type(self).__name__}: {plain_words(str(self))}"
        return [*lines, message, *getattr(self, "__notes__", ())]


class EconBinaryError(ValueError, Explained):
    """Base of every error that the package raises about its input. Its message names the remedy.

    It is raised itself for an option that is out of range, or in conflict with another. An unknown
    keyword, or a missing one such as ``group=``, is a ``TypeError`` too.
    """


class UnknownAttributeError(AttributeError, Explained):
    """A name from another package, with ours in the message."""


class FormulaError(EconBinaryError):
    """The formula cannot be read, or does not mean what it seems to."""


class DataError(EconBinaryError):
    """The data cannot be used as they stand."""


class SeparationError(EconBinaryError):
    """Some rows are predicted perfectly, so the likelihood has no maximum.

    Attributes
    ----------
    variables : list of str
        A minimal set of data columns that separates the outcome.
    rows : int
        How many rows they predict perfectly.
    """

    def __init__(self, message: str, variables: Iterable[str] = (), rows: int = 0) -> None:
        super().__init__(message)
        self.variables = list(variables)
        self.rows = rows


class ConvergenceError(EconBinaryError):
    """The optimiser did not reach a maximum.

    Attributes
    ----------
    history : pandas.DataFrame
        A row per iteration, as ``result.history``.
    """

    def __init__(self, message: str, history: Any = None) -> None:
        super().__init__(message)
        self.history = history


class EconBinaryWarning(UserWarning):
    """Base of every warning that the package gives.

    A warning states a fact about your data, or says why a number is NaN. It never stands beside a
    number that we know to be wrong.
    """


class CollinearityWarning(EconBinaryWarning):
    """A column that earlier ones determine is omitted. Reorder the formula to choose which one."""


_PASSED_THROUGH = ("econ_binary", "functools", "joblib", "sklearn")


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def user_frame() -> tuple[FrameType, int]:
    """Return the nearest stack frame outside the package, and its depth from the caller."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and _package_of(frame) in _PASSED_THROUGH:
        frame, depth = frame.f_back, depth + 1
    return frame, depth


_SILENCED: ContextVar[bool] = ContextVar("silenced", default=False)


def warn(message: str, category: type[EconBinaryWarning] = EconBinaryWarning) -> None:
    """Warn at the user's own line."""
    if not _SILENCED.get():
        warnings.warn(message, category, stacklevel=user_frame()[1])


@contextmanager
def silenced() -> Iterator[None]:
    """Hide the package's warnings, for a caller that reports the same in its own way.

    The process's filters stay as they are, since changing them is not safe among threads.
    """
    token = _SILENCED.set(True)
    try:
        yield
    finally:
        _SILENCED.reset(token)


def listing(items: Iterable[Any], quote: str = "`", most: int = 8) -> str:
    """Spell out a list for a message: `a`, `b` and `c`."""
    words = [f"{quote}{item}{quote}" for item in items]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def spelled(value: Any) -> str:
    """Spell a level or a setting: 30 for 30.0, no trail of binary noise, and no midnight."""
    return f"{value:.12g}" if isinstance(value, float) else level_text(value)


def level_text(level: Any) -> str:
    """Spell a level as ``str`` does, but a date without its midnight."""
    if isinstance(level, str):
        return str(level)
    return re.sub(r" 00:00:00(?![.\d])([-+]\d\d:\d\d)?", "", str(level))


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def nearest_name(name: Any, known: Iterable[Any], likeness: float = 0.6) -> str | None:
    names = {str(item).casefold().strip(): str(item) for item in known}
    nearest = difflib.get_close_matches(str(name).casefold(), names, n=1, cutoff=likeness)
    return names[nearest[0]] if nearest else None


def suggestion(name: Any, known: Iterable[Any], likeness: float = 0.6) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    names = {str(item).casefold().strip(): str(item) for item in known}
    nearest = nearest_name(name, names.values(), likeness)
    if len(names) == 1 and (separator := re.search(r"[;\t]", only := next(iter(names.values())))):
        return f"The only name is {only!r}. Read the file with sep={separator[0]!r}."
    unnamed = sum(bool(re.match(r"unnamed: [1-9]", name)) for name in names)
    if unnamed and (not nearest or 2 * unnamed >= len(names)):
        return (
            "Some columns are called `Unnamed: 1` and so on, so the file's header is probably not "
            "on its first line. Read it with skiprows=, the number of lines above the header."
        )
    if nearest:
        stray = " It has stray spaces." if nearest != nearest.strip() else ""
        return f"Did you mean `{nearest}`?{stray}"
    return f"There are {listing(names.values(), most=12) or 'none'}."


def check_choice(option: str, value: Any, allowed: Iterable[Any]) -> None:
    choices = list(allowed)
    if not (isinstance(value, str | None) and value in choices):
        raise EconBinaryError(
            f"{option}={value!r} is not available here. Choose from "
            f"{', '.join(map(repr, choices))}."
        )


def check_share(option: str, value: Any, closed: bool = False) -> None:
    inside = isinstance(value, numbers.Real) and (
        0 <= float(value) <= 1 if closed else 0 < float(value) < 1
    )
    if not inside:
        raise EconBinaryError(f"{option} must be a number between 0 and 1, not {value!r}.")


def check_count(option: str, value: Any, least: int = 1, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise EconBinaryError(f"{option} must be a whole number, {least} or more, not {value!r}.")
    if most is not None and int(value) > most:
        raise EconBinaryError(f"{option} can be at most {most:,}, not {value:,}.")


def check_positive(option: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < float("inf")):
        raise EconBinaryError(f"{option} must be a positive number, not {value!r}.")


def check_flag(option: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise EconBinaryError(f"{option} must be True or False, not {value!r}.")
