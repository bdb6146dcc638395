"""Each model's likelihood as a textbook writes it, with derivatives by complex steps.

Nothing here uses the package's numbers. A point `b` has ρ as atanh ρ, and σ as log σ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
from reference.outside import SAMPLE, WEIGHTS, written_out
from scipy import optimize
from scipy.special import ndtr
from statsmodels.tools.numdiff import approx_fprime, approx_fprime_cs

import econ_binary as eb

NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)


def logistic(index):
    return 1 / (1 + np.exp(-index))


def cloglog(index):
    return 1 - np.exp(-np.exp(index))


def binary(cdf, b, r):
    p = cdf(b[0] + b[1] * r.x + b[2] * r.d)
    return np.array([1 - p, p])


def heteroskedastic(b, r):
    return binary(lambda index: ndtr(index / np.exp(b[3] * r.z)), b, r)


def ordered(cdf, b, r):
    low, high = (cdf(cut - b[0] * r.x - b[1] * r.d) for cut in b[2:])
    return np.array([low, high - low, 1 - high])


def multinomial(b, r):
    odds = np.exp([0 * r.x, b[0] + b[1] * r.x + b[2] * r.d, b[3] + b[4] * r.x + b[5] * r.d])
    return odds / odds.sum(axis=0)


def conditional(b, r):
    own = np.array([0 * r.x, b[1] + b[2] * r.x, b[3] + b[4] * r.x])
    odds = np.exp(own + b[0] * np.array([r.price0, r.price1, r.price2]))
    return odds / odds.sum(axis=0)


def instrumented(b, r):
    rho, sigma = np.tanh(b[7]), np.exp(b[8])
    v = (r.x - b[3] - b[4] * r.d - b[5] * r.i1 - b[6] * r.i2) / sigma
    given_v = binary(lambda index: ndtr((index + rho * v) / np.sqrt(1 - rho**2)), b, r)
    return given_v * np.exp(-(v**2) / 2) / (sigma * np.sqrt(2 * np.pi))


def bivariate_cdf(h, k, rho):
    """Plackett's identity: the derivative of Φ₂ in ρ is the density."""
    t = rho * (NODES[:, None] + 1) / 2
    density = np.exp((2 * t * h * k - h**2 - k**2) / (2 - 2 * t**2)) / np.sqrt(1 - t**2)
    return ndtr(h) * ndtr(k) + rho * (NODE_WEIGHTS @ density) / (4 * np.pi)


def bivariate_indexes(b, r):
    return np.array([b[0] + b[1] * r.x + b[2] * r.d, b[3] + b[4] * r.i3])


def bivariate(b, r):
    h, k = bivariate_indexes(b, r)
    both = bivariate_cdf(h, k, np.tanh(b[5]))
    return np.array([1 - ndtr(h) - ndtr(k) + both, ndtr(k) - both, ndtr(h) - both, both])


def conditional_logit(data, **options):
    long = eb.wide_to_long(data.reset_index(drop=True), "level", {"price": "price{}"})
    return eb.ConditionalLogit(
        "level ~ price", long, case="case", alternative="alternative", case_vars="~ x", **options
    )


@dataclass(frozen=True)
class Textbook:
    build: Callable  # the package's model, from a frame and weights
    cells: Callable  # (b, rows) -> the likelihood of each class, as classes × rows
    outcome: str
    size: int
    slopes: list[int]  # what the null model sets to zero
    of_x: list[int]  # the coefficients of x
    predicts: Callable | None = None  # what effects are on, where that is not `cells`
    rho: int | None = None
    sigma: int | None = None
    start: list[float] | None = None

    def reported(self, b):
        b = np.array(b)
        for position, back in ((self.rho, np.tanh), (self.sigma, np.exp)):
            if position is not None:
                b[position] = back(b[position])
        return b


def one_index(model, cdf):
    cells = partial(binary, cdf)
    return Textbook(
        partial(model, "y ~ x + d"), cells, "y", 3, [1, 2], [1], lambda b, r: cells(b, r)[1:]
    )


def with_cutpoints(model, cdf):
    build = partial(model, "level ~ x + d")
    return Textbook(build, partial(ordered, cdf), "level", 4, [0, 1], [0], start=[0, 0, -1, 1])


MODELS = {
    "Logit": one_index(eb.Logit, logistic),
    "Probit": one_index(eb.Probit, ndtr),
    "CLogLog": one_index(eb.CLogLog, cloglog),
    "OrderedLogit": with_cutpoints(eb.OrderedLogit, logistic),
    "OrderedProbit": with_cutpoints(eb.OrderedProbit, ndtr),
    "MNLogit": Textbook(
        partial(eb.MNLogit, "level ~ x + d"), multinomial, "level", 6, [1, 2, 4, 5], [1, 4]
    ),
    "ConditionalLogit": Textbook(conditional_logit, conditional, "level", 5, [0, 2, 4], [2, 4]),
    "HetProbit": Textbook(
        partial(eb.HetProbit, "y ~ x + d", scale="~ z"),
        heteroskedastic,
        "y",
        size=4,
        slopes=[1, 2, 3],
        of_x=[1],
        predicts=lambda b, r: heteroskedastic(b, r)[1:],
    ),
    "IVProbit": Textbook(
        partial(eb.IVProbit, "y ~ x + d", endogenous="x", instruments="~ i1 + i2"),
        instrumented,
        "y",
        size=9,
        slopes=[1, 2],
        of_x=[1],
        predicts=lambda b, r: binary(ndtr, b, r)[1:],
        rho=7,
        sigma=8,
    ),
    "BiProbit": Textbook(
        partial(eb.BiProbit, "y ~ x + d", "y2 ~ i3"),
        bivariate,
        "pair",
        size=6,
        slopes=[1, 2, 4],
        of_x=[1],
        predicts=lambda b, r: ndtr(bivariate_indexes(b, r)),
        rho=5,
    ),
}


def jacobian(function, b):
    return approx_fprime_cs(np.asarray(b, float), function).reshape(-1, len(b))


class Solved:
    """A textbook model on the written-out sample, at its maximum `b`."""

    def __init__(self, model, weighting):
        self.model, self.frame = model, written_out(weighting).eval("pair = 2 * y + y2")
        self.rows = SimpleNamespace(**{name: x.to_numpy() for name, x in self.frame.items()})
        self.w, self.n = self.rows.w, len(self.frame)
        self.y = getattr(self.rows, model.outcome)
        self.b = self.maximum()
        self.scores = jacobian(self.row_terms, self.b)
        self.bread = np.linalg.inv(self.information(self.b))
        self.robust = self.sandwich(self.scores.T @ self.scores) * self.n / (self.n - 1)
        self.default = self.robust if weighting == "survey" else self.bread

    def row_terms(self, b):
        return self.w * np.log(self.model.cells(b, self.rows)[self.y, np.arange(self.n)])

    def loglik(self, b):
        return self.row_terms(b).sum()

    def gradient(self, b):
        return jacobian(self.row_terms, b).sum(axis=0)

    def information(self, b):
        return -approx_fprime(b, self.gradient, centered=True)

    def expected_information(self, b):
        p = self.model.cells(b, self.rows)
        slopes = jacobian(lambda b: self.model.cells(b, self.rows).ravel(), b)
        return (slopes.T * (self.w / p).ravel()) @ slopes

    def sandwich(self, meat):
        return self.bread @ meat @ self.bread

    def maximum(self, held=(), at=0.0):
        """Return the best point with the positions `held` fixed at the value `at`."""
        b = np.array(self.model.start or np.zeros(self.model.size), float)
        b[list(held)] = at
        free = np.setdiff1d(np.arange(len(b)), held)

        def placed(values):
            b[free] = values
            return b.copy()

        def slope(values):
            return -self.gradient(placed(values))[free] / self.n

        with np.errstate(all="ignore"):
            near = optimize.minimize(lambda v: -self.loglik(placed(v)) / self.n, b[free], jac=slope)
        return placed(optimize.root(slope, near.x, tol=1e-11).x)

    def delta(self, function, covariance=None):
        """Return a function of the point, and its covariance."""
        slopes = jacobian(function, self.b)
        matrix = self.default if covariance is None else covariance
        return function(self.b), slopes @ matrix @ slopes.T


@cache
def solved(name, weighting):
    return Solved(MODELS[name], weighting)


@cache
def fitted(name, weighting):
    return MODELS[name].build(SAMPLE, **WEIGHTS[weighting]).fit()
