"""The wild cluster bootstrap test of the LPM, and the interval that inverts it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError, EconBinaryError, check_count, check_share, warn
from econ_binary.estimation.least_squares import LeastSquares
from econ_binary.hints import naming_options
from econ_binary.inference.hypothesis import HypothesisTest
from econ_binary.models.linear.wild_effects import CrossingEffects
from econ_binary.models.linear.wild_signs import ClusterSums, WildReplicates
from econ_binary.report import numbers
from econ_binary.report.document import Element, Heading
from econ_binary.sampling.design import SamplingDesign

if TYPE_CHECKING:
    from econ_binary.models.linear.result import LPMResult

MOST_REPS = 1_000_000


class WildTest(HypothesisTest):
    """A t test whose p-value comes from the wild cluster bootstrap.

    Attributes
    ----------
    estimate : float
        The coefficient, or the combination of coefficients, that is tested.
    statistic : float
        Its t statistic, with the ordinary clustered error.
    pvalue : float
        The share of replicates in which t is at least as far from zero.
    reps : int
    """

    estimate: float
    reps: int
    _label: str
    _replicates: WildReplicates

    def __init__(
        self,
        null: str,
        label: str,
        estimate: float,
        gap: float,
        factor: float,
        replicates: WildReplicates,
    ) -> None:
        self._set(
            name="Wild cluster bootstrap test",
            null=null,
            estimate=estimate,
            statistic=float(gap / replicates.scale / np.sqrt(factor)),
            df=1,
            df_denom=None,
            pvalue=replicates.pvalue(gap),
            reps=replicates.count,
            notes=_notes(replicates),
            _label=label,
            _replicates=replicates,
        )

    @property
    def _distribution(self) -> str:
        return "t"

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the least and the greatest value that the test does not reject.

        They are in the columns 0 and 1, and infinite where the clusters are too few to reject.
        """
        check_share("alpha", alpha)
        ends = [self.estimate - self._replicates.farthest_gap(alpha, side) for side in (1, -1)]
        return pd.DataFrame([ends], index=[self._label])

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return one row, with the estimate, the test and the interval."""
        low, high = self.conf_int(alpha).iloc[0]
        own = {"term": self._label, "estimate": self.estimate, "conf_low": low, "conf_high": high}
        return super().tidy().assign(**own)

    def _document(self) -> list[Element]:
        low, high = self.conf_int().iloc[0]
        return [
            Heading(self.name),
            f"Null hypothesis: {self.null}.",
            f"t = {self.statistic:.2f}, {numbers.p_phrase(self.pvalue)}",
            f"{self._label} = {self.estimate:.4g}, with the 95% interval [{low:.4g}, {high:.4g}]",
            *self.notes,
        ]


def _notes(replicates: WildReplicates) -> list[str]:
    if replicates.exhaustive:
        return [f"It uses all {replicates.count:,} patterns of signs, with the null imposed."]
    return [f"It uses {replicates.count:,} random patterns of signs, with the null imposed."]


@naming_options
def wild_test(self: LPMResult, hypothesis: str, *, reps: int = 9999, seed: int = 0) -> WildTest:
    """Test one linear hypothesis by the wild cluster bootstrap, which suits few clusters.

    Each replicate flips the sign of whole clusters' residuals from the fit under the null. If the
    G clusters have at most ``reps`` patterns of signs, all are used and ``seed`` has no effect.
    Absorbed effects are refitted too, so the test is that of the model with their dummies.

    Examples
    --------
    >>> clustered = eb.LPM(formula, mroz).fit(cluster="age")
    >>> clustered.wild_test("kidsge6").pvalue > 0.2
    True
    """
    check_count("reps", reps, 2, most=MOST_REPS)
    check_count("seed", seed, 0)
    equations, covariance, own = self._equations, self._covariance, self._fit.parameters
    if equations.method != "ols":
        raise EconBinaryError(
            f"wild_test() is for least squares without instruments, not {self._name}. Use "
            "wald_test()."
        )
    if covariance.survey:
        raise EconBinaryError(
            "wild_test() does not follow strata= or fpc=. Use wald_test(), or fit with cluster= "
            "alone."
        )
    if len(covariance.clusters) != 1:
        raise EconBinaryError(
            "wild_test() needs errors clustered by one column, as in fit(cluster='state')."
        )
    matrix, constants, null = self._restriction([hypothesis])
    if len(matrix) != 1 or not matrix.any():
        raise EconBinaryError(
            f"wild_test() takes one restriction, such as 'a' or 'a - b = 1', and not this: {null}. "
            "Test several at once with wald_test()."
        )
    design = covariance.design_of(self._sample)
    residuals, direction, loadings = _cluster_sums(equations, design, matrix[0] @ own.jacobian)
    usual = equations.ssr / equations.nobs * (matrix @ own.jacobian @ equations.bread)
    resting = covariance.lost and covariance.lost.marks(matrix @ own.jacobian).any()
    if resting or residuals.scores @ residuals.scores <= 1e-12 * np.vdot(
        usual, matrix @ own.jacobian
    ):
        raise DataError(
            "This estimate has no clustered error, and so no t statistic: it rests on a single "
            "cluster, or on rows that all have one outcome."
        )
    clusters = len(loadings)
    if clusters < 6:
        warn(
            f"With {clusters} clusters the p-value cannot fall below {2 / 2**clusters:g}, so the "
            "test never rejects at 5%. Use wald_test()."
        )
    estimate = float(matrix[0] @ own.values)
    return WildTest(
        null,
        _combination(matrix[0], own.labels),
        estimate,
        estimate - constants[0],
        equations.cluster_factor(design) * clusters / (clusters - 1),
        WildReplicates(residuals, direction, loadings, reps, seed),
    )


def _cluster_sums(
    equations: LeastSquares, design: SamplingDesign, tested: Array
) -> tuple[ClusterSums, ClusterSums, Array]:
    """Return the sums of the residuals and of z / z'z, and the loadings of z, where z = X·A·r."""
    part = design.sample.parts.whole("wild_test()")
    ((x, residuals),) = equations.scores()(part.block)
    (clusters,) = design.clusters
    codes, weights = clusters.codes(part), part.block.row_weights
    z = x.times(equations.bread @ tested)

    def sums(values: Array) -> ClusterSums:
        scores = np.bincount(codes, weights * z * values)
        projected = x.group_sums(weights * values, codes, clusters.count)
        return ClusterSums(scores, projected if x.at is None else projected.toarray())

    length = tested @ equations.bread @ tested
    of_residuals, own = sums(residuals), sums(z)
    loadings = own.projected @ equations.bread
    if crossing := design.sample.fixed_effects.crossing(design.sample, [clusters]):
        effects = CrossingEffects(part.block, crossing, codes, clusters.count)
        loadings = np.hstack([loadings, effects.loadings(z)])
        of_residuals = of_residuals.widened(effects.sums(residuals))
        own = own.widened(effects.sums(z))
    return of_residuals, ClusterSums(own.scores / length, own.projected / length), loadings


def _combination(row: Array, labels: list[str]) -> str:
    terms = [labels[j] if row[j] == 1 else f"{row[j]:g}*{labels[j]}" for j in np.flatnonzero(row)]
    return " + ".join(terms).replace("+ -1*", "- ").replace("+ -", "- ")
