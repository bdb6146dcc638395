"""The rows to average over: the estimation sample, or rows of the user's own in its place."""

from __future__ import annotations

from typing import Any

from econ_binary.errors import DataError, counted, listing
from econ_binary.formula.frames import read_frames
from econ_binary.formula.sample import Coder, Dropped, Part, Sample
from econ_binary.formula.subset import warn_of_rows_outside
from econ_binary.notes import Note, NoteKind

WITHOUT_SINGLETONS = NoteKind(
    "averaged without singletons",
    "Averaged over the {rows:#row} used, without the {singletons:#singleton} that the fit dropped.",
)

WITHOUT_UNOBSERVED = NoteKind(
    "averaged without unselected rows",
    "Averaged over {rows:#row}, without the {lacking:,} that are not selected and lack a "
    "regressor.",
    "So the averages describe those rows, and not the whole population.",
)
OVER_DATA = NoteKind(
    "averaged over other rows",
    "Averaged over {rows:#row} of data={weighted_by}{weights:names}.{left_out}",
    in_table="The averages are over {rows:#row}{weighted_by}{weights:names}.",
)


def own_rows(sample: Sample) -> tuple[Sample, list[Note]]:
    """Return the rows of a fit that its averages run over, and a note if some are not."""
    rows = sample.for_averages()
    if lacking := max(sample.rows_used - rows.rows_used, 0):
        return rows, [WITHOUT_UNOBSERVED(rows=rows.rows_used, lacking=lacking)]
    if sample.settled is None and (alone := sample.dropped.get(Dropped.SINGLETON)):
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
        return (
            len(rows.frame),
            len(rows),
            rows.weightless,
            part.block.row_weights.sum(),
            rows.missing,
        )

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
