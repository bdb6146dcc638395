"""The base of everything that prints well in a terminal and in Jupyter."""

from __future__ import annotations

from abc import ABC, abstractmethod

from econ_binary.common import Frozen
from econ_binary.report.document import Element
from econ_binary.report.html import to_html
from econ_binary.report.text import to_text


class Displayed(Frozen, ABC):
    """Immutable, and shown as text or as HTML from the one document that a subclass writes."""

    @abstractmethod
    def _document(self) -> list[Element]: ...

    @property
    def _name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return to_text(self._document())

    def _repr_html_(self) -> str:
        return to_html(self._document())


def name_of(thing: object) -> str:
    """Return what a model or a result is called in headings and legends."""
    return thing._name if isinstance(thing, Displayed) else type(thing).__name__


class Summary(Displayed):
    """A fitted model's summary. Print it, or leave it as the last line of a notebook cell."""

    _elements: list[Element]

    def __init__(self, elements: list[Element]) -> None:
        self._set(_elements=elements)

    def _document(self) -> list[Element]:
        return self._elements

    def as_text(self) -> str:
        """Return the summary as plain text."""
        return repr(self)

    def as_html(self) -> str:
        """Return the summary as an HTML fragment."""
        return self._repr_html_()
