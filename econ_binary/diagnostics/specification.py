"""Tests of a model's own assumptions: its link, constant variance, parallel lines, and IIA."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, SeparationError, listing
from econ_binary.estimation.least_squares import added_columns_test, fitted_index, row_sum
from econ_binary.estimation.maximising import Search, maximise
from econ_binary.estimation.problem import Fit
from econ_binary.estimation.separation import Separated
from econ_binary.estimation.single_index import SingleIndex, index_problem, with_blocks
from econ_binary.formula.learning import build_sample
from econ_binary.formula.parse import read_formula
from econ_binary.inference.covariance import Covariance, score_variance
from econ_binary.inference.hypothesis import HypothesisTest, TestSet, wald
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import linear_indexes
from econ_binary.numerics.linalg import block_diagonal, independent_columns
from econ_binary.numerics.links import LOGIT, PROBIT
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.numerics.partitions import InMemory


def link_test(fit: Fit, family: SingleIndex, covariance: Covariance) -> HypothesisTest:
    coefficients = fit.coefficients

    def on_index(block: Block) -> Block:
        index = linear_indexes([block.designs[0]], coefficients, block.offset)[0]
        return Block((Matrix.of(np.vander(index, 3, increasing=True)),), block.y, block.weights)

    null = "the squared index adds nothing to the index, so the link and the terms are adequate"
    return added_columns_test(
        fit.sample, family, on_index, 1, covariance.for_auxiliary(), "Link test", null
    )


def variance_score_test(fit: Fit, scale: str | None) -> HypothesisTest:
    """The score test of γ = 0 in Φ(x'β / exp(z'γ)), with the expected information."""
    sample = fit.sample
    part = fit.sample.parts.whole("The test of constant variance")
    block = part.block
    if scale is None:
        z, subject = block.designs[0].toarray(), "the regressors"
    else:
        formula = read_formula(scale, sample.names, "scale=").with_intercept()
        spec = replace(sample.spec, formulas=(*sample.spec.formulas, formula))
        wider = build_sample(spec, InMemory(part.rows.frame), sample.names, sample.coder.outcomes)
        complete = wider.parts.whole("The test")
        used = np.isin(complete.rows.positions, part.rows.positions)
        if used.sum() < sample.rows_used:
            raise DataError(
                f"{listing(formula.columns)} is missing in rows that the model uses. Drop those "
                "rows and refit."
            )
        z = complete.block.designs[-1].toarray()[used]
        subject = listing(formula.columns, "")
    kernel = row_sum(fit.problem).kernel
    index = fitted_index(kernel, block, fit.point)
    x = kernel.matrices(block)[0].toarray()
    z = z[
        :,
        np.array(independent_columns(np.column_stack([np.ones(len(z)), z]))[0][1:], dtype=int) - 1,
    ]
    columns = np.hstack([x, z * index[:, None]])
    if_zero, if_one = (PROBIT._terms(np.full(len(index), y), index)[1] for y in (0, 1))
    kept, whitening, _ = independent_columns(
        columns * np.sqrt(block.weigh(-if_zero * if_one))[:, None]
    )
    if len(kept) == x.shape[1]:
        raise DataError(
            f"A variance that depends on {subject} cannot be told from the model's own terms, so "
            "there is nothing to test."
        )
    score = block.weigh(np.where(block.y, if_one, if_zero)) @ columns[:, kept] @ whitening
    null = f"the variance of the latent error does not depend on {subject}"
    return HypothesisTest(
        "Score test of constant variance", null, score @ score, len(kept) - x.shape[1]
    )


def _above(cut: int, block: Block) -> Block:
    return replace(block, y=(block.y > cut).view(np.int8))


def brant_test(fit: Fit, covariance: Covariance) -> TestSet:
    """Fit a logit at each cut of the outcome, and test that their slopes are equal."""
    sample, labels = fit.sample, fit.sample.labels
    if len(labels) < 3:
        raise EconBinaryError(
            "With two classes there is one cutpoint, so there are no parallel lines to test."
        )
    fits = []
    for cut, label in enumerate(labels[:-1]):
        try:
            fits.append(
                maximise(
                    index_problem(
                        with_blocks(sample, functools.partial(_above, cut)), Bernoulli(LOGIT)
                    ),
                    Search(),
                )
            )
        except Separated as found:
            raise SeparationError(
                f"Brant's test needs a logit for {sample.outcome.name} above {label}, but "
                f"{listing(found.variables)} predicts that perfectly in {found.rows:,} rows. "
                "Merge sparse classes or levels.",
                found.variables,
                found.rows,
            ) from None
    kernel = row_sum(fits[0].problem).kernel
    points = [f.point for f in fits]
    layout = fits[0].layout

    def model_variance(block: Block) -> Array:
        x = kernel.matrices(block)[0]
        above = [LOGIT.cdf(fitted_index(kernel, block, point)) for point in points]
        cuts = range(len(points))
        return np.block(
            [
                [x.cross(x, block.weigh(above[max(a, b)] - above[a] * above[b])) for b in cuts]
                for a in cuts
            ]
        )

    def scores(block: Block, _: Array) -> list[tuple[Matrix, Array]]:
        return [kernel.scores(_above(cut, block), point)[0] for cut, point in enumerate(points)]

    if covariance.classical:
        meat = sample.blocks.reduce(model_variance)
    else:
        meat = score_variance(replace(fit, problem=replace(fit.problem, scores=scores)), covariance)
    bread = block_diagonal([f.bread for f in fits])
    joint = replace(covariance, matrix=bread @ meat @ bread)
    against_first = np.column_stack([-np.ones(len(fits) - 1), np.eye(len(fits) - 1)])

    def equal_slopes(rows: list[int], subject: str) -> HypothesisTest:
        loading = np.kron(against_first, layout.transform[rows])
        return wald(
            f"{subject} the same at every cutpoint (parallel lines)",
            loading @ np.concatenate(points),
            loading,
            joint,
            "Brant test",
        )

    tests = {"overall": equal_slopes(layout.shown[1:], "the slopes are")}
    for name in sample.spec.regressors():
        if rows := [j for j in layout.shown if name in layout.parameters[j].variables]:
            tests[name if name != "overall" else "`overall`"] = equal_slopes(
                rows, f"the coefficients of {name} are"
            )
    return TestSet(
        "Brant test",
        tests,
        ["A small p-value speaks against the ordered logit. MNLogit does not need parallel lines."],
    )


def hausman_mcfadden(full: Fit, restricted: Fit, dropped: list[Any]) -> HypothesisTest:
    """Compare the coefficients that both fits have: d'(V_restricted − V_full)⁻¹d."""
    # Without the alternative some columns may be collinear, and the rest then mean something else.
    rows = {parameter.label: i for i, parameter in enumerate(full.layout.parameters)}
    shared = [rows[parameter.label] for parameter in restricted.layout.parameters]
    own = restricted.layout.transform[restricted.layout.shown]
    theirs = restricted.layout.as_estimated(full.layout.transform[shared])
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
