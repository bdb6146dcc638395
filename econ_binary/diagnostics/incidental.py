"""Name the bias that comes with a parameter for each of many short groups (Neyman and Scott)."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from econ_binary.formula.sample import Sample
from econ_binary.sampling.nesting import finest_factor

# The slopes of a logit are too large by about 1 / (rows per group).
SHORT = 20
TOO_SHORT_TO_CORRECT = 5
LEAST_DUMMIES = 20  # a factor with fewer levels is a category, and its sample is simply small
ROW_BY_ROW = ("robust", "HC0", "HC1")  # errors that take each residual at its face value


class ShortGroups(NamedTuple):
    columns: tuple[str, ...]  # whose combinations are the groups
    rows: float  # observations for each effect
    absorbed: bool

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def cause(self) -> str:
        return f"`{self.name}` has an effect for every {self.rows:.1f} rows"

    def conditional(self, sample: Sample) -> str:
        """Spell out the conditional logit of this model. It takes one column as its group."""
        call = f"ConditionalLogit(..., group={self.name!r})"
        if len(self.columns) > 1:
            column = f"data.groupby({list(self.columns)!r}).ngroup()"
            call = f"ConditionalLogit(..., group='cell') after data['cell'] = {column}"
        if sample.outcome.fractional:
            call += ", on a row for each trial"
        elif sample.spec.weights.repeats_units:
            call += ", on rows repeated by their weights"
        if len(sample.spec.absorbed) > self.absorbed:
            call += ", with any other factor as C(name)"
        return f"the conditional logit, {call}"

    def remedies(self, sample: Sample) -> str:
        if len(sample.labels) > 2:
            return "Use fewer, larger groups."
        if sample.outcome.obstacle or sample.spec.weights.obstacle:
            return f"The LPM with 'y ~ x | {self.name}' has no such bias."
        conditional = self.conditional(sample)
        if self.rows < TOO_SHORT_TO_CORRECT:
            return (
                f"Use {conditional}, which has no such bias. For fit(correct_bias=True) the groups "
                f"are too short: it needs about {TOO_SHORT_TO_CORRECT} rows in each."
            )
        correction = "Use fit(correct_bias=True)"
        if not self.absorbed:
            correction = f"Write the groups as 'y ~ x | {self.name}' and use fit(correct_bias=True)"
        if len(sample.spec.absorbed) + (not self.absorbed) > 2:
            correction += " with at most two factors after the bar"
        return f"{correction}, or {conditional}, which has no such bias."


def short_dummies(sample: Sample, omitted: Collection[str] = ()) -> list[ShortGroups]:
    """Return the factors before the bar whose groups are so short that they bias a fit.

    ``omitted`` names the design columns that the fit left out.
    """
    design, found = sample.designs[0], []
    for piece in design.pieces:
        if piece.width + 1 >= LEAST_DUMMIES and all(c is not None for c in piece.contrasts):
            columns = set(design.names[piece.start : piece.start + piece.width])
            rows = sample.nobs / (len(columns.difference(omitted)) + 1)
            found.append(ShortGroups(tuple(design.variables[piece.start]), rows, False))
    return [groups for groups in found if groups.rows < SHORT]


def short_groups(sample: Sample, omitted: Collection[str] = ()) -> ShortGroups | None:
    """Return the factor, absorbed or as dummies, with the shortest groups, if they bias a fit."""
    found = []
    if sample.coder.absorbed and (rows := sample.nobs / sample.absorbed_rank) < SHORT:
        found.append(ShortGroups(sample.coder.absorbed[finest_factor(sample)].columns, rows, True))
    found += short_dummies(sample, omitted)
    return min(found, key=lambda groups: groups.rows, default=None)


def incidental_cautions(
    sample: Sample, omitted: Collection[str], corrected: bool, cov_type: str
) -> list[str]:
    """``corrected`` says that the estimator removes the leading term of the bias."""
    if sample.spec.units.together or (groups := short_groups(sample, omitted)) is None:
        return []
    if corrected and groups.rows >= TOO_SHORT_TO_CORRECT:
        return []
    if corrected:
        return [
            f"With {groups.rows:.1f} rows for each effect of `{groups.name}`, a correction cannot "
            f"remove the bias from incidental parameters. Use {groups.conditional(sample)}, which "
            "has none."
        ]
    finding = f"biased away from zero, because {groups.cause}: the incidental parameters problem."
    remedies = groups.remedies(sample)
    if sample.outcome.has_classes:
        size = (
            ""
            if sample.outcome.fractional
            else " In a logit with two rows a group they are doubled."
        )
        return [f"The slopes are {finding}{size} {remedies}"]
    cautions = [
        f"The slopes can be {finding} The bias is small if the shares lie close to their fitted "
        f"values. {remedies}"
    ]
    if cov_type in ROW_BY_ROW:
        cautions.append(
            f"The robust errors are too small, because {groups.cause}, and the effects take up "
            f"part of each residual. Use cluster={groups.columns[0]!r}."
        )
    return cautions
