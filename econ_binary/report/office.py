"""What the Word and the Excel writers share."""

from __future__ import annotations

import importlib
import re
from typing import Any

from econ_binary.errors import EconBinaryError


class MissingExtraError(EconBinaryError, ImportError):
    """An optional dependency is not installed."""


def require_extra(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"Writing {purpose} files needs the `office` extra. Install it with "
            "`pip install python-docx openpyxl`, or `pip install '.[office]'` in the source folder."
        ) from error


def xml_safe(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)
