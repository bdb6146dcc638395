"""The note beneath a table: what its numbers are, and how far to trust them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from econ_binary.errors import listing
from econ_binary.formula.columns import folded
from econ_binary.tables.options import BENEATH, Options
from econ_binary.tables.source import MARKS, Source


def table_note(
    sources: list[Source], titles: list[str] | None, options: Options, marks: Collection[str]
) -> str:
    names = titles or [f"({i + 1})" for i in range(len(sources))]
    sentences = []
    outcomes = [_outcome(source, options) for source in sources]
    if any(outcomes):
        sentences.append(f"Outcome: {_by_column(names, outcomes)}.")
    sentences.append(f"Entries are {_by_column(names, [source.content for source in sources])}.")
    bases = [_base(source, options) for source in sources]
    weights = [source.statistics.get("survey_weights") for source in sources]
    for title, values in (("Base", bases), ("Survey weights", weights)):
        if any(values):
            sentences.append(f"{title}: {_by_column(names, values)}.")
    errors = [str(s.statistics.get("std_errors", "")).replace(" (Hessian)", "") for s in sources]
    if any(errors):
        if options.below == "ci":
            sentences.append(f"{100 * (1 - options.alpha):g}% confidence intervals in brackets.")
        elif options.below in ("t", "p"):
            sentences.append(f"{BENEATH[options.below]} in parentheses.")
        where = ", in parentheses," if options.below == "se" else ""
        sentences.append(f"Standard errors{where} are {_by_column(names, errors)}.")
    sentences += dict.fromkeys(note for source in sources for note in source.notes)
    if options.tests:
        sentences.append("Joint tests show the p-value of a Wald test.")
    sentences += _caveats(names, sources)
    sentences += [f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in marks]
    if options.stars and any(errors):
        levels = (f"{'*' * count} p < {level:g}" for count, level in enumerate(options.stars, 1))
        sentences.append(", ".join(levels) + ".")
    return " ".join(sentences)


def _by_column(names: list[str], values: list[Any]) -> str:
    """Say a value once if all columns share it, and else say which column has which."""
    where: dict[Any, list[str]] = {}
    for name, value in zip(names, values, strict=True):
        if value:
            where.setdefault(value, []).append(name)
    if len(where) == 1 and all(values):
        return str(values[0])
    return "; ".join(f"{value} in {listing(own, '', 99)}" for value, own in where.items())


def _caveats(names: list[str], sources: list[Source]) -> list[str]:
    where: dict[str, list[str]] = {}
    for name, source in zip(names, sources, strict=True):
        for caveat in dict.fromkeys(source.caveats):
            where.setdefault(caveat, []).append(name)
    return [
        caveat if len(own) == len(sources) else f"In {listing(own, '', 99)}: {caveat}"
        for caveat, own in where.items()
    ]


def _outcome(source: Source, options: Options) -> str:
    """Name the outcome, and its event where that does not go without saying."""
    name, event = source.statistics.get("outcome", ""), source.statistics.get("event")
    label = str(options.labels.get(name, name))
    obvious = event is None or folded(event) in (1, "1", "yes", "true")
    return label if obvious else f"{label} = {event}"


def _base(source: Source, options: Options) -> str:
    base = source.statistics.get("base")
    if base is None or "effect" in source.content:
        return ""
    return str(options.labels.get(str(base), base))
