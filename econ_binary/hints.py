"""What people bring from Stata and statsmodels, and what it is called here."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeVar

from econ_binary.errors import EconBinaryError, UnknownAttributeError, listing, suggestion

P = ParamSpec("P")
T = TypeVar("T")

BRIDGE = "A statsmodels fit needs no porting: eb.from_statsmodels(fit) gives our result for it."
NO_ARRAYS = f"A model takes a formula and a data frame, as in ('y ~ x1 + x2', data). {BRIDGE}"
WAY_BACK = "to_statsmodels() gives a real statsmodels result, which has it."

OPTIONS = {
    "cluster": "It belongs to fit().",
    "conditional": (
        "It belongs to predict() of a model with random effects. random_effects() has the "
        "intervals of the groups' effects."
    ),
    "correct_bias": "It belongs to fit() of a binary link. Least squares has no such bias.",
    "cov_type": "It belongs to fit().",
    "cov_kwds": f"Write fit(cluster='name'). {BRIDGE}",
    **dict.fromkeys(["endog", "exog"], NO_ARRAYS),
    "distr": f"Use OrderedLogit or OrderedProbit. {BRIDGE}",
    "family": f"Use Logit, Probit, CLogLog or Binary(link=). {BRIDGE}",
    "groups": f"Write group='name' in the model, or fit(cluster='name'). {BRIDGE}",
    "missing": f"Rows with missing values are always dropped, and counted. {BRIDGE}",
    "start_params": f"Write start=. {BRIDGE}",
    "var_weights": f"Write survey_weights='name', or trials='name' for counts. {BRIDGE}",
    "random_state": "Write seed=.",
    **dict.fromkeys(["cv", "n_splits"], "Write folds=."),
    "n_repeats": "Write repeats=.",
    "max_iter": "Write maxiter=.",
    "solver": "Write fit(method=).",
    "scoring": "Every score is computed. Choose one afterwards, as in plot('auc').",
    "fit_intercept": "The formula has an intercept, unless it ends with - 1.",
    "sample_weight": "Give the model survey_weights= or freq_weights=, the name of a column.",
    "train_size": "Write test_size=, the share of the other rows.",
    **dict.fromkeys(["C", "penalty"], "These models have no penalty. FirthLogit has Firth's."),
    "dydx": "Write margins('name').",
    "fpc": "It belongs to fit().",
    "ids": "Write fit(cluster='name', strata='name').",
    "group": "ConditionalLogit and the RandomEffects models take it. Or write 'y ~ x | id'.",
    "lonely": "It belongs to fit().",
    "psu": "Write fit(cluster='name', strata='name').",
    "strata": "It belongs to fit().",
    "subpop": "Give the model subset='an expression'.",
    "subset": "It belongs to the model, as in Logit(formula, data, subset='age >= 18').",
    "fractional": "It belongs to LPM. For a share use FractionalLogit or FractionalProbit.",
    "survey_weights": "It belongs to the model, as in Logit(formula, data, survey_weights='w').",
    "over": "Write by=.",
    "newdata": "Write data=.",
    **dict.fromkeys(["replicate_weights", "replicate_scale", "lags"], "It belongs to fit()."),
    **dict.fromkeys(["points", "nAGQ"], "A model with random effects takes fit(points=)."),
    "maxlags": "Write fit(cov_type='hac', time='name', lags=4).",
    "robust": "Write fit(cov_type='robust').",
    "vce": "Write fit(cov_type='robust') or fit(cluster='name').",
    "weights": "Give the model freq_weights= for counts, or survey_weights= for sampling weights.",
}
ATTRIBUTES = {
    "fittedvalues": (
        "It means log-odds in one statsmodels class and probabilities in another. "
        "Use predict() for probabilities, or linear_index() for x'β."
    ),
    "diagnose": "It is for the LPM and the binary links. Use calibration() or classification().",
    **dict.fromkeys(
        ["predict_proba", "predict_log_proba"],
        "predict() gives probabilities, and classify() gives classes.",
    ),
    "decision_function": "Use linear_index().",
    "score": "Use classification().accuracy, or roc().auc.",
    "confusion_matrix": "Use classification().",
    **dict.fromkeys(["coef_", "intercept_"], "Use params, or tidy()."),
    "classes_": "Use classes.",
    "params": "tidy() has a classifier's estimates, and an LDA has scalings.",
    "rsquared": "A likelihood model has pseudo_r2().",
    "f_test": "Use wald_test(). For the LPM it gives F.",
    "get_margeff": "Use margins().",
    "get_prediction": "Use predict_interval().",
    "margins": "A classifier has no standard errors. Use plot(), or fit a Logit or MNLogit.",
    **dict.fromkeys(
        ["crude", "odds_ratios", "risk_ratios", "hazard_ratios", "optimism"],
        "A classifier has no standard errors. Fit a Logit, or use eb.cross_validate().",
    ),
    "pred_table": "Use classification().",
    "get_influence": "Use influence().",
    "get_robustcov_results": "Use with_covariance().",
    **dict.fromkeys(
        ["resid_dev", "resid_deviance", "resid_pearson", "resid_response"], "Use residuals(kind=)."
    ),
    "summary2": "Use summary(), or tidy() for a frame.",
    **dict.fromkeys(
        ["deviance", "null_deviance", "pearson_chi2", "mle_retvals", "wald_test_terms"],
        f"For a model that statsmodels has, {WAY_BACK}",
    ),
    "to_statsmodels": "A classifier has no covariance, and statsmodels has no such model.",
    "resid": "Use residuals().",
    "t_test": "Use wald_test().",
    "wild_test": (
        "It resamples residuals, which only least squares has. With few clusters, cluster= gives "
        "this model the jackknife's errors."
    ),
}


MODELS = {
    "ols": "LPM",
    "wls": "LPM",
    "orderedmodel": "OrderedLogit",
    "regress": "LPM",
    "glm": "Binary",
    "fracreg": "FractionalLogit",
    "logistic": "Logit",
    "mlogit": "MNLogit",
    "ologit": "OrderedLogit",
    "oprobit": "OrderedProbit",
    "xtlogit": "RandomEffectsLogit",
    "xtprobit": "RandomEffectsProbit",
    "clogit": "ConditionalLogit",
    "nlogit": "NestedLogit",
    "mixlogit": "MixedLogit",
    "cmmixlogit": "MixedLogit",
    "heckprob": "HeckProbit",
    "esttab": "table",
    **dict.fromkeys(["melogit", "glmer"], "Logit"),
    "meprobit": "Probit",
    "suest": "jointly",
    **dict.fromkeys(["teffects", "ipw", "aipw"], "TreatmentEffect"),
    **dict.fromkeys(["did", "didregress", "hdidregress", "etwfe", "sunab"], "DiD"),
}


# Methods that the package lacks, whose names lie close to those of others.
ABSENT = (
    "heckman",
    "heckit",
    "heckoprobit",
    "heckpoisson",
    "tobit",
    "poisson",
    "mprobit",
    "mnprobit",
    "ivlogit",
)


OF_STATSMODELS = ("GLM", "OLS", "WLS", "OrderedModel", "add_constant", "api", "families", "formula")


def unknown_name(name: str, public: list[str]) -> AttributeError:
    """Answer eb.logit with eb.Logit."""
    hint = suggestion(MODELS.get(name.lower(), name), public)
    if name.lower().startswith(ABSENT):
        hint = "That method is not in the package."
    if name in OF_STATSMODELS:
        hint = f"{hint} {BRIDGE}" if name.lower() in MODELS else NO_ARRAYS
    return UnknownAttributeError(f"econ_binary has no `{name}`. {hint}")


class UnknownOptionError(EconBinaryError, TypeError):
    """A keyword that the call does not take, or one that it needs and lacks."""


def keywords_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: p for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}


def check_options(given: Collection[str], known: Collection[str]) -> None:
    """Answer an unknown keyword with the right spelling, or else with those that there are."""
    for name in given:
        if name not in known:
            hint = OPTIONS.get(name) or suggestion(name, known, likeness=0.75)
            if name in ("group", "groups") and "by" in known:
                hint = "Write by=."
            raise UnknownOptionError(f"There is no option {name}= here. {hint}")


def require_options(
    subject: str, keywords: Mapping[str, inspect.Parameter], given: Collection[str]
) -> None:
    if lacking := [
        f"{name}=" for name, p in keywords.items() if p.default is p.empty and name not in given
    ]:
        raise UnknownOptionError(f"{subject} needs {listing(lacking, '')}. See help(eb.{subject}).")


def naming_options(function: Callable[P, T]) -> Callable[P, T]:
    """Check a function's keywords by `check_options`."""
    parameters, known = inspect.signature(function).parameters, keywords_of(function)
    optional = [name for name, p in parameters.items() if p.default is not p.empty or name in known]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        check_options([name for name in kwargs if name not in parameters], optional)
        require_options(function.__name__, known, kwargs)
        return function(*args, **kwargs)

    return checked


def with_options_of(shared: Callable[..., Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Spell out a function's ``**options`` as those of ``shared``, for help() and misspellings."""

    def spell_out(function: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(function)
        named = {n: p for n, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        further = [p for n, p in inspect.signature(shared).parameters.items() if n not in named]
        vars(function)["__signature__"] = signature.replace(parameters=[*named.values(), *further])
        return naming_options(function)

    return spell_out


def taking_disp(fit: Callable[P, T]) -> Callable[P, T]:
    """Let ``fit`` take the ``disp=0`` that every statsmodels program has."""

    @functools.wraps(fit)
    def quiet(*args: P.args, **kwargs: P.kwargs) -> T:
        if kwargs.pop("disp", 0):
            raise UnknownOptionError("A fit prints nothing, so disp= can only be 0. See .history.")
        return fit(*args, **kwargs)

    return quiet
