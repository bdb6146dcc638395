"""Whether a cohort's share moves because its members change, and not their outcomes.

DiD compares cohorts, and has no effect for each unit. So in a panel that people enter and leave,
it takes the difference between those who come and those who go for a change over time.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.inference.quantities import Quantities
from econ_binary.models.treatment.cells import CellModel, Timing
from econ_binary.numerics.distributions import two_sided
from econ_binary.numerics.matrix import Matrix
from econ_binary.sampling.design import SamplingDesign

# A fit is refused past both of a pair: the p-value of the shift, and its size in standard errors.
# A few clusters cannot give a tiny p-value, so a large shift needs less evidence.
LIMITS = ((0.001, 0.5), (0.02, 1.5))


def comparison_weights(timing: Timing, weights: Array) -> Array:
    """Return v such that Σ v·y is the linear effect on the treated, without covariates."""
    count, is_treated = timing.count, timing.is_treated
    sizes = np.bincount(timing.cells, weights, is_treated.size).reshape(is_treated.shape)
    treated, untreated = sizes * is_treated, sizes * ~is_treated
    # The untreated cells impute the treated ones, by an effect for each cohort and each period.
    products = np.block(
        [[np.diag(untreated.sum(axis=1)), untreated], [untreated.T, np.diag(untreated.sum(axis=0))]]
    )
    totals = np.append(treated.sum(axis=1), treated.sum(axis=0))
    effects = np.linalg.lstsq(products, totals, rcond=None)[0]
    by_cell = np.where(is_treated, 1, -effects[: count + 1, None] - effects[count + 1 :])
    return np.asarray(weights * by_cell.ravel()[timing.cells] / treated.sum())


def _imbalance(timing: Timing, weights: Array, clusters: Array) -> Array | None:
    """Return how much each row's unit counts with its own level, which a full panel cancels."""
    units = pd.factorize(clusters * (timing.count + 1) + timing.start)[0]
    one_period = np.zeros(units.max() + 1, dtype=int)
    one_period[units] = timing.now
    if (one_period[units] == timing.now).all():
        return None  # new clusters in each period are no panel
    net = np.bincount(units, comparison_weights(timing, weights))
    return (net / np.bincount(units, weights))[units] if np.abs(net).sum() > 1e-6 else None


def require_stable_cohorts(fit: CellModel, design: SamplingDesign, effect: Quantities) -> None:
    """Refuse if the units' levels are related to their imbalance, by a score test of that."""
    number, way = max(enumerate(design.clusters), key=lambda each: each[1].count)
    if len(design.clusters) > 1:
        design = design.one_way(number)
    imbalance = _imbalance(fit.timing, fit.weights, way.codes(design.sample.parts.whole("DiD")))
    if imbalance is None:
        return
    equations = fit.equations
    block = equations.sample.blocks.whole("DiD")
    [(x, scores)] = equations.scores()(block)
    explained = equations.bread @ x.sums(fit.curvatures * imbalance)
    added = imbalance - x.times(explained)
    information = fit.curvatures @ added**2
    if not information > 1e-9 * fit.curvatures @ imbalance**2:
        return
    total = block.weigh(scores) @ added
    variance = design.variance(lambda _: [(Matrix.of(added[:, None]), scores)]).item()
    shift = (effect.jacobian @ explained).item() * total / information
    with np.errstate(all="ignore"):
        p_value = two_sided(np.array([total / np.sqrt(variance)]), design.degrees_of_freedom)[0]
    std_error = np.nan_to_num(effect.std_errors.item())
    if any(p_value < level and abs(shift) > most * std_error for level, most in LIMITS):
        raise DataError(
            f"The cohorts' members change over time: the clusters of `{way.name}` that enter, "
            "leave or grow differ in their outcomes from the others. If that difference lasts, DiD "
            f"takes it for an effect, and it adds about {shift:.2g} to the estimate, which is "
            f"{effect.values.item():.3g}. Then keep the clusters that have the same rows and "
            f"weights in every `{fit.timing.time}`. But that is wrong if they leave because of a "
            "passing outcome, or if your weights already allow for who leaves. In those cases "
            "fit(cluster=, cov_type='cluster') gives the estimate as it is."
        )
