"""What people bring from Stata and statsmodels, and what it is called here."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from econ_binary.errors import EconBinaryError, suggestion

P = ParamSpec("P")
T = TypeVar("T")

OPTIONS = {
    "cluster": "It belongs to fit().",
    "correct_bias": "It belongs to fit() of a binary link. Least squares has no such bias.",
    "cov_type": "It belongs to fit().",
    "cov_kwds": "Write fit(cluster='name').",
    "disp": "A fit prints nothing, so leave it out.",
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
    "robust": "Write fit(cov_type='robust').",
    "vce": "Write fit(cov_type='robust') or fit(cluster='name').",
    "weights": "Give the model freq_weights= for counts, or survey_weights= for sampling weights.",
}
ATTRIBUTES = {
    "fittedvalues": (
        "It means log-odds in one statsmodels class and probabilities in another. "
        "Use predict() for probabilities, or linear_index() for x'β."
    ),
    "diagnose": (
        "It shows what is wrong with OLS, so it belongs to LPM(...).fit(). To judge this model, "
        "use calibration(), link_test() or roc()."
    ),
    "f_test": "Use wald_test(). For the LPM it gives F.",
    "get_margeff": "Use margins().",
    "get_prediction": "Use predict_interval().",
    "margins": "A classifier has no standard errors. Use plot(), or fit a Logit or MNLogit.",
    "pred_table": "Use classification().",
    "resid": "Use residuals().",
    "t_test": "Use wald_test().",
}


MODELS = {
    "ols": "LPM",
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
    "esttab": "table",
}


def unknown_name(name: str, public: list[str]) -> AttributeError:
    """Answer eb.logit with eb.Logit."""
    hint = suggestion(MODELS.get(name.lower(), name), public)
    return AttributeError(f"econ_binary has no `{name}`. {hint}")


class UnknownOptionError(EconBinaryError, TypeError):
    """A keyword that the call does not take."""


def naming_options(function: Callable[P, T]) -> Callable[P, T]:
    """Answer an unknown keyword with the right spelling."""
    parameters = inspect.signature(function).parameters
    known = [name for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs:
            if name not in parameters:
                hint = OPTIONS.get(name) or suggestion(name, known)
                raise UnknownOptionError(f"There is no option {name}= here. {hint}")
        return function(*args, **kwargs)

    return checked


def with_options_of(shared: Callable[..., Any]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Spell out a function's ``**options`` as those of ``shared``, for help() and misspellings."""

    def spell_out(function: Callable[P, T]) -> Callable[P, T]:
        signature = inspect.signature(function)
        own = {n: p for n, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        further = [p for n, p in inspect.signature(shared).parameters.items() if n not in own]
        vars(function)["__signature__"] = signature.replace(parameters=[*own.values(), *further])
        return naming_options(function)

    return spell_out
