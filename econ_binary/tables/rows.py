"""Which rows of estimates a table has, in what order, and under which labels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from econ_binary.errors import EconBinaryError, suggestion
from econ_binary.report.names import (
    Key,
    comparison,
    names_of,
    readable,
    variable_of,
    without_levels,
)
from econ_binary.report.spelling import Vocabulary
from econ_binary.tables.options import Options
from econ_binary.tables.source import Figure, RowKey, Source


class Rows:
    def __init__(self, sources: list[Source], options: Options) -> None:
        self._sources, self._options = sources, options
        self._figures: dict[RowKey, list[Figure]] = {}  # the first of each row names it
        for source in sources:
            for figure in source.figures:
                self._figures.setdefault(figure.key, []).append(figure)
        known = [(f.entry.name, f.term, f.names) for own in self._figures.values() for f in own]
        known += [
            (entry.name, entry.term, names_of(entry.term, entry.variables))
            for source in sources
            for entry in source.terms
        ]
        self._vocabulary = Vocabulary(known)

    @cached_property
    def labels(self) -> dict[RowKey, str]:
        given = {self._key(name): label for name, label in self._options.labels.items()}
        bases: dict[tuple[Key, str], set[str]] = defaultdict(set)
        for key, (figure, *_) in self._figures.items():
            for atom in figure.term:
                if against := comparison(atom):
                    bases[without_levels(key[0]), variable_of(atom)].add(against)
        labels = {}
        for key, (figure, *_) in self._figures.items():
            factors = without_levels(key[0])
            compared = [
                variable_of(atom)
                for atom in figure.term
                if comparison(atom) and len(bases[factors, variable_of(atom)]) > 1
            ]
            label = readable(figure.term, given, compared)
            if figure.suffix and figure.entry.role == "prediction":
                label = figure.suffix
            elif figure.suffix:
                label = f"{label} ({figure.suffix})"
            labels[key] = label
        return labels

    @cached_property
    def shown(self) -> list[RowKey]:
        options = self._options
        headings = {figure.part for own in self._figures.values() for figure in own}
        headings |= {
            str(s.statistics.get(name)) for s in self._sources for name in ("outcome", "base")
        }
        self._picks("labels=", (name for name in options.labels if name not in headings))
        gone = set(self._picks("drop=", options.drop))
        for names in options.indicate.values():
            gone.update(self._picks("indicate=", names))
        if options.keep is not None:
            gone |= set(self._figures) - set(self._picks("keep=", options.keep))
        first = self._picks("order=", options.order)
        # Contrasts against another base follow those of their variable, not the whole model.
        places: dict[Key, int] = {}
        neighbours = {}
        for position, key in enumerate(self._figures):
            earlier = places.setdefault(without_levels(key[0]), position)
            neighbours[key] = earlier if key[1] in self._rebased else position

        def place(key: RowKey) -> tuple[int, bool, bool, int]:
            figure = self._figures[key][0]
            return (
                first.index(key) if key in first else len(first),
                figure.entry.role == "aux",
                figure.entry.role == "cut" or not figure.term,
                neighbours[key],
            )

        shown = sorted((key for key in self._figures if key not in gone), key=place)
        if not shown:
            raise EconBinaryError("keep= and drop= leave no row of estimates.")
        return shown

    @cached_property
    def _rebased(self) -> set[tuple[tuple[str, str], ...]]:
        """The bases of each term that stands in the table with more than one set of them."""
        bases = defaultdict(set)
        for term, own, _ in self._figures:
            bases[without_levels(term)].add(own)
        return {own for several in bases.values() if len(several) > 1 for own in several}

    @property
    def marks(self) -> set[str]:
        """The marks that the shown rows hold."""
        return {figure.mark for key in self.shown for figure in self._figures[key]}

    def holds(self, source: Source, name: str) -> bool:
        return self._key(name) in source.names

    def _key(self, name: str) -> Key:
        return self._vocabulary.key(name)

    def _picks(self, option: str, names: Iterable[str]) -> list[RowKey]:
        """A name picks a row by its term or its label, or every row of a data column."""
        picked = []
        for name in names:
            wanted = self._key(name)
            rows = [
                key
                for key, figures in self._figures.items()
                if name == self.labels[key] or any(wanted in figure.names for figure in figures)
            ]
            if not rows and not any(wanted in source.names for source in self._sources):
                printed = (figures[0].entry.name for figures in self._figures.values())
                raise EconBinaryError(
                    f"{option} has `{name}`, which is in no column. {suggestion(name, printed)}"
                )
            picked += rows
        return picked
