"""Writing a file so that a failure leaves the old one whole."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from econ_binary.errors import EconBinaryError


def checked_path(path: str | os.PathLike[str], endings: Collection[str]) -> tuple[Path, str]:
    """Return the path and its ending, which sets the format."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in endings:
        raise EconBinaryError(
            f"`{target.name}` must end in one of {', '.join(endings)}, which sets its format."
        )
    return target, target.suffix.lower()


def replace_file(path: Path, content: bytes) -> None:
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
