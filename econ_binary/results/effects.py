"""The effects of data columns on the probabilities: methods of `InferenceResult`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from econ_binary.effects.requests import Where
from econ_binary.hints import naming_options
from econ_binary.inference.estimates import Estimates

if TYPE_CHECKING:
    from econ_binary.results.inference import InferenceResult


@naming_options
def margins(
    self: InferenceResult[Any],
    *variables: str,
    at: Mapping[str, Any] | None = None,
    by: Any = None,
    atmeans: bool = False,
    discrete: bool = True,
    kind: str = "dydx",
) -> Estimates:
    """Return average marginal effects, a row per data column, with delta-method errors.

    The effect of x is the weighted mean of ∂P/∂x through every term that holds x. For a 0/1
    column or a factor it is the mean change in P from the base.

    Parameters
    ----------
    *variables : str
        Data columns; by default all.
    at : dict, optional
        Set these columns to each given value in every row.
    by : str or list of str, optional
        Average within groups.
    atmeans : bool
        Evaluate at the means of numbers and the shares of factors, as Stata does.
    discrete : bool
        If false, give the slope for a 0/1 column too.
    kind : {"dydx", "eyex", "eydx", "dyex"}
        ``e`` marks a proportional change in P (y) or in x.

    Examples
    --------
    >>> round(float(res.margins("exper").params["exper"]), 4)
    0.0254
    """
    return self._own(self._effects().margins(variables, Where(at, by, atmeans), discrete, kind))


@naming_options
def average_prediction(
    self: InferenceResult[Any],
    *,
    at: Mapping[str, Any] | None = None,
    by: Any = None,
    atmeans: bool = False,
) -> Estimates:
    """Return predictive margins: the weighted mean of P, with options as for ``margins``.

    Examples
    --------
    >>> res.average_prediction(at={"kidslt6": [0, 1]}).params.round(3).tolist()
    [0.634, 0.364]
    """
    return self._own(self._effects().predictions(Where(at, by, atmeans)))


def contrast(
    self: InferenceResult[Any],
    changes: Mapping[str, Sequence[Any]],
    *,
    at: Mapping[str, Any] | None = None,
    by: Any = None,
    atmeans: bool = False,
) -> Estimates:
    """Return the mean change in P as a column goes from one value to another.

    Examples
    --------
    >>> round(float(res.contrast({"kidslt6": (0, 1)}).params.iloc[0]), 2)
    -0.27
    """
    return self._own(self._effects().contrast(changes, Where(at, by, atmeans)))


def interaction(
    self: InferenceResult[Any],
    first: str,
    second: str,
    *,
    at: Mapping[str, Any] | None = None,
    by: Any = None,
    atmeans: bool = False,
) -> Estimates:
    """Return Ai and Norton's interaction effect: P's mean cross derivative or difference."""
    return self._own(self._effects().interaction(first, second, Where(at, by, atmeans)))
