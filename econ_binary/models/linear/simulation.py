"""A Monte Carlo of the linear probability model, in which the error term is known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from econ_binary.common import Array, progress
from econ_binary.errors import EconBinaryError, check_choice, check_count
from econ_binary.estimation.single_index import Ramp
from econ_binary.hints import naming_options
from econ_binary.numerics.distributions import critical_value
from econ_binary.numerics.families import Bernoulli, Response, outside_unit
from econ_binary.numerics.links import LOGIT, PROBIT
from econ_binary.report import numbers, style
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading
from econ_binary.report.labels import LabelDict, Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CELLS = 100_000_000  # of one design, and of the covariances of all samples

_TRUTHS: dict[str, tuple[Response, tuple[float, ...]]] = {
    "linear": (Ramp(), (0.5, 0.4)),
    "ramp": (Ramp(), (0.5, 0.8)),
    "logit": (Bernoulli(LOGIT), (0.0, 4.0)),
    "probit": (Bernoulli(PROBIT), (0.0, 2.5)),
}
_MEANINGS = {
    "target": "Target slope",
    "average_effect": "True average effect",
    "estimate": "Mean OLS slope",
    "bias": "Bias of OLS",
    "bias_mc_error": "Monte Carlo error of the bias",
    "cov_u_x": "Cov(u, x), true error",
    "cov_mc_error": "Monte Carlo error of Cov(u, x)",
    "coverage_classical": "Coverage of classical 95% intervals",
    "coverage_robust": "Coverage of robust 95% intervals",
}


class Simulation(Displayed):
    """What ``simulate_lpm`` found. ``estimates`` holds the OLS slopes of every sample."""

    estimates: pd.DataFrame
    _table: pd.DataFrame
    _title: str
    _note: str

    def __init__(self, table: pd.DataFrame, estimates: pd.DataFrame, title: str, note: str) -> None:
        self._set(_table=table, estimates=estimates, _title=title, _note=note)

    def tidy(self) -> pd.DataFrame:
        """Return a row per slope, with ``target``, ``bias``, ``cov_u_x`` and the two coverages."""
        return self._table.rename_axis("term").reset_index()

    def plot(self, *, labels: LabelDict | None = None, ax: Axes | None = None) -> Axes:
        """Draw the first slope's estimates against its target."""
        ax = style.axes(ax, "OLS slope of x1", "Samples", self._title)
        first = self._table.iloc[0]
        ax.hist(self.estimates["x1"], bins=30, color=style.colour(0), alpha=0.5)
        ax.axvline(first["target"], label="Target slope", **style.line_style(1))
        ax.axvline(first["average_effect"], label="True average effect", **style.line_style(2))
        style.legend(ax)
        style.relabel(Labels(labels), ax)
        return ax

    def _document(self) -> list[Element]:
        return [
            Heading(self._title),
            numbers.labelled_grid(self._table.rename(columns=_MEANINGS).T),
            self._note,
        ]


@naming_options
def simulate_lpm(
    truth: str = "linear",
    *,
    beta: Sequence[float] | None = None,
    n: int = 1000,
    reps: int = 1000,
    seed: int = 0,
    x: str = "uniform",
) -> Simulation:
    """Fit OLS to many samples from a known model, and report Cov(u, x), bias and coverage.

    The target slope is β under a linear or ramp truth. Under logit or probit, where β is not on
    the probability's scale, it is the average marginal effect. The error is u = y − x'·target.

    Parameters
    ----------
    truth : {"linear", "ramp", "logit", "probit"}
    beta : sequence of float, optional
        The intercept, then a slope for each regressor.
    n, reps, seed : int
    x : {"uniform", "normal"}
        The regressors are independent: uniform on [−1, 1], or standard normal.

    Examples
    --------
    >>> found = eb.simulate_lpm("ramp", n=500, reps=100).tidy()
    >>> bool(found.cov_u_x[0] < 0 and found.bias[0] < 0)
    True
    """
    check_choice("truth", truth, _TRUTHS)
    check_choice("x", x, ["uniform", "normal"])
    response, default = _TRUTHS[truth]
    coefficients = np.asarray(default if beta is None else beta, dtype=float)
    if coefficients.ndim != 1 or len(coefficients) < 2 or not np.isfinite(coefficients).all():
        raise EconBinaryError("beta takes an intercept and at least one slope, such as (0.5, 0.4).")
    check_count("n", n, len(coefficients) + 2, most=MOST_CELLS // len(coefficients))
    check_count("reps", reps, 2, most=MOST_CELLS // len(coefficients) ** 2)
    check_count("seed", seed, 0)
    if truth == "linear" and (
        x == "normal" or abs(coefficients[0] - 0.5) + np.abs(coefficients[1:]).sum() > 0.5 + 1e-12
    ):
        raise EconBinaryError(
            "A linear truth needs x'β inside [0, 1] for every x in [−1, 1]. Use smaller slopes and "
            "x='uniform', or truth='ramp' to see what happens when it is not."
        )
    random = np.random.default_rng(seed)
    shape = (n, len(coefficients) - 1)
    samples, densities, outside = [], [], []
    for _ in progress(range(reps), "Simulation"):
        design = np.column_stack(
            [
                np.ones(n),
                random.uniform(-1, 1, shape) if x == "uniform" else random.normal(size=shape),
            ]
        )
        index = design @ coefficients
        samples.append(
            _one_sample(design, 1.0 * (random.random(n) < response.probabilities([index])[0]))
        )
        densities.append(response.gradient([index]).mean())
        outside.append(outside_unit(index).mean())
    slopes, classical, robust, *spreads = np.transpose(samples, (1, 0, 2))
    effect = np.mean(densities) * coefficients[1:]
    target = coefficients[1:] if isinstance(response, Ramp) else effect
    # Cov(y − x'b, x) = Var(x)(OLS − b) in every sample, since OLS residuals are orthogonal to x.
    covariances = np.einsum("jrk,rj->rk", spreads, slopes - target)
    critical = critical_value(0.05, n - len(coefficients))
    columns = [
        target,
        effect,
        slopes.mean(axis=0),
        slopes.mean(axis=0) - target,
        slopes.std(axis=0, ddof=1) / np.sqrt(reps),
    ]
    columns += [covariances.mean(axis=0), covariances.std(axis=0, ddof=1) / np.sqrt(reps)]
    columns += [
        (np.abs(slopes - target) <= critical * std_errors).mean(axis=0)
        for std_errors in (classical, robust)
    ]
    terms = [f"x{j}" for j in range(1, len(coefficients))]
    note = (
        "The target is β. The index is outside [0, 1] in "
        f"{numbers.percent(float(np.mean(outside)))} of rows."
        if isinstance(response, Ramp)
        else "The target is the average effect, since β is not on the scale of a probability."
    )
    title = f"OLS under a {truth} truth: {reps:,} samples of {n:,}"
    return Simulation(
        pd.DataFrame(dict(zip(_MEANINGS, columns, strict=True)), terms),
        pd.DataFrame(slopes, columns=terms),
        title,
        note,
    )


def _one_sample(x: Array, y: Array) -> Array:
    """Return the slopes, their classical and HC1 errors, and then the rows of Var(x)."""
    rows, width = x.shape
    bread = np.linalg.inv(x.T @ x)
    estimate = bread @ (y @ x)
    squares = (y - x @ estimate) ** 2 * rows / (rows - width)
    std_errors = np.sqrt(
        [bread.diagonal() * squares.mean(), (bread @ (x.T * squares) @ x @ bread).diagonal()]
    )
    return np.vstack([estimate, std_errors, np.cov(x.T, ddof=0)[1:]])[:, 1:]
