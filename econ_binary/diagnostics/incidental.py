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


class ShortGroups(NamedTuple):
    name: str
    rows: float  # observations for each effect
    absorbed: bool

    @property
    def finding(self) -> str:
        return (
            f"The slopes are biased away from zero, because `{self.name}` has an effect for every "
            f"{self.rows:.1f} rows: the incidental parameters problem."
        )

    def remedies(self, sample: Sample) -> str:
        if len(sample.labels) > 2:
            return "Use fewer, larger groups."
        if sample.outcome.obstacle or sample.spec.weights.obstacle:
            return f"The LPM with 'y ~ x | {self.name}' has no such bias."
        conditional = f"the conditional logit, ConditionalLogit(..., group={self.name!r})"
        if self.rows < TOO_SHORT_TO_CORRECT:
            return (
                f"Use {conditional}, which has no such bias. For fit(correct_bias=True) the groups "
                f"are too short: it needs about {TOO_SHORT_TO_CORRECT} rows in each."
            )
        correction = "Use fit(correct_bias=True)"
        if not self.absorbed:
            correction = f"Write the groups as 'y ~ x | {self.name}' and use fit(correct_bias=True)"
        return f"{correction}, or {conditional}, which has no such bias."


def short_groups(sample: Sample, omitted: Collection[str] = ()) -> ShortGroups | None:
    """Return the factor, absorbed or as dummies, whose groups are so short that they bias a fit.

    ``omitted`` names the design columns that the fit left out.
    """
    found = []
    if sample.coder.absorbed:
        name = sample.coder.absorbed[finest_factor(sample)].name
        found.append(ShortGroups(name, sample.nobs / sample.absorbed_rank, True))
    design = sample.designs[0]
    for piece in design.pieces:
        if piece.width + 1 >= LEAST_DUMMIES and all(c is not None for c in piece.contrasts):
            name = ":".join(design.variables[piece.start])
            columns = set(design.names[piece.start : piece.start + piece.width])
            effects = len(columns.difference(omitted)) + 1
            found.append(ShortGroups(name, sample.nobs / effects, False))
    shortest = min(found, key=lambda groups: groups.rows, default=None)
    return shortest if shortest and shortest.rows < SHORT else None


def incidental_cautions(sample: Sample, omitted: Collection[str], corrected: bool) -> list[str]:
    """``corrected`` says that the estimator removes the leading term of the bias."""
    if sample.spec.units.together or (groups := short_groups(sample, omitted)) is None:
        return []
    if corrected and groups.rows >= TOO_SHORT_TO_CORRECT:
        return []
    if corrected:
        return [
            f"With {groups.rows:.1f} rows for each effect of `{groups.name}`, a correction cannot "
            "remove the bias from incidental parameters. The conditional logit, "
            f"ConditionalLogit(..., group={groups.name!r}), has none."
        ]
    remedies = groups.remedies(sample)
    if sample.outcome.fractional:
        return [f"{groups.finding} {remedies}"]
    size = "In a logit with two rows a group they are doubled."
    if not sample.outcome.has_classes:
        size = "The bias is small if the shares lie close to their fitted values."
    return [f"{groups.finding} {size} {remedies}"]
