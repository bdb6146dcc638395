"""Firth's penalised logit likelihood: ℓ(β) + ½ log det I(β)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from econ_binary.common import Array
from econ_binary.numerics.kernel import Evaluation, RowSum, linear_indexes
from econ_binary.numerics.links import LOGIT
from econ_binary.numerics.matrix import spans


@dataclass(frozen=True)
class Firth:
    """The penalty always has every column, also under a restriction, as in R's logistf."""

    likelihood: RowSum

    @property
    def metric(self) -> Array:
        return self.likelihood.metric

    def reweighted(self, weights: Array) -> Firth:
        return Firth(self.likelihood.reweighted(weights))

    def evaluate(self, point: Array, second: bool = True) -> Evaluation:
        value, gradient, information = self.likelihood.evaluate(point)
        assert information is not None
        try:
            root = np.linalg.cholesky(information)
        except np.linalg.LinAlgError:
            return Evaluation(-np.inf, gradient, information)
        block = self.likelihood.blocks.whole("FirthLogit")
        matrices = self.likelihood.kernel.matrices(block)
        x = matrices[0].toarray()
        index = linear_indexes(matrices, point, block.offset)[0]
        white = solve_triangular(root, x.T, lower=True, check_finite=False)
        variance, tilt = LOGIT.pdf(index), 1 - 2 * special.expit(index)
        weight = block.weigh(variance)
        leverage = weight * np.einsum("ji,ji->i", white, white)
        value += np.log(root.diagonal()).sum()
        gradient = gradient + (leverage * tilt / 2) @ x
        if not second:
            return Evaluation(value, gradient, None)
        information = information - (x.T * (leverage * (1 - 6 * variance) / 2)) @ x
        return Evaluation(
            value, gradient, information + _coupling(white, x.T * (weight * tilt)) / 2
        )


def _coupling(white: Array, moved: Array) -> Array:
    """Return M (H ∘ H) M' for H = white'white, by the cheaper of n²k and nk³ operations."""
    width, rows = white.shape
    out = np.zeros((width, width))
    if rows < width**2:
        for run in spans(rows, 512):
            out += moved[:, run] @ (white[:, run].T @ white) ** 2 @ moved.T
    else:
        for column in white:
            third_moments = (moved * column) @ white.T
            out += third_moments @ third_moments.T
    return out
