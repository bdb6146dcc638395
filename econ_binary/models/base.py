"""What every model shares: reading its formula and data, and maximising a likelihood."""

from __future__ import annotations

import functools
import inspect
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypedDict, TypeVar

import pandas as pd

from econ_binary.data.frames import check_column, read_frames
from econ_binary.docstrings import explaining
from econ_binary.errors import (
    EconBinaryError,
    FormulaError,
    SeparationError,
    UnknownAttributeError,
    check_choice,
)
from econ_binary.estimation.equations import Maximum
from econ_binary.estimation.maximising import OptimizerOptions, last_iterate, maximise
from econ_binary.estimation.problem import Problem
from econ_binary.estimation.separation import Separated
from econ_binary.fixed_effects.incidental import check_correction, with_correction
from econ_binary.formula.design import build_design
from econ_binary.formula.parse import (
    Formula,
    Product,
    has_random_terms,
    read_formula,
    split_formula,
)
from econ_binary.hints import (
    ATTRIBUTES,
    NO_ARRAYS,
    OPTIONS,
    UnknownOptionError,
    check_options,
    keywords_of,
    require_options,
    taking_disp,
    with_options_of,
)
from econ_binary.notes import warn_of_omissions
from econ_binary.numerics import threads
from econ_binary.numerics.partitions import InMemory
from econ_binary.report.display import Displayed
from econ_binary.report.document import Element, Heading
from econ_binary.results.base import Result
from econ_binary.results.likelihood import LikelihoodResult
from econ_binary.sample import outcome
from econ_binary.sample.lags import refuse_shifts
from econ_binary.sample.learning import build_sample
from econ_binary.sample.outcome import Proportion, Share, Successes
from econ_binary.sample.reading import Specification
from econ_binary.sample.sample import Part, Sample
from econ_binary.sample.subset import read_subset
from econ_binary.sample.weights import choose_weights
from econ_binary.variance.covariance import estimate_covariance
from econ_binary.variance.options import CovarianceOptions, covariance_options

MERGE_CLASSES = "Leave it out, or merge its sparse levels or the sparse classes."

Trained = tuple[Result[Any], bool]  # a fit to a training split, and whether its estimate exists
R = TypeVar("R", bound=LikelihoodResult[Any])


# Each fit() shows those of these that it takes.
FIT_OPTIONS = """
Parameters
----------
method : {"newton", "gd", "bfgs"}
    Newton with step halving, gradient descent, or SciPy's BFGS.
cov_type : str, optional
    ``"nonrobust"``, ``"expected"``, ``"opg"``, ``"robust"``, ``"HC0"`` to ``"HC3"``,
    ``"cluster"``, ``"CR3"``, ``"jackknife"``, ``"bootstrap"`` or ``"hac"``. By default the fit
    chooses, and its summary says why: the inverse of the observed Hessian for a plain
    model; clustered with ``cluster`` or absorbed effects, and CR3 under 50 clusters;
    robust under survey weights, for shares, and for counts that vary too much.
cluster : str or list of two str, optional
    The column of groups whose rows may be related; two columns for two ways. In a survey,
    the column of primary sampling units (PSUs).
strata : str, optional
    A survey's strata. Tests are then t and adjusted F, with PSUs − strata degrees of
    freedom. Without ``cluster`` each row is a PSU.
fpc : str, optional
    A column with each stratum's count of PSUs in the population, or its sampling rate.
lonely : {"raise", "certainty", "centered", "scaled"}
    A stratum with one PSU is refused, adds no variance, is compared with the mean of all
    PSUs, or adds the average variance of the other strata.
reps, seed : int, optional
    For the bootstrap: 1,000 and 0 by default.
replicate_weights : str or list of str, optional
    A survey's replicate weights, in place of its strata and PSUs: the columns, or a pattern
    such as ``"rep*"``. The model is fitted under each.
replicate_scale : float or list of float
    What multiplies each replicate's squared deviation. The survey's guide states it.
time : str, optional
    A column of whole numbers or Periods, for Newey and West's standard errors. With several
    rows in a period they are Driscoll and Kraay's.
lags : int, optional
    How many steps of ``time`` related rows may lie apart. By default 4·(periods/100)^(2/9).
start : array, Series or dict, optional
    The coefficients from which the optimiser starts.
maxiter : int, optional
    The most steps that it may take.
tol : float, optional
    The fit ends when a Newton step would move the index by less (root mean square).
learning_rate : float, optional
    A fixed step for ``"gd"``, on the mean negative log-likelihood.
standardize : bool
    ``"gd"`` works on standardised columns. With False it takes the textbook's steps,
    b ← b + learning_rate · gradient / n, on the columns as they are, from b = 0.
on_separation : {"raise", "drop"}
    ``"drop"`` leaves out a perfect predictor and its rows, in a binary model.
correct_bias : bool, optional
    With one or two absorbed factors, remove the leading bias from incidental parameters,
    in the slopes and the average effects (Fernández-Val and Weidner 2016). By default
    that is done where the bias matters, and groups that are too short for it are refused.
    False gives the plain maximum.
"""


class Shared(TypedDict, total=False):
    """The options of ``Model``, for subclasses that add their own."""

    event: Any
    freq_weights: str | None
    survey_weights: str | None
    offset: str | None
    subset: str | None
    trials: str | None
    absorb: str | Sequence[str] | None


def is_declared(kind: type, attribute: str) -> bool:
    return any(attribute in inspect.get_annotations(base) for base in kind.__mro__)


class Model(Displayed):
    """A formula on its data. The rows are read and coded here; ``fit()`` returns a new result.

    Parameters
    ----------
    formula : str
        The outcome and the regressors, as in ``"y ~ x + I(x**2) + C(region)"``. It is Python code,
        so never take one from a stranger.
    data : DataFrame
        pandas, polars, Arrow, or a dict of columns; for many models, Dask. It is never changed.
    event : optional
        The outcome's value that counts as 1. 0/1, True/False and yes/no need none.
    freq_weights : str, optional
        A column of counts: the same as repeating each row.
    survey_weights : str, optional
        A column of sampling weights, on any scale. The standard errors are then robust.
    offset : str, optional
        A column added to the index with a coefficient of 1.
    subset : str, optional
        An expression such as ``"age >= 18"``: the model uses the rows where it is true. The others
        stay in a survey's design. It does not restrict predictions on new data.
    trials : str, optional
        A column of numbers of trials. The outcome then counts the successes. Estimates, classical
        standard errors and statistics of fit are those of a 0/1 row for each trial.
    absorb : str or list of str, optional
        Factors whose fixed effects are absorbed, as after the bar in ``"y ~ x | id + state:year"``.
    refused
        An option that only other models take is answered with the reason.
    """

    formula: str
    _sample: Sample
    _result: type[Result[Any]]
    _refused: ClassVar[dict[str, str]] = {}  # shared options that mean nothing here, and why
    _takes_trials: ClassVar[bool] = False
    _fractional: bool = False  # the outcome is a share
    _absorbs: ClassVar[bool] = False  # whether it takes absorbed effects
    _bar_refusal: ClassVar[str | None] = None  # where users mean something else by a bar

    _multilevel: ClassVar[type[Model] | None] = None  # what fits its formulas with random terms

    def __new__(cls, *args: Any, **options: Any) -> Any:
        formula = args[0] if args else options.get("formula")
        data = args[1] if len(args) > 1 else options.get("data")
        multilevel = vars(cls).get("_multilevel")
        if multilevel and has_random_terms(formula, getattr(data, "columns", ())):
            return multilevel(*args, **options)
        return super().__new__(cls)

    def __init_subclass__(cls) -> None:
        """Check the keywords once, against all that the class takes, before any is used."""
        super().__init_subclass__()
        build = cls.__init__

        parameters, keywords = inspect.signature(build).parameters, keywords_of(build)
        positional = [p for p in parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
        required = [p.name for p in positional[1:] if p.default is p.empty]

        @functools.wraps(build)
        def checked(self: Model, *args: Any, **options: Any) -> None:
            if type(self) is cls:
                if args and hasattr(args[0], "__len__") and not isinstance(args[0], str):
                    raise FormulaError(f"The formula is a {type(args[0]).__name__}. {NO_ARRAYS}")
                cls._check_keywords(options.keys() - parameters.keys())
                if len(args) < len(required) and not {*required[len(args) :]} <= options.keys():
                    raise UnknownOptionError(
                        f"The call is eb.{cls.__name__}({', '.join(required)}), and some of that "
                        f"is missing. See help(eb.{cls.__name__})."
                    )
                require_options(cls.__name__, keywords, options)
            build(self, *args, **options)

        cls.__init__ = checked  # type: ignore[method-assign]
        shown = [*positional, *cls._options().values()]
        if len(cls._options()) < len(cls._keywords()):
            shown.append(inspect.Parameter("refused", inspect.Parameter.VAR_KEYWORD))
        vars(checked)["__signature__"] = inspect.Signature(
            [parameter.replace(annotation=parameter.empty) for parameter in shown]
        )
        shared = [base.__doc__ for base in cls.__mro__[1:]]
        cls.__doc__ = explaining(cls.__doc__, (parameter.name for parameter in shown), shared)
        if "fit" in vars(cls):
            fit = taking_disp(cls.fit)
            fit.__doc__ = explaining(fit.__doc__, keywords_of(fit), [FIT_OPTIONS])
            cls.fit = fit  # type: ignore[method-assign]

    @classmethod
    def from_formula(cls, *args: Any, **options: Any) -> Self:
        """Return ``Model(formula, data)``, in the spelling of statsmodels."""
        return cls(*args, **options)

    @classmethod
    def _keywords(cls) -> dict[str, inspect.Parameter]:
        """Return the keywords of the class and of its bases, its own first."""
        builders = [inspect.unwrap(b.__init__) for b in cls.__mro__ if issubclass(b, Model)]
        keywords: dict[str, inspect.Parameter] = {}
        for build in builders:
            keywords |= {k: v for k, v in keywords_of(build).items() if k not in keywords}
        return keywords

    @classmethod
    def _options(cls) -> dict[str, inspect.Parameter]:
        """Return the keywords that the model honours."""
        honoured = {"trials": cls._takes_trials, "absorb": cls._absorbs}
        return {
            name: parameter
            for name, parameter in cls._keywords().items()
            if honoured.get(name, name not in cls._refused)
        }

    @classmethod
    def _check_keywords(cls, given: Collection[str]) -> None:
        """Let an option that the model refuses pass. It is answered later, with the reason."""
        unknown = [name for name in given if name not in cls._keywords()]
        if early := [n for n in unknown if n in keywords_of(cls.fit) and n not in OPTIONS]:
            raise UnknownOptionError(f"There is no option {early[0]}= here. Give it to fit().")
        check_options(unknown, cls._options())

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        event: Any = None,
        freq_weights: str | None = None,
        survey_weights: str | None = None,
        offset: str | None = None,
        subset: str | None = None,
        trials: str | None = None,
        absorb: str | Sequence[str] | None = None,
    ) -> None:
        columns = {
            "freq_weights": freq_weights,
            "survey_weights": survey_weights,
            "offset": offset,
            "trials": trials,
        }
        for option, value in (columns | {"event": event}).items():
            if value is not None and option in self._refused:
                raise EconBinaryError(f"{self._name} takes no {option}=: {self._refused[option]}.")
        weights = choose_weights(freq_weights, survey_weights, trials)
        frames, names = read_frames(data)
        fixed = self._fixed_text(formula, names)
        before_bar, absorbed = split_formula(fixed, absorb, names, self._bar_refusal)
        if absorbed and not self._absorbs:
            raise FormulaError(
                f"{self._name} cannot absorb fixed effects: only the LPM, the binary links and "
                "the models of shares can. Write a factor with few levels and long groups as "
                "C(name)."
            )
        main = read_formula(before_bar, names).absorbing(absorbed)
        for option, name in columns.items():
            if name is not None:
                check_column(name, names, f"{option}=")
        spec = Specification((main,), (self._coding(event),), weights, offset, absorbed=absorbed)
        if subset is not None:
            subset_expression = read_subset(subset, frames, names)
            spec = replace(spec, subset=subset_expression.code, subset_expression=subset_expression)
        spec = replace(spec, proportion=self._proportion(main, event, trials))
        if fixed is formula:
            self._set(formula=main.text)
        spec = self._specify(spec, main, names)
        refuse_shifts(spec, [*spec.absorbed_columns, *spec.units.columns])
        self._attach(build_sample(spec, frames, names))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_") and hasattr(LikelihoodResult, name):
                raise UnknownAttributeError(f"The model is not fitted yet. Write .fit().{name}.")
            if name in ATTRIBUTES:
                raise UnknownAttributeError(f"Call fit() first. Then: {ATTRIBUTES[name]}")
            if "_sample" in vars(self) and is_declared(type(self), name):
                self._sample.require_rows()  # a file holds only what the result needs of its model
            return object.__getattribute__(self, name)

    def _columns_read(self) -> set[Any]:
        return set(self._sample.spec.read)

    def _fixed_text(self, formula: Any, names: list[Any]) -> Any:
        """Return the formula without the random terms that the model takes."""
        return formula

    def _coding(self, event: Any) -> outcome.Coding:
        return outcome.binary(event)

    def _proportion(self, formula: Formula, event: Any, trials: str | None) -> Proportion | None:
        """Return the outcome if it is a share or a count, and None if it has classes."""
        assert formula.outcome is not None
        if trials is None and not self._fractional:
            return None
        if trials is not None and self._fractional:
            raise EconBinaryError(
                "A model of a share takes no trials=. Make the count of successes the outcome, "
                "and give trials= to Logit, Probit or a plain LPM."
            )
        if trials is not None and not self._takes_trials:
            raise EconBinaryError(
                f"{self._name} takes no trials=. Logit, Probit, CLogLog, Binary, FirthLogit, "
                "HetProbit and LPM do."
            )
        if event is not None:
            raise EconBinaryError(
                "event= picks one of two values, and a share or a count has no such values. To "
                "model the other side, write it as the outcome: I(1 - share) or I(n - successes)."
            )
        if trials is None:
            return Share(formula.outcome)
        return Successes(formula.outcome, trials=trials)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        """Add whatever else the model reads from the data."""
        return spec

    def _attach(self, sample: Sample) -> None:
        """Take a sample, with any checks that need its rows."""
        self._set(_sample=sample)

    def _with_data(self, frame: pd.DataFrame) -> Self:
        """Return the model on other rows. It learns everything anew, but for the classes."""
        twin, sample = self._replace(), self._sample
        spec = replace(
            sample.spec, subset=None, subset_expression=None
        )  # these rows were chosen already
        twin._attach(
            build_sample(spec, InMemory(frame), sample.names, sample.coder.outcomes, probe=False)
        )
        return twin

    def _on_terms(self, sample: Sample, terms: list[Product]) -> Self:
        """Return the model on a fit's own rows, with an intercept and some of its terms."""
        design = sample.designs[0]
        assert design.formula.outcome is not None
        right = " + ".join(":".join(factor.code for factor in term) for term in terms)
        text = f"{design.formula.outcome.code} ~ {right}"
        formula = replace(design.formula.with_terms([(), *terms]), text=text)
        coder = replace(
            sample.coder,
            spec=replace(sample.spec, formulas=(formula,)),
            designs=(build_design(formula, design.factors, sample.rows_used),),
        )

        def recoded(part: Part) -> Part:
            return Part(part.rows, replace(part.block, designs=coder.code(part.rows).block.designs))

        twin = self._replace(formula=text)
        twin._attach(
            replace(sample, coder=coder, parts=sample.parts.map(recoded), expression_checksums=None)
        )
        return twin

    def _learning_before_dropping(self) -> Self:
        """Return the model with its transforms learned as patsy does, before rows are dropped."""
        twin, sample = self._replace(), self._sample
        frames = sample.parts.map(lambda part: part.rows.frame)
        spec = replace(sample.spec, learns_before_dropping=True)
        twin._attach(build_sample(spec, frames, sample.names))
        return twin

    @abstractmethod
    def fit(self) -> Result[Any]:
        """Fit the model, and return a new, immutable result."""

    def _trained(self, **options: Any) -> Trained:
        """Fit a training split with these options of ``fit``."""
        return self.fit(**options), True

    def _trained_on(
        self, frame: pd.DataFrame, options: Mapping[str, Any]
    ) -> Trained | EconBinaryError:
        """Return the fit to a training split, or the error that stopped it."""
        try:
            return self._with_data(frame)._trained(**options)
        except EconBinaryError as error:
            return error

    def _threads(self) -> AbstractContextManager[None]:
        """Keep BLAS on one thread during a large fit with absorbed effects.

        Such a fit has a small matrix product between every two passes over the rows, so this
        saves a quarter of its time.
        """
        return threads.instead_of_blas(self._sample.rows_used if self._sample.spec.absorbed else 0)

    def _document(self) -> list[Element]:
        return [
            Heading(f"{self._name}, not yet fitted"),
            self.formula,
            f"{self._sample.rows_used:,} rows. Call fit() for the estimates.",
        ]


class LikelihoodModel(Model, Generic[R]):
    """A model fitted by maximum likelihood. A subclass supplies ``_problem``."""

    _result: type[R] = LikelihoodResult  # type: ignore[assignment]
    _remedy = "Leave it out, or merge its sparse levels."
    _separation_rules: ClassVar[tuple[str, ...]] = ("raise",)
    _biased_by_short_groups: ClassVar[bool] = True

    @abstractmethod
    def _problem(self) -> Problem:
        """Return the objective on this model's sample, with its parameters and its start."""

    @with_options_of(covariance_options)
    def fit(
        self,
        *,
        method: str = "newton",
        start: Any = None,
        maxiter: int | None = None,
        tol: float | None = None,
        learning_rate: float | None = None,
        standardize: bool = True,
        on_separation: str = "raise",
        correct_bias: bool | None = None,
        **errors: Any,
    ) -> R:
        """Maximise the likelihood, or raise an error that says why there is no maximum."""
        check_choice("on_separation", on_separation, self._separation_rules)
        asked = covariance_options(**errors)
        options = OptimizerOptions(method, start, maxiter, tol, learning_rate, standardize)
        check_correction(correct_bias, self._sample)
        design = asked.design_of(self._sample)
        with self._threads():
            with self._naming_separation():
                maximum = self._estimate(options, on_separation)
            warn_of_omissions(maximum.problem.omissions)
            equations = (
                with_correction(maximum, correct_bias) if self._biased_by_short_groups else maximum
            )
            return self._result(self, equations, estimate_covariance(equations, asked, design))

    def _estimate(self, options: OptimizerOptions, on_separation: str) -> Maximum[Problem]:
        return maximise(self._problem(), options)

    @contextmanager
    def _naming_separation(self, remedy: str | None = None) -> Iterator[None]:
        try:
            yield
        except Separated as separated:
            raise separated.error(remedy or self._remedy) from None

    def _uncorrected(self, options: dict[str, Any]) -> R:
        """Fit without a bias correction, for cross-validation.

        A split shortens the groups, which could make the correction refuse. Scores out of sample
        are valid without it.
        """
        defaults: dict[str, Any] = {"correct_bias": False}
        return self.fit(**defaults | options)

    def _trained(self, **options: Any) -> Trained:
        if options:
            with suppress(SeparationError):  # a separated split is scored as it is without options
                return self._uncorrected(options), True
        with self._naming_separation():
            equations, reached = last_iterate(self._problem())
        covariance = estimate_covariance(equations, CovarianceOptions())
        return self._result(self, equations, covariance), reached
