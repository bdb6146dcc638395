"""Whatever may stand in a table, reduced to tidy frames and a row of fit statistics."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from econ_binary.audit.pair import family_of, quietly
from econ_binary.audit.refit import is_statsmodels, link_of, outcome_values, rebuild
from econ_binary.errors import DataError, EconBinaryError
from econ_binary.inference.effects import SLOPES
from econ_binary.inference.estimate_display import KEYS, NUMBERS
from econ_binary.inference.estimates import Estimates
from econ_binary.report.numbers import spelled
from econ_binary.results.base import Result
from econ_binary.results.fitted import Fitted
from econ_binary.tables.labels import key_of, pieces


@dataclass(frozen=True)
class Source:
    """One of the user's columns. With several equations it spreads over several of the table's."""

    name: str
    content: str  # what the numbers are, for the note
    tidy: pd.DataFrame  # ``part``, ``term``, ``suffix``, ``key``, ``names`` and the numbers
    statistics: dict[str, Any]
    tested: Any = None  # has wald_test
    terms: list[tuple[str, ...]] = field(
        default_factory=list
    )  # the names of every term in the model
    notes: list[str] = field(default_factory=list)


def read_source(item: Any, show: str, alpha: float) -> Source:
    if isinstance(item, Estimates):
        return _of_estimates(item, alpha)
    if isinstance(item, Fitted):
        # exp(b) means nothing outside the logit families, and odds_ratios() says so.
        shown = (
            item.margins()
            if show == "ame"
            else item.odds_ratios()
            if show == "odds"
            else item._own(item._estimates)
        )
        return _of_estimates(shown, alpha)
    if isinstance(item, Result):
        if show != "coef":
            raise EconBinaryError(
                f"{item._name} has no standard errors, so a table takes it only with show='coef'."
            )
        tidy = _normalised(item.tidy(), {})
        return Source(
            item._name, "coefficients", tidy, item.glance().iloc[0].to_dict(), terms=_names(tidy)
        )
    if is_statsmodels(item):
        return _of_statsmodels(item, show, alpha)
    hint = " Call fit() on it first." if hasattr(item, "fit") else ""
    raise EconBinaryError(
        "A table's column is a result, Estimates or a statsmodels result, not a "
        f"{type(item).__name__}.{hint}"
    )


def _names(tidy: pd.DataFrame) -> list[tuple[str, ...]]:
    return list(tidy["names"])


def names_of(term: str, variables: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Return the keys by which an option may pick a row: itself, its term, and its columns."""
    bare = [key_of(piece).partition("[")[0] for piece in pieces(term)]
    return (
        key_of(term),
        ":".join(sorted(bare)),
        *bare,
        *(name.partition("**")[0] for name in bare),
        *map(key_of, variables),
    )


def _normalised(
    tidy: pd.DataFrame, variables: dict[str, tuple[str, ...]], labels: list[str] | None = None
) -> pd.DataFrame:
    """``labels`` are those of effects, and tell a factor's level from any other contrast."""
    group = next((name for name in ("equation", "outcome") if name in tidy), None)
    rows = []
    for i, row in enumerate(tidy.to_dict("records")):
        term, contrast = str(row["term"]), row.get("contrast") or ""
        settings = [f"{name} = {spelled(row[name])}" for name in tidy if name not in KEYS + NUMBERS]
        if labels and (level := _level(labels[i], term, contrast)):
            term = f"{term}[T.{level}]"
        elif contrast not in ("", "1 - 0", *SLOPES):
            settings.insert(0, contrast)
        if row.get("alternative") is not None:
            settings.insert(0, f"of {row['alternative']}")
        part = "" if group is None or pd.isna(row[group]) else str(row[group])
        suffix = ", ".join(settings)
        rows.append(
            {
                "part": part,
                "term": term,
                "suffix": suffix,
                "key": (key_of(term), suffix),  # estimates with one key share a row of the table
                "names": names_of(term, variables.get(term, ())),
            }
            | {n: row[n] for n in NUMBERS}
        )
    _refuse_shared_rows(rows)
    return pd.DataFrame(rows)


def _refuse_shared_rows(rows: list[dict[str, Any]]) -> None:
    seen: dict[tuple[str, tuple[str, str]], dict[str, Any]] = {}
    for row in rows:
        first = seen.setdefault((row["part"], row["key"]), row)
        if first is not row:
            raise DataError(
                f"`{first['term']}` and `{row['term']}` would share one row of the table, since "
                "rows are matched without regard to spaces. Rename one of them in the data."
            )


def _of_estimates(estimates: Estimates, alpha: float) -> Source:
    result, tidy = estimates._source, estimates.tidy(alpha)
    parameters = result._fit.layout.estimated if result else []
    statistics = (
        result.glance().iloc[0].to_dict()
        if result
        else {"std_errors": estimates._covariance.description}
    )
    content = estimates.title.partition(" on P(")[0].partition(" on each")[0]
    notes = ["Ratios are tested against 1."] * estimates._ratios
    return Source(
        result._name if result else "",
        content[0].lower() + content[1:],
        _normalised(tidy, {p.term: p.variables for p in parameters}, estimates._labels),
        statistics,
        result or estimates,
        [names_of(p.term, p.variables) for p in parameters],
        notes,
    )


def _level(label: str, term: str, contrast: str) -> str:
    """Of a contrast "west - east" whose label is region[T.west], the level."""
    starts = [contrast[:i] for i in range(len(contrast)) if contrast.startswith(" - ", i)]
    return next((start for start in starts if f"{term}[T.{start}]" in label), "")


def _of_statsmodels(fit: Any, show: str, alpha: float) -> Source:
    family, values = family_of(fit), outcome_values(fit)
    statistics = {
        "outcome": f"{values[0]} = {values[1]}" if values else str(fit.model.endog_names),
        "nobs": int(getattr(fit, "nobs", None) or fit.model.nobs),
    }
    kind = str(getattr(fit, "cov_type", "nonrobust"))
    linear = link_of(fit) == "identity"
    really = "HC0" if kind.startswith("HC") and not hasattr(fit, "rsquared") else kind
    statistics["std_errors"] = {"nonrobust": "classical", "cluster": "clustered"}.get(
        kind, f"robust ({really})"
    )
    with quietly():
        names = (
            ("rsquared", "rsquared_adj")
            if linear
            else ("llf", "prsquared", "aic", "bic_llf" if family == "GLM" else "bic")
        )
        statistics |= {
            name.removesuffix("_llf"): getattr(fit, name)
            for name in names
            if hasattr(type(getattr(fit, "_results", fit)), name) or name in vars(fit)
        }
        tidy, notes = _statsmodels_tidy(fit, alpha), []
    terms = [names_of(term) for term in tidy["term"]]
    if show == "ame":
        return _refitted_effects(fit, alpha, statistics, terms)
    if show == "odds":
        if link_of(fit) != "logit":
            raise EconBinaryError(
                f"exp(b) is an odds ratio only in logit models, not in this {family}. Use "
                "show='ame'."
            )
        tidy = tidy.iloc[: fit.model.exog.shape[1]].copy() if family == "OrderedModel" else tidy
        tidy[["estimate", "conf_low", "conf_high"]] = np.exp(
            tidy[["estimate", "conf_low", "conf_high"]]
        )
        tidy["std_error"] *= tidy["estimate"]
        notes.append("Ratios are tested against 1.")
    elif family == "OrderedModel":
        notes.append("After the first, the thresholds from statsmodels are log increments.")
    return Source(
        family,
        "odds ratios" if show == "odds" else "coefficients",
        _normalised(tidy, {}),
        statistics,
        None,
        terms,
        notes,
    )


def _statsmodels_tidy(fit: Any, alpha: float) -> pd.DataFrame:
    values = np.asarray(fit.params)
    bounds = np.asarray(fit.conf_int(alpha)).reshape(-1, 2)
    names = list(fit.params.index) if hasattr(fit.params, "index") else list(fit.model.exog_names)
    names = ["Intercept" if name == "const" else str(name) for name in names]
    numbers = [
        np.asarray(column).ravel("F") for column in (values, fit.bse, fit.tvalues, fit.pvalues)
    ] + list(bounds.T)
    tidy = pd.DataFrame(
        {"term": names * (values.size // len(names)), **dict(zip(NUMBERS, numbers, strict=True))}
    )
    if values.ndim == 2:
        tidy["equation"] = np.repeat(list(fit.model._ynames_map.values())[1:], len(names))
    return tidy


def _refitted_effects(
    fit: Any, alpha: float, statistics: dict[str, Any], terms: list[tuple[str, ...]]
) -> Source:
    """get_margeff is wrong through squares, interactions and factors, so the effects are ours."""
    rebuilt = rebuild(fit)
    if rebuilt.options is None:
        raise DataError(
            f"The standard errors of this statsmodels {family_of(fit)} have no equal here, so "
            "neither have its effects. Fit it with econ_binary."
        )
    with quietly():
        res: Any = rebuilt.model.fit(**rebuilt.options)
    own = _of_estimates(
        res.margins([name for name, v in res._fit.variables.items() if v.levels or v.low < v.high]),
        alpha,
    )
    described = (
        own.statistics["std_errors"] if "cov_type" in rebuilt.options else statistics["std_errors"]
    )
    return Source(
        family_of(fit), own.content, own.tidy, statistics | {"std_errors": described}, res, terms
    )
