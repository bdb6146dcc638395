"""What is asked: which changes in which columns, and over which rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pandas.api.types import is_list_like

from econ_binary.common import Names
from econ_binary.data.columns import native
from econ_binary.data.frames import read_frames
from econ_binary.effects.averaging import Query, Setting
from econ_binary.effects.steps import step_of
from econ_binary.errors import DataError, EconBinaryError, counted, listing
from econ_binary.estimation.keys import Change, EstimateKey, Measure
from econ_binary.formula.terms import Atom
from econ_binary.notes import Note, NoteKind
from econ_binary.sample.outcome import Subject
from econ_binary.sample.sample import Coder, Dropped, Part, Sample
from econ_binary.sample.subset import warn_of_rows_outside
from econ_binary.sample.variables import Variable, find_variable

# --------------------------------------------------------------------------------------------------
# The changes, and the values at which they are taken.


MOST_SETTINGS = 10_000  # combinations of at= values: each takes a pass over the rows


class Effect(NamedTuple):
    """One effect, as a sum of queries with signs. Its key is completed by outcome and settings."""

    key: EstimateKey
    terms: list[tuple[float, Query]]

    @property
    def is_prediction(self) -> bool:
        return self.key.role == "prediction"


PREDICTION = Effect(
    EstimateKey("prediction", (), role="prediction", aliases=("prediction",)), [(1, Query())]
)


@dataclass(frozen=True)
class Where:
    """Over which rows, and at which values, effects are averaged."""

    at: Mapping[str, Any] | None = None
    by: Names = None
    atmeans: bool = False

    def measure(self, noun: str, plural: str, link: str, subject: Subject) -> Measure:
        """Name what is averaged, as in "Average change in P(y = 1)"."""
        form = "{} at the means" if self.atmeans else "average {}"
        title = form.format(noun)
        opening = f"{title[0].upper()}{title[1:]} {link} "
        return Measure(opening, subject, plural=form.format(plural), averages="effects")


def effect_of(
    atom: Atom, change: Change, only: Hashable, terms: list[tuple[float, Query]]
) -> Effect:
    name = (atom.code,)
    key = EstimateKey(atom.code, (atom,), None, name, "effect", change, only, aliases=name)
    return Effect(key, terms)


def difference(
    variable: Variable,
    start: Any,
    end: Any,
    only: Hashable,
    log: bool = False,
    of_level: bool = False,
    operator: str = "-",
) -> Effect:
    terms = [
        (sign, Query((Setting(variable.name, value, only),), log=log))
        for sign, value in ((1.0, end), (-1.0, start))
    ]
    atom = Atom(variable.name, variable.name)
    if of_level:
        atom = replace(atom, level=end, base=start)
    usual = (start, end, operator) == (0, 1, "-") and not isinstance(end, bool)
    return effect_of(atom, Change(operator, (start, end), usual), only, terms)


def stepped(variable: Variable, step: float | str, only: Hashable) -> Effect:
    """Return the change in P as each row's own value rises by ``step``: a number, or "sd"."""
    size, change = step_of(variable, step)
    moved = Query((Setting(variable.name, size, only, added=True),))
    atom = Atom(variable.name, variable.name)
    return effect_of(atom, change, only, [(1.0, moved), (-1.0, Query())])


def crossed(first: Effect, second: Effect) -> Effect:
    """Return the cross difference: the change that one effect makes to the other."""
    terms = []
    for (a, one), (b, other) in itertools.product(first.terms, second.terms):
        across = other.slope if one.slope else None
        query = Query(one.settings + other.settings, one.slope or other.slope, across=across)
        terms.append((a * b, query))
    name = f"{first.key.name}:{second.key.name}"
    key = EstimateKey(
        name,
        first.key.term + second.key.term,
        variables=first.key.variables + second.key.variables,
        role="effect",
        change=Change(f"({first.key.change}) × ({second.key.change})"),
        aliases=(name,),
    )
    return Effect(key, terms)


def settings_grid(
    at: Any, variables: dict[str, Variable], only: Hashable
) -> list[tuple[Setting, ...]]:
    """Return every combination of the values in ``at``."""
    if at is None:
        return [()]
    if not isinstance(at, Mapping):
        raise EconBinaryError(
            "at= takes a dict from a column to values, such as {'age': [30, 40]}; "
            "for means use atmeans=True."
        )
    given = {name: values if is_list_like(values) else [values] for name, values in at.items()}
    given = {name: list(itertools.islice(settings, 10**6)) for name, settings in given.items()}
    sizes = [len(set(map(str, values))) for values in given.values()]
    if math.prod(sizes) > MOST_SETTINGS:
        raise EconBinaryError(
            f"at= makes {math.prod(sizes):,} combinations of values, and the limit is "
            f"{MOST_SETTINGS:,}. Each value is set in every row, so give a few, as in "
            "np.linspace(low, high, 20). For each row's own values use predict()."
        )
    axes = []
    for variable in (find_variable(name, variables) for name in at):
        values = [native(value) for value in given[variable.name]]
        if not values:
            raise EconBinaryError(f"at= gives no value for `{variable.name}`.")
        for value in values:
            variable.check(value)
        axes.append([Setting(variable.name, value, only) for value in dict.fromkeys(values)])
    return list(itertools.product(*axes))


# --------------------------------------------------------------------------------------------------
# The rows to average over: the estimation sample, or rows of the user's own in its place.


WITHOUT_SINGLETONS = NoteKind(
    "averaged without singletons",
    "Averaged over the {rows:#row} used, without the {singletons:#singleton} that the fit dropped.",
)

WITHOUT_UNOBSERVED = NoteKind(
    "averaged without unselected rows",
    "Averaged over {rows:#row}, without the {lacking:,} that are not selected and lack a "
    "regressor.",
    "So the averages describe those rows, and not the whole population. Their standard errors take "
    "those rows as fixed.",
)
OVER_DATA = NoteKind(
    "averaged over other rows",
    "Averaged over {rows:#row} of data={weighted_by}{weights:names}.{left_out}",
    in_table="The averages are over {rows:#row}{weighted_by}{weights:names}.",
)


def estimation_rows(sample: Sample) -> tuple[Sample, list[Note]]:
    """Return the rows of a fit that its averages run over, and a note if some are not."""
    rows = sample.for_averages()
    if lacking := max(sample.rows_used - rows.rows_used, 0):
        return rows, [WITHOUT_UNOBSERVED(rows=rows.rows_used, lacking=lacking)]
    if sample.perfectly_predicted is None and (alone := sample.dropped.get(Dropped.SINGLETON)):
        return rows, [WITHOUT_SINGLETONS(rows=sample.rows_used, singletons=alone)]
    return rows, []


def other_rows(coder: Coder, data: Any) -> tuple[Sample, list[Note]]:
    """Code ``data`` as the fit coded its own rows, and return notes on what was used.

    The outcome is not read. If the model has weights, so must these rows.
    """
    weights = coder.spec.weights
    frames, names = read_frames(data, like=coder.spec.predictors)
    if weights.column is not None and weights.column not in names:
        raise DataError(
            f"The model is weighted by `{weights.column}`, and data= has no such column. Add it; "
            "a column of ones counts every row equally."
        )
    parts = coder.new_parts(frames, names, outcome=False, weights=True)

    def tally(part: Part) -> tuple[int, int, int, float, dict[str, int]]:
        rows = part.rows
        return len(rows.frame), len(rows), rows.weightless, part.block.total_weight, rows.missing

    given, used, weightless, total, missing = parts.reduce(tally)
    dropped = {}
    if incomplete := given - used - weightless:
        dropped[f"with missing values in {listing(missing)}"] = incomplete
    if weightless:
        dropped["with a weight of zero"] = weightless
    reasons = [f"{counted(count, 'row')} {reason}" for reason, count in dropped.items()]
    left_out = f" Left out: {listing(reasons, '')}." if reasons else ""
    if not used:
        raise DataError(f"data= has no row to average over.{left_out}")
    weighted_by, columns = (", weighted by ", [weights.column]) if weights.column else ("", [])
    note = OVER_DATA(rows=used, weighted_by=weighted_by, weights=columns, left_out=left_out)
    notes = [note, *warn_of_rows_outside(coder.spec, data)]
    return Sample(coder, parts, names, used, weights.observations(used, total), {}), notes
