"""Instrumental variables: the instruments, their tests, and two-stage least squares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, FormulaError, counted, listing, suggestion
from econ_binary.estimation.equations import (
    KEPT,
    Contribution,
    Equations,
    Regression,
    of_regression,
)
from econ_binary.estimation.least_squares import LeastSquares
from econ_binary.estimation.maximising import check_size
from econ_binary.estimation.parameters import independent_design
from econ_binary.estimation.single_index import index_problem
from econ_binary.formula.constraints import squeezed
from econ_binary.formula.parse import Formula, read_formula
from econ_binary.inference.hypothesis import (
    HypothesisTest,
    TestSet,
    chi_squared_test,
    with_restrictions,
)
from econ_binary.inference.restrictions import added_columns_test
from econ_binary.notes import Note
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.families import Linear
from econ_binary.numerics.kernel import Scores
from econ_binary.numerics.linalg import independent_columns, invert_definite, least_squares
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.sample.sample import Sample
from econ_binary.sampling.deletions import LeftOut
from econ_binary.variance.covariance import Covariance

# --------------------------------------------------------------------------------------------------
# A model's instruments: which columns they are, and the tests that go with them.


def first_stage_formula(
    formula: Formula, endogenous: Any, instruments: Any, names: list[Any]
) -> tuple[Formula, list[str]]:
    """Return the exogenous terms plus the instruments, and the endogenous data columns."""
    if not endogenous or instruments is None:
        raise FormulaError(
            "endogenous= and instruments= go together, as in endogenous='x', instruments='~ z'."
        )
    spellings = {squeezed(factor.code): factor.columns for factor in formula.expressions}
    spellings |= {squeezed(name): (name,) for name in formula.columns}
    given = [endogenous] if isinstance(endogenous, str) else list(endogenous)
    for name in given:
        if squeezed(str(name)) not in spellings:
            raise FormulaError(
                f"The formula must list the endogenous regressor `{name}` too. "
                f"{suggestion(name, formula.columns)}"
            )
    columns = list(dict.fromkeys(column for name in given for column in spellings[squeezed(name)]))
    excluded = read_formula(instruments, names, "instruments=")
    outcome = formula.outcome.columns if formula.outcome else ()
    if clash := [name for name in excluded.columns if name in columns or name in outcome]:
        raise FormulaError(f"{listing(clash)} is endogenous, so it cannot be an instrument.")
    exogenous = [
        term
        for term in formula.terms
        if not any(n in columns for factor in term for n in factor.columns)
    ]
    first_stage = formula.with_terms([*exogenous, *filter(None, excluded.terms)])
    return replace(first_stage, outcome=None), columns


@dataclass(frozen=True)
class Instruments:
    """Design 0 holds the regressors, and design 1 the exogenous ones with the instruments."""

    sample: Sample
    bases: tuple[Basis, Basis]
    omissions: list[Note]
    positions: list[int]  # of the instrumented columns, in design 0
    names: list[str]
    endogenous: Array
    exogenous: Array
    excluded: Array  # what the instruments add to the exogenous regressors

    @staticmethod
    def of(
        sample: Sample, columns: list[str], instrumented: list[int] | None = None
    ) -> Instruments:
        block = sample.blocks.whole("Instrumental variables")
        design = sample.designs[0]
        basis, notes = independent_design(sample, 0)
        first, more = independent_design(sample, 1)
        affected = [int(j) for j in basis.kept if set(design.variables[j]) & set(columns)]
        instrumented = affected if instrumented is None else instrumented
        if not affected or not set(instrumented) <= set(affected):
            raise DataError(
                f"The endogenous regressor {listing(columns)} is collinear with the other "
                "regressors."
            )
        x = block.designs[0].toarray()
        z = first.apply(block.designs[1]).toarray()
        exogenous = x[:, np.setdiff1d(basis.kept, affected)]
        kept = np.array(independent_columns(np.hstack([exogenous, z]), cut=1e-10)[0], dtype=int)
        excluded = z[:, kept[kept >= exogenous.shape[1]] - exogenous.shape[1]]
        names = [design.names[j] for j in instrumented]
        if excluded.shape[1] < len(names):
            raise DataError(
                f"Too few instruments: {counted(len(names), 'endogenous column')} "
                f"({listing(names)}) and {counted(excluded.shape[1], 'instrument')} beyond the "
                "regressors. Each needs an instrument of its own that is not in the formula."
            )
        omissions = list(dict.fromkeys(notes + more))
        return Instruments(
            sample,
            (basis, first),
            omissions,
            instrumented,
            names,
            x[:, instrumented],
            exogenous,
            excluded,
        )

    @property
    def block(self) -> Block:
        return self.sample.blocks.whole("Instrumental variables")

    @property
    def outcome(self) -> Array:
        return np.asarray(self.block.y - self.block.row_offsets)

    def working(self, design: int) -> Array:
        return self.bases[design].apply(self.block.designs[design]).toarray()

    def projected(self, values: Array) -> Array:
        z = self.working(1)
        return np.asarray(z @ least_squares(z, values, self.block.row_weights))

    def _added(
        self,
        y: Array,
        base: Array,
        added: Array,
        covariance: Covariance,
        robust: bool,
        name: str,
        null: str,
    ) -> HypothesisTest:
        block = Block((Matrix.of(np.hstack([base, added])),), y, self.block.weights)
        return added_columns_test(
            self.sample,
            Linear(),
            lambda _: block,
            added.shape[1],
            covariance.for_auxiliary(robust),
            name,
            null,
        )

    def strength(self, covariance: Covariance) -> TestSet:
        """Return each robust first-stage F; of several, Sanderson and Windmeijer's form."""
        count = len(self.names)
        fitted = self.projected(self.endogenous)
        tests = {}
        null = "the instruments add nothing to the first stage"
        for j, name in enumerate(self.names):
            others = np.hstack([np.delete(fitted, j, axis=1), self.exogenous])
            explained = (
                least_squares(others, fitted[:, j], self.block.row_weights)[: count - 1]
                if count > 1
                else np.zeros(0)
            )
            remainder = self.endogenous[:, j] - np.delete(self.endogenous, j, axis=1) @ explained
            test = self._added(
                remainder, self.exogenous, self.excluded, covariance, True, "First-stage F", null
            )
            tests[name] = with_restrictions(test, test.df - count + 1, covariance)
        title = "Robust first-stage F"
        return TestSet(
            title if count == 1 else f"{title}, conditional on the other regressors", tests
        )

    def first_stage_f(self, covariance: Covariance) -> dict[str, float]:
        """Return the robust F for each instrumented column, or NaN if it cannot be computed."""
        try:
            tests = self.strength(covariance).tests
        except DataError:
            return dict.fromkeys(self.names, np.nan)
        return {name: test.statistic for name, test in tests.items()}

    def exogeneity(self, covariance: Covariance) -> HypothesisTest:
        residuals = self.endogenous - self.projected(self.endogenous)
        null = f"{listing(self.names, '')} is exogenous: uncorrelated with the error"
        return self._added(
            self.outcome,
            self.working(0),
            residuals,
            covariance,
            False,
            "Test of exogeneity (Wu–Hausman)",
            null,
        )

    def spare(self, fitted: Array) -> Array:
        """Return orthonormal columns for what the instruments hold beyond the fitted regressors."""
        if not (count := self.excluded.shape[1] - len(self.names)):
            raise DataError(
                "The model is exactly identified, so there is no over-identifying restriction to "
                "test."
            )
        explained = fitted @ least_squares(fitted, self.excluded, self.block.row_weights)
        leftover = (self.excluded - explained) / np.linalg.norm(self.excluded, axis=0)
        return np.asarray(np.linalg.svd(leftover, full_matrices=False)[0][:, :count])

    def overidentification(self, equations: Equations, covariance: Covariance) -> HypothesisTest:
        """Test the spare moments: by Sargan's form if classical, else Wooldridge's robust one."""
        leftover = self.spare(self.projected(self.working(0)))
        df, weights = leftover.shape[1], self.block.row_weights
        residuals = self.outcome - self.working(0) @ equations.point
        moments = (weights * residuals) @ leftover
        if covariance.classical:
            rows_left = equations.nobs - self.sample.fixed_effects.rank
            variance = (leftover.T * weights) @ leftover * (weights @ residuals**2) / rows_left
            name = "Sargan"
        else:
            rows = self.sample.with_blocks(
                lambda block: Block((Matrix.of(leftover),), residuals, block.weights)
            )
            variance = covariance.design_of(rows).variance(lambda b: [(b.designs[0], b.y)])
            name = "robust score"
        if (inverse := invert_definite(variance)) is None:
            raise DataError("There are too few clusters to test the over-identifying restrictions.")
        return chi_squared_test(
            f"Test of over-identification ({name})",
            "every instrument is uncorrelated with the error",
            moments @ inverse @ moments,
            df,
            covariance,
        )


# --------------------------------------------------------------------------------------------------
# Two-stage least squares.


@dataclass(frozen=True, kw_only=True)
class TwoStageSquares(LeastSquares):
    """ψ = x̂·(y − x'β), where x̂ is x projected on the instruments. The bread is (X̂'WX̂)⁻¹."""

    instruments: Instruments
    first_stage: Array  # X̂ = Z @ first_stage

    def scores(self) -> Scores:
        plain, basis, first = super().scores(), self.instruments.bases[1], self.first_stage

        def projected(block: Block) -> list[tuple[Matrix, Array]]:
            [(_, residuals)] = plain(block)
            return [(Matrix.of(basis.apply(block.designs[1]).toarray() @ first), residuals)]

        return projected

    def refit(self, weights: Array) -> Array | None:
        solution = _solve(self.instruments, weights)
        return None if solution is None else solution[0]

    def contributions(self, left_out: LeftOut) -> Iterator[Contribution]:
        return two_stage_contributions(self.sample, self.regression, len(self.point), left_out)

    def regression(self, block: Block) -> Regression:
        """Return the rows with the regressors and the instruments side by side."""
        [(x, residuals)] = self.problem.objective.scores(self.point)(block)
        z = self.instruments.bases[1].apply(block.designs[1])
        return Regression(
            np.hstack([x.toarray(), z.toarray()]), block.row_weights, block.weigh(residuals)
        )


def two_stage_contributions(
    sample: Sample, rows_of: Callable[[Block], Regression], count: int, left_out: LeftOut
) -> Iterator[Contribution]:
    """Fit the first stage again without each set too, which makes the one step exact.

    The first ``count`` columns of the rows are the regressors, and the rest the instruments.
    """
    x, z = slice(count), slice(count, None)

    def second_stage(products: Array, sums: Array) -> tuple[Array, Array]:
        first = np.linalg.solve(products[z, z], products[z, x])
        return sums[z] @ first, products[x, z] @ first

    columns, weights, residuals = rows_of(sample.blocks.whole("Instrumental variables"))
    products, sums = (columns.T * weights) @ columns, residuals @ columns
    _, information = second_stage(products, sums)
    for part in of_regression(sample, rows_of, left_out):
        score, left = second_stage(
            products - (1 - KEPT) * part.information, sums - (1 - KEPT) * part.score
        )
        effects = None if part.effects is None else part.effects[:, : 1 + count]
        yield Contribution.dense(-score, information - left, effects)


def _solve(instruments: Instruments, weights: Array) -> tuple[Array, Array, Array] | None:
    """Return the point, the bread and the first stage, or None if they are not identified."""
    x, z = instruments.working(0), instruments.working(1)
    return solve_two_stages(x, z, instruments.outcome, weights)


def solve_two_stages(
    x: Array, z: Array, y: Array, weights: Array
) -> tuple[Array, Array, Array] | None:
    """As `_solve`, on arrays with independent columns."""
    first = least_squares(z, x, weights)
    fitted = z @ first
    kept, whitening, _ = independent_columns(fitted * np.sqrt(weights)[:, None], cut=1e-9)
    if len(kept) < x.shape[1]:
        return None
    return least_squares(fitted, y, weights), whitening @ whitening.T, first


def two_stage_least_squares(instruments: Instruments) -> TwoStageSquares:
    problem, weights = index_problem(instruments.sample, Linear()), instruments.block.row_weights
    check_size(problem)
    if (solution := _solve(instruments, weights)) is None:
        raise DataError(
            f"The instruments are unrelated to {listing(instruments.names)}, so the model is not "
            "identified."
        )
    point, bread, first = solution
    return TwoStageSquares(
        problem=replace(problem, bases=instruments.bases, omissions=instruments.omissions),
        point=point,
        bread=bread,
        method="2sls",
        ssr=weights @ (instruments.outcome - instruments.working(0) @ point) ** 2,
        instruments=instruments,
        first_stage=first,
    )
