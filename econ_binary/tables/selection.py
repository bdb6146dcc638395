"""Which estimates the user keeps, and which come first."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from econ_binary.inference.naming import Picker
from econ_binary.report.labels import Labels
from econ_binary.report.names import variable_of
from econ_binary.tables.source import Figure, Source


class Selection:
    """Applies keep=, drop=, order= and indicate= to all of a table's sources at once."""

    def __init__(
        self,
        sources: list[Source],
        labels: Labels,
        keep: Sequence[str] | None,
        drop: Sequence[str],
        order: Sequence[str],
        indicate: Mapping[str, Sequence[str]],
    ) -> None:
        self._entries = [
            entry
            for source in sources
            for entry in [
                *(f.entry for f in source.figures),
                *source.terms,
                *source.omitted,
                *source.spanned,
            ]
        ]
        self._picker = Picker(self._entries, labels)
        self._gone = set(self._picks("drop=", drop))
        self._indicated: dict[str, set[int]] = {}
        absorbed = {factor for source in sources for factor in source.absorbed}
        for name in (name for names in indicate.values() for name in names):
            if name in absorbed:  # other columns may have it as dummies
                own = [
                    i
                    for i, entry in enumerate(self._entries)
                    if set(map(variable_of, entry.term)) == set(name.split(":"))
                ]
                self._indicated[name] = {id(self._entries[i]) for i in self._picker.with_means(own)}
            else:
                self._indicated[name] = set(self._picks("indicate=", [name]))
            self._gone |= self._indicated[name]
        if keep is not None:
            self._gone |= set(map(id, self._entries)) - set(self._picks("keep=", keep))
        self._ranks: dict[int, int] = {}
        for rank, name in enumerate(order):
            self._ranks = dict.fromkeys(self._picks("order=", [name]), rank) | self._ranks
        self._last_rank = len(order)

    def _picks(self, option: str, names: Iterable[str]) -> list[int]:
        """Entries are told apart by identity, since their levels need not be hashable."""
        positions = (i for name in names for i in self._picker.positions(option, name))
        return [id(self._entries[i]) for i in positions]

    def keeps(self, figure: Figure) -> bool:
        return id(figure.entry) not in self._gone

    def rank(self, figure: Figure) -> int:
        """Its place in order=; those not named there come last."""
        return self._ranks.get(id(figure.entry), self._last_rank)

    def holds(self, source: Source, name: str) -> bool:
        """Tell whether a source's model has such a term, shown or not."""
        own = [*source.terms, *(figure.entry for figure in source.figures)]
        return name in source.absorbed or not self._indicated[name].isdisjoint(map(id, own))
