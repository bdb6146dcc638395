"""What a statsmodels fit is: its model, its outcome, its weights and its standard errors.

Nothing here imports statsmodels. Its classes are known by their names.
"""

from __future__ import annotations

import itertools
import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from econ_binary.common import Array
from econ_binary.data.frames import to_pandas, with_index_levels
from econ_binary.errors import DataError
from econ_binary.formula.terms import Term, contrast_atoms, numeric_atoms, products
from econ_binary.report.labels import parse_factor, parse_term
from econ_binary.sample.outcome import ROUNDING, obvious_event
from econ_binary.variance.options import StandardErrors

# --------------------------------------------------------------------------------------------------
# The model and its link.


GLM_LINKS = {
    "logit": "Logit",
    "probit": "Probit",
    "cloglog": "CLogLog",
    "loglog": "LogLog",
    "cauchit": "Cauchy",
}
_LINKS = {
    **dict.fromkeys(["Logit", "MNLogit", "ConditionalLogit"], "logit"),
    **dict.fromkeys(["OLS", "WLS", "IV2SLS"], "identity"),
    "Probit": "probit",
}
_DISTRIBUTIONS = {"logistic": "logit", "norm": "probit"}
LEAST_SQUARES = ("OLS", "WLS", "GLS", "GLSAR", "IV2SLS")
WITHOUT_CONSTANT = ("OrderedModel", "ConditionalLogit")  # cutpoints or groups stand in for it
NUMERICAL = ("OrderedModel", "ConditionalLogit")  # these take their derivatives by differences


def _is_theirs(kind: type) -> bool:
    return kind.__module__.startswith("statsmodels.")


def is_statsmodels(candidate: Any) -> bool:
    """Tell whether it is a result of statsmodels, and not a model that is still to be fitted."""
    return any(map(_is_theirs, type(candidate).__mro__)) and not hasattr(candidate, "fit")


def class_name(item: Any) -> str:
    """Name a class of statsmodels. A user's subclass may compute anything, and passes for none."""
    kind = type(item)
    return kind.__name__ if _is_theirs(kind) else f"{kind.__module__}.{kind.__name__}"


def family_of(fit: Any) -> str:
    return class_name(getattr(fit, "model", fit))


def glm_family(fit: Any) -> str | None:
    """Name the family of a GLM or a GEE, such as Binomial."""
    return class_name(fit.model.family) if family_of(fit) in ("GLM", "GEE") else None


def link_of(fit: Any) -> str | None:
    """Return our name for the link of a model of probabilities, and None for any other."""
    if family_of(fit) == "OrderedModel":
        return _DISTRIBUTIONS.get(getattr(fit.model.distr, "name", ""))
    if (family := glm_family(fit)) is None:
        return _LINKS.get(family_of(fit))
    link = class_name(fit.model.family.link).lower()
    if family == "Binomial":
        return {theirs.lower(): ours for ours, theirs in GLM_LINKS.items()}.get(link)
    return "identity" if (family, link) == ("Gaussian", "identity") else None


def has_own_variance(fit: Any) -> bool:
    """Tell whether a GLM's family was given another variance function."""
    usual = {"Binomial": "Binomial", "Gaussian": "VarianceFunction"}.get(glm_family(fit) or "")
    return usual is not None and class_name(fit.model.family.variance) != usual


def require_data(fit: Any) -> None:
    if fit.model.endog is None:
        raise DataError(
            f"This statsmodels {family_of(fit)} holds no data, since remove_data() was called. Fit "
            "it again, or give its numbers to eb.Estimates.from_values()."
        )


def is_ill_conditioned(fit: Any) -> bool:
    return bool(np.linalg.cond(fit.model.exog) > 1e6)


def converged(fit: Any) -> bool:
    """Return what statsmodels itself says."""
    outcome = getattr(fit, "mle_retvals", None) or {}
    return bool(outcome.get("converged", getattr(fit, "converged", True)))


# --------------------------------------------------------------------------------------------------
# The user's frame and formula.


class Frame(NamedTuple):
    """The data of a formula, with the positions of the rows that the fit used."""

    data: pd.DataFrame
    used: Array

    @staticmethod
    def of(fit: Any) -> Frame | None:
        """Return None for a fit from arrays, or if the frame has gained or lost rows since."""
        if (given := getattr(fit.model.data, "frame", None)) is None:
            return None
        try:
            data = to_pandas(given)
        except DataError:
            return None
        used = np.setdiff1d(np.arange(len(data)), getattr(fit.model.data, "missing_row_idx", []))
        return Frame(data, used) if len(used) == len(fit.model.endog) else None

    def column_holding(self, values: Any) -> str | None:
        """Find the column that some weights or groups came from. statsmodels drops their name."""
        data, given = with_index_levels(self.data), np.asarray(values)
        for name, column in data.loc[:, ~data.columns.duplicated(keep=False)].items():
            same = (
                column.iloc[rows].tolist() == given[: len(rows)].tolist()
                for rows in (self.used[:20], self.used)  # few rows rule out most columns
            )
            if isinstance(name, str) and all(same):
                return name
        return None


def column_name(fit: Any, values: Any) -> str | None:
    """Return the user's name for some weights or groups of the fit, if it can be found."""
    frame, name = Frame.of(fit), getattr(values, "name", None)
    return (frame and frame.column_holding(values)) or (name if isinstance(name, str) else None)


def design_record(fit: Any) -> Any:
    """Return patsy's DesignInfo of the regressors, or None if patsy did not build them."""
    data = fit.model.data
    records = (
        getattr(data, "model_spec", None),  # its name from statsmodels 0.15
        getattr(data, "design_info", None),
        getattr(getattr(data, "orig_exog", None), "design_info", None),
    )
    return next((r for r in records if getattr(r, "term_codings", None) is not None), None)


def their_names(fit: Any) -> list[str]:
    """Return the names of their design's columns."""
    return [str(name) for name in fit.model.data.xnames[: fit.model.exog.shape[1]]]


def their_terms(fit: Any) -> dict[str, Term]:
    """Describe each design column. Only patsy's own record shows the base levels."""
    if (record := design_record(fit)) is None:
        return {
            name: parse_term("Intercept" if name == "const" else name) for name in their_names(fit)
        }
    terms = []
    for subterm in itertools.chain(*record.term_codings.values()):
        factors = []
        for factor in subterm.factors:
            whole, seen = parse_factor(factor.name()), record.factor_infos[factor]
            coding = subterm.contrast_matrices.get(factor)
            factors.append(
                numeric_atoms(whole, seen.num_columns)
                if coding is None
                else contrast_atoms(
                    whole, seen.categories, coding.matrix, coding.column_suffixes.copy
                )
            )
        terms += products(factors)
    return dict(zip(record.column_names, terms, strict=True))


# --------------------------------------------------------------------------------------------------
# The outcome: two values, a share, or successes in trials.


class TwoValues(NamedTuple):
    """A boolean or text outcome of a GLM. patsy makes two columns, and the first is the event."""

    name: str
    event: str
    other: str

    @property
    def is_flipped(self) -> bool:
        """Whether the other value is plainly the event, as True and "yes" are."""
        return obvious_event([self.event, self.other]) == 1


def two_values(fit: Any) -> TwoValues | None:
    names = fit.model.endog_names
    if family_of(fit) != "GLM" or not isinstance(names, list) or len(names) != 2:
        return None
    first, second = (re.fullmatch(r"(.*)\[(.*)\]", str(name)) for name in names)
    if not (first and second) or np.any(fit.model.n_trials != 1):  # else the two are counts
        return None
    return TwoValues(first[1], first[2], second[2])


def outcome_name(fit: Any) -> str:
    """Return the outcome's name. For successes and failures, that is the successes' column."""
    if values := two_values(fit):
        return values.name
    name = fit.model.endog_names
    return str(name[0] if isinstance(name, list) and family_of(fit) == "GLM" else name)


def are_whole(values: Array) -> bool:
    return bool(np.all(np.abs(values - values.round()) <= ROUNDING * np.maximum(values, 1)))


def _is_proportion(fit: Any) -> bool:
    takes_shares = family_of(fit) in ("GLM", "Logit", "OLS", "WLS", "IV2SLS")
    if not takes_shares or glm_family(fit) not in (None, "Binomial", "Gaussian"):
        return False
    y = np.asarray(fit.model.endog)
    if y.ndim > 1 or not np.all((y >= 0) & (y <= 1)):
        return False
    return bool(np.any(y % 1) or np.any(getattr(fit.model, "n_trials", 1) != 1))


def trials_of(fit: Any) -> Array | None:
    """Return each row's trials, if the fit is a binomial GLM of counts.

    Counts come as successes and failures, or as a share whose weights make it a whole number.
    """
    model = fit.model
    if family_of(fit) != "GLM" or glm_family(fit) != "Binomial" or not _is_proportion(fit):
        return None
    trials = np.asarray(model.n_trials * model.freq_weights * model.var_weights, dtype=float)
    return trials.round() if are_whole(trials) and are_whole(model.endog * trials) else None


def is_share(fit: Any) -> bool:
    """Tell whether the outcome lies in [0, 1], and is neither binary nor a count."""
    return _is_proportion(fit) and trials_of(fit) is None


def is_quasi_likelihood(fit: Any) -> bool:
    return is_share(fit) and link_of(fit) not in ("identity", None)


def binomial_coefficients(model: Any) -> float:
    """Return Σ w·log C(n, ny), which a binomial GLM adds to the log-likelihood of 0/1 rows."""
    n, successes = model.n_trials, model.n_trials * model.endog
    terms = (
        special.gammaln(n + 1) - special.gammaln(successes + 1) - special.gammaln(n - successes + 1)
    )
    return float(np.sum(model.freq_weights * model.var_weights * terms))


# --------------------------------------------------------------------------------------------------
# Weights, offsets, and the keywords that statsmodels takes and then ignores.


_BOOKKEEPING = {"missing", "missing_idx", "formula", "design_info", "model_spec", "hasconst"}
_HONOURED = {
    "Logit": {"offset", "check_rank"},
    "Probit": {"offset", "check_rank"},
    "MNLogit": {"check_rank"},
    "GLM": {"family", "offset", "exposure", "freq_weights", "var_weights", "n_trials"},
    "OrderedModel": {"offset", "distr"},
    "ConditionalLogit": {"groups", "offset"},
    "WLS": {"weights"},
    "IV2SLS": {"instrument"},
}


def honoured(fit: Any, option: str) -> Any:
    """Return the values of an option of the model, or None if it has none or ignores them."""
    return getattr(fit.model, option, None) if option in _HONOURED.get(family_of(fit), ()) else None


def frequencies(fit: Any) -> Array | None:
    weights = honoured(fit, "freq_weights")
    return None if weights is None or np.all(weights == 1) else np.asarray(weights, dtype=float)


def ignored_options(fit: Any) -> list[str]:
    """Name the keywords that the model was given and does not read."""
    model = fit.model
    given = set(model._init_keys) - _BOOKKEEPING - _HONOURED.get(family_of(fit), set())
    if family_of(fit) == "OLS":  # it always has weights, and keeps them off that list
        given = given - {"weights"} | ({"weights"} if np.any(model.weights != 1) else set())
    return sorted(name for name in given if getattr(model, name, None) is not None)


def ignored_weights(fit: Any, option: str) -> Array | None:
    """Return them, unless the fit has written its own working weights over them, as a GLM does."""
    values = np.asarray(getattr(fit.model, option))
    overwritten = (family_of(fit), option) == ("GLM", "weights")
    usable = values.shape == (len(fit.model.endog),) and values.dtype.kind in "iuf"
    return values.astype(float) if usable and not overwritten else None


# --------------------------------------------------------------------------------------------------
# The standard errors, and fits that are not the plain fit of their model.


MADE_HERE = "econ_binary"  # in cov_kwds: the `StandardErrors` of a result of to_statsmodels()


def has_errors(fit: Any) -> bool:
    """Tell whether the result has standard errors. That of an elastic net has none."""
    return hasattr(fit, "cov_params")


def their_df(fit: Any) -> Any:
    """Return the degrees of freedom of its t tests, or None if it has z tests."""
    uses_t = getattr(fit, "use_t", False)
    return getattr(fit, "df_resid_inference", fit.df_resid) if uses_t else None


def covariance_keywords(fit: Any) -> dict[str, Any]:
    return getattr(fit, "cov_kwds", None) or {}


def exported_errors(fit: Any) -> StandardErrors | None:
    return covariance_keywords(fit).get(MADE_HERE)


def named_kind(fit: Any) -> str:
    """Return the fit's cov_type in one spelling. statsmodels keeps it as it was typed."""
    kind = str(getattr(fit, "cov_type", "nonrobust"))
    return kind.upper() if kind.upper().startswith("HC") else kind.lower().replace("_", " ")


def covariance_kind(fit: Any) -> str:
    """Return the kind that it really has. Outside least squares, HC1 to HC3 are all HC0."""
    kind = named_kind(fit)
    uncorrected = family_of(fit) not in LEAST_SQUARES and not exported_errors(fit)
    return "HC0" if kind.startswith("HC") and uncorrected else kind


def cluster_ids(fit: Any) -> list[Any]:
    """Return the ids of each way of clustering."""
    if (groups := covariance_keywords(fit).get("groups")) is None:
        return []
    if isinstance(groups, pd.DataFrame):
        return [column for _, column in groups.items()]
    return [groups] if np.ndim(groups) == 1 else list(np.asarray(groups).T)


def uses_expected_information(fit: Any) -> bool:
    """Tell whether a binomial GLM's classical errors come from the expected information."""
    if family_of(fit) != "GLM" or glm_family(fit) != "Binomial":
        return False
    if getattr(fit, "method", "IRLS") == "IRLS":
        return True
    # cov_type="eim" leaves no trace but the matrix itself.
    gaps = [
        np.abs(
            fit.normalized_cov_params @ fit.model.hessian(fit.params, 1.0, observed)
            + np.eye(len(fit.params))
        ).max(axis=None)
        for observed in (False, True)
    ]
    return bool(gaps[0] < gaps[1])


def has_dispersion(fit: Any) -> bool:
    """Tell whether classical errors are multiplied by a scale that the family does not have."""
    fixed = glm_family(fit) in ("Binomial", "Poisson", "NegativeBinomial")
    return fixed and covariance_kind(fit) == "nonrobust" and bool(getattr(fit, "scale", 1) != 1)


def is_quasi_binomial(fit: Any) -> bool:
    """Tell whether a share or a count has Pearson's dispersion, as in R's quasibinomial."""
    if not (has_dispersion(fit) and _is_proportion(fit)):
        return False
    return bool(np.isclose(fit.scale, fit.pearson_chi2 / fit.df_resid))


def takes_share_for_binary(fit: Any) -> bool:
    """Tell whether its standard errors give a share the variance p(1 − p)."""
    classical = covariance_kind(fit) == "nonrobust" and not has_dispersion(fit)
    return classical and is_quasi_likelihood(fit)


class Alteration(NamedTuple):
    name: str  # completes "The fit is ..."
    consequence: str
    moves_coefficients: bool = True


CONSTRAINED = Alteration(
    "constrained", "its coefficients are not those of the model with every term free"
)
PENALISED = Alteration(
    "penalised", "its coefficients are shrunk or selected, so the usual errors do not apply"
)
SCALED = Alteration(
    "scaled", "its covariance is multiplied by a dispersion that the model lacks", False
)


def alteration(fit: Any) -> Alteration | None:
    if hasattr(fit, "constraints"):
        return CONSTRAINED
    if not has_errors(fit) or hasattr(fit, "trimmed") or getattr(fit, "regularized", False):
        return PENALISED
    scaled = glm_family(fit) == "Binomial" and has_dispersion(fit) and not is_quasi_binomial(fit)
    return SCALED if scaled or covariance_kind(fit) == "fixed scale" else None
