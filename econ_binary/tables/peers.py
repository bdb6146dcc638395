"""A result of linearmodels or pyfixest as a column of a table, with its own tests and intervals."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.errors import EconBinaryError
from econ_binary.estimation.keys import NUMBERS, EstimateKey
from econ_binary.formula.terms import Term
from econ_binary.inference.description import StandardErrors
from econ_binary.inference.given import named_key
from econ_binary.report.names import level_key
from econ_binary.report.spelling import UNKNOWN_BASE
from econ_binary.tables.source import Source, figures_of, odds_of

_ERRORS = {
    **dict.fromkeys(["unadjusted", "homoskedastic", "iid"], StandardErrors("nonrobust")),
    **dict.fromkeys(["hetero", "heteroskedastic", "robust"], StandardErrors("robust")),
    **{form.lower(): StandardErrors(form, form) for form in ("HC1", "HC2", "HC3")},
}


def package_of(item: Any) -> str:
    return type(item).__module__.partition(".")[0]


def of_linearmodels(fit: Any, show: str, alpha: float) -> Source:
    model: Any = getattr(fit, "model", None)
    if not hasattr(fit, "std_errors") or not hasattr(model, "dependent"):
        raise EconBinaryError(
            f"A table takes the fit of one equation from linearmodels, not a {type(fit).__name__}. "
            "Call fit(), or use eb.Estimates.from_values()."
        )
    _require_coefficients(show, "linearmodels")
    columns = [fit.params, fit.std_errors, fit.tstats, fit.pvalues, fit.conf_int(1 - alpha)]
    tidy = pd.DataFrame(np.column_stack(columns), columns=NUMBERS)
    statistics: dict[str, Any] = {"nobs": fit.nobs, "rsquared": fit.rsquared}
    if hasattr(fit, "entity_info"):  # a panel model
        name, kind = fit.name, fit._cov_type
        outcome, weights = model.dependent.dataframe, model.weights.dataframe
        effects = dict(zip(("Entity", "Time"), outcome.index.names, strict=True))
        included = getattr(fit, "included_effects", [])
        statistics["absorbed"] = [effects.get(effect) or effect for effect in included]
        statistics["groups"] = fit.entity_info["total"]
        if included:  # its rsquared is then that of the demeaned outcome
            statistics |= {"rsquared": fit.rsquared_inclusive, "rsquared_within": fit.rsquared}
    else:
        name, kind = getattr(fit, "method", "OLS"), fit.cov_type
        outcome, weights = model.dependent.pandas, model.weights.pandas
        statistics["rsquared_adj"] = fit.rsquared_adj
    statistics |= {
        "outcome": str(outcome.columns[0]),
        "mean": np.average(outcome.iloc[:, 0], weights=weights.iloc[:, 0]),
    }
    errors = _ERRORS.get(kind.lower(), StandardErrors(kind.lower()))
    entries = [named_key(term) for term in fit.params.index]
    figures = figures_of(entries, tidy)
    return Source(
        name, "coefficients", figures, statistics, terms=entries, errors=errors, result=fit
    )


def of_pyfixest(fit: Any, show: str, alpha: float) -> Source:
    """pyfixest has no public accessors for its statistics; its own etable reads these too."""
    if not hasattr(fit, "_depvar"):
        raise EconBinaryError(
            f"A table takes single fits from pyfixest, not a {type(fit).__name__}. Use its "
            "to_list()."
        )
    as_odds = show == "odds" and fit._method == "feglm-logit"
    if not as_odds:
        _require_coefficients(show, "pyfixest")
    tidy = fit.tidy(alpha=alpha).set_axis(NUMBERS, axis=1)
    errors = _ERRORS.get(fit._vcov_type_detail.lower(), StandardErrors(fit._vcov_type_detail))
    statistics = {
        "outcome": fit._depvar,
        "nobs": fit._N,
        "rsquared": fit._r2,
        "rsquared_adj": fit._adj_r2,
        "rsquared_within": fit._r2_within,
        "first_stage_f": getattr(fit, "_f_stat_1st_stage", np.nan),
    }
    if fit._is_clustered:
        errors = StandardErrors("cluster", clusters=dict.fromkeys(fit._clustervar))
        statistics["clusters"] = min(fit._G)
    if fit._has_fixef:
        statistics["absorbed"] = fit._fixef.replace(" ", "").replace("^", ":").split("+")
    data = getattr(fit, "_data", pd.DataFrame())  # a lean fit keeps none
    if fit._depvar in data:
        weights = data[fit._weights_name] if fit._has_weights else None
        statistics["mean"] = np.average(data[fit._depvar], weights=weights)
    names = [*tidy.index, *fit._collin_vars]
    # i(year, treated) names its columns year::2010:treated.
    entries = [named_key(re.sub(r"::([^:]+)", r"[T.\1]", name)) for name in names]
    entries = [replace(entry, term=_with_bases(entry.term, entries, data)) for entry in entries]
    estimated, omitted = entries[: len(tidy)], entries[len(tidy) :]
    source = Source(
        fit._method.removeprefix("feglm-"),
        "coefficients",
        figures_of(estimated, tidy),
        statistics,
        terms=estimated,
        errors=errors,
        result=fit,
        omitted=omitted,
        columns=list(data.columns),
    )
    return odds_of(source) if as_odds else source


def _require_coefficients(show: str, package: str) -> None:
    if show != "coef":
        raise EconBinaryError(
            f"A table shows the coefficients of this {package} result, not show={show!r}. Give "
            "show= a list with 'coef' for its column."
        )


def _with_bases(term: Term, entries: list[EstimateKey], data: pd.DataFrame) -> Term:
    """A factor's base is the one value in the data that has no coefficient."""
    atoms = []
    shape = [atom.code for atom in term]
    siblings = [entry.term for entry in entries if [atom.code for atom in entry.term] == shape]
    for i, atom in enumerate(term):
        if atom.base == UNKNOWN_BASE and atom.column in data:
            values = set(map(level_key, data[atom.column].dropna().unique()))
            left = values - {level_key(sibling[i].level) for sibling in siblings}
            if len(left) <= 1:
                atom = replace(atom, base=left.pop() if left else None)
        atoms.append(atom)
    return tuple(atoms)
