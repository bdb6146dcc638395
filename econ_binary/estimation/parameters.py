"""Which coefficient is which, and how the optimiser's point maps to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import CollinearityWarning, listing, warn
from econ_binary.estimation.entry import Entry
from econ_binary.formula.design import Design
from econ_binary.formula.rounding import rounding_errors
from econ_binary.formula.sample import Sample
from econ_binary.formula.terms import Atom, DesignTerms, Term, level_text
from econ_binary.numerics.basis import Basis, find_basis
from econ_binary.numerics.linalg import block_diagonal, solve_definite
from econ_binary.numerics.scales import SCALES


@dataclass(frozen=True)
class Parameter:
    """One coefficient, cutpoint or auxiliary parameter, as the user sees it."""

    term: str
    equation: Any = None
    variables: tuple[str, ...] = ()  # the data columns behind it
    role: str = "slope"  # the overall test covers slopes; "other" and "aux" are left free
    constant: float = 0.0  # its weight in the combination of columns that equals 1
    scale: str | None = None  # estimated on this scale, which keeps it within its bounds
    estimated: bool = True
    omitted: bool = False
    identified: bool = True  # false if it depends on which collinear column is omitted
    origin: tuple[DesignTerms, int] | None = field(default=None, compare=False)  # its design column
    shape: bool = False  # without slopes it is not identified, so the null model holds it at 1

    @property
    def atoms(self) -> Term:
        return (Atom(self.term),) if self.origin is None else self.origin[0][self.origin[1]]

    @property
    def names(self) -> tuple[str, ...]:
        """What a test may call it, besides its label: a data column, its term, or a factor's."""
        if self.role == "other" and not self.variables:
            return ()
        whole_term = self.term if self.origin is None else self.origin[0].codes[self.origin[1]]
        return (*self.variables, self.term, whole_term)

    @property
    def label(self) -> str:
        return self.term if self.equation is None else f"[{self.equation}]{self.term}"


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
        return [parameter.label for parameter in self.estimated]

    def widened(self, auxiliary: list[Parameter]) -> ParameterMap:
        """Append parameters that are entries of the point as they are."""
        count = len(auxiliary)
        return ParameterMap(
            [*self.parameters, *auxiliary],
            block_diagonal([self.transform, np.eye(count)]),
            null=None if self.null is None else np.pad(self.null, [(0, count), (0, 0)]),
        )

    def entries(self) -> list[Entry]:
        entries = []
        for p in self.estimated:
            role, identified = "aux" if p.role == "aux" else "coefficient", p.identified
            if p.role == "other" and p.origin is None:
                # Cutpoints take the place of the intercept, and share its fate.
                role, identified = "cut", self.parameters[0].identified
            entries.append(
                Entry(p.term, p.atoms, p.equation, p.variables, role, identified=identified)
            )
        return entries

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
    terms, tangled = DesignTerms(source), np.count_nonzero(basis.null, axis=1)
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
            not tangled[j],
            (terms, j),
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


def independent_design(sample: Sample, design: int = 0) -> tuple[Basis, list[str]]:
    """Return a design's working basis, with a note for each column that it leaves out."""
    source = sample.designs[design]
    basis = find_basis(sample.blocks, design, partial(rounding_errors, sample, design))
    notes = omission_notes(basis, source.names)
    return basis, [*single_levels(source), *notes, *_changed_bases(basis, source)]


def _changed_bases(basis: Basis, design: Design) -> list[str]:
    """Name the level that stands in for a base level with no rows.

    The other dummies of that factor then add up to the constant, and the last one is omitted.
    """
    if not basis.omitted:
        return []
    terms, notes = DesignTerms(design), []
    constant = set(range(design.pieces[0].width))  # the intercept, or a full set of dummies
    if any(atom.level is None or atom.base is not None for atom in terms[0]):
        return []
    for position, vector in zip(basis.omitted, basis.null.T, strict=True):
        if len(terms[position]) != 1 or (dummy := terms[position][0]).base is None:
            continue
        own = [j for j in np.flatnonzero(vector).tolist() if j not in constant]
        one_factor = all([atom.code for atom in terms[j]] == [dummy.code] for j in own)
        weights = np.append(vector[own], -vector[list(constant)])
        if len(own) > 1 and one_factor and np.allclose(weights, vector[position]):
            notes.append(
                f"No row used has the base level `{level_text(dummy.base)}` of "
                f"`{dummy.column or dummy.code}`, so `{level_text(dummy.level)}` is the base "
                "level: the other levels are compared with it."
            )
    return notes


def omission_notes(basis: Basis, names: list[str]) -> list[str]:
    notes = []
    for position, vector in zip(basis.omitted, basis.null.T, strict=True):
        others = [names[j] for j in np.flatnonzero(vector) if j != position]
        if not others:
            reason = "it is zero in every row used"
        elif others == ["Intercept"]:
            reason = "it is constant, like the intercept"
        else:
            reason = f"it is a linear combination of {listing(others)}"
        if names[position].startswith(("cr(", "cc(", "te(")) and "Intercept" in others:
            reason += ". The spline holds a constant: give it constraints='center'"
        notes.append(f"`{names[position]}` is omitted: {reason}.")
    return shortened(notes)


def shortened(notes: list[str]) -> list[str]:
    """Cut a long list of notes on omitted columns."""
    if len(notes) <= 12:
        return notes
    return [*notes[:10], f"{len(notes) - 10} more columns are omitted: see result.omitted."]


def single_levels(design: Design) -> list[str]:
    used = {code for piece in design.pieces if piece.width for code in piece.codes}
    return [
        f"`{code}` is omitted: it is constant, with the one level {factor.levels[0]!r}."
        for code, factor in design.factors.items()
        if factor.levels is not None and len(factor.levels) == 1 and code not in used
    ]


def said_once(notes: list[str]) -> list[str]:
    """Join the notes of three or more columns that are omitted for the same reason."""
    parts = [note.partition(" is omitted: ") for note in notes]
    joined = []
    for note, (_, found, reason) in zip(notes, parts, strict=True):
        alike = [column for column, _, own in parts if found and own == reason]
        joined.append(
            f"Each of {listing(alike, '', 12)}{found}{reason}" if len(alike) > 2 else note
        )
    return list(dict.fromkeys(joined))


def warn_of_omissions(notes: list[str]) -> None:
    if notes:
        warn(" ".join(said_once(notes)), CollinearityWarning)
