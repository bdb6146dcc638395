"""Projections on absorbed factors, against the dummies written out."""

import numpy as np
import pytest
from scipy.optimize import linprog

from econ_binary.errors import ConvergenceError
from econ_binary.fixed_effects import projection
from econ_binary.fixed_effects.absorbed import prune, singleton_levels
from econ_binary.fixed_effects.projection import Projection, find_structure, find_within
from econ_binary.numerics.matrix import Dummies
from econ_binary.numerics.partitions import InMemory


def dummies_of(*codes):
    return Dummies(tuple(map(np.asarray, codes)), tuple(int(np.max(c)) + 1 for c in codes))


def written_out(dummies):
    return np.hstack(
        [np.eye(size)[c] for c, size in zip(dummies.codes, dummies.sizes, strict=True)]
    )


def designs():
    random = np.random.default_rng(1)
    person, year = np.repeat(np.arange(80), 6), np.tile(np.arange(6), 80)
    firm = (person + random.integers(0, 2, 480)) % 70
    region, trade = person % 5, random.integers(0, 4, 480)
    age = year + person % 9
    return {
        "one": dummies_of(person),
        "balanced": dummies_of(year, person),
        "chain": dummies_of(person, firm),
        "islands": dummies_of(person, person // 20 * 6 + year),
        "nested": dummies_of(region, person, year),
        "unused levels": dummies_of(2 * person, 3 * year),
        "three": dummies_of(person, firm, year),
        "age, period and cohort": dummies_of(person, year, age),
        "shared years": dummies_of(person, region * 6 + year, trade * 6 + year),
        "sparse": dummies_of(*random.integers(0, 150, (4, 480))),
        "trade": dummies_of(person, person // 8 * 6 + year, person % 8 * 6 + year),
    }


@pytest.mark.parametrize("solver", ["factorised", "iterative"])
@pytest.mark.parametrize("name", designs())
def test_projection_and_rank_are_those_of_the_dummies(name, solver, monkeypatch):
    if solver == "iterative":
        monkeypatch.setattr(projection, "MOST_FACTORISING", 0)
    dummies, random = designs()[name], np.random.default_rng(2)
    full = written_out(dummies)
    weights, values = random.lognormal(size=480), random.normal(size=(480, 3))
    tables = dummies.tables(weights)
    structure = find_structure(tables)
    assert structure.rank == np.linalg.matrix_rank(full)
    effects = Projection(structure, tables).solve(dummies.sums(values, weights))
    root = np.sqrt(weights)[:, None]
    expected = values - full @ np.linalg.lstsq(full * root, values * root, rcond=None)[0]
    np.testing.assert_allclose(dummies.removed(values, effects), expected, atol=1e-8)


@pytest.mark.parametrize("name", designs())
def test_the_probe_marks_the_combinations_that_the_rows_determine(name):
    dummies, random = designs()[name], np.random.default_rng(3)
    probe = find_structure(dummies.tables()).probe
    mixed = dummies_of(*(np.append(random.choice(c, 60), c[-3:]) for c in dummies.codes))
    mixed = Dummies(mixed.codes, dummies.sizes)
    full, new = written_out(dummies), written_out(mixed)
    outside = new - new @ np.linalg.pinv(full) @ full
    expected = np.abs(outside).max(axis=1) < 1e-8
    np.testing.assert_array_equal(np.abs(mixed.times(probe)) < 1e-7, expected)


def test_the_tables_of_partitions_add_up():
    dummies = designs()["three"]
    values = np.random.default_rng(4).normal(size=480)
    tables = dummies.take(slice(200)).tables() + dummies.take(slice(200, None)).tables()
    effects = Projection(find_structure(tables), tables).solve(dummies.sums(values))
    assert np.abs(dummies.sums(dummies.removed(values, effects))).max() < 1e-9


def test_a_long_chain_with_years_is_solved_after_the_table_is_formed():
    person, year = np.repeat(np.arange(9000), 12), np.tile(np.arange(12), 9000)
    random = np.random.default_rng(5)
    dummies = dummies_of(person, person // 6 + (year > random.integers(0, 11, 9000)[person]), year)
    exact = dummies.times(random.normal(size=sum(dummies.sizes)))
    tables = dummies.tables()
    projection = Projection(find_structure(tables), tables)
    left = dummies.removed(exact, projection.solve(dummies.sums(exact)))
    assert projection.hard
    assert np.abs(left).max() < 1e-9


def test_a_solver_that_has_not_converged_raises(monkeypatch):
    monkeypatch.setattr(projection, "MOST_FACTORISING", 0)
    monkeypatch.setattr(projection, "MOST_STEPS", 3)
    dummies = designs()["chain"]
    tables = dummies.tables()
    with pytest.raises(ConvergenceError, match="did not converge"):
        Projection(find_structure(tables), tables).solve(dummies.sums(np.arange(480.0) ** 2))


def test_columns_that_the_effects_determine_are_omitted_and_faint_ones_kept():
    dummies, random = designs()["chain"], np.random.default_rng(6)
    absorbed = dummies.times(random.normal(size=sum(dummies.sizes)))
    x, faint = random.normal(size=(2, 480))
    columns = np.column_stack([absorbed, x, x + 1e4 * absorbed, 1e3 * absorbed + 1e-4 * faint])
    tables = dummies.tables()
    projection = Projection(find_structure(tables), tables)
    within = find_within(InMemory((columns, dummies, None)), projection)
    assert within.basis.omitted == [0, 2]
    working = within.working(columns, dummies)
    np.testing.assert_allclose(working.T @ working / 480, np.eye(2), atol=1e-7)


def test_singletons_are_dropped_repeatedly_and_a_repeated_row_is_none():
    dummies = dummies_of([0, 0, 1, 1, 2, 2, 3, 3, 4], [0, 1, 0, 1, 1, 2, 2, 3, 3])
    marked = singleton_levels(InMemory((dummies, None)))
    assert dummies.touches(marked).tolist() == [False] * 4 + [True] * 5
    counts = np.array([1.0] * 8 + [2.0])
    assert not singleton_levels(InMemory((dummies, counts))).any()


@pytest.mark.parametrize("seed", range(10))
def test_pruning_finds_the_rows_that_a_linear_program_finds(seed):
    random = np.random.default_rng(seed)
    person = np.repeat(np.arange(40), 4)
    dummies = dummies_of(person, person // 2 + random.integers(0, 2, 160))
    y = random.integers(0, 2, 160)
    signed = written_out(dummies) * (2 * y - 1)[:, None]
    width = signed.shape[1]
    program = linprog(
        np.append(np.zeros(width), -np.ones(160)),
        A_ub=np.hstack([-signed, np.eye(160)]),
        b_ub=np.zeros(160),
        bounds=[(None, None)] * width + [(0, 1)] * 160,
    )
    pruning = prune(dummies, y)
    np.testing.assert_array_equal(pruning.kept, program.x[width:] < 0.5)
    margins = signed @ pruning.direction
    assert (margins[~pruning.kept] >= 1).all()
    assert not margins[pruning.kept].any()


@pytest.mark.parametrize("in_order", [True, False])
def test_sums_over_several_runs_are_those_of_all_rows(in_order, monkeypatch):
    monkeypatch.setattr("econ_binary.numerics.matrix.SUMMED_ROWS", 7)
    random = np.random.default_rng(0)
    codes, x, weights = (
        random.integers(30, size=200),
        random.normal(size=(200, 2)),
        random.random(200),
    )
    codes = np.sort(codes) if in_order else codes
    dummies, written = Dummies((codes,), (31,)), np.eye(31)[codes]
    np.testing.assert_allclose(dummies.sums(x, weights), written.T * weights @ x, atol=1e-12)
    np.testing.assert_allclose(dummies.sums(None), written.sum(axis=0))
