"""Links between the index and the probability, with derivatives that are exact in the tails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from econ_binary.common import Array
from econ_binary.errors import EconBinaryError, check_choice

Curve = Callable[[Array], Array]
Terms = tuple[Array, Array, Array]  # log F, its slope, and minus its second derivative
ROOT_TWO_PI = np.sqrt(2 * np.pi)


class Link:
    """A distribution function F that turns an index into a probability: P = F(x'β).

    Parameters
    ----------
    name : str
        Shown in summaries.
    cdf, pdf : callable
        F and its density, on arrays.
    pdf_slope : callable, optional
        The density's derivative; central differences stand in for it by default.
    sf : callable, optional
        1 − F. Give it where the right tail matters: the default subtracts.
    variance : float, optional
        The distribution's variance, for McKelvey and Zavoina's R².

    Examples
    --------
    >>> from scipy import stats
    >>> t5 = stats.t(5)
    >>> robit = eb.Link("robit", cdf=t5.cdf, pdf=t5.pdf, sf=t5.sf)
    >>> eb.Binary("inlf ~ educ", mroz, link=robit).fit().converged
    True
    """

    def __init__(
        self,
        name: str,
        cdf: Curve,
        pdf: Curve,
        *,
        pdf_slope: Curve | None = None,
        sf: Curve | None = None,
        variance: float | None = None,
    ) -> None:
        self.name = name
        self.cdf = cdf
        self.pdf = pdf
        self.variance = variance
        self.pdf_slope = pdf_slope or self._numerical_slope
        self.sf = sf or self._complement

    def __repr__(self) -> str:
        return f"Link({self.name!r})"

    def _numerical_slope(self, z: Array) -> Array:
        return np.asarray((self.pdf(z + 1e-5) - self.pdf(z - 1e-5)) / 2e-5)

    def _complement(self, z: Array) -> Array:
        return 1 - self.cdf(z)

    def _terms(self, y: Array, index: Array) -> Terms:
        """Return a row's log-likelihood, score and curvature in the index."""
        sign = 2.0 * y - 1
        probability = np.where(y == 1, self.cdf(index), self.sf(index))
        score = sign * self.pdf(index) / probability
        return np.log(probability), score, score**2 - sign * self.pdf_slope(index) / probability

    def _check(self) -> None:
        grid = np.array([-2.1, -0.9, -0.3, 0.2, 0.7, 1.6])
        cdf, pdf = self.cdf(grid), self.pdf(grid)
        slope = (self.cdf(grid + 1e-5) - self.cdf(grid - 1e-5)) / 2e-5
        for holds, fault in (
            (np.all((cdf >= 0) & (cdf <= 1) & (pdf >= 0)), "cdf must rise within [0, 1]"),
            (np.allclose(pdf, slope, atol=1e-6), "pdf is not the derivative of cdf"),
            (np.allclose(self.sf(grid), 1 - cdf), "sf is not 1 - cdf"),
            (
                np.allclose(self.pdf_slope(grid), self._numerical_slope(grid), atol=1e-6),
                "pdf_slope is not the derivative of pdf",
            ),
        ):
            if not holds:
                raise EconBinaryError(f"The link `{self.name}` is not valid: {fault}.")


class _Exact(Link):
    """A built-in link, whose log F is written out for each tail."""

    def __init__(
        self,
        name: str,
        lower: Callable[[Array], Terms],
        upper: Callable[[Array], Terms],
        **curves: Any,
    ) -> None:
        super().__init__(name, **curves)
        self.lower, self.upper = lower, upper  # terms of log F(z), and of log(1 − F(−z))

    def _terms(self, y: Array, index: Array) -> Terms:
        sign = 2.0 * y - 1
        z = sign * index
        if self.lower is self.upper:
            value, slope, curvature = self.lower(z)
        else:
            value, slope, curvature = np.where(y == 1, self.lower(z), self.upper(z))
        slope *= sign
        return value, slope, curvature

    def __reduce__(self) -> str:
        """Pickle as the module's constant, since results recognise a built-in link by identity."""
        return self.name.upper()

    def _check(self) -> None:
        """Skip the check that a user's link gets. The tests cover the built-in ones."""


def log_logistic(z: Array) -> Terms:
    held = np.maximum(z, -700.0)  # exp would overflow; beyond it log F is z to the last digit
    odds_against = np.exp(-held)
    total = 1 + odds_against
    probability = 1 / total
    slope = odds_against * probability
    # As exact as log1p and twice as fast: the last term is what the sum rounded away.
    value = (z - held) - np.log(total) + (total - 1 - odds_against) * probability
    return value, slope, slope * probability


def normal_pdf(z: Array) -> Array:
    return np.asarray(np.exp(-0.5 * z * z) / ROOT_TWO_PI)


def log_normal(z: Array) -> Terms:
    held = np.maximum(z, -5.0)
    cdf = special.ndtr(held)
    value, mills = np.log(cdf), normal_pdf(held) / cdf
    curvature = mills * (mills + z)
    far = np.abs(z) > 5
    if far.any():
        tail = z[far]
        # pdf / cdf is 0 / 0 far in the left tail; erfcx cancels the shared exponential.
        ratio = np.sqrt(2 / np.pi) / special.erfcx(-tail / np.sqrt(2))
        # There ratio + z cancels too, and Laplace's continued fraction gives it directly.
        x = np.maximum(-tail, 30)
        fraction = 1 / (x + 2 / (x + 3 / (x + 4 / (x + 5 / (x + 6 / (x + 7 / x))))))
        value[far], mills[far] = special.log_ndtr(tail), ratio
        curvature[far] = ratio * np.where(tail < -30, fraction, ratio + tail)
    return value, mills, curvature


def _exp(z: Array) -> Array:
    return np.asarray(np.exp(np.minimum(z, 700.0)))


def _log_gumbel_min(z: Array) -> Terms:
    t = _exp(z)
    slope = 1 / special.exprel(np.minimum(t, 800))
    small = np.minimum(t, 1.0)
    value = np.where(
        t < 1, z + np.log(special.exprel(-small)), np.log1p(-np.exp(-np.maximum(t, 1.0)))
    )
    # t + slope − 1 cancels for small t, where its series is exact.
    series = small / 2 + small**2 / 12 - small**4 / 720
    return value, slope, slope * np.where(t < 0.01, series, t + slope - 1)


def _log_gumbel_max(z: Array) -> Terms:
    t = _exp(-z)
    return -t, t.copy(), t


def _cauchy_cdf(z: Array) -> Array:
    return np.asarray(np.arctan2(1, -z) / np.pi)


def _cauchy_pdf(z: Array) -> Array:
    return np.asarray(1 / (np.pi * (1 + z * z)))


def _log_cauchy(z: Array) -> Terms:
    cdf = _cauchy_cdf(z)
    slope = _cauchy_pdf(z) / cdf
    value = np.where(z > 0, np.log1p(-_cauchy_cdf(-np.abs(z))), np.log(cdf))
    return value, slope, slope * (slope + 2 * z / (1 + z * z))


def _logistic_cdf(z: Array) -> Array:
    """This is SciPy's ``expit``, five times as fast."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(np.negative(z, dtype=float)))  # type: ignore[no-any-return]


def _logistic_pdf(z: Array) -> Array:
    tail = np.exp(-np.abs(z))
    return np.asarray(tail / (1 + tail) ** 2)


def _gumbel_pdf(z: Array) -> Array:
    return np.asarray(np.exp(z - _exp(z)))


LOGIT = _Exact(
    "logit",
    log_logistic,
    log_logistic,
    cdf=_logistic_cdf,
    sf=lambda z: _logistic_cdf(-z),
    pdf=_logistic_pdf,
    pdf_slope=lambda z: -_logistic_pdf(z) * np.tanh(z / 2),
    variance=np.pi**2 / 3,
)
PROBIT = _Exact(
    "probit",
    log_normal,
    log_normal,
    cdf=special.ndtr,
    sf=lambda z: special.ndtr(-z),
    pdf=normal_pdf,
    pdf_slope=lambda z: -z * normal_pdf(z),
    variance=1.0,
)
CLOGLOG = _Exact(
    "cloglog",
    _log_gumbel_min,
    _log_gumbel_max,
    cdf=lambda z: -np.expm1(-_exp(z)),
    sf=lambda z: np.exp(-_exp(z)),
    pdf=_gumbel_pdf,
    pdf_slope=lambda z: _gumbel_pdf(z) * (1 - _exp(z)),
    variance=np.pi**2 / 6,
)
LOGLOG = _Exact(
    "loglog",
    _log_gumbel_max,
    _log_gumbel_min,
    cdf=lambda z: CLOGLOG.sf(-z),
    sf=lambda z: CLOGLOG.cdf(-z),
    pdf=lambda z: _gumbel_pdf(-z),
    pdf_slope=lambda z: -CLOGLOG.pdf_slope(-z),
    variance=np.pi**2 / 6,
)
CAUCHIT = _Exact(
    "cauchit",
    _log_cauchy,
    _log_cauchy,
    cdf=_cauchy_cdf,
    sf=lambda z: _cauchy_cdf(-z),
    pdf=_cauchy_pdf,
    pdf_slope=lambda z: -2 * np.pi * z * _cauchy_pdf(z) ** 2,
)
LINKS: dict[str, Link] = {link.name: link for link in (LOGIT, PROBIT, CLOGLOG, LOGLOG, CAUCHIT)}


def row_terms(link: Link, y: Array, index: Array) -> Terms:
    """Return each row's log-likelihood, with its slope and curvature in the index."""
    return link._terms(y, index)


def scores_of_outcomes(link: Link, index: Array) -> tuple[Array, Array]:
    """Return each row's score if its outcome is 0 and if it is 1: −f/(1 − F) and f/F."""
    ones = np.ones(len(index))
    return link._terms(0 * ones, index)[1], link._terms(ones, index)[1]


def rough_quantile(link: Link, probability: Array | float) -> Array:
    """Invert F roughly, which is all that a starting value needs."""
    grid = np.linspace(-12, 12, 481)
    return np.asarray(np.interp(probability, link.cdf(grid), grid))


def shape_of(link: Link) -> tuple[float, ...]:
    """Return F on a grid, which tells two links apart where their names may not."""
    return tuple(np.round(link.cdf(np.linspace(-12, 12, 97)), 10).tolist())


def checked_link(link: str | Link) -> Link:
    if not isinstance(link, Link):
        check_choice("link", link, LINKS)
        return LINKS[link]
    link._check()
    return link
