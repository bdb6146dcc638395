"""What stands in a loaded result for the rows, and for all that was built on them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NoReturn

from econ_binary.common import Array
from econ_binary.errors import DataError
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.problem import Estimand
from econ_binary.formula.subset import how_to_filter
from econ_binary.numerics.kernel import Scores
from econ_binary.sampling.deletions import LeftOut
from econ_binary.sampling.design import SamplingDesign


def needs_rows(subset: str | None = None) -> DataError:
    message = (
        "This needs the rows of the data, and a loaded result holds none. Pass them as data= "
        "where the call takes that, as in predict(data) and margins(data=data). For anything "
        "else, fit the model again."
    )
    if subset:
        message += (
            f" The model was fitted on the subset `{subset}`, and data= is not filtered. For the "
            f"original's numbers, {how_to_filter(subset)}."
        )
    return DataError(message)


class Absent:
    """Any use of it raises an error that says what to pass."""

    def __init__(self, subset: str | None = None) -> None:
        self._subset = subset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise needs_rows(self._subset)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise needs_rows(self._subset)

    __call__ = __getitem__ = __iter__ = __array__ = _refuse


@dataclass(frozen=True, kw_only=True)
class StoredEquations(Equations):
    """The solution of any estimator, without the means to solve it again."""

    count: int  # of the parameters, absorbed ones too
    has_likelihood: bool

    @staticmethod
    def of(equations: Equations) -> StoredEquations:
        if isinstance(equations, StoredEquations):
            return equations
        own = equations.problem
        twin = StoredEquations(
            problem=Estimand(
                **{field.name: getattr(own, field.name) for field in fields(Estimand)}
            ),
            point=equations.point,
            bread=equations.bread,
            method=equations.method,
            notes=equations.notes,
            count=equations.parameter_count(),
            has_likelihood=equations.maximum is not None,
        )
        vars(twin)["regressors"] = equations.regressors
        return twin

    def scores(self) -> Scores:
        raise needs_rows()

    def refit(self, weights: Array) -> Array | None:
        raise needs_rows()

    def contributions(self, left_out: LeftOut) -> NoReturn:
        raise needs_rows()

    def leverages(self) -> NoReturn:
        raise needs_rows()

    @property
    def classical(self) -> NoReturn:
        raise needs_rows()

    def parameter_count(self, design: SamplingDesign | None = None) -> int:
        return self.count

    @property
    def maximum(self) -> Any:
        return Absent() if self.has_likelihood else None

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            return getattr(Absent(), name)  # whatever only the estimator's own class had
