"""Parameters: which is which, their scales, and how the optimiser's point maps to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import level_text
from econ_binary.estimation.keys import EstimateKey, Role
from econ_binary.formula.design import Design
from econ_binary.formula.terms import Atom, Term, Wrapped
from econ_binary.notes import Note, NoteKind
from econ_binary.numerics.basis import Basis, find_basis
from econ_binary.numerics.linalg import block_diagonal, solve_definite
from econ_binary.sample.sample import Sample, rounding_errors

# --------------------------------------------------------------------------------------------------
# Scales on which a bounded quantity covers the whole line.


# For each scale: onto the whole line, back, and the derivative of the first.
SCALES: dict[str, tuple[Callable[[Any], Any], ...]] = {
    "log": (np.log, np.exp, lambda x: 1 / x),
    # A spread that may be zero. The likelihood is even in it, so it is estimated with a free sign.
    "size": (
        lambda x: np.where(x < 0, np.nan, x),
        lambda z: np.where(np.real(z) < 0, -z, z),
        np.ones_like,
    ),
    "atanh": (np.arctanh, np.tanh, lambda x: 1 / (1 - x**2)),
    "logit": (
        lambda x: np.log(x) - np.log1p(-x),
        lambda z: 1 / (1 + np.exp(-z)),
        lambda x: 1 / (x * (1 - x)),
    ),
}


def scaled_bounds(values: Array, margins: Array, scale: str) -> Array:
    """Carry a delta-method interval to a scale without bounds, and its ends back."""
    forward, back, slope = SCALES["log" if scale == "size" else scale]
    with np.errstate(all="ignore"):
        values = np.minimum(values, 1) if scale == "logit" else values
        centre = forward(values)
        return np.where(
            np.isinf(centre) & ~np.isnan(margins), values, back(centre + margins * slope(values))
        )


# --------------------------------------------------------------------------------------------------
# Which coefficient is which, and how the optimiser's point maps to them.


@dataclass(frozen=True)
class Parameter:
    """One coefficient, cutpoint or auxiliary parameter, as the user sees it."""

    term: str
    equation: Any = None
    variables: tuple[str, ...] = ()  # the data columns behind it
    role: str = "slope"  # the overall test covers slopes, and no "cut", "aux" or "other"
    constant: float = 0.0  # its weight in the combination of columns that equals 1
    scale: str | None = None  # estimated on this scale, which keeps it within its bounds
    estimated: bool = True
    omitted: bool = False
    identified: bool = True  # false if it depends on which collinear column is omitted
    atoms: Term | None = field(default=None, compare=False)  # None: it is of no design column
    shape: bool = False  # without slopes it is not identified, so the null model holds it fixed

    @property
    def whole_term(self) -> str:
        """Its term as the formula spells it, without any level."""
        return ":".join(atom.code for atom in self.atoms or ()) or self.term

    @property
    def names(self) -> tuple[str, ...]:
        """What a test may call it, besides its label: a data column, its term, or a factor's."""
        if self.role in ("cut", "other") and not self.variables:
            return ()
        return (*self.variables, self.term, self.whole_term)

    @property
    def key(self) -> EstimateKey:
        roles: dict[str, Role] = {"cut": "cut", "aux": "aux"}
        return EstimateKey(
            self.term,
            (Atom(self.term),) if self.atoms is None else self.atoms,
            self.equation,
            self.variables,
            roles.get(self.role, "coefficient"),
            identified=self.identified,
            aliases=self.names,
        )

    @property
    def label(self) -> str:
        return self.key.label

    def wrapped(self, function: str, **fields: Any) -> Parameter:
        """Return the parameter that is named after this one, such as mean(x) or sd(x)."""
        if self.equation is not None:
            return Parameter(f"{function}({self.label})", **fields)
        atom = Wrapped(function, self.term, self.key.term).atom
        return Parameter(atom.code, atoms=(atom,), **fields)


@dataclass(frozen=True)
class ParameterMap:
    """From the optimiser's point, of length k, to the parameters.

    ``transform @ point`` has a coefficient for each of ``parameters``, and zero for an omitted one.
    Covariances stay with the point, where they are well conditioned, and are mapped last.
    """

    parameters: list[Parameter]
    transform: Array
    auxiliary: Callable[[Array], Array] | None = None  # for aux values that are not one to one
    null: Array | None = None  # a column for each omitted coefficient, as in Basis

    def as_estimated(self, coefficients: Array) -> Array:
        """Fold coefficients of omitted columns into the kept ones, as this fit has to."""
        for vector in () if self.null is None else self.null.T:
            coefficients = coefficients - np.outer(vector, coefficients[np.flatnonzero(vector)[-1]])
        return coefficients[self.shown]

    @cached_property
    def shown(self) -> list[int]:
        return [i for i, parameter in enumerate(self.parameters) if parameter.estimated]

    @property
    def estimated_rows(self) -> Array:
        """The rows of ``transform`` that belong to the estimated parameters, as a new array."""
        return self.transform[self.shown]

    @cached_property
    def estimated(self) -> list[Parameter]:
        return [self.parameters[i] for i in self.shown]

    @cached_property
    def labels(self) -> list[str]:
        return [key.label for key in self.keys]

    @cached_property
    def keys(self) -> list[EstimateKey]:
        return [parameter.key for parameter in self.estimated]

    def widened(self, auxiliary: list[Parameter]) -> ParameterMap:
        """Append parameters that are entries of the point as they are."""
        count = len(auxiliary)
        return ParameterMap(
            [*self.parameters, *auxiliary],
            block_diagonal([self.transform, np.eye(count)]),
            null=None if self.null is None else np.pad(self.null, [(0, count), (0, 0)]),
        )

    def values(self, point: Array) -> Array:
        return self.natural((self.transform @ point)[self.shown])

    def natural(self, coefficients: Array) -> Array:
        """Take parameters such as σ and ρ back from the scale on which they are estimated."""
        values = coefficients.copy()
        aux = [i for i, parameter in enumerate(self.estimated) if parameter.role == "aux"]
        if self.auxiliary:
            values[aux] = self.auxiliary(coefficients[aux])
        for i in [] if self.auxiliary else aux:
            if scale := self.estimated[i].scale:
                values[i] = SCALES[scale][1](coefficients[i])
        return values

    def jacobian(self, point: Array) -> Array:
        """Return the derivative of ``values``."""
        rows = self.estimated_rows
        aux = [i for i, parameter in enumerate(self.estimated) if parameter.role == "aux"]
        if aux:
            # These maps are analytic, so a complex step differentiates them exactly.
            steps = rows @ point + 1e-100j * np.eye(len(rows))[aux]
            rows[aux] = (
                np.array([self.natural(step)[aux].imag * 1e100 for step in steps]).T @ rows[aux]
            )
        return rows

    def overall_restriction(self) -> Array:
        """Return R such that R b = 0 leaves each equation nothing but any constant."""
        identity, rows = np.eye(len(self.estimated)), []
        anchors = {
            p.equation: i for i, p in reversed(list(enumerate(self.estimated))) if p.constant
        }
        for i, parameter in enumerate(self.estimated):
            anchor = anchors.get(parameter.equation)
            if parameter.role == "slope" and i != anchor:
                share = (
                    0 if anchor is None else parameter.constant / self.estimated[anchor].constant
                )
                rows.append(identity[i] - share * identity[anchor or 0])
        return np.reshape(rows, (len(rows), len(identity)))


def design_parameters(
    sample: Sample, design: int, basis: Basis, equation: Any = None, role: str = "slope"
) -> list[Parameter]:
    source = sample.designs[design]
    kept = set(basis.kept.tolist())
    omitted = set(basis.omitted)
    constant = constant_coefficients(sample, design, basis)
    aliased = np.count_nonzero(basis.null, axis=1)
    return [
        Parameter(
            name,
            equation,
            source.variables[j],
            role,
            constant[j],
            None,
            j in kept,
            j in omitted,
            not aliased[j],
            source.terms[j],
        )
        for j, name in enumerate(source.names)
    ]


def constant_coefficients(sample: Sample, design: int, basis: Basis) -> Array:
    """Return b with X b = 1, as a full set of dummies has, or zeros if there is none."""
    width = len(basis.transform)
    if sample.designs[design].has_intercept:
        return np.eye(1, width).ravel()
    means = (
        sample.blocks.reduce(
            lambda block: basis.apply(block.designs[design]).sums(block.row_weights)
        )
        / sample.nobs
    )
    solution = solve_definite(basis.gram, means)
    if solution is None or abs(means @ solution - 1) > 1e-11:
        return np.zeros(width)
    coefficients = basis.transform @ solution
    return np.where(np.abs(coefficients) > 1e-9 * np.abs(coefficients).max(), coefficients, 0.0)


def working_point(basis: Basis, coefficients: Array) -> Array:
    """Invert ``transform``, for coefficients that are zero where a column is omitted."""
    if basis.identity or not basis.rank:
        return coefficients[basis.kept]
    return np.asarray(np.linalg.solve(basis.transform[basis.kept], coefficients[basis.kept]))


def _omission(name: str, reason: str, advice: str = "") -> NoteKind:
    return NoteKind(name, f"{{omitted:each}} is omitted: {reason}.", advice, in_table=False)


_COMBINATION = "it is a linear combination of {others:names}"
ZERO_COLUMN = _omission("zero column", "it is zero in every row used")
CONSTANT_COLUMN = _omission("constant column", "it is constant, like the intercept")
COLLINEAR = _omission("collinear column", _COMBINATION)
SPLINE_CONSTANT = _omission(
    "spline with a constant",
    _COMBINATION,
    "The spline holds a constant: give it constraints='center'.",
)
ONE_LEVEL = _omission("one level", "it is constant, with the one level {level!r}")
MORE_OMITTED = NoteKind(
    "more omitted", "{count} more columns are omitted: see result.omitted.", in_table=False
)
OTHER_BASE = NoteKind(
    "base level without rows",
    "No row used has the base level `{base}` of `{factor}`, so `{level}` is the base level: the "
    "other levels are compared with it.",
    in_table=False,
)


def independent_design(sample: Sample, design: int = 0) -> tuple[Basis, list[Note]]:
    """Return a design's working basis, with a note for each column that it leaves out."""
    source = sample.designs[design]
    basis = find_basis(sample.blocks, design, partial(rounding_errors, sample, design))
    notes = omission_notes(basis, source.names)
    return basis, [*single_levels(source), *notes, *_changed_bases(basis, source)]


def _changed_bases(basis: Basis, design: Design) -> list[Note]:
    """Name the level that stands in for a base level with no rows.

    The other dummies of that factor then add up to the constant, and the last one is omitted.
    """
    if not basis.omitted:
        return []
    terms, notes = design.terms, []
    constant = set(range(design.pieces[0].width))  # the intercept, or a full set of dummies
    if any(atom.level is None or atom.base is not None for atom in terms[0]):
        return []
    for position, vector in zip(basis.omitted, basis.null.T, strict=True):
        if len(terms[position]) != 1 or (dummy := terms[position][0]).base is None:
            continue
        involved = [j for j in np.flatnonzero(vector).tolist() if j not in constant]
        one_factor = all([atom.code for atom in terms[j]] == [dummy.code] for j in involved)
        weights = np.append(vector[involved], -vector[list(constant)])
        if len(involved) > 1 and one_factor and np.allclose(weights, vector[position]):
            base, level = level_text(dummy.base), level_text(dummy.level)
            notes.append(OTHER_BASE(factor=dummy.column or dummy.code, base=base, level=level))
    return notes


def omission_notes(basis: Basis, names: list[str]) -> list[Note]:
    notes = []
    for position, vector in zip(basis.omitted, basis.null.T, strict=True):
        name, others = names[position], [names[j] for j in np.flatnonzero(vector) if j != position]
        if not others:
            notes.append(ZERO_COLUMN(omitted=name))
        elif name.startswith(("cr(", "cc(", "te(")) and "Intercept" in others:
            notes.append(SPLINE_CONSTANT(omitted=name, others=others))
        elif others == ["Intercept"]:
            notes.append(CONSTANT_COLUMN(omitted=name))
        else:
            notes.append(COLLINEAR(omitted=name, others=others))
    return shortened(notes)


def shortened(notes: list[Note]) -> list[Note]:
    """Cut a long list of notes on omitted columns."""
    return notes if len(notes) <= 12 else [*notes[:10], MORE_OMITTED(count=len(notes) - 10)]


def single_levels(design: Design) -> list[Note]:
    used = {code for piece in design.pieces if piece.width for code in piece.codes}
    return [
        ONE_LEVEL(omitted=code, level=factor.levels[0])
        for code, factor in design.factors.items()
        if factor.levels is not None and len(factor.levels) == 1 and code not in used
    ]
