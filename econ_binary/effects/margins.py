"""Marginal effects, predictive margins, contrasts and interactions, all per data column."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from pandas.api.types import is_list_like
from scipy import sparse

from econ_binary.common import Array
from econ_binary.effects.averaging import Query, Setting, averages
from econ_binary.errors import DataError, EconBinaryError, check_choice, listing, warn
from econ_binary.estimation.entry import Entry
from econ_binary.formula.columns import native
from econ_binary.formula.relatives import Regressors, sibling_caveat
from econ_binary.formula.sample import Part, Sample
from econ_binary.formula.terms import Atom, Term
from econ_binary.formula.variables import Variable, find_groups, find_variable
from econ_binary.inference.display import KEYS, NUMBERS
from econ_binary.inference.quantities import Quantities
from econ_binary.inference.state import FittedState
from econ_binary.report.numbers import spelled

_KINDS = {
    "dydx": ("dy/dx", "marginal effects"),
    "eyex": ("ey/ex", "elasticities"),
    "eydx": ("ey/dx", "semi-elasticities (d log P / dx)"),
    "dyex": ("dy/ex", "semi-elasticities (dP / d log x)"),
}
MOST_SETTINGS = 10_000  # combinations of at= values: each takes a pass over the rows
MOST_ESTIMATES = 200_000
MOST_JACOBIAN_CELLS = 50_000_000
SLOPES = tuple(symbol for symbol, _ in _KINDS.values())


class Effect(NamedTuple):
    """A signed sum of queries, with what tidy() says of it."""

    label: str
    keys: dict[str, Any]
    terms: list[tuple[float, Query]]
    atoms: Term = ()  # the data columns that change; none in a prediction

    def entry(self, outcome: Any, settings: Sequence[tuple[str, Any]]) -> Entry:
        return Entry(
            str(self.keys["term"]),
            self.atoms,
            outcome,
            tuple(atom.code for atom in self.atoms),
            "effect" if self.atoms else "prediction",
            self.keys.get("contrast", ""),
            self.keys.get("alternative"),
            tuple(settings),
        )


@dataclass(frozen=True)
class Where:
    """Over which rows, and at which values, effects are averaged."""

    at: Mapping[str, Any] | None = None
    by: Any = None
    atmeans: bool = False

    def title(self, noun: str) -> str:
        return f"{noun.capitalize()} at the means" if self.atmeans else f"Average {noun}"


@dataclass(frozen=True)
class Effects:
    """Weighted means of a model's probabilities, and of their slopes, over some rows.

    Each is a function of the point, and gets its error by the delta method.
    """

    state: FittedState
    sample: Sample  # the rows to average over
    regressors: Regressors  # of the estimation sample
    subject: str  # what the probabilities are of
    notes: list[str] = field(default_factory=list)

    def margins(self, names: Sequence[Any], where: Where, discrete: bool, kind: str) -> Quantities:
        check_choice("kind", kind, _KINDS)
        named = [
            name for item in names for name in (item if isinstance(item, list | tuple) else [item])
        ]
        available = [
            name for name in self.regressors.variables if name != self.sample.spec.units.alternative
        ]
        schema = self.sample.coder.schema
        if not named and (raw := [name for name in schema if schema[name].kind == "raw"]):
            self.notes.append(
                f"{listing(raw)} holds dates or ids, so it has no effect of its own. Make a column "
                "of what the formula computes from it."
            )
        effects = []
        for variable in self._variables(named or available):
            obstacle = self._obstacle(variable, discrete, kind)
            if obstacle and named:
                raise DataError(obstacle)
            if obstacle:
                self.notes.append(obstacle)
                if not variable.is_constant:
                    warn(obstacle)
                continue
            for only in self.state.predictor.targets(variable.name):
                effects += self._changes(variable, only, discrete, kind)
        if not effects:
            raise DataError(
                " ".join(self.notes) or "The model has no regressor, so it has no marginal effects."
            )
        return self._estimate(where.title(_KINDS[kind][1]) + f" on {self.subject}", effects, where)

    def predictions(self, where: Where, only: Any = None) -> Quantities:
        effect = Effect("prediction", {"term": "prediction"}, [(1, Query())])
        scale = "logit" if self.state.predictor.bounded else None
        return self._estimate(
            where.title("prediction") + f" of {self.subject}", [effect], where, scale, only
        )

    def contrast(self, changes: Any, where: Where) -> Quantities:
        if (
            not isinstance(changes, Mapping)
            or not changes
            or any(not isinstance(p, tuple | list) or len(p) != 2 for p in changes.values())
        ):
            raise EconBinaryError(
                "contrast() takes a dict from a column to two values, such as {'kids': (0, 1)}."
            )
        effects = []
        for variable in self._variables(list(changes)):
            start, end = map(native, changes[variable.name])
            variable.check(start)
            variable.check(end)
            effects += [
                _difference(variable, start, end, only)
                for only in self.state.predictor.targets(variable.name)
            ]
        if len(changes) > 1:
            self.notes.append("Each row changes one column, and leaves the others as they are.")
        return self._estimate(where.title("change") + f" in {self.subject}", effects, where)

    def interaction(self, first: str, second: str, where: Where) -> Quantities:
        if first == second:
            raise EconBinaryError("interaction() takes two different data columns.")
        sides = []
        for variable in self._variables([first, second]):
            if obstacle := self._obstacle(variable, True, "dydx"):
                raise DataError(obstacle)
            if self.state.predictor.targets(variable.name) != [None]:
                raise DataError(
                    f"`{variable.name}` differs between alternatives. Use "
                    f"margins('{variable.name}', at=...) instead."
                )
            sides.append(self._changes(variable, None, True, "dydx"))
        if not self.state.predictor.smooth and all(side[0].terms[0][1].slope for side in sides):
            raise EconBinaryError(
                "The ramp has kinks, so it has no cross derivative. "
                f"Use margins('{first}', at={{'{second}': [a, b]}})."
            )
        effects = [_crossed(a, b) for a, b in itertools.product(*sides)]
        return self._estimate(
            where.title("interaction effect") + f" on {self.subject}", effects, where
        )

    def _variables(self, names: Sequence[Any]) -> list[Variable]:
        self.sample.require_rowwise("marginal effects")
        return list(
            {
                variable.name: variable
                for variable in (find_variable(n, self.regressors.variables) for n in names)
            }.values()
        )

    def _obstacle(self, variable: Variable, discrete: bool, kind: str) -> str | None:
        name = variable.name
        if variable.is_constant:
            return f"`{name}` is the same in every row, like an intercept, so it has no effect."
        if variable.levels is not None or (variable.dummy and discrete):
            if kind in ("eyex", "dyex"):
                return (
                    f"`{name}` is discrete, so it has no per cent change. Use kind='dydx' or "
                    "'eydx' for it."
                )
            return None
        factors = [factor for design in self.sample.designs for factor in design.reading({name})]
        numeric = [factor for factor in factors if factor.levels is None]

        def has_slope(part: Part) -> bool:
            slopes = (f.slope(part.rows.columns, name, variable) for f in numeric)
            return len(part.block) > 0 and any(slope.any() for slope in slopes)

        bare = name in self.sample.spec.bare
        if not bare and not self.sample.parts.reduce(has_slope):
            return (
                f"`{name}` enters only through steps ({listing(f.code for f in factors)}), so it "
                f"has no slope. Use contrast({{'{name}': (a, b)}}) for the change from one value "
                "to another."
            )
        if steps := [factor.code for factor in factors if factor.levels is not None]:
            self.notes.append(
                f"The slope in `{name}` leaves out the jump from {listing(steps)}; contrast() "
                "includes it."
            )
        return None

    def _changes(self, variable: Variable, only: Any, discrete: bool, kind: str) -> list[Effect]:
        log = kind in ("eyex", "eydx")
        if variable.levels is not None:
            base, *others = variable.levels
            return [
                _difference(variable, base, level, only, log, f"[T.{spelled(level)}]")
                for level in others
            ]
        if variable.dummy and discrete:
            return [_difference(variable, 0, 1, only, log)]
        query = Query((), variable.name, only, kind in ("eyex", "dyex"), log)
        return [_effect(variable.name, "", _KINDS[kind][0], only, [(1, query)])]

    def _grid(self, at: Any, only: Any) -> list[tuple[Setting, ...]]:
        if at is None:
            return [()]
        if not isinstance(at, Mapping):
            raise EconBinaryError(
                "at= takes a dict from a column to values, such as {'age': [30, 40]}; "
                "for means use atmeans=True."
            )
        given = {name: values if is_list_like(values) else [values] for name, values in at.items()}
        given = {name: list(itertools.islice(own, 10**6)) for name, own in given.items()}
        sizes = [len(set(map(str, values))) for values in given.values()]
        if math.prod(sizes) > MOST_SETTINGS:
            raise EconBinaryError(
                f"at= makes {math.prod(sizes):,} combinations of values, and the limit is "
                f"{MOST_SETTINGS:,}. Each value is set in every row, so give a few, as in "
                "np.linspace(low, high, 20). For each row's own values use predict()."
            )
        axes = []
        for variable in self._variables(list(at)):
            values = [native(value) for value in given[variable.name]]
            if not values:
                raise EconBinaryError(f"at= gives no value for `{variable.name}`.")
            for value in values:
                variable.check(value)
            axes.append([Setting(variable.name, value, only) for value in dict.fromkeys(values)])
        return list(itertools.product(*axes))

    def _breaks(self, siblings: tuple[str, ...], queries: list[Query], levels: bool) -> bool:
        """Tell whether some query moves one of a factor's dummies, and leaves another as it is."""
        variables = [v for design in self.sample.designs for v in design.variables]
        additive = all(len(own) == 1 for own in variables if set(own) & set(siblings))
        if additive and not self.state.predictor.bounded:
            # In a linear model the difference is the coefficient, whatever the other dummies are.
            queries = queries if levels else []
        for query in queries:
            touched = {s.name for s in query.settings} & set(siblings)
            if query.slope in siblings or 0 < len(touched) < len(siblings):
                return True
        return False

    def _note_caveats(
        self, queries: list[Query], by: Sequence[str], atmeans: bool, levels: bool
    ) -> None:
        moved = {s.name for query in queries for s in query.settings}
        moved |= {name for query in queries for name in (query.slope, query.across) if name}
        caveats = []
        if moved:
            caveats += [d.caveat for d in self.regressors.derived if moved & {d.name, *d.parents}]
        if any(self.regressors.variables[name].mean <= 1 for name in moved):
            caveats += [
                sibling_caveat(names)
                for names in self.regressors.siblings
                if self._breaks(names, queries, levels)
            ]
        for caveat in caveats:
            self.notes.append(caveat)
            warn(caveat)
        fixed = set.intersection(*({s.name for s in query.settings} for query in queries))
        averaged = {
            name for name, v in self.regressors.variables.items() if v.levels is None
        } - fixed
        factors = (f for design in self.sample.designs for f in design.reading(averaged))
        if atmeans and (steps := [f.code for f in factors if f.levels is not None]):
            self.notes.append(
                f"{listing(steps)} is computed from the means, so it is fully on or off. To hold "
                "it at its share, make it a column of the data."
            )
            warn(self.notes[-1])
        if outside := [name for name in by if name not in self.regressors.variables]:
            self.notes.append(
                f"{listing(outside)} is not in the model, so the groups differ here only through "
                "their regressors, which count as fixed. To ask whether it matters, add it to "
                "the formula."
            )

    def _estimate(
        self,
        title: str,
        effects: list[Effect],
        where: Where,
        scale: str | None = None,
        only: Any = None,
    ) -> Quantities:
        state, outcomes = self.state, self.state.predictor.outcomes
        grid = self._grid(where.at, only)
        groups = find_groups(self.sample, where.by)
        if where.atmeans:
            self.sample.require_rowwise("effects at the means")
        count = len(effects) * len(grid) * len(groups.cells) * len(outcomes or [None])
        if count > (most := min(MOST_ESTIMATES, MOST_JACOBIAN_CELLS // len(state.coefficients))):
            raise EconBinaryError(
                f"That would be {count:,} estimates, and the limit for this model is {most:,}. "
                "Name fewer variables, at= values or by= groups."
            )
        cells = list(itertools.product(effects, grid))
        numbered: dict[Query, int] = {}
        entries = [
            (
                row,
                numbered.setdefault(
                    query._replace(settings=settings + query.settings), len(numbered)
                ),
                sign,
            )
            for row, (effect, settings) in enumerate(cells)
            for sign, query in effect.terms
        ]
        self._note_caveats(list(numbered), groups.names, where.atmeans, not effects[0].atoms)
        rows, queries, signs = zip(*entries, strict=True)
        combination = sparse.csr_array((np.array(signs, dtype=float), (rows, queries)))
        evaluate = averages(
            state, self.sample, self.regressors.variables, list(numbered), groups, where.atmeans
        )

        def compute(point: Array) -> Array:
            """Return each estimate followed by its Jacobian, by outcome, then cell, then group."""
            by_group = []
            for sums in evaluate(state.parameter_map.transform @ point):
                with np.errstate(invalid="ignore"):
                    means = (
                        np.concatenate([sums.values[..., None], sums.jacobians], axis=2)
                        / sums.weights[..., None]
                    )
                means[sums.unidentified > 0] = np.nan
                by_group.append(
                    (combination @ means.reshape(len(means), -1)).reshape(
                        len(cells), *means.shape[1:]
                    )
                )
            return np.transpose(by_group, (2, 1, 0, 3)).reshape(-1, len(state.coefficients) + 1)

        labels, keys, described = [], [], []
        for outcome, (effect, settings), group in itertools.product(
            outcomes or [None], cells, groups.keys
        ):
            at = {setting.name: setting.value for setting in settings}
            suffix = "".join(
                f"@{name}={spelled(value)}" for name, value in [*at.items(), *group.items()]
            )
            labels.append((f"[{outcome}]" if outcomes else "") + effect.label + suffix)
            described.append(effect.entry(outcome, [*at.items(), *group.items()]))
            key = ({"outcome": outcome} if outcomes else {}) | effect.keys
            key |= {f"at_{n}" if n in KEYS + NUMBERS or n in group else n: v for n, v in at.items()}
            keys.append(
                key
                | {f"by_{n}" if n in KEYS + NUMBERS or n in at else n: v for n, v in group.items()}
            )
        computed = compute(state.point)
        if lost := [
            label for label, value in zip(labels, computed[:, 0], strict=True) if np.isnan(value)
        ]:
            self.notes.append(
                f"Not identified: {listing(lost)}. The data never vary this apart from a collinear "
                "column, or have no rows in a cell that it needs. Remove the collinear column "
                "(see .omitted), merge the sparse levels, or use by= for the cells that have rows."
            )
            warn(self.notes[-1])
        return Quantities(
            title=title,
            labels=labels,
            keys=keys,
            values=computed[:, 0],
            jacobian=computed[:, 1:] @ state.parameter_map.transform,
            covariance=state.covariance,
            recompute=lambda point: compute(point)[:, 0],
            entries=described.copy,
            scales=[scale] * len(labels),
            notes=list(dict.fromkeys(self.notes)),
            nonlinear=True,
        )


def _effect(
    name: str, level: str, contrast: str, only: Any, terms: list[tuple[float, Query]]
) -> Effect:
    keys = {"term": name, "contrast": contrast} | ({} if only is None else {"alternative": only})
    return Effect(
        name + level + ("" if only is None else f"({only})"), keys, terms, (Atom(name, name),)
    )


def _difference(
    variable: Variable, start: Any, end: Any, only: Any, log: bool = False, level: str = ""
) -> Effect:
    terms = [
        (sign, Query((Setting(variable.name, value, only),), log=log))
        for sign, value in ((1.0, end), (-1.0, start))
    ]
    effect = _effect(variable.name, level, f"{spelled(end)} - {spelled(start)}", only, terms)
    dummy = Atom(variable.name, variable.name, level=end, base=start)
    return effect._replace(atoms=(dummy,)) if level else effect


def _crossed(first: Effect, second: Effect) -> Effect:
    """Apply one change to the other."""
    terms = []
    for (a, one), (b, other) in itertools.product(first.terms, second.terms):
        across = other.slope if one.slope else None
        query = Query(one.settings + other.settings, one.slope or other.slope, across=across)
        terms.append((a * b, query))
    keys = {
        "term": f"{first.keys['term']}:{second.keys['term']}",
        "contrast": f"({first.keys['contrast']}) × ({second.keys['contrast']})",
    }
    return Effect(f"{first.label}:{second.label}", keys, terms, first.atoms + second.atoms)
