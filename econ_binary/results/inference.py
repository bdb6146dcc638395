"""A result with coefficients and a covariance, and so with effects and Wald tests."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from econ_binary.common import Array, Names, PerRow, StepSizes, as_list
from econ_binary.data.frames import read_frames
from econ_binary.diagnostics.calibration import hosmer_lemeshow
from econ_binary.diagnostics.goodness import RESIDUALS, residuals_of
from econ_binary.diagnostics.optimism import Optimism, bootstrap_optimism
from econ_binary.effects.margins import Effects
from econ_binary.effects.requests import estimation_rows, other_rows
from econ_binary.effects.steps import coefficients_per_step
from econ_binary.errors import (
    ConvergenceError,
    DataError,
    EconBinaryError,
    check_choice,
    listing,
    silenced,
    warn,
)
from econ_binary.estimation.equations import Equations
from econ_binary.estimation.prediction import Prediction, RowPredictor
from econ_binary.hints import naming_options, with_options_of
from econ_binary.inference.display import estimate_grid, mark_legend, with_marks
from econ_binary.inference.estimates import Estimates, Origin, ratio_measure
from econ_binary.inference.fit import Fit
from econ_binary.inference.hypothesis import HypothesisTest, phrase, wald
from econ_binary.inference.quantities import Quantities, Solved
from econ_binary.inference.restrictions import Hypothesis, aliased_columns, restriction, wald_test
from econ_binary.notes import Note, in_words, noted
from econ_binary.numerics.distributions import critical_value
from econ_binary.report import numbers
from econ_binary.report.display import Summary
from econ_binary.report.document import Element, Facts, Heading
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.results import effects
from econ_binary.results.base import FactList, FitScorer, M_co, Result, Scorer, View, left_out
from econ_binary.results.crude import Crude
from econ_binary.sample.relatives import Regressors
from econ_binary.sample.sample import NoRows, NoRowsError, Part
from econ_binary.sampling.design import Precision
from econ_binary.saving import stored
from econ_binary.variance.covariance import Covariance, estimate_covariance
from econ_binary.variance.options import covariance_options
from econ_binary.variance.sandwich import MOST_HIDDEN

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class InferenceResult(Result[M_co]):
    """A fitted model with standard errors. Attributes named as in statsmodels mean the same."""

    _fit: Fit

    # Each returns `Estimates`, with delta-method errors from the result's covariance.
    margins = effects.margins
    average_prediction = effects.average_prediction
    risk_ratios = effects.risk_ratios
    contrast = effects.contrast
    interaction = effects.interaction

    def __init__(self, model: M_co, equations: Equations, covariance: Covariance) -> None:
        fit = Fit.of(equations, covariance)
        self._set(model=model, _equations=equations, _sample=equations.sample, _fit=fit)
        self._require_matching_classes()
        notes = self._model_notes()
        self._set(_fit=replace(fit, notes=(*fit.notes, *notes)))
        for note in [*covariance.notes, *notes]:
            noted(note)

    @cached_property
    def _equations(self) -> Equations:
        """What was solved. A fit sets it, and a loaded result has none."""
        NoRows(self._sample.spec.subset).refuse()

    @cached_property
    def _regressors(self) -> Regressors:
        return self._equations.regressors

    def _require_matching_classes(self) -> None:
        """Stop a new model whose probabilities would be read as those of other classes."""
        if not isinstance(predictor := self._fit.predictor, RowPredictor):
            return
        with suppress(EconBinaryError), np.errstate(all="ignore"):  # some have no probabilities
            count = len(predictor.response.classes([np.zeros(1)] * len(predictor.sources)))
            if count != len(self.classes):
                raise TypeError(
                    f"{type(predictor.response).__name__}.classes() gives {count} probabilities, "
                    f"and the sample has {len(self.classes)} classes: {listing(self.classes)}."
                )

    def _rows_with_role(self, role: str) -> list[int]:
        return [i for i, p in enumerate(self._fit.parameter_map.estimated) if p.role == role]

    @property
    def _covariance(self) -> Covariance:
        return self._fit.covariance

    def _columns_read(self) -> set[Any]:
        return super()._columns_read() | self._covariance.options.columns(self._sample)

    @property
    def _ratio_title(self) -> str | None:
        """What exp(b) is called, where it means something."""
        return None

    @property
    def _ratio_kind(self) -> str:
        """Whether it is one of "odds" or of "hazard"."""
        return "odds"

    @property
    def _origin(self) -> Origin:
        sample, title = self._sample, self._ratio_title
        return Origin(
            self._classes_of,
            sample.names,
            levels=sample.coder.factor_levels,
            exponentials={self._ratio_kind: title} if title else {},
            is_linear=not self._fit.predictor.bounded,
        )

    def _effects(self, data: Any = None) -> Effects:
        """Return the effects over the estimation sample, or else over the rows of ``data``."""
        fit, equations = self._fit, self._equations if self._sample.has_rows else None
        if data is None:
            rows, notes = estimation_rows(self._sample)
        else:
            self._sample.coder.require_ids("An average", but=self._sample.spec.absorbed_columns)
            self._sample.require_rowwise("an average over data=")
            rows, notes = other_rows(fit.coder, data)
        regressors = self._regressors
        foreign = data is not None or rows.rows_used < self._sample.rows_used
        return Effects(fit, rows, regressors, self._subject, notes, equations, foreign=foreign)

    def _estimates_of(self, quantities: Quantities) -> Estimates:
        if len(self._sample.coder.outcomes) > 1:
            # A variable that an equation does not hold has no effect on it to estimate.
            estimated = np.asarray(quantities.jacobian.any(axis=1))
            quantities = quantities.where(estimated) if estimated.any() else quantities
        if quantities.solved is None and self._sample.has_rows:
            quantities = replace(quantities, solved=Solved(self._equations))
        return Estimates(quantities, self, self._origin)

    def _curve(
        self, variable: str, values: Sequence[Any], by: Names, related: bool
    ) -> pd.DataFrame:
        return self.average_prediction(at={variable: values}, by=by, related=related).tidy()

    def _precision(self, data: Any) -> Precision:
        sample = self._sample
        if data is not None:
            names = read_frames(data, like=sample.spec.predictors)[1]
            sample = replace(sample, parts=sample.new_parts(data, outcome=True), names=names)
        return self._covariance.precision(sample, estimation_rows=data is None)

    @cached_property
    def _scorer(self) -> Scorer:
        return FitScorer(self._fit)

    def _model_notes(self) -> list[Note]:
        """Return what this kind of model must say of the fit. They are found once, and saved."""
        return []

    @with_options_of(covariance_options)
    def with_covariance(
        self,
        cov_type: str | None = None,
        **errors: Any,
    ) -> Self:
        """Return the same fit with another covariance. The options are those of ``fit()``.

        ``"cluster"``, ``"CR3"``, ``"jackknife"`` and ``"bootstrap"`` keep this result's clusters
        and survey design, unless you name others.

        Examples
        --------
        >>> res.with_covariance(cluster="age").cov_type
        'CR3'
        """
        options = covariance_options(cov_type=cov_type, **errors)
        options = options.keeping(self._covariance.options)
        return type(self)(
            self.model, self._equations, estimate_covariance(self._equations, options)
        )

    @property
    def _estimates(self) -> Estimates:
        return self._estimates_of(self._fit.parameters)

    @property
    def nobs(self) -> int:
        """The rows used, counting frequency weights or trials; in a choice model, the cases."""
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
        """Two-sided p-values, from the normal or, where the summary shows t, Student's t."""
        return self._estimates.pvalues

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the coefficients."""
        return self._estimates.cov_params()

    def conf_int(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return intervals in columns 0 and 1: ``"wald"``, ``"profile"`` or ``"percentile"``."""
        return self._estimates.conf_int(alpha, method=method)

    def tidy(self, alpha: float = 0.05, *, method: str = "wald") -> pd.DataFrame:
        """Return a row per coefficient, with its standard error, test and interval."""
        return self._fit.parameters.tidy(self.conf_int(alpha, method=method).to_numpy())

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
            self._fit.parameters.draws, columns=self._fit.parameter_map.labels, copy=True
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
        return self.nobs - self._fit.parameter_count

    @property
    @abstractmethod
    def llf(self) -> float:
        """The log-likelihood."""

    @property
    def aic(self) -> float:
        """−2·llf + 2k. Under survey weights k is Lumley and Scott's tr(HV)."""
        count = self._fit.parameter_count
        if not self._sample.spec.weights.obstacle:
            return -2 * self.llf + 2 * count
        if self._sample.spec.absorbed or self._covariance.unidentified:
            warn(
                "aic is NaN: its design-based penalty needs the variance of every parameter, and "
                "absorbed effects or a cluster's own dummy have none. Use wald_test()."
            )
            return np.nan
        effects = np.linalg.solve(self._inverse_information, self._covariance.matrix).diagonal()
        return float(-2 * self.llf + 2 * (effects.sum() + count - len(effects)))

    @property
    def _inverse_information(self) -> Array:
        """The inverse of minus the Hessian of ``llf``."""
        assert self._covariance.bread is not None
        return self._covariance.bread

    @property
    def bic(self) -> float:
        """−2·llf + k·log(nobs); NaN under survey weights, where there is no likelihood."""
        penalty = np.log(self.nobs) * self._fit.parameter_count
        return float(-2 * self.llf + (np.nan if self._sample.spec.weights.obstacle else penalty))

    def design_matrices(self) -> tuple[Any, ...]:
        """Return the outcome's codes and each design, on the rows and columns that were used.

        With ``trials=`` the outcome is the share of successes.
        """
        part = self._sample.parts.whole("design_matrices()")
        index = part.rows.labels
        designs = [pd.DataFrame(x, index, names) for x, names in self._designs(part)]
        designs[0][~part.rows.known] = np.nan
        outcome = self._sample.outcome
        y = part.block.y.astype(float if outcome.fractional else int)
        return pd.Series(y, index, name=outcome.name), *designs

    def to_statsmodels(self) -> Any:
        """Return a real statsmodels result with these estimates and this covariance.

        It is for tools such as ``summary_col``, stargazer and maketables. If statsmodels has the
        model, the result is of that class. Otherwise it has the estimates and the statistics of
        fit, and cannot predict.

        Examples
        --------
        >>> int(res.to_statsmodels().pred_table().sum())
        753
        """
        from econ_binary.peers.exporting import exported

        return exported(self)

    def _designs(self, part: Part) -> Iterator[tuple[Array, list[str]]]:
        bases = self._equations.problem.bases
        for matrix, design, basis in zip(
            part.block.designs, self._sample.designs, bases, strict=True
        ):
            yield matrix.toarray()[:, basis.kept], [design.names[j] for j in basis.kept]

    def linear_index(self, data: Any = None) -> PerRow:
        """Return x'β plus any offset; with several outcome equations, a column for each."""
        names = self._index_names

        def indexes(prediction: Prediction) -> Array:
            return np.array(prediction.indexes[: len(names)]) if names else prediction.indexes[0]

        return self._per_row(data, partial(self._fit.per_row, indexes), names, "index")

    @property
    def _index_names(self) -> list[Any]:
        """The equations, if there are several of outcomes."""
        outcomes = self._sample.coder.outcomes
        return [outcome.name for outcome in outcomes] if len(outcomes) > 1 else []

    @naming_options
    def predict_interval(self, data: Any = None, alpha: float = 0.05) -> PerRow:
        """Return ``estimate``, ``std_error``, ``conf_low`` and ``conf_high`` for each probability.

        The bounds stay inside [0, 1], the LPM's aside. With several classes the columns have a
        second level, the class. A prediction that rests on a single cluster gets NaN.
        """
        names: Any = ["estimate", "std_error", "conf_low", "conf_high"]
        if self._fit.predictor.outcomes and not self._sample.spec.units.together:
            names = pd.MultiIndex.from_product([names, self._fit.predictor.outcomes])
        fit, critical = self._fit, critical_value(alpha, self._covariance.df)

        def intervals(prediction: Prediction) -> Array:
            covariance, transform = fit.covariance, fit.parameter_map.transform
            intervals = prediction.intervals(covariance.matrix, transform, critical)
            if covariance.unidentified and (flat := covariance.unidentified.directions) is not None:
                assert covariance.bread is not None
                hidden, usual = (
                    np.split(prediction.intervals(matrix, transform, critical), 4)[1]
                    for matrix in (flat @ flat.T, covariance.bread)
                )
                intervals[len(usual) :][np.tile(hidden**2 > MOST_HIDDEN * usual**2, (3, 1))] = (
                    np.nan
                )
            return intervals

        return self._per_row(data, partial(fit.per_row, intervals), names)

    def residuals(self, kind: str = "response") -> PerRow:
        """Return residuals, with a column per class where there are more than two.

        ``"response"`` is y − p, ``"pearson"`` that over √(p(1 − p)), ``"deviance"`` √(−2ℓ) with its
        sign, and ``"generalized"`` the derivative of a row's ℓ in its index. For a share, and with
        ``trials=``, they are those of a binomial GLM: y is the share, and a row has one residual.
        """
        check_choice("kind", kind, RESIDUALS)
        probabilities = self._scorer.probabilities
        scores = self._equations.scores()
        names, within = self._index_names, self._sample.spec.weights.within

        def generalised(part: Part) -> Array:
            slopes = [slope * within(part.block.row_weights) for _, slope in scores(part.block)]
            return np.column_stack(slopes[: len(names)]) if names else slopes[0]

        if kind == "generalized" and not self._sample.spec.units.together:
            return self._per_row(None, generalised, names, kind, outcome=True)
        residuals = residuals_of("response" if kind == "generalized" else kind, self._sample)
        return self._per_row(
            None,
            lambda part: residuals(part.block, probabilities(part)),
            self.classes,
            kind,
            outcome=True,
        )

    def hosmer_lemeshow(self, groups: int = 10) -> HypothesisTest:
        """Return Σ (O − E)² / (E(1 − E/n)) over Stata's quantile bins: χ² with groups − 2 df."""
        self._sample.outcome.require_classes("hosmer_lemeshow()")
        if not self._has_event:
            raise EconBinaryError(
                "The Hosmer–Lemeshow test is for models of one binary outcome. Use calibration()."
            )
        self._refuse_absorbed("The Hosmer–Lemeshow test")
        if self._sample.spec.weights.obstacle or self._covariance.dependence:
            raise EconBinaryError(
                "With survey weights, clusters, strata or overdispersed counts the Hosmer–Lemeshow "
                "statistic is not χ². Use calibration() or link_test()."
            )
        return hosmer_lemeshow(self._scored_rows(None, "hosmer_lemeshow()"), groups)

    def _refuse_absorbed(self, check: str) -> None:
        """Refuse a check that takes the fitted values as precise."""
        if self._sample.spec.absorbed:
            raise EconBinaryError(
                f"{check} does not hold with absorbed effects: each fitted value rests on its own "
                "group's few outcomes, so a right model would look wrong. Add squares or "
                "interactions and use wald_test(), or write a factor with long groups as C(name)."
            )

    @naming_options
    def odds_ratios(self, *variables: str, step: StepSizes = None) -> Estimates:
        """Return exp(b), with error exp(b)·se, exponentiated interval ends and b's own p-value.

        Parameters
        ----------
        *variables : str
            Data columns; by default all.
        step : float, "sd" or dict, optional
            Give exp(step·b) for each number, or for those that a dict names.

        Examples
        --------
        >>> round(float(res.odds_ratios("age", step=10).params["age"]), 2)
        0.41
        """
        return self._ratios("odds", variables, step)

    @naming_options
    def hazard_ratios(self, *variables: str, step: StepSizes = None) -> Estimates:
        """Return exp(b) of a complementary log-log model. Options are as for ``odds_ratios``."""
        return self._ratios("hazard", variables, step)

    def _ratios(self, kind: str, variables: Sequence[Any], step: StepSizes) -> Estimates:
        measure = ratio_measure(kind, self._origin, self._name)
        slopes = self._fit.parameters.where(
            [parameter.role == "slope" for parameter in self._fit.parameter_map.estimated]
        )
        if variables or step is not None:
            names = [name for item in variables for name in as_list(item)]
            slopes = coefficients_per_step(slopes, self._regressors.relations(), names, step)
        return self._estimates_of(slopes.exponentiated(measure))

    def crude(self) -> Crude:
        """Fit each variable alone, on the same rows and with the same kind of standard errors.

        A variable keeps all its terms, such as its square. Interactions are left out.

        Examples
        --------
        >>> round(float(res.crude().odds_ratios().params["educ"]), 2)
        1.19
        """
        return Crude.of(self)

    def optimism(self, reps: int = 200, seed: int = 0) -> Optimism:
        """Return how much worse the predictions will be on new rows, by Harrell's bootstrap.

        Each replicate is fitted, and scored on its own rows and on the original ones. The mean
        gap is taken off the apparent score. Clusters, or a survey's PSUs, are drawn whole. The
        formula is taken as given: if you chose it on these data, the true optimism is larger.

        Examples
        --------
        >>> res.optimism().tidy().set_index("measure").round(2).corrected["slope"].item()
        0.97
        """
        if not self._has_event:
            raise EconBinaryError("optimism() is for one binary outcome. Use eb.cross_validate().")
        if self._sample.spec.absorbed:
            raise EconBinaryError(
                "optimism() cannot predict the groups that a replicate leaves out, since each has "
                "its own effect. Use eb.cross_validate()."
            )
        part = self._sample.parts.whole("optimism()")

        def predictions(point: Array) -> Array:
            return FitScorer(replace(self._fit, point=point)).probabilities(part)

        self._sample.outcome.require_classes("optimism()")
        return bootstrap_optimism(self._equations, self._covariance, predictions, reps, seed)

    @property
    def _free(self) -> Array | None:
        """The directions of ``params`` that collinear columns leave open."""
        mapping = self._fit.parameter_map
        return None if mapping.null is None else mapping.null[mapping.shown]

    def delta_method(self, function: Callable[[pd.Series], Any]) -> Estimates:
        """Estimate a function of ``params``, with standard errors by the delta method."""
        return self._estimates_of(self._fit.parameters.delta_method(function, self._free))

    def wald_test(self, *hypotheses: Hypothesis) -> HypothesisTest:
        """Test data columns by name, linear equations, or a function of ``params`` that is zero.

        A name may be a pattern, such as ``"kids*"``. With no hypothesis it is the overall test of
        all slopes.

        Examples
        --------
        >>> res.wald_test("exper").df, res.wald_test("educ = age, kidsge6 = 0").df
        (2, 2)
        """
        if hypotheses:
            self._require_identified(hypotheses)
            return wald_test(self._fit.parameters, *hypotheses, free=self._free)
        matrix, _, null = self._restriction(())
        return self._wald(matrix, null)

    def _wald(self, matrix: Array, null: str) -> HypothesisTest:
        """Test that ``matrix @ params`` is zero."""
        quantities = self._fit.parameters
        return wald(
            null, matrix @ quantities.values, matrix @ quantities.jacobian, self._covariance
        )

    def _aliased_columns(self, hypotheses: Sequence[Any]) -> list[str]:
        return aliased_columns(self._fit.parameters, self._fit.parameter_map, hypotheses)

    def _require_identified(self, hypotheses: Sequence[Any]) -> None:
        if omitted := self._aliased_columns(hypotheses):
            raise DataError(
                f"This hypothesis is not identified: its test would depend on the choice to omit "
                f"{listing(omitted)} as collinear. Remove one of those columns from the formula, "
                "or test all of them together."
            )

    def _restriction(self, hypotheses: Sequence[Any]) -> tuple[Array, Array, str]:
        if hypotheses:
            self._require_identified(hypotheses)
            return restriction(self._fit.parameters, hypotheses)
        matrix = self._fit.parameter_map.overall_restriction()
        return matrix, np.zeros(len(matrix)), "all slopes are zero"

    def _plot_itself(self, labels: LabelDict | None, ax: Axes | None) -> Axes:
        slopes = [
            p.role == "slope" and p.term != "Intercept" for p in self._fit.parameter_map.estimated
        ]
        parameters = self._fit.parameters
        drawn = self._estimates_of(parameters.where(slopes) if any(slopes) else parameters)
        return drawn.plot(labels=labels, ax=ax)

    def _statistics(self) -> dict[str, Any]:
        clusters = min(self._covariance.clusters.values(), default=np.nan)
        statistics: dict[str, Any] = {"df_model": self.df_model, "df_resid": self.df_resid}
        if survey := self._covariance.survey:
            statistics |= survey.statistics()
        if absorbed := self._sample.coder.absorbed:
            statistics["absorbed"] = tuple(levels.name for levels in absorbed)
            statistics["groups"] = max(self._sample.fixed_effects.levels)
        of_covariance = {
            "cov_type": self.cov_type,
            "std_errors": str(self._covariance.description),
            "clusters": clusters,
        }
        return super()._statistics() | statistics | self._likelihood_statistics() | of_covariance

    def _likelihood_statistics(self) -> dict[str, Any]:
        if self._sample.outcome.obstacle:
            return {}
        with silenced():
            return {"llf": self.llf, "aic": self.aic, "bic": self.bic}

    def _overall_test(self) -> tuple[str, HypothesisTest]:
        return "Wald test", self.wald_test()

    @abstractmethod
    def _fit_facts(self) -> FactList: ...

    @naming_options
    def summary(
        self,
        alpha: float = 0.05,
        *,
        keep: Names = None,
        drop: Names = None,
        labels: LabelDict | None = None,
    ) -> Summary:
        """Return the summary, which prints as text and shows as HTML.

        The intervals cover 1 − alpha. ``keep``, ``drop`` and ``labels`` are as in `table`.
        """
        with Labels(labels, self._sample.names) as words:
            return Summary(self._document(View(keep, drop, words, self._classes_of), alpha))

    @property
    def _covariance_if_any(self) -> Covariance:
        return self._covariance

    def _notes(self) -> list[str]:
        reasons = ", and ".join(map(str, self._covariance.reasons))
        return [
            *([f"The standard errors are {reasons}."] if reasons else []),
            *in_words([*self._fit.notes, *self._covariance.notes]),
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

    @stored("summary_lines")
    def _lines_as_text(self) -> FactList:
        """The summary's lines on the fit, where an early file has them only as printed."""
        return []

    @cached_property
    def _report(self) -> tuple[FactList, list[str]]:
        """The summary's facts of the fit, and its notes."""
        if self._lines_as_text:
            return self._lines_as_text, in_words(self._fit.notes)
        facts, notes = self._fit_facts(), self._notes()
        try:
            if self.df_model:
                name, test = self._overall_test()
                facts.append((name, phrase(test)))
        except NoRowsError:
            raise  # a file that lacks a statistic
        except (DataError, ConvergenceError) as error:
            notes.append(f"There is no overall test. {error}")
        if self._sample.outcome.has_classes and not np.isnan(self._accuracy):
            facts.append(("Correctly predicted", numbers.percent(self._accuracy)))
        return facts, notes

    def _document(self, view: View | None = None, alpha: float = 0.05) -> list[Element]:
        facts, notes = self._report
        view, keys = view or View(), self._fit.parameters.keys
        tidy = with_marks(self.tidy(alpha), self._fit.parameters.without_spread)
        shown = view.rows(tidy, keys)
        notes = [*left_out(len(keys) - len(shown)), *mark_legend(shown), *notes]
        grid = estimate_grid(shown, "Coef.", "t" if self._covariance.df else "z", alpha)
        left = [*self._sample_facts(), ("Standard errors", str(self._covariance.description))]
        if survey := self._covariance.survey:
            left += survey.facts()
        formulas = "; ".join(dict.fromkeys(formula.text for formula in self._sample.spec.formulas))
        return view.worded([Heading(self._name), formulas, Facts([left, facts]), grid, *notes])
