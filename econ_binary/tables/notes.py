"""The note beneath a table: what its numbers are, and how far to trust them."""

from __future__ import annotations

from typing import Any

from econ_binary.errors import listing
from econ_binary.formula.columns import folded
from econ_binary.formula.outcome import is_obvious_event
from econ_binary.report import wording
from econ_binary.report.labels import Labels
from econ_binary.report.latex import joined
from econ_binary.report.names import variable_of
from econ_binary.report.table import Notes, star_legend, without_counts
from econ_binary.tables.options import BENEATH, ENCLOSURES, Options
from econ_binary.tables.rows import Rows, has_named_base
from econ_binary.tables.source import BASE, MARKS, Figure, Source

_COLUMN = "column "


def table_notes(
    sources: list[Source], titles: list[str] | None, options: Options, rows: Rows, added: list[str]
) -> Notes:
    labels = options.labels
    names = _column_names(sources, titles)
    sentences = []

    def say(opening: str, values: list[str]) -> None:
        if any(values):
            sentences.append(joined([opening, _by_column(names, values), "."]))

    if not outcome_headings(sources, labels):
        say("Outcome: ", [outcome_of(source, labels) for source in sources])
    say("Entries are ", [source.content for source in sources])
    say("Base: ", [_base_class(source, labels) for source in sources])
    sentences += _base_levels(rows, labels)
    say(
        "Survey weights: ", [labels.text(s.statistics.get("survey_weights") or "") for s in sources]
    )
    say("Subset: ", [labels.text(s.statistics.get("subset") or "") for s in sources])
    say(
        "Observations count the trials: ",
        [labels.text(source.statistics.get("trials") or "") for source in sources],
    )
    errors = _errors(sources, labels)
    unbracketed = sentences.copy()
    if any(errors):
        unbracketed.append(joined(["Standard errors are ", _by_column(names, errors), "."]))
        where = {line: ENCLOSURES[pair] for line, pair in options.enclosures.items()}
        say(
            f"Standard errors, in {where['se']}, are " if "se" in where else "Standard errors are ",
            errors,
        )
        for line, place in where.items():
            level = f"{100 * (1 - options.alpha):g}% " if line == "ci" else ""
            if line != "se":
                sentences.append(f"{level}{BENEATH[line]} in {place}.")
    rest = list(dict.fromkeys(note for source in sources for note in source.notes))
    rest += dict.fromkeys(f.note for figures in rows.figures for f in figures if f.note)
    if options.tests:
        rest.append("Joint tests show the p-value of a Wald test.")
    rest += _caveats(names, sources, rows, labels)
    marks = {figure.mark for figures in rows.figures for figure in figures}
    rest += [f"{mark} {meaning}" for mark, meaning in MARKS.items() if mark in marks]
    legend = star_legend(options.stars) if options.stars and any(errors) else ""
    printed, for_csv = (list(map(labels.text, start + rest)) for start in (sentences, unbracketed))
    return Notes(printed, legend, added, for_csv)


def outcome_headings(sources: list[Source], labels: Labels) -> list[str] | None:
    """Return each source's outcome if they differ, and so must head the columns."""
    outcomes = [outcome_of(source, labels) for source in sources]
    return outcomes if len(set(filter(None, outcomes))) > 1 else None


def outcome_of(source: Source, labels: Labels) -> str:
    """Name the outcome, and its event where that does not go without saying."""
    name, event = source.statistics.get("outcome", ""), source.statistics.get("event")
    if event is None or is_obvious_event(event) or folded(event) == folded(name):
        return labels.text(name)
    return labels.setting(name, event)


def _column_names(sources: list[Source], titles: list[str] | None) -> list[str]:
    """Name each source as a note refers to it. A title often repeats what the note says of it."""
    if titles is None:
        return [f"({i + 1})" for i in range(len(sources))]
    if all(len({figure.part for figure in s.for_readers().figures}) == 1 for s in sources):
        return [f"{_COLUMN}{i + 1}" for i in range(len(sources))]
    return [f"“{title}”" for title in titles]


def _together(names: list[str]) -> str:
    if len(names) > 1 and names[0].startswith(_COLUMN):
        return "columns " + listing((name.removeprefix(_COLUMN) for name in names), "", 99)
    return listing(names, "", 99)


def _by_column(names: list[str], values: list[str]) -> str:
    """Say a value once if all columns share it, and else say which column has which."""
    where: dict[str, list[str]] = {}
    for name, value in zip(names, values, strict=True):
        if value:
            where.setdefault(value, []).append(name)
    if len(where) == 1 and all(values):
        return values[0]
    return joined((joined([value, " in ", _together(own)]) for value, own in where.items()), "; ")


def _errors(sources: list[Source], labels: Labels) -> list[str]:
    """Describe each column's errors, without the details in which like columns differ."""
    errors = [str(s.statistics.get("std_errors", "")).replace(" (Hessian)", "") for s in sources]
    errors = [labels.clustering(wording.errors(text)) for text in errors]
    if "robust" in errors:  # which is HC1 in least squares
        errors = ["robust" if text == "robust (HC1)" else text for text in errors]
    general = list(map(without_counts, errors))
    return general if len(set(general)) < len(set(errors)) else errors


def _spanned(figures: list[Figure], labels: Labels) -> list[str]:
    terms = (joined(map(labels.factor, f.term), " × ") for f in figures if f.spanned)
    names = listing(dict.fromkeys(terms), "", 99)
    return [f"The fixed effects absorb {names}."] if names else []


def _caveats(names: list[str], sources: list[Source], rows: Rows, labels: Labels) -> list[str]:
    where: dict[str, list[str]] = {}
    for name, source, figures in zip(names, sources, rows.figures, strict=True):
        for caveat in dict.fromkeys([*source.caveats, *_spanned(figures, labels)]):
            where.setdefault(caveat, []).append(name)
    return [
        caveat if len(own) == len(sources) else wording.within(_together(own), caveat)
        for caveat, own in where.items()
    ]


def _base_class(source: Source, labels: Labels) -> str:
    base: Any = source.statistics.get("base")
    if base is None or all(figure.entry.role != "coefficient" for figure in source.figures):
        return ""
    return labels.outcome(source.classes_of, base)


def _base_levels(rows: Rows, labels: Labels) -> list[str]:
    """Name the bases of the shown dummies, but for those that a row names, or that are obvious."""
    figures = [figure for own in rows.figures for figure in own]
    with_rows = {variable_of(figure.term[0]) for figure in figures if figure.word == BASE}
    bases: dict[str, None] = {}
    for figure in (figure for figure in figures if figure.is_measured):
        named = with_rows | set(rows.compared(figure))
        for atom in filter(has_named_base, figure.term):
            is_plain = (folded(atom.level), folded(atom.base)) == ("yes", "no")
            if (variable := variable_of(atom)) not in named and not is_plain:
                base = labels.value(variable, atom.base)
                bases[joined([base, " (", labels.factor(atom), ")"])] = None
    if not bases:
        return []
    return [
        joined(["Base levels: " if len(bases) > 1 else "Base level: ", joined(bases, ", "), "."])
    ]
