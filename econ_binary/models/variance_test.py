"""A probit's score test against the heteroskedastic probit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from econ_binary.errors import DataError, listing
from econ_binary.estimation.equations import Equations
from econ_binary.formula.learning import build_sample
from econ_binary.formula.parse import read_formula
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.numerics.kernel import linear_indexes
from econ_binary.numerics.linalg import independent_columns
from econ_binary.numerics.links import PROBIT, scores_of_outcomes
from econ_binary.numerics.partitions import InMemory


def variance_score_test(equations: Equations, scale: str | None) -> HypothesisTest:
    """The score test of γ = 0 in Φ(x'β / exp(z'γ)), with the expected information."""
    sample = equations.sample
    part = sample.parts.whole("The test of constant variance")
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
    x = equations.problem.bases[0].apply(block.designs[0]).toarray()
    index = linear_indexes([block.designs[0]], equations.coefficients, block.offset)[0]
    beside_constant, _, _ = independent_columns(np.column_stack([np.ones(len(z)), z]))
    z = z[:, [j - 1 for j in beside_constant[1:]]]
    columns = np.hstack([x, z * index[:, None]])
    if_zero, if_one = scores_of_outcomes(PROBIT, index)
    kept, whitening, _ = independent_columns(
        columns * np.sqrt(block.weigh(-if_zero * if_one))[:, None]
    )
    if len(kept) == x.shape[1]:
        raise DataError(
            f"A variance that depends on {subject} cannot be told from the model's own terms, so "
            "there is nothing to test."
        )
    score = block.weigh(block.y * if_one + (1 - block.y) * if_zero) @ columns[:, kept] @ whitening
    null = f"the variance of the latent error does not depend on {subject}"
    return HypothesisTest(
        "Score test of constant variance", null, score @ score, len(kept) - x.shape[1]
    )
