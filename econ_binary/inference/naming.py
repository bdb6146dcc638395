"""What an estimate is called in a table, a summary or a figure, and which names pick it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from econ_binary.errors import EconBinaryError, level_text, suggestion
from econ_binary.estimation.keys import Change, EstimateKey
from econ_binary.formula.terms import Atom, Term
from econ_binary.report.labels import Labels
from econ_binary.report.latex import joined
from econ_binary.report.names import (
    Key,
    Names,
    comparison,
    level_key,
    listed,
    names_of,
    variable_of,
)
from econ_binary.report.spelling import Vocabulary


def row_term(entry: EstimateKey) -> Term:
    """Return the term that names its row. A cross difference is named like the interaction."""
    if entry.role == "prediction":
        return (Atom(entry.name),)
    if entry.role != "effect":
        return entry.term
    return tuple(  # effects spell the level 2.0 as 2
        replace(atom, level=level_key(atom.level)) if isinstance(atom.level, float) else atom
        for atom in entry.term
    )


def qualifiers(entry: EstimateKey, labels: Labels, among: str = "") -> str:
    """Say what tells it from other estimates of its term: "of car, 2 - 0, age = 30".

    ``among`` is the column that holds the alternatives.
    """
    words = []
    if entry.alternative is not None:
        words.append(joined(["of ", labels.outcome(among, entry.alternative)]))
    term = row_term(entry)
    named_by_term = any(atom.level is not None for atom in term) or len(term) > 1
    is_said = named_by_term and entry.role == "effect"
    if entry.change and not entry.change.usual and not is_said:
        words.append(_change(entry.change, variable_of(entry.term[0]), labels))
    words += filter(None, [entry.qualifier])
    words += [labels.setting(name, value) for name, value in entry.settings]
    return joined(words, ", ")


def _change(change: Change, variable: str, labels: Labels) -> str:
    """Label the two values in "2 - 0" or "none / belted"."""
    if change.ends is None:
        return change.symbol
    start, end = (labels.value(variable, value) for value in change.ends)
    return joined([end, start], f" {change.symbol} ")


def _difference(later: EstimateKey, earlier: EstimateKey, labels: Labels, among: str) -> str:
    """Name a pairwise difference: "Schooling: (Home = Urban) - (Home = Rural), Age = 30"."""
    shared = [setting for setting in later.settings if setting in earlier.settings]
    subjects = [
        ""
        if entry.role == "prediction" and entry.alternative is None
        else row_label(replace(entry, at=(), by=()), labels, among=among)
        for entry in (later, earlier)
    ]
    sides = []
    for entry, subject in zip((later, earlier), subjects, strict=True):
        words = [] if later.part == earlier.part else [labels.outcome(among, entry.part)]
        if subjects[0] != subjects[1]:
            words.append(subject)
        words += [labels.setting(*setting) for setting in entry.settings if setting not in shared]
        sides.append(joined(["(", joined(words, ", "), ")"]))
    name = joined(sides, " - ")
    if subjects[0] and subjects[0] == subjects[1]:
        name = joined([subjects[0], name], ": ")
    return joined([name, *(labels.setting(*setting) for setting in shared)], ", ")


def row_label(
    entry: EstimateKey, labels: Labels, among: str = "", compared: Collection[str] = ()
) -> str:
    """Name an estimate, apart from its equation or outcome: "Schooling (city = 1)"."""
    if (pair := entry.comparison) and labels and labels.text(entry.name) == entry.name:
        return labels.text(_difference(pair.later, pair.earlier, labels, among))
    details = qualifiers(entry, labels, among)
    if details and entry.role == "prediction":
        return labels.text(details)
    label = labels.term(row_term(entry), entry.name, compared)
    return labels.text(joined([label, " (", details, ")"])) if details else label


def full_label(entry: EstimateKey, labels: Labels, among: str = "") -> str:
    """Name an estimate with its equation or outcome: "Schooling [Part time]"."""
    label = row_label(entry, labels, among=among)
    if entry.part is None:
        return label
    part = labels.outcome(among, entry.part)
    is_bare = entry.role == "prediction" and not qualifiers(entry, labels, among)
    return part if is_bare else joined([label, " [", part, "]"])


class Picker:
    """Finds the estimates that the names in keep=, drop= and their like stand for.

    A name is a data column, a term in any spelling, or a row as it prints. One with a ``*`` that is
    none of those is a pattern.
    """

    def __init__(self, entries: Iterable[EstimateKey], labels: Labels) -> None:
        self._entries = list(entries)
        self._labels = labels
        self._names = [entry_names(entry) for entry in self._entries]
        self._texts: list[set[str]] = []
        self.vocabulary = Vocabulary(
            (entry.name, row_term(entry), names)
            for entry, names in zip(self._entries, self._names, strict=True)
        )

    def positions(self, option: str, name: str) -> list[int]:
        """Return the positions of the entries that the name picks. It must pick some."""
        if not isinstance(name, str):
            raise EconBinaryError(f"{option} takes names, not {name!r}.")
        key = self.vocabulary.key(name)
        found = [i for i, names in enumerate(self._names) if key in names]
        if not found:
            self._texts = self._texts or list(map(self._printed, self._entries))
            found = [i for i, texts in enumerate(self._texts) if name in texts]
        if not found and "*" in name:
            pattern = re.compile(".*".join(map(re.escape, name.split("*"))), re.DOTALL)
            found = [i for i, texts in enumerate(self._texts) if any(map(pattern.fullmatch, texts))]
        if not found:
            known = (entry.name for entry in self._entries)
            raise EconBinaryError(
                f"{option} has `{name}`, which names no estimate. {suggestion(name, known)}"
            )
        return self.with_means(found) if option in ("drop=", "indicate=") else found

    def with_means(self, positions: list[int]) -> list[int]:
        """Add the Mundlak means of these entries, which leave a table together with them."""
        means = {("mean", self._entries[i].name) for i in positions}
        return positions + [
            i
            for i, key in enumerate(self._entries)
            if any(atom.wraps and atom.wraps[:2] in means for atom in key.term)
        ]

    def kept(self, keep: Names, drop: Names) -> list[bool]:
        """Mark the entries that keep= and drop= leave. They must leave some."""
        left = set(range(len(self._entries)))
        if keep is not None:
            left = {i for name in listed(keep) for i in self.positions("keep=", name)}
        left -= {i for name in listed(drop) for i in self.positions("drop=", name)}
        if not left:
            raise EconBinaryError("keep= and drop= leave no row.")
        return [i in left for i in range(len(self._entries))]

    def _printed(self, entry: EstimateKey) -> set[str]:
        """Return every way in which its row may print, with the user's labels and without."""
        term = row_term(entry)
        factors = [variable_of(atom) for atom in term if comparison(atom)]
        texts = {entry.name, *map(str, entry.variables)}
        for labels in (Labels(), self._labels):
            texts.add(labels.term(term, entry.name))
            texts.add(row_label(entry, labels, compared=factors))
            texts.add(row_label(entry, labels))
        if entry.part is not None:
            texts.add(f"[{level_text(entry.part)}]{entry.name}")
        return texts


def entry_names(entry: EstimateKey) -> frozenset[Key]:
    """Return the keys that pick an estimate: its row, its whole term and its data columns."""
    return names_of(row_term(entry), entry.variables)
