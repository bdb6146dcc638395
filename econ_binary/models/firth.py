"""Firth's penalised logit likelihood: ℓ(β) + ½ log det I(β)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from econ_binary.common import Array
from econ_binary.errors import DataError, listing
from econ_binary.estimation.least_squares import row_sum
from econ_binary.estimation.maximising import OptimizerOptions
from econ_binary.estimation.problem import Fit, Problem
from econ_binary.estimation.single_index import index_problem
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.models.base import LikelihoodModel
from econ_binary.models.binary import BinaryResult
from econ_binary.numerics.families import Bernoulli
from econ_binary.numerics.kernel import Evaluation, RowSum, linear_indexes
from econ_binary.numerics.linalg import invert_definite
from econ_binary.numerics.links import LOGIT
from econ_binary.numerics.matrix import spans
from econ_binary.results.base import FactList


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


class FirthResult(BinaryResult):
    """The result of ``FirthLogit``. LR tests and profile intervals use the penalised likelihood."""

    def _unpenalised(self, point: Array) -> float:
        objective = self._fit.problem.objective
        assert isinstance(objective, Firth)
        return float(objective.likelihood.evaluate(point, second=False).value)

    @cached_property
    def llf(self) -> float:
        """The log-likelihood at the estimate, without the penalty."""
        return self._unpenalised(self._fit.point)

    @property
    def llnull(self) -> float:
        """The log-likelihood, without the penalty, at the penalised fit with no slopes."""
        return self._unpenalised(self._null[0])

    @property
    def llf_penalized(self) -> float:
        """The maximum of ℓ(β) + ½ log det I(β)."""
        parameter_map = self._fit.parameter_map
        return float(
            self._fit.value - np.linalg.slogdet(parameter_map.transform[parameter_map.shown])[1]
        )

    def _overall_test(self) -> tuple[str, HypothesisTest]:
        name, test = super()._overall_test()
        return name.replace("LR", "Penalised LR"), test

    def _fit_facts(self) -> FactList:
        return [*super()._fit_facts(), ("With the penalty", f"{self.llf_penalized:,.3f}")]

    @cached_property
    def _cautions(self) -> list[str]:
        jacobian = self._estimates._jacobian
        classical = np.sqrt(np.einsum("ij,ij->i", jacobian @ self._fit.bread, jacobian))
        if self._covariance.classical or not len(
            small := self.bse.index[self.bse < 0.7 * classical]
        ):
            return []
        return [
            f"The error of {listing(small)} is far below the classical one. Near separation, "
            "robust and bootstrap errors are much too small."
        ]

    def _notes(self) -> list[str]:
        advice = (
            "Near separation, prefer conf_int(method='profile') and lr_test() to these Wald "
            "figures."
        )
        return super()._notes() + [advice] * self._covariance.classical


class FirthLogit(LikelihoodModel[FirthResult]):
    """Firth's logit maximises ℓ(β) + ½ log det I(β), and so is finite even under separation.

    Its standard errors are from I(β)⁻¹. The options are those of every `Model`.

    Examples
    --------
    >>> firth = eb.FirthLogit("inlf ~ educ + I(kidslt6 == 3)", mroz).fit()
    >>> bool(firth.conf_int(method="profile").abs().max().max() < 10)
    True
    """

    _result = FirthResult
    _link = LOGIT

    @property
    def _likelihood(self) -> None:
        """Two designs have different penalties."""

    def _problem(self) -> Problem:
        self._sample.blocks.whole("FirthLogit")
        problem = index_problem(self._sample, Bernoulli(LOGIT))
        return replace(problem, objective=Firth(row_sum(problem)), separation=None)

    def _estimate(self, options: OptimizerOptions, on_separation: str) -> Fit:
        fit = super()._estimate(options, on_separation)
        assert fit.problem.expected is not None
        information = fit.problem.expected.evaluate(fit.point).information
        if information is None or (bread := invert_definite(information)) is None:
            raise DataError(
                "The information matrix is singular at Firth's estimate. Use fewer terms."
            )
        return replace(fit, bread=bread, classical=bread)
