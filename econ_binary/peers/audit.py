"""Take in somebody's statsmodels fit: as our result of the same model, or to audit it."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from econ_binary.errors import (
    ConvergenceError,
    DataError,
    EconBinaryError,
    SeparationError,
    listing,
    warn,
)
from econ_binary.peers.compare import compare
from econ_binary.peers.findings import (
    Case,
    altered_finding,
    findings_of,
    flipped_signs,
    formula_findings,
    margin_findings,
    refusal,
    worst_first,
)
from econ_binary.peers.harm import NOTABLE, UNSEEN, Finding, harm_beside
from econ_binary.peers.margins import Margin, margins_of
from econ_binary.peers.pair import Pair, quietly, weighted_by
from econ_binary.peers.reading import (
    NUMERICAL,
    alteration,
    converged,
    family_of,
    glm_family,
    named_kind,
    their_names,
    their_terms,
)
from econ_binary.peers.rebuilding import Changes, Rebuilt, rebuild, require_counterpart
from econ_binary.peers.report import Compared, Crosscheck, Row, judge
from econ_binary.report.numbers import decimal
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult

TOLERANCE = 1e-3  # of a standard error. Most default optimisers stop within it


def _compared(res: InferenceResult[Any], fit: Any, rebuilt: Rebuilt) -> Case:
    """Compare the estimates, as closely as their optimiser and their derivatives allow."""
    for tolerance in (TOLERANCE, UNSEEN):
        pair = Pair.of(res, fit, rebuilt, tolerance)
        rows = compare(pair, margins=[], statistics=False, with_errors=rebuilt.errors.comparable)
        case = Case(pair, rebuilt, rows)
        is_rough = case.differs_in("coefficient") or family_of(fit) in NUMERICAL
        if res.omitted or not is_rough or all(row.verdict != "differs" for row in rows):
            break
    return case


# --------------------------------------------------------------------------------------------------
# Their fit as our result.


def from_statsmodels(fit: Any) -> InferenceResult[Any]:
    """Return our result for a statsmodels fit: the same model, rows, weights and standard errors.

    It has our effects, tests, plots and tables. What `crosscheck` would find wrong with the model
    itself, such as a forgotten constant, is kept as it is, and comes as a warning.

    Parameters
    ----------
    fit
        A fitted Logit, Probit, binomial GLM, MNLogit, OrderedModel or ConditionalLogit, or least
        squares of a 0/1 outcome or a share. It may come from a formula or from arrays.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> theirs = smf.logit(formula, mroz).fit(disp=0)
    >>> round(float(eb.from_statsmodels(theirs).margins().params["exper"]), 4)
    0.0254
    """
    if isinstance(fit, InferenceResult):
        return fit
    with quietly():
        case = faithful_refit(fit)
        findings = findings_of(case)
    _require_explained(case, findings)
    for finding in worst_first(findings):
        if finding.of_the_model and finding.size >= NOTABLE:
            warn(f"The statsmodels fit has a fault, which this result shares. {finding}")
        elif finding.explains and finding.size >= NOTABLE:
            warn(f"This result differs from the statsmodels fit. {finding}")
    if case.rebuilt.errors.replaced:
        warn(
            "The standard errors of the statsmodels fit do not hold with its weights or its "
            f"outcome, so these are {case.res._covariance.description}. eb.crosscheck(fit) "
            "compares the two."
        )
    return case.res


def faithful_refit(fit: Any) -> Case:
    """Refit the same model with the same kind of standard errors, or say why we cannot."""
    require_counterpart(fit)
    subject = f"This statsmodels {family_of(fit)}"
    numbers = "eb.table(fit) shows its coefficients, and Estimates.from_values() takes any numbers."
    if altered := alteration(fit):
        raise DataError(
            f"{subject} is {altered.name}: {altered.consequence}. Only a plain fit has an equal "
            f"here. {numbers}"
        )
    rebuilt = rebuild(fit)
    if not rebuilt.errors.has_equal:
        kind = named_kind(fit)
        remedy = "Fit the model here, with fit(time=, lags=). " if kind.startswith("hac") else ""
        raise DataError(
            f"{subject} has standard errors ({kind}) that cannot be rebuilt here. {remedy}{numbers}"
        )
    if rebuilt.tangled:
        raise DataError(
            f"{subject} was given design columns such as {listing(rebuilt.tangled, most=3)}, and "
            "not the data that they are made from. Its effects would move each column alone. Fit "
            f"it from the formula, with statsmodels.formula.api or with econ_binary. {numbers}"
        )
    if rebuilt.fallback and (empty := _empty_columns(fit)):
        raise DataError(
            f"{subject} has columns of zeros for levels without a row: {listing(empty)}. Call "
            ".cat.remove_unused_categories() on the data column, and fit it again."
        )
    if rebuilt.fallback and not _has_plain_columns(fit):
        raise DataError(
            f"{subject} has a formula that cannot be rebuilt here: "
            f"{rebuilt.fallback} Its design columns alone would give other effects. Compute such "
            "terms in the data first, or fit the model with econ_binary."
        )
    return _compared(rebuilt.fit(), fit, rebuilt)


def _empty_columns(fit: Any) -> list[str]:
    is_empty = np.count_nonzero(fit.model.exog, axis=0) == 0
    return list(itertools.compress(their_names(fit), is_empty))


def _has_plain_columns(fit: Any) -> bool:
    """Tell whether each design column is a data column of its own, or a dummy of one."""
    terms = [term for term in their_terms(fit).values() if term]
    plain = {
        (atom.column, str(atom.level))
        for atom, *further in terms
        if atom.column and atom.power == 1 and not atom.suffix and not further
    }
    return len(plain) == len(terms)


def differences(case: Case) -> list[Row]:
    """Return the rows that show the refit to be another fit than theirs."""
    # Collinear coefficients may differ, and still be the same model.
    kinds = ["prediction"] if case.res.omitted else ["coefficient", "standard error"]
    return [row for row in case.rows if row.verdict == "differs" and row.quantity.kind in kinds]


def refuse_difference(case: Case, row: Row) -> NoReturn:
    raise DataError(
        f"Our refit differs from this statsmodels {family_of(case.fit)} ({row.quantity} is "
        f"{decimal(row.theirs)} there and {decimal(row.ours)} here). eb.crosscheck() says more."
    )


def _require_explained(case: Case, findings: list[Finding]) -> None:
    """Refuse a refit that differs, unless that is because statsmodels missed the right numbers."""
    if not any(finding.explains and not finding.of_the_model for finding in findings):
        for row in differences(case):
            refuse_difference(case, row)


# --------------------------------------------------------------------------------------------------
# The audit.


def crosscheck(result: Any) -> Crosscheck:
    """Audit a statsmodels fit: refit it here, compare, and list its faults in ``findings``.

    It takes the fits that `from_statsmodels` takes. One that is separated, collinear, unconverged,
    constrained or penalised is a finding, and no error. The worst finding comes first. Each gives
    the size of its harm, and the line that mends it.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> audit = eb.crosscheck(smf.logit("inlf ~ educ", mroz).fit(cov_type="HC3", disp=0))
    >>> "HC0" in audit.findings[0]
    True
    """
    if isinstance(result, Result):
        return result.crosscheck()
    require_counterpart(result)
    title = f"Audit of a statsmodels {family_of(result)}"
    with quietly():
        try:
            rebuilt = rebuild(result)
            res = rebuilt.fit()
        except EconBinaryError as error:
            return _without_refit(title, result, error)
        if (altered := alteration(result)) and altered.moves_coefficients:
            rows, findings = _beside_the_plain_fit(Pair.of(res, result, rebuilt, TOLERANCE))
            findings += [*flipped_signs(result), *formula_findings(result, rebuilt)]
            return Crosscheck(title, rows, findings=findings)
        case = _compared(res, result, rebuilt)
        margins = list(margins_of(case.pair))
        findings = worst_first([*findings_of(case), *margin_findings(case, margins)])
        rows = _all_rows(case, margins)
    if not rebuilt.errors.has_equal:
        findings = [
            replace(f, harm=f.harm and f.harm._replace(quotes_errors=False)) for f in findings
        ]
    reason = " ".join(finding.explains for finding in findings if finding.explains)
    if reason:
        rows = [row._replace(reason=reason) if row.verdict == "differs" else row for row in rows]
    elif differences(case):
        cause = "Its numbers differ from those of our refit, for no cause that the audit knows."
        findings = worst_first([*findings, Finding(cause, harm_beside(case.pair, res, "here"))])
    return Crosscheck(title, rows, findings=findings, notes=_notes(case))


def _all_rows(case: Case, margins: list[Margin]) -> list[Row]:
    fit, res, pair = case.fit, case.res, case.pair
    if any(flipped_signs(fit)):
        upright = rebuild(fit, Changes(other_event=True))
        pair = Pair.of(upright.fit(), fit, upright, pair.tolerance)
        margins = list(margins_of(pair))
    has_likelihood = not (
        weighted_by(res, "survey_weights") or alteration(fit) or glm_family(fit) == "Gaussian"
    )
    rows = compare(pair, margins, has_likelihood, case.rebuilt.errors.comparable)
    if res.omitted:
        counts = float(len(pair.places)), float(np.size(fit.params))
        rows.insert(0, Row(Compared("rank"), *counts, "differs"))
    return rows


def _notes(case: Case) -> list[str]:
    notes = []
    if case.pair.tolerance == UNSEEN and not differences(case):
        notes.append(
            f"Its optimiser or its numerical derivatives are a little rough, so numbers agree "
            f"here within {UNSEEN} of a standard error."
        )
    if not case.rebuilt.errors.comparable:
        notes.append("Its standard errors are of a kind that is not compared number by number.")
    if case.rebuilt.tangled:
        notes.append("It was fitted from a design, so the marginal effects here are per column.")
    if case.rebuilt.fallback:
        notes.append(
            f"Its formula could not be rebuilt: {case.rebuilt.fallback} So its design columns were "
            "refitted as they stand, and the marginal effects here are per design column."
        )
    return notes


def _beside_the_plain_fit(pair: Pair) -> tuple[list[Row], list[Finding]]:
    """Compare the coefficients alone: the rest of an altered fit is not meant to agree."""
    res = pair.res
    finding = altered_finding(pair.fit, harm_beside(pair, res, "in the plain fit"))
    numbers = zip(pair.labels, res.params, pair.theirs(pair.fit.params), res.bse, strict=True)
    rows = [
        judge(Compared("coefficient", label), ours, theirs, TOLERANCE * error)
        for label, ours, theirs, error in numbers
    ]
    reason = finding.explains
    return [r._replace(reason=reason) if r.verdict == "differs" else r for r in rows], [finding]


def _without_refit(title: str, fit: Any, error: EconBinaryError) -> Crosscheck:
    finding, reason = refusal(error), "Our fit is refused."
    if isinstance(error, SeparationError | ConvergenceError):
        finding, reason = _no_maximum(fit, error), "The likelihood has no maximum."
    values = np.asarray(fit.params).ravel()
    row = Row(
        Compared("largest coefficient"), np.nan, values[np.abs(values).argmax()], "differs", reason
    )
    return Crosscheck(title, [row], findings=[*flipped_signs(fit), finding])


def _no_maximum(fit: Any, error: EconBinaryError) -> Finding:
    if (altered := alteration(fit)) and altered.moves_coefficients:
        cause = f"The fit is {altered.name}: {altered.consequence}. The plain fit fails. {error}"
        return Finding(cause)
    claim = "and more iterations would not help"
    if converged(fit):
        claim = "although statsmodels says that it converged"
    name = "Separation" if isinstance(error, SeparationError) else "No convergence"
    return Finding(
        f"{name}: the estimates printed are only where the optimiser stopped, {claim}. "
        f"econ_binary refuses the same model, and offers its own remedies: {error}"
    )
