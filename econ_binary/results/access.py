"""What the other packages may know of a result. Users see none of it."""

from __future__ import annotations

from typing import Any

from econ_binary.estimation.entry import Entry, Reading
from econ_binary.estimation.equations import Equations
from econ_binary.formula.sample import Sample
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.state import FittedState
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.results.scoring import Scorer


def sample_of(result: Result[Any]) -> Sample:
    return result._sample


def scorer_of(result: Result[Any]) -> Scorer:
    return result._scorer


def readings_of(result: Result[Any]) -> dict[str, Reading]:
    return result._readings()


def row_terms_of(result: Result[Any]) -> dict[str, tuple[Entry, str]]:
    return result._row_terms()


def equations_of(result: InferenceResult[Any]) -> Equations:
    return result._equations


def state_of(result: InferenceResult[Any]) -> FittedState:
    return result._state


def coefficients_of(result: InferenceResult[Any]) -> Estimates:
    return result._estimates


def cautions_of(result: InferenceResult[Any]) -> list[str]:
    """Return what a table's reader must know of the fit, beyond its covariance."""
    return [*result._cautions, *result._qualifications]


def is_testable(result: InferenceResult[Any], hypothesis: Any) -> bool:
    """Tell whether a hypothesis means the same whichever collinear column is omitted."""
    return not result._tangled_with([hypothesis])
