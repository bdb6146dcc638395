"""Hausman and McFadden's test of the independence of irrelevant alternatives."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from econ_binary.errors import DataError, EconBinaryError, listing
from econ_binary.estimation.problem import Fit
from econ_binary.formula.outcome import position_of
from econ_binary.inference.hypothesis import HypothesisTest, TestSet
from econ_binary.numerics.linalg import independent_columns
from econ_binary.results.likelihood import LikelihoodResult

IIA_REMEDY = "That is without the dropped alternative, so this test of IIA cannot be made."


def hausman_mcfadden(full: Fit, restricted: Fit, dropped: list[Any]) -> HypothesisTest:
    """Compare the coefficients that both fits have: d'(V_restricted − V_full)⁻¹d."""
    # Without the alternative some columns may be collinear, and the rest then mean something else.
    rows = {parameter.label: i for i, parameter in enumerate(full.parameter_map.parameters)}
    shared = [rows[parameter.label] for parameter in restricted.parameter_map.parameters]
    own = restricted.parameter_map.transform[restricted.parameter_map.shown]
    theirs = restricted.parameter_map.as_estimated(full.parameter_map.transform[shared])
    _, whitening, _ = independent_columns((own @ np.linalg.cholesky(restricted.bread)).T, cut=0)
    own, theirs = whitening.T @ own, whitening.T @ theirs
    values, vectors = np.linalg.eigh(
        own @ restricted.bread @ own.T - theirs @ full.bread @ theirs.T
    )
    usable = np.abs(values) > 1e-8
    distance = (own @ restricted.point - theirs @ full.point) @ vectors[:, usable]
    statistic, notes = float(np.sum(distance**2 / values[usable])), []
    if not usable.any():
        notes.append(
            "The two fits are the same by construction, as in a saturated model, so there is "
            "nothing to test."
        )
    elif statistic < 0:
        notes.append(
            "The statistic is negative because the difference of the two covariances is not "
            "positive definite, which is common in finite samples. It is no evidence against "
            "IIA, so p is set to 1."
        )
    elif values[0] < -1e-8:
        notes.append(
            "The difference of the two covariances is not positive definite, so read the p-value "
            "with caution."
        )
    null = f"leaving out {listing(dropped, '')} does not change the odds among the others (IIA)"
    return HypothesisTest("Hausman–McFadden test", null, statistic, int(usable.sum()), notes=notes)


class Unordered(LikelihoodResult):
    """A logit over alternatives, which assumes the independence of irrelevant ones."""

    @property
    @abstractmethod
    def base(self) -> Any:
        """The class or alternative against which the others are measured."""

    def _statistics(self) -> dict[str, Any]:
        several = any(
            parameter.equation is not None for parameter in self._fit.parameter_map.estimated
        )
        return super()._statistics() | {"base": self.base if several else None}

    def iia_test(self, drop: Any = None) -> HypothesisTest | TestSet:
        """Return Hausman and McFadden's test: refit without an alternative, and compare.

        ``drop`` is a label or a list of them. By default each is dropped in turn.
        """
        if obstacle := self._obstacle():
            raise EconBinaryError(
                f"The Hausman–McFadden test is not valid here: {obstacle}. Use "
                "with_covariance('nonrobust')."
            )
        if drop is None:
            tests = {f"without {label}": self._without([label]) for label in self.classes}
            notes = list(dict.fromkeys(note for test in tests.values() for note in test.notes))
            null = "leaving out an alternative does not change the odds among the others (IIA)"
            return TestSet(
                "Hausman–McFadden tests",
                {name: test._replace(null=null) for name, test in tests.items()},
                notes,
            )
        return self._without(list(drop) if isinstance(drop, list | tuple) else [drop])

    def _without(self, labels: list[Any]) -> HypothesisTest:
        dropped = {
            position_of(
                label,
                self.classes,
                self._sample.spec.alternative or self._sample.outcome.name,
                "drop",
            )
            for label in labels
        }
        if not 0 < len(dropped) <= len(self.classes) - 2:
            raise DataError(
                "The test of IIA must drop at least one alternative, and keep at least two."
            )
        full, restricted = self.model._with_and_without(self._fit, sorted(dropped))
        return hausman_mcfadden(full, restricted, labels)
