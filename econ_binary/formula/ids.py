"""Labels and ids. Text that differs only in outer spaces or Unicode form is one label."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.common import Array


def trimmed(label: Any) -> Any:
    """Return what all the spellings of one label have in common."""
    return unicodedata.normalize("NFKC", label).strip() if isinstance(label, str) else label


def is_blank(label: Any) -> bool:
    """Stata and spreadsheets store a missing text as an empty one."""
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
        by_text = {_as_text(label): place for place, label in enumerate(known.tolist())}
        missed = np.asarray(labels, dtype=object)[unknown]
        places[unknown] = [by_text.get(_as_text(label), -1) for label in missed]
    return places


def _as_text(label: Any) -> Any:
    is_number = isinstance(label, Real | Decimal) and not isinstance(label, bool)
    return str(int(label)) if is_number and label % 1 == 0 else trimmed(label)
