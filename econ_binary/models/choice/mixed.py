"""The mixed logit, by maximum simulated likelihood (Train 2009, chapters 6, 10 and 11)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd

from econ_binary.common import Array, changed, passes, unwatched
from econ_binary.data.frames import check_column
from econ_binary.errors import (
    ConvergenceError,
    DataError,
    EconBinaryError,
    check_choice,
    check_count,
    listing,
    suggestion,
)
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.maximising import OptimizerOptions, maximise
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.estimation.problem import Problem
from econ_binary.formula.constraints import squeezed
from econ_binary.formula.parse import Formula
from econ_binary.hints import with_options_of
from econ_binary.models.base import LikelihoodModel, Shared
from econ_binary.models.choice.base import ChoiceModel
from econ_binary.models.choice.mixture import (
    MixedChoices,
    MixedRule,
    Normals,
    in_blocks,
    normal_draws,
)
from econ_binary.models.choice.predictor import ChoicePredictor
from econ_binary.models.choice.result import ChoiceResult
from econ_binary.notes import NoteKind
from econ_binary.numerics.basis import Basis, find_basis
from econ_binary.numerics.groups import Groups
from econ_binary.numerics.linalg import block_diagonal, variances_of
from econ_binary.numerics.matrix import Matrix
from econ_binary.numerics.partitions import InMemory
from econ_binary.sample.reading import Specification
from econ_binary.sample.sample import Sample
from econ_binary.sample.weights import require_constant
from econ_binary.saving import saved_as

DRAWS = 1024  # to begin with
MOST_DEFAULT_DRAWS = 2**15
QUIET = 0.3  # the simulation noise that is allowed, in standard errors
DRAW_SETS = 64  # blocks take these in turn, so that their errors average out in bounded memory
NEAR_ZERO = 0.1  # in standard errors

NO_SPREAD_IN_TASTES = NoteKind(
    "random coefficient without spread",
    "`{label}` is at zero, or next to it: the data show no variation in that coefficient, so it "
    "can be fixed.",
    in_table=False,
)


@dataclass(frozen=True, kw_only=True)
class MixedMaximum(Maximum[Problem]):
    """The mixed logit's maximum. Its replicates report each s as positive, as the fit does."""

    random: int  # how many of the last parameters are an s

    def refit(self, weights: Array) -> Array | None:
        point = super().refit(weights)
        return None if point is None else point * _signs(point, self.random)


def _signs(point: Array, count: int) -> Array:
    """Return −1 for each of the last ``count`` parameters that is negative, and otherwise 1."""
    return np.where((point < 0) & (np.arange(len(point)) >= len(point) - count), -1.0, 1.0)


@saved_as("mixed logit")
class MixedLogit(ChoiceModel):
    """A conditional logit whose coefficients differ between choosers.

    A normal coefficient is b + s·z and a lognormal one exp(b + s·z), with independent standard
    normal z. The parameter b keeps the term's name, and s is ``sd(name)``.

    Parameters
    ----------
    random : dict
        ``"normal"`` or ``"lognormal"`` for each term, data column or label of ``params`` that is
        named. A lognormal coefficient is positive, so write a price as ``I(-price)``.
    panel : str, optional
        The column that names the person, who keeps their coefficients over all their cases. Without
        it each case has its own.

    Notes
    -----
    - With ``panel``, weights and clusters must be constant within a person. Robust standard errors,
      the bootstrap and cross-validation keep persons whole, and ``nobs`` counts cases.
    - Predictions and effects average over the coefficients, and use no person's own choices. New
      data need no panel column.
    - ``sd(name)`` is reported positive, though its Wald interval may reach below zero. If it is
      under a tenth of its standard error, a note says that it is at zero.
    - ``wald_test("x")`` and ``lr_test("x")`` test b and s together. A lognormal coefficient cannot
      be zero, so its test is refused, and the overall test leaves it out. In a table it reads
      ``(mean of log)``, and has no stars.
    - exp(b) is no odds ratio here, so ``odds_ratios()`` is refused.

    Examples
    --------
    >>> roles = {"case": "individual", "alternative": "mode"}
    >>> model = eb.MixedLogit("choice ~ gc + ttme", travel, random={"ttme": "normal"}, **roles)
    >>> model.fit().params[["ttme", "sd(ttme)"]].round(1).tolist()
    [-0.2, 0.1]
    """

    _random: dict[str, str]
    _panel: str | None
    _simulation: tuple[int | None, int] = (None, 0)  # the draws, if they are fixed, and their seed

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        case: str,
        alternative: str,
        random: Mapping[str, str],
        panel: str | None = None,
        case_vars: str | None = None,
        base: Any = None,
        **shared: Unpack[Shared],
    ) -> None:
        if not isinstance(random, Mapping) or not random:
            raise EconBinaryError(
                "random= takes a dict of terms and their distributions, such as "
                f"{{'time': 'normal'}}, not {random!r}. With none, use ConditionalLogit."
            )
        for name, kind in random.items():
            check_choice(f"random[{name!r}]", kind, ["normal", "lognormal"])
        self._set(_random={str(name): kind for name, kind in random.items()}, _panel=panel)
        super().__init__(
            formula,
            data,
            case=case,
            alternative=alternative,
            case_vars=case_vars,
            base=base,
            **shared,
        )

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        spec = super()._specify(spec, formula, names)
        if self._panel is None:
            return spec
        check_column(self._panel, names, "panel=")
        return replace(spec, units=replace(spec.units, independent=self._panel))

    def _attach(self, sample: Sample) -> None:
        columns, case = sample.parts.whole(self._name).rows.columns, self._given[0]
        if (panel := self._panel) and Groups.of(columns[case]).varies(columns[panel]).any():
            raise DataError(
                f"The same `{case}` occurs under several values of `{panel}`. Each case needs an "
                f"id of its own, as from data.groupby([{panel!r}, {case!r}]).ngroup()."
            )
        super()._attach(sample)
        if weights := sample.spec.weights.column:
            require_constant(columns, panel, columns[weights], f"The weight `{weights}`")

    @with_options_of(LikelihoodModel.fit)
    def fit(
        self, *, draws: int | None = None, seed: int | None = 0, **options: Any
    ) -> ChoiceResult:
        """Maximise the simulated likelihood.

        Parameters
        ----------
        draws : int, optional
            Scrambled Sobol draws for each chooser. A power of 2 is best. By default there are 1,024
            or more: enough that other draws move no estimate by 0.3 standard errors.
        seed : int
            For the scrambling, and for the bootstrap if there is one.
        """
        seed = 0 if seed is None else seed
        if draws is not None:
            check_count("draws", draws, least=2, most=2**17)
        check_count("seed", seed, least=0)
        if options.get("cov_type") == "bootstrap":
            options["seed"] = seed
        simulating = changed(self, _simulation=(draws and int(draws), int(seed)))
        return changed(ChoiceModel.fit(simulating, **options), model=self)

    def _persons(self) -> tuple[Array, pd.Index]:
        """Return each row's person, numbered in the order of their ids, and those ids."""
        name = self._panel or self._predictor.case
        ids = self._sample.parts.whole(self._name).rows.columns[name]
        codes, labels = pd.factorize(np.asarray(ids), sort=True)
        return codes, pd.Index(labels, name=name)

    def _problem(self) -> Problem:
        logit, (persons, ids) = self._logit(), self._persons()
        block, gaps, logit_map = logit.objective.block, logit.differences, logit.parameter_map
        random = _find_random(self._random, logit_map.parameters)
        columns, count = np.array(list(random)), len(random)
        lognormal = np.array([kind == "lognormal" for kind in random.values()])
        # The point holds the fixed coefficients in a basis of their own, then each b, then each s.
        fixed = [j for j in logit_map.shown if j not in random]
        basis = Basis.unchanged(np.empty((0, 0)))
        if fixed:
            basis = find_basis(InMemory(replace(block, designs=(Matrix.of(gaps.x[:, fixed]),))))
        slopes = np.zeros((len(logit_map.parameters), basis.rank + count))
        slopes[fixed, : basis.rank] = basis.transform
        slopes[columns, basis.rank + np.arange(count)] = 1
        working = replace(gaps, x=gaps.x @ slopes)
        gram = (working.x.T * block.row_weights) @ working.x / block.total_weight
        start = np.linalg.solve(slopes[logit_map.shown], logit_map.values(maximise(logit).point))
        mixing = Normals(basis.rank + np.arange(count), lognormal)
        labels = [logit_map.parameters[j].label for j in columns]
        start, metric = _start_and_metric(start, gram, mixing, labels)
        draws, seed = self._simulation[0] or DRAWS, self._simulation[1]
        blocks = in_blocks(working, block.y == 1, persons, draws)
        z = normal_draws(min(len(blocks), DRAW_SETS), count, draws, seed)
        total = block.row_weights[np.unique(persons, return_index=True)[1]].sum()
        rule = MixedRule(
            dict(zip(labels, random.values(), strict=True)),
            Normals(columns, lognormal),
            z[0].copy(),
            self._panel,
            self._sample.spec.weights.observations(len(ids), total),
        )
        # The overall test covers slopes, and a lognormal one cannot be zero.
        parameters = [
            replace(p, role="other") if p.label in rule.never_zero else p
            for p in logit_map.parameters
        ]
        spreads = [
            p.wrapped("sd", variables=p.variables, role="aux")
            for p in (logit_map.parameters[j] for j in columns)
        ]
        parameter_map = ParameterMap(parameters, slopes, null=logit_map.null).widened(spreads)
        objective = MixedChoices(blocks, mixing, z, block.row_weights, metric)
        return logit.widened(rule, objective, parameter_map, start)

    def _estimate(self, options: OptimizerOptions, on_separation: str) -> Maximum[Problem]:
        fixed, seed = self._simulation
        draws = fixed or DRAWS
        while True:
            maximum, noise = changed(self, _simulation=(draws, seed))._simulated_maximum(options)
            if fixed or noise < QUIET:
                return maximum
            if draws >= MOST_DEFAULT_DRAWS:
                raise ConvergenceError(
                    f"With {draws:,} draws, other draws still move an estimate by {noise:.2f} "
                    "standard errors. Make fewer coefficients random, or set draws= yourself."
                )
            # The noise falls at most in proportion to the draws.
            draws = min(draws * (2 if noise < 2 * QUIET else 4), MOST_DEFAULT_DRAWS)
            options = replace(options, start=maximum.parameter_map.values(maximum.point))

    def _simulated_maximum(self, options: OptimizerOptions) -> tuple[MixedMaximum, float]:
        """Return the maximum under this model's draws, and their noise in standard errors."""
        problem = self._problem()
        predictor = cast(ChoicePredictor, problem.predictor)
        rule = cast(MixedRule, predictor.rule)
        with passes("Mixed logit") as watch:
            objective = replace(cast(MixedChoices, problem.objective), watch=watch)
            best, objective = _positive_maximum(problem, objective, options)
            std_errors = np.sqrt(variances_of(best.parameter_map.jacobian(best.point), best.bread))
            noise = np.max(_shifts(best, objective, self._simulation[1]) / std_errors)
        rule = replace(rule, noise=float(noise))
        count, labels = len(rule.random), np.array(best.parameter_map.labels)
        at_zero = labels[-count:][best.point[-count:] < NEAR_ZERO * std_errors[-count:]]
        maximum = MixedMaximum(
            problem=replace(
                problem,
                objective=replace(objective, watch=unwatched),
                predictor=replace(predictor, rule=rule),
            ),
            point=best.point,
            bread=best.bread,
            method=best.method,
            value=best.value,
            path=best.path,
            notes=[NO_SPREAD_IN_TASTES(label=label) for label in at_zero],
            random=count,
        )
        return maximum, float(noise)

    def _individual_params(self, maximum: Maximum[Any]) -> pd.DataFrame:
        labels = list(maximum.problem.predictor.rule.random)
        means = maximum.problem.objective.individual(maximum.point)[:, -len(labels) :]
        return pd.DataFrame(means, self._persons()[1], labels)


def _find_random(random: dict[str, str], parameters: list[Parameter]) -> dict[int, str]:
    """Return the distribution of each random coefficient, by its position, in the model's order."""
    distributions: dict[int, str] = {}
    for name, kind in random.items():
        key = squeezed(name)
        matches = [j for j, p in enumerate(parameters) if squeezed(p.label) == key]
        if not matches:  # a factor's levels, or the one term that a data column is in
            matches = [j for j, p in enumerate(parameters) if squeezed(p.whole_term) == key]
        if not matches:
            matches = [j for j, p in enumerate(parameters) if name in p.variables]
        if not matches:
            raise DataError(
                f"random= has `{name}`, which is not a term of the model. "
                f"{suggestion(name, (p.label for p in parameters))}"
            )
        labels = listing(parameters[j].label for j in matches)
        if len({parameters[j].whole_term for j in matches}) > 1:
            raise DataError(f"`{name}` enters as {labels}. Name the random ones in random=.")
        if distributions.keys() & matches:
            raise EconBinaryError(f"random= names {labels} more than once. Keep one entry.")
        if omitted := [parameters[j].label for j in matches if parameters[j].omitted]:
            raise DataError(
                f"{listing(omitted)} is omitted as collinear, so its coefficient cannot be random. "
                "Remove it from random=, or remove the terms that determine it."
            )
        distributions |= dict.fromkeys(matches, kind)
    return dict(sorted(distributions.items()))


def _start_and_metric(
    slopes: Array, gram: Array, mixing: Normals, labels: list[str]
) -> tuple[Array, Array]:
    """Return a start and a metric from the conditional logit's, so that units do not matter."""
    logged = mixing.columns[mixing.lognormal]
    for label, b in zip(np.array(labels)[mixing.lognormal], slopes[logged], strict=True):
        if b <= 0:
            raise DataError(
                f"A lognormal coefficient is positive, but that of `{label}` is {b:.4g} in the "
                f"conditional logit. Turn the column's sign, as in I(-{label}), or make it normal."
            )
    gram, slopes = gram.copy(), slopes.copy()
    gram[logged], gram[:, logged] = 0, 0
    gram[logged, logged] = 1
    sizes = gram.diagonal()[mixing.columns]
    slopes[logged] = np.log(slopes[logged])
    # At s = 0 the likelihood is level in s, so start where it moves the utilities by about 0.5.
    return np.append(slopes, 0.5 / np.sqrt(sizes)), block_diagonal([gram, np.diag(sizes)])


def _positive_maximum(
    problem: Problem, objective: MixedChoices, options: OptimizerOptions
) -> tuple[Maximum[Problem], MixedChoices]:
    """Maximise with every s positive. Finite draws make s and −s differ a little.

    So a negative s climbs again from −s. If it comes back, as it may near zero, the draws are
    mirrored with it, which leaves the likelihood as it is.
    """
    maximum = maximise(replace(problem, objective=objective), options)
    count = objective.z.shape[1]
    for mirror in (False, True):
        if (signs := _signs(maximum.point, count)).min() > 0:
            break
        if mirror:
            objective = replace(objective, z=objective.z * signs[-count:, None])
        start = maximum.parameter_map.values(maximum.point * signs)
        again = maximise(replace(problem, objective=objective), replace(options, start=start))
        maximum = replace(again, path=[*maximum.path[:-1], *again.path])
    return maximum, objective


def _shifts(maximum: Maximum[Problem], objective: MixedChoices, seed: int) -> Array:
    """Return how far a Newton step moves each estimate under other draws: the rms over three."""
    (sets, dimensions, draws), steps = objective.z.shape, []
    for i in (1, 2, 3):
        other = replace(objective, z=normal_draws(sets, dimensions, draws, [seed, i]))
        steps.append(maximum.bread @ other.evaluate(maximum.point, second=False).gradient)
    moves = np.array(steps) @ maximum.parameter_map.jacobian(maximum.point).T
    return np.asarray(np.sqrt(np.mean(moves**2, axis=0)))
