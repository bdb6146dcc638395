"""``save()`` and ``load()``: the file, its version, and what can be wrong with it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from econ_binary.errors import DataError, EconBinaryError, listing, warn
from econ_binary.formula.sample import NoRowsError
from econ_binary.report.files import replace_file
from econ_binary.results.base import Result
from econ_binary.storage.format import VERSION, Document
from econ_binary.storage.privacy import Private
from econ_binary.storage.trial import check_terms, try_out
from econ_binary.storage.upgrade import upgraded
from econ_binary.storage.values import check_unfolding
from econ_binary.version import __version__

_NAME = "econ_binary result"


def write_result(result: Result[Any], path: str | os.PathLike[str], ids: bool) -> None:
    writer = Document({})
    sections = writer.write(result, Private() if ids else Private.of(result._sample))
    header = {"format": _NAME, "version": VERSION, "written_by": __version__}
    document = header | {"functions": sorted(writer.functions)} | sections
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    twin = Document(writer.functions).read(sections)
    check_terms(result._sample, twin._sample)
    replace_file(Path(path).expanduser(), (text + "\n").encode())
    if writer.functions:
        warn(
            f"The model uses your own {listing(sorted(writer.functions))}, which a file cannot "
            f"hold. Open it with {_loading_call(writer.functions)}."
        )


def _loading_call(functions: Iterable[str]) -> str:
    pairs = ", ".join(
        f"{name!r}: {name if name.isidentifier() else '...'}" for name in sorted(functions)
    )
    return f"eb.load(path, functions={{{pairs}}})"


def load(path: str | os.PathLike[str], functions: Mapping[str, Any] | None = None) -> Any:
    """Open a result that ``save()`` wrote, in this release or an earlier one.

    It prints, goes into tables, does Wald tests and predicts on new data as the original did.
    Effects need ``data=``. Nothing is unpickled, and the formula is not run as Python: only
    arithmetic, comparisons and a listed set of functions are interpreted.

    Parameters
    ----------
    functions : dict, optional
        Your own functions that the formula calls, and your own `Link`, each under its name.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res.save(path := pathlib.Path(folder, "model.json"))
    ...     eb.load(path).predict(mroz.head(2)).round(3).tolist()
    [0.701, 0.749]
    """
    if not isinstance(functions, Mapping | None):
        raise EconBinaryError("functions= takes a dict from a name to a function.")
    file, given = Path(path).expanduser(), functions or {}
    document = _document(file)
    try:
        if missing := [name for name in document["functions"] if name not in given]:
            raise EconBinaryError(
                f"The model in `{file.name}` uses your own {listing(missing)}. Open it with "
                f"{_loading_call(document['functions'])}."
            )
        if document["version"] == 1:
            document = upgraded(document)
        check_unfolding(document)
        result = Document(given).read(document)
        try_out(result)
    except Exception as error:  # whatever an edited file can set off
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, KeyError):
            cause = f"it lacks the field `{error.args[0]}`"
        elif isinstance(error, NoRowsError):
            cause = "it lacks a statistic of the summary"
        elif isinstance(error, EconBinaryError):
            raise
        raise DataError(
            f"`{file.name}` is damaged or has been edited ({cause}). Save the result again."
        ) from error
    return result


def _document(file: Path) -> dict[str, Any]:
    content = file.read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        opening = re.sub(r"\s", "", f'{{"format":"{_NAME}"').encode()
        if opening.startswith(re.sub(rb"\s", b"", content[:200])[: len(opening)]):
            raise DataError(
                f"`{file.name}` is cut short or damaged: it is not complete JSON ({error}). Copy "
                "it again, or save the result again."
            ) from error
        document = None
    if not isinstance(document, dict) or document.get("format") != _NAME:
        pickled = (
            " It seems to be a pickle, which is never opened." if content[:1] == b"\x80" else ""
        )
        raise DataError(f"`{file.name}` is not a file that save() wrote.{pickled}")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"`{file.name}` has format version {version}, from a newer econ_binary "
            f"({document.get('written_by')}). This one reads up to version {VERSION}: upgrade it."
        )
    if version not in (1, VERSION):
        raise DataError(f"`{file.name}` is damaged: its format version is {version!r}.")
    return document
