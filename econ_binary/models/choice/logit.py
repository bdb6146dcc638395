"""The conditional logit's likelihood and probabilities, from which every choice model starts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from econ_binary.common import Array
from econ_binary.estimation.parameters import Parameter, ParameterMap, omission_notes
from econ_binary.estimation.problem import Problem
from econ_binary.formula.rounding import rounding_errors
from econ_binary.formula.sample import Sample
from econ_binary.models.choice.predictor import ChoicePredictor, ChoiceSets, Rule
from econ_binary.numerics.basis import find_basis
from econ_binary.numerics.kernel import Evaluation, Objective, Scores
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.partitions import InMemory
from econ_binary.numerics.segments import Groups
from econ_binary.numerics.separation import Inequalities
from econ_binary.saving import saved_as


@dataclass(frozen=True)
class Choices(Objective):
    """ℓ = Σ w·log(exp(v_chosen) / Σ exp(v_j)) over cases, with v = x'β (McFadden 1974).

    ``block`` holds each row's design and offset minus those of its case's chosen row.
    """

    block: Block
    cases: Groups
    gram: Array

    @property
    def metric(self) -> Array:
        return self.gram

    def _log_shares(self, point: Array) -> Array:
        utilities = self.block.designs[0].times(point)
        return self.cases.log_shares(
            utilities if self.block.offset is None else utilities + self.block.offset
        )

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        x, weights = self.block.designs[0].dense, self.block.row_weights
        with np.errstate(all="ignore"):
            logs = self._log_shares(point)
            shares = np.exp(logs)
            centred = self.cases.centred(x, shares) if second else None
            information = None if centred is None else (centred.T * (weights * shares)) @ centred
            return Evaluation(
                float(weights @ np.where(self.block.y, logs, 0)),
                -(weights * shares) @ x,
                information,
            )

    def scores(self, point: Array) -> Scores:
        """The terms of a case's rows sum to its score."""
        terms = [(self.block.designs[0], -np.exp(self._log_shares(point)))]
        return lambda block: terms

    def reweighted(self, weights: Array) -> Choices:
        return replace(self, block=replace(self.block, weights=weights))


class LogitShares:
    """P_j = exp(v_j) / Σ exp(v_k)."""

    def __init__(self, sets: ChoiceSets, coefficients: Array) -> None:
        self.sets, self.coefficients = sets, coefficients
        self.utilities = sets.x @ coefficients + sets.offset
        self.logs = sets.cases.log_shares(self.utilities)
        self.probabilities = np.exp(self.logs)

    @cached_property
    def jacobian(self) -> Array:
        return self.sets.cases.centred(self.sets.x, self.probabilities)

    def slope(self, dx: Array, doffset: Array) -> tuple[Array, Array]:
        cases = self.sets.cases
        moved = cases.centred(dx, self.probabilities)
        speed = moved @ self.coefficients + cases.centred(doffset, self.probabilities)
        shift = cases.sums(self.jacobian * (self.probabilities * speed)[:, None])
        return speed, moved - shift[cases.codes]


@saved_as("independent errors")
@dataclass(frozen=True)
class LogitRule(Rule):
    def shares(self, sets: ChoiceSets, coefficients: Array) -> LogitShares:
        return LogitShares(sets, coefficients)


@dataclass(frozen=True, kw_only=True)
class LogitProblem(Problem):
    """The conditional logit, with the pieces that a wider model is built from."""

    objective: Choices
    predictor: ChoicePredictor
    differences: ChoiceSets  # each row minus its case's chosen row, in the user's own columns

    def widened(
        self, rule: Rule, objective: Objective, parameter_map: ParameterMap, start: Array
    ) -> Problem:
        """Return the problem of another rule on the same choices."""
        return Problem(
            sample=self.sample,
            parameter_map=parameter_map,
            predictor=replace(self.predictor, rule=rule),
            nobs=self.nobs,
            omissions=self.omissions,
            objective=objective,
            start=start,
            form=self.form,
        )


def _against_chosen(y: Array) -> list[Array]:
    return [(y - 1.0)[None]]


def logit_problem(sample: Sample, predictor: ChoicePredictor) -> LogitProblem:
    """Set up the conditional logit, leaving out the columns that no choice can tell apart."""
    part = sample.parts.whole("A choice model")
    attributes, own = sample.designs
    block = part.block
    sets = predictor.sets(block, part.rows.columns)
    x, cases = sets.x, sets.cases
    chosen = np.empty(cases.count, dtype=int)
    chosen[cases.codes[block.y == 1]] = np.flatnonzero(block.y)
    rival = chosen[cases.codes]
    gaps = replace(sets, x=x - x[rival], offset=sets.offset - sets.offset[rival])
    differences = InMemory(
        Block(
            (Matrix.of(gaps.x),),
            block.y,
            block.weights,
            None if block.offset is None else gaps.offset,
        )
    )
    basis = find_basis(differences, rounding=partial(rounding_errors, sample, 0, slice(1, None)))
    parameters = [
        Parameter(attributes.names[i], None, attributes.variables[i], atoms=attributes.terms[i])
        for i in range(1, attributes.width)
    ]
    parameters += [
        Parameter(own.names[i], label, own.variables[i], constant=float(i == 0), atoms=own.terms[i])
        for j, label in enumerate(predictor.outcomes)
        if j != predictor.base
        for i in range(not predictor.constants, own.width)
    ]
    parameters = [
        replace(
            p,
            estimated=j in basis.kept,
            omitted=j not in basis.kept,
            identified=not basis.null[j].any(),
        )
        for j, p in enumerate(parameters)
    ]
    working = replace(differences.content, designs=(basis.apply(differences.content.designs[0]),))
    objective = Choices(working, cases, basis.gram)
    return LogitProblem(
        sample=sample,
        parameter_map=ParameterMap(parameters, basis.transform, null=basis.null),
        predictor=replace(predictor, basis=basis),
        nobs=sample.spec.weights.observations(cases.count, block.row_weights[chosen].sum()),
        omissions=omission_notes(basis, [parameter.label for parameter in parameters]),
        objective=objective,
        start=np.zeros(basis.rank),
        form=ChoicePredictor,
        separation=(differences, Inequalities(_against_chosen, (0,))),
        expected=objective,
        differences=gaps,
    )
