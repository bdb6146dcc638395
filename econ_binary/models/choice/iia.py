"""Hausman and McFadden's test of the independence of irrelevant alternatives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from econ_binary.common import as_list, changed
from econ_binary.errors import DataError, EconBinaryError, listing
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.parameters import ParameterMap
from econ_binary.inference.hypothesis import HypothesisTest, TestSet
from econ_binary.numerics.linalg import independent_columns
from econ_binary.sample.outcome import position_of

if TYPE_CHECKING:
    from econ_binary.models.choice.result import ChoiceResult
    from econ_binary.models.multinomial import MultinomialResult

IIA_REMEDY = "That is without the dropped alternative, so this test of IIA cannot be made."

IIA_REJECTED = (
    "IIA is rejected at the 5% level. NestedLogit lets similar alternatives be closer substitutes, "
    "and MixedLogit lets tastes differ between choosers. Both take long data."
)


def hausman_mcfadden(full: Equations, restricted: Equations, dropped: list[Any]) -> HypothesisTest:
    """Compare the coefficients that both fits have: d'(V_restricted − V_full)⁻¹d."""
    # Without the alternative some columns may be collinear, and the rest then mean something else.
    rows = {parameter.label: i for i, parameter in enumerate(full.parameter_map.parameters)}
    shared = [rows[parameter.label] for parameter in restricted.parameter_map.parameters]
    ours = restricted.parameter_map.estimated_rows
    theirs = restricted.parameter_map.as_estimated(full.parameter_map.transform[shared])
    _, whitening, _ = independent_columns((ours @ np.linalg.cholesky(restricted.bread)).T, cut=0)
    ours, theirs = whitening.T @ ours, whitening.T @ theirs
    values, vectors = np.linalg.eigh(
        ours @ restricted.bread @ ours.T - theirs @ full.bread @ theirs.T
    )
    usable = np.abs(values) > 1e-8
    distance = (ours @ restricted.point - theirs @ full.point) @ vectors[:, usable]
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
    test = HypothesisTest("Hausman–McFadden test", null, statistic, int(usable.sum()), notes=notes)
    return changed(test, notes=[*notes, IIA_REJECTED]) if test.pvalue < 0.05 else test


def iia_test(self: MultinomialResult | ChoiceResult, drop: Any = None) -> HypothesisTest | TestSet:
    """Return Hausman and McFadden's test: refit without an alternative, and compare.

    ``drop`` is a label or a list of them. By default each is dropped in turn.
    """
    if (obstacle := self._obstacle()) or (maximum := self._maximum) is None:
        raise EconBinaryError(
            f"The Hausman–McFadden test is not valid here: {obstacle}. Use "
            "with_covariance('nonrobust')."
        )
    classes, model = self.classes, self.model

    def without(labels: list[Any]) -> HypothesisTest:
        dropped = {position_of(label, classes, self._classes_of, "drop") for label in labels}
        if not 0 < len(dropped) <= len(classes) - 2:
            raise DataError(
                "The test of IIA must drop at least one alternative, and keep at least two."
            )
        return hausman_mcfadden(*model._with_and_without(maximum, sorted(dropped)), labels)

    if drop is not None:
        return without(as_list(drop))
    null = "leaving out an alternative does not change the odds among the others (IIA)"
    tests = {f"without {label}": changed(without([label]), null=null) for label in classes}
    notes = list(dict.fromkeys(note for test in tests.values() for note in test.notes))
    return TestSet("Hausman–McFadden tests", tests, notes)


def base_statistic(parameter_map: ParameterMap, base: Any) -> dict[str, Any]:
    """Return the entry of ``glance()`` that names the base, if any coefficient refers to one."""
    several = any(parameter.equation is not None for parameter in parameter_map.estimated)
    return {"base": base if several else None}
