"""A result with coefficients and a covariance, and so with effects and Wald tests."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.diagnostics.goodness import residuals_of
from econ_binary.errors import (
    ConvergenceError,
    DataError,
    EconBinaryError,
    check_choice,
    listing,
    warn,
)
from econ_binary.estimation.problem import Fit
from econ_binary.formula.sample import Part
from econ_binary.hints import naming_options
from econ_binary.inference.covariance import CovarianceOptions, estimate_covariance
from econ_binary.inference.display import estimate_grid
from econ_binary.inference.estimates import Estimates, Hypothesis
from econ_binary.inference.hypothesis import HypothesisTest, wald
from econ_binary.numerics.distributions import critical_value
from econ_binary.numerics.prediction import Prediction
from econ_binary.numerics.scales import scaled_bounds
from econ_binary.report import numbers
from econ_binary.report.display import Summary
from econ_binary.report.document import Element, Facts, Heading
from econ_binary.results.base import FactList, Scorer
from econ_binary.results.effects import WithEffects

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def per_part(fit: Fit, quantity: Callable[[Prediction], Array]) -> Callable[[Part], Array]:
    """Return a function of rows, with NaN in those whose prediction is not identified."""
    predictor = fit.problem.predictor
    coefficients = fit.coefficients
    spec = fit.sample.spec

    def evaluate(part: Part) -> Array:
        prediction = predictor.at(part.block, coefficients, part.rows.columns)
        identified = prediction.identified(
            {i: x for i, x in enumerate(part.block.designs) if spec.predicts_from(i)}
        )
        values = quantity(prediction)
        return (values if identified.all() else np.where(identified, values, np.nan)).T

    return evaluate


class InferenceResult(WithEffects):
    """A fitted model with standard errors. Attributes named as in statsmodels mean the same."""

    _ratio_title: str | None = None  # what exp(b) is called, where it means something

    def __init__(self, model: Any, fit: Fit, request: CovarianceOptions) -> None:
        covariance = estimate_covariance(fit, request)
        self._set(model=model, _fit=fit, _sample=fit.sample, _covariance=covariance)
        self._set(_scorer=self._make_scorer())
        for note in [*covariance.notes, *self._cautions]:
            warn(note)

    def _make_scorer(self) -> Scorer:
        return Scorer(per_part(self._fit, lambda prediction: prediction.classes()))

    @cached_property
    def _cautions(self) -> list[str]:
        return []

    @naming_options
    def with_covariance(
        self,
        cov_type: str | None = None,
        *,
        cluster: Any = None,
        reps: int | None = None,
        seed: int | None = None,
    ) -> Self:
        """Return the same fit with another covariance.

        Examples
        --------
        >>> res.with_covariance(cluster="age").cov_type
        'cluster'
        """
        return type(self)(self.model, self._fit, CovarianceOptions(cov_type, cluster, reps, seed))

    @cached_property
    def _estimates(self) -> Estimates:
        fit, parameters = self._fit, self._fit.parameter_map.estimated
        several = any(parameter.equation is not None for parameter in parameters)
        return Estimates(
            "Coefficients",
            fit.parameter_map.labels,
            [({"equation": p.equation} if several else {}) | {"term": p.term} for p in parameters],
            fit.parameter_map.values(fit.point),
            fit.parameter_map.jacobian(fit.point),
            self._covariance,
            fit.parameter_map.values,
            [p.scale for p in parameters],
            [p.names for p in parameters],
            entries=fit.parameter_map.entries,
        )

    @property
    def nobs(self) -> int:
        """The rows used, counting frequency weights; in a conditional logit, the cases."""
        return self._fit.nobs

    @property
    def params(self) -> pd.Series:
        """The coefficients, under patsy's column names."""
        return self._estimates.params

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._estimates.bse

    @property
    def tvalues(self) -> pd.Series:
        """Coefficient over standard error."""
        return self._estimates.tvalues

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values, from the normal distribution or, for the LPM, Student's t."""
        return self._estimates.pvalues

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the coefficients."""
        return self._estimates.cov_params()

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return intervals in columns 0 and 1: ``"wald"``, ``"profile"`` or ``"percentile"``."""
        return self._estimates.conf_int(alpha, method=method)

    def tidy(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return a row per coefficient, with its error, test and interval."""
        return self._estimates._tidy(self.conf_int(alpha, method=method).to_numpy())

    @property
    def cov_type(self) -> str:
        """The kind of covariance."""
        return self._covariance.kind

    @property
    def converged(self) -> bool:
        """Always true: a fit that does not converge raises instead of returning."""
        return True

    @property
    def omitted(self) -> list[str]:
        """The design columns left out as collinear."""
        return list(dict.fromkeys(p.term for p in self._fit.parameter_map.parameters if p.omitted))

    @property
    def bootstrap_params(self) -> pd.DataFrame:
        """The coefficients of each bootstrap replicate that could be fitted."""
        return pd.DataFrame(
            self._estimates._draws, columns=self._fit.parameter_map.labels, copy=True
        )

    @property
    def bootstrap_failures(self) -> int:
        """How many bootstrap replicates failed."""
        return self._covariance.failed

    @property
    def df_model(self) -> int:
        """The restrictions of the overall test: the coefficients beyond the constants."""
        return len(self._fit.parameter_map.overall_restriction())

    @property
    def df_resid(self) -> int:
        """Observations minus parameters."""
        return self.nobs - len(self._fit.point)

    @property
    @abstractmethod
    def llf(self) -> float:
        """The log-likelihood."""

    @property
    def aic(self) -> float:
        """−2·llf + 2k."""
        return -2 * self.llf + 2 * len(self._fit.point)

    @property
    def bic(self) -> float:
        """−2·llf + k·log(nobs)."""
        return float(-2 * self.llf + np.log(self.nobs) * len(self._fit.point))

    def design_matrices(self) -> tuple[Any, ...]:
        """Return the outcome's codes and each design, on the rows and columns that were used."""
        part = self._sample.parts.whole("design_matrices()")
        index = part.rows.frame.index[part.rows.positions]
        designs = (pd.DataFrame(x, index, names) for x, names in self._designs(part))
        return pd.Series(part.block.y.astype(int), index, name=self._sample.outcome.name), *designs

    def _designs(self, part: Part) -> Iterator[tuple[Array, list[str]]]:
        instruments = getattr(self.model, "_instruments", None)
        bases = instruments.bases if instruments else self._fit.problem.predictor.bases  # type: ignore[attr-defined]
        for matrix, design, basis in zip(
            part.block.designs, self._sample.designs, bases, strict=True
        ):
            yield matrix.toarray()[:, basis.kept], [design.names[j] for j in basis.kept]

    def linear_index(self, data: Any = None) -> Any:
        """Return x'β plus any offset; with several outcome equations, a column for each."""
        names = self._index_names
        function = per_part(
            self._fit,
            lambda prediction: (
                np.array(prediction.indexes[: len(names)]) if names else prediction.indexes[0]
            ),
        )
        return self._per_row(data, function, names, "index")

    @property
    def _index_names(self) -> list[Any]:
        return []

    def predict_interval(self, data: Any = None, alpha: float = 0.05) -> Any:
        """Return ``estimate``, ``std_error``, ``conf_low`` and ``conf_high`` for each probability.

        The bounds stay inside [0, 1], the LPM's aside. With several classes the columns have a
        second level, the class.
        """
        names: Any = ["estimate", "std_error", "conf_low", "conf_high"]
        if self._fit.problem.predictor.outcomes and not self._sample.spec.case:
            names = pd.MultiIndex.from_product([names, self._fit.problem.predictor.outcomes])
        interval = self._interval(critical_value(alpha, self._covariance.df))
        return self._per_row(data, per_part(self._fit, interval), names)

    def _interval(self, reach: float) -> Callable[[Prediction], Array]:
        matrix, transform = self._covariance.matrix, self._fit.parameter_map.transform

        def interval(prediction: Prediction) -> Array:
            values, variances = prediction.bands(matrix, transform)
            errors = np.sqrt(np.where(variances >= 0, variances, np.nan))
            return np.vstack(
                [
                    values,
                    errors,
                    *(scaled_bounds(values, side * reach * errors, "logit") for side in (-1, 1)),
                ]
            )

        return interval

    def residuals(self, kind: str = "response") -> Any:
        """Return residuals, with a column per class where there are more than two.

        ``"response"`` is y − p, ``"pearson"`` that over √(p(1 − p)), ``"deviance"`` √(−2ℓ) with its
        sign, and ``"generalized"`` the derivative of a row's ℓ in its index.
        """
        check_choice(
            "kind", kind, ["response", "pearson", "deviance", "generalized", "generalised"]
        )
        probabilities = self._scorer.probabilities
        scores = self._fit.problem.scores
        point = self._fit.point
        names = self._index_names

        def generalised(part: Part) -> Array:
            slopes = [slope for _, slope in scores(part.block, point)]
            return np.column_stack(slopes[: len(names)]) if names else slopes[0]

        if kind.startswith("general") and not self._sample.spec.case:
            return self._per_row(None, generalised, names, kind, outcome=True)
        form = "response" if kind.startswith("general") else kind
        return self._per_row(
            None,
            lambda part: residuals_of(form, part.block.y, probabilities(part)),
            self.classes,
            kind,
            outcome=True,
        )

    def odds_ratios(self) -> Estimates:
        """Return exp(b), with error exp(b)·se, exponentiated interval ends and b's own p-value."""
        if self._ratio_title is None:
            raise EconBinaryError(
                f"exp(b) is an odds ratio only in logit models, not in a {self._name}. Use "
                "margins()."
            )
        slopes = self._estimates._where(
            [parameter.role == "slope" for parameter in self._fit.parameter_map.estimated]
        )
        return self._own(slopes._exponentiated(self._ratio_title))

    def delta_method(self, function: Callable[[pd.Series], Any]) -> Estimates:
        """Estimate a function of ``params``, with delta-method errors."""
        return self._own(self._estimates.delta_method(function))

    def wald_test(self, *hypotheses: Hypothesis) -> HypothesisTest:
        """Test data columns by name, linear equations, or a function of ``params`` that is zero.

        With no hypothesis it is the overall test of all slopes.

        Examples
        --------
        >>> res.wald_test("exper").df, res.wald_test("educ = age, kidsge6 = 0").df
        (2, 2)
        """
        if hypotheses:
            return self._estimates.wald_test(*hypotheses)
        matrix, _, null = self._restriction(())
        return wald(
            null,
            matrix @ self._estimates._values,
            matrix @ self._estimates._jacobian,
            self._covariance,
        )

    def _restriction(self, hypotheses: Sequence[Any]) -> tuple[Array, Array, str]:
        if hypotheses:
            return self._estimates._restriction(hypotheses)
        matrix = self._fit.parameter_map.overall_restriction()
        return matrix, np.zeros(len(matrix)), "all slopes are zero"

    def _plot_itself(self, ax: Axes | None) -> Axes:
        slopes = [
            p.role == "slope" and p.term != "Intercept" for p in self._fit.parameter_map.estimated
        ]
        return (self._estimates._where(slopes) if any(slopes) else self._estimates).plot(ax=ax)

    def _statistics(self) -> dict[str, Any]:
        clusters = min(self._covariance.clusters.values(), default=np.nan)
        own = {
            "df_model": self.df_model,
            "df_resid": self.df_resid,
            "llf": self.llf,
            "aic": self.aic,
            "bic": self.bic,
        }
        return (
            super()._statistics()
            | own
            | {
                "cov_type": self.cov_type,
                "std_errors": self._covariance.description,
                "clusters": clusters,
            }
        )

    def _overall_test(self) -> tuple[str, HypothesisTest]:
        return "Wald test", self.wald_test()

    @abstractmethod
    def _fit_facts(self) -> FactList: ...

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the summary, which prints as text and shows as HTML."""
        return Summary(self._document(alpha))

    def _notes(self) -> list[str]:
        return [
            *self._fit.problem.omissions,
            *self._fit.notes,
            *self._covariance.notes,
            *self._cautions,
            *self._scale_notes(),
        ]

    def _scale_notes(self) -> list[str]:
        bounded = [p.term for p in self._fit.parameter_map.estimated if p.scale == "atanh"]
        if not bounded:
            return []
        return [
            f"The z, p and interval of {listing(bounded, '')} are computed on the scale of "
            "atanh ρ, so z is not the estimate divided by its error."
        ]

    def _document(self, alpha: float = 0.05) -> list[Element]:
        facts, notes = self._fit_facts(), self._notes()
        try:
            if self.df_model:
                name, test = self._overall_test()
                facts.append((name, test._phrase()))
        except (DataError, ConvergenceError) as error:
            notes.append(f"There is no overall test. {error}")
        facts.append(("Correctly predicted", numbers.percent(self.classification().accuracy)))
        grid = estimate_grid(self.tidy(alpha), "Coef.", "t" if self._covariance.df else "z", alpha)
        left = [*self._sample_facts(), ("Standard errors", self._covariance.description)]
        formulas = "; ".join(dict.fromkeys(formula.text for formula in self._sample.spec.formulas))
        return [Heading(self._name), formulas, Facts([left, facts]), grid, *notes]
