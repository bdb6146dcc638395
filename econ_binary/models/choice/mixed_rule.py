"""The mixed logit's random coefficients: their distributions, and what a result says of them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.estimation.keys import Reading
from econ_binary.models.choice.mixture import MixedShares, Tastes
from econ_binary.models.choice.predictor import ChoiceSets, Rule
from econ_binary.notes import Note, NoteKind
from econ_binary.saving import saved_as

MEAN_RATIOS = NoteKind("mean over choosers", "Each is the mean over the choosers.")
RATIOS_OF_MEANS = NoteKind(
    "ratio of mean coefficients",
    "The coefficient of `{cost}` is normal, so it is near zero for some choosers, and willingness "
    "to pay has no mean.",
    "These are ratios of the mean coefficients. For a true mean, make it fixed or lognormal.",
)


@saved_as(None, "columns", "lognormal")
@dataclass(frozen=True)
class Normals:
    """β = b + s·z for q of the k coefficients, or exp(b + s·z). The parameters are b, then s."""

    columns: Array  # q
    lognormal: Array  # q, True or False

    def tastes(self, parameters: Array, z: Array) -> Tastes:
        b, s = np.split(parameters, [-len(self.columns)])
        logged = self.columns[self.lognormal]
        beta = np.repeat(b[:, None], z.shape[1], axis=1)
        beta[self.columns] += s[:, None] * z
        beta[logged] = np.exp(beta[logged])
        in_s = np.where(self.lognormal[:, None], z * beta[self.columns], z)
        rates = np.vstack([np.ones(z.shape[1]), beta[logged], in_s])
        kinds = np.zeros(len(parameters), dtype=int)
        kinds[np.append(logged, np.arange(len(b), len(kinds)))] = np.arange(1, len(rates))
        bends = {}
        for i in np.flatnonzero(self.lognormal):
            mean, sd = self.columns[i], len(b) + i
            bends[mean, mean], bends[sd, sd] = beta[mean], in_s[i] * z[i]
            bends[mean, sd] = bends[sd, mean] = in_s[i]
        return Tastes(beta, rates, np.append(np.arange(len(b)), self.columns), kinds, bends)


@saved_as(
    "random coefficients", "mixing", "panel", "persons", "noise", distributions="random", draws="z"
)
@dataclass(frozen=True)
class MixedRule(Rule):
    """The random coefficients, and the one set of draws that every prediction uses."""

    random: dict[str, str]  # each label's distribution
    mixing: Normals
    z: Array  # q × R
    panel: str | None
    persons: int  # counting frequency weights
    noise: float | None = None  # how far other draws move an estimate, in standard errors
    test_notes: ClassVar = (
        "A standard deviation of zero is at the edge of its range, so the true p-value is smaller.",
    )

    def shares(self, sets: ChoiceSets, coefficients: Array) -> MixedShares:
        return MixedShares(sets, self.mixing.tastes(coefficients, self.z))

    @property
    def extensions(self) -> frozenset[Hashable]:
        return frozenset((label, kind, self.panel) for label, kind in self.random.items())

    @property
    def never_zero(self) -> frozenset[str]:
        return frozenset(label for label, kind in self.random.items() if kind == "lognormal")

    def mean_ratios(self, params: pd.Series, labels: list[str], divisor: str) -> pd.Series:
        def mean(label: str, power: int) -> float:
            if label in self.never_zero:
                return float(np.exp(power * params[label] + params[f"sd({label})"] ** 2 / 2))
            return float(params[label] ** power)

        return pd.Series({label: mean(label, 1) * mean(divisor, -1) for label in labels})

    def ratio_notes(self, divisor: str) -> list[Note]:
        return [
            RATIOS_OF_MEANS(cost=divisor) if self.random.get(divisor) == "normal" else MEAN_RATIOS()
        ]

    def readings(self) -> dict[str, Reading]:
        note = (
            "A lognormal coefficient is shown by the mean and standard deviation of its logarithm. "
            "That mean has no test, since zero is not a value of interest."
        )
        means = dict.fromkeys(self.never_zero, Reading(note, "mean of log"))
        return means | {f"sd({label})": Reading(note, "of log", tested=True) for label in means}

    def facts(self, alternatives: list[Any]) -> list[tuple[str, str]]:
        facts = [("Panel", f"{self.panel} ({self.persons:,} persons)")] if self.panel else []
        facts.append(("Draws", f"{self.z.shape[1]:,} (scrambled Sobol)"))
        if self.noise is not None:
            facts.append(("Simulation noise", f"{self.noise:.2f} standard errors"))
        return facts

    def notes(self, params: pd.Series) -> list[str]:
        return [
            f"The coefficient of `{label}` is lognormal: `{label}` and `sd({label})` are the mean "
            f"and the standard deviation of its logarithm. Its median is {np.exp(b):.4g}, and its "
            f"mean {np.exp(b + params[f'sd({label})'] ** 2 / 2):.4g}."
            for label, b in params.items()
            if label in self.never_zero
        ]
