"""What a statsmodels fit gets wrong or hides. Most of it is what our own fit would note."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from econ_binary.common import Array
from econ_binary.data.columns import trimmed
from econ_binary.errors import DataError, EconBinaryError, listing
from econ_binary.fixed_effects.incidental import LONG, remedies, with_correction
from econ_binary.models.binary import Binary, BinaryResult
from econ_binary.models.choice.conditional import ConditionalLogit
from econ_binary.models.ordered import OrderedResult
from econ_binary.notes import Note, in_words
from econ_binary.peers.harm import (
    NOTABLE,
    OURS,
    RUINOUS,
    UNSEEN,
    Finding,
    Harm,
    Printed,
    harm_beside,
    harm_of_errors,
    harms_beside,
    worst,
)
from econ_binary.peers.margins import Margin, ignores_weights
from econ_binary.peers.pair import INCREMENTS, Pair, is_linear, weighted_by
from econ_binary.peers.reading import (
    GLM_LINKS,
    LEAST_SQUARES,
    NUMERICAL,
    SCALED,
    WITHOUT_CONSTANT,
    alteration,
    are_whole,
    class_name,
    converged,
    covariance_kind,
    design_record,
    exported_errors,
    family_of,
    frequencies,
    glm_family,
    honoured,
    ignored_options,
    ignored_weights,
    is_ill_conditioned,
    is_quasi_binomial,
    is_quasi_likelihood,
    is_share,
    link_of,
    named_kind,
    takes_share_for_binary,
    their_names,
    trials_of,
    two_values,
)
from econ_binary.peers.rebuilding import REPLACED, Changes, Rebuilt, like_errors, rebuild
from econ_binary.peers.report import Row
from econ_binary.report.numbers import decimal
from econ_binary.results.inference import InferenceResult
from econ_binary.sample.sample import Dropped
from econ_binary.sampling.short_groups import (
    NOT_CORRECTED,
    TOO_SHORT_TO_CORRECT,
    GroupLength,
    short_dummies,
)
from econ_binary.variance.covariance import RESTS_ON_ONE
from econ_binary.variance.options import FEW, OVERDISPERSED, OVERDISPERSED_SATURATED, UNIFORM_LEVEL


@dataclass(frozen=True)
class Case:
    """A statsmodels fit beside our refit of the same model, with the numbers compared."""

    pair: Pair
    rebuilt: Rebuilt
    rows: list[Row]

    @property
    def fit(self) -> Any:
        return self.pair.fit

    @property
    def res(self) -> InferenceResult[Any]:
        return self.pair.res

    def differs_in(self, kind: str) -> bool:
        return any(row.verdict == "differs" and row.quantity.kind == kind for row in self.rows)

    def harm_of(self, changes: Changes, source: str, same_estimates: bool = False) -> Harm | None:
        """Measure the harm against our fit of a changed model, if that has one."""
        try:
            rebuilt = rebuild(self.fit, changes)
            if "survey_weights" in (changes.weights or ()) and not rebuilt.clusters:
                rebuilt = replace(rebuilt, errors=REPLACED)
            compare = harm_of_errors if same_estimates else harm_beside
            return compare(self.pair, rebuilt.fit(), source)
        except EconBinaryError:
            return None

    @cached_property
    def default(self) -> InferenceResult[Any]:
        """Our refit, with the standard errors that we would choose."""
        return self.res.with_covariance(cluster=self.rebuilt.clusters or None)


# --------------------------------------------------------------------------------------------------
# The model is not the one that was meant.


def formula_findings(fit: Any, rebuilt: Rebuilt) -> Iterator[Finding]:
    if rebuilt.refusal:
        yield Finding(
            f"Our own fit refuses its formula. {rebuilt.refusal} statsmodels went on, and fitted "
            f"the columns {listing(their_names(fit))}.",
            unmeasured=RUINOUS,
        )
    for factor, seen in getattr(design_record(fit), "factor_infos", {}).items():
        levels = [level for level in seen.categories or () if isinstance(level, str)]
        spellings = Counter(map(trimmed, levels))
        if twins := [level for level in levels if spellings[trimmed(level)] > 1]:
            yield Finding(
                f"`{factor.name()}` has levels that differ only in spaces or Unicode form, and "
                f"each has a dummy: {listing(map(repr, twins), '')}.",
                advice="Clean the column with .str.strip() and .str.normalize('NFKC').",
            )


def flipped_signs(fit: Any, harm: Harm | None = None) -> Iterator[Finding]:
    if (values := two_values(fit)) and values.is_flipped:
        name, event, other = values
        condition = name if other == "True" else f"{name} == {other!r}"
        yield Finding(
            f"Every sign is flipped: statsmodels models P({name} = {event}), the first level of a "
            f"boolean or text outcome. Ours, like R's, is P({name} = {other}).",
            harm,
            advice=f"Write the outcome as `I(1 * ({condition}))`.",
            unmeasured=RUINOUS,
            explains="The signs are flipped.",
        )


def _flipped(case: Case) -> Iterator[Finding]:
    if any(flipped_signs(case.fit)):
        harm = case.harm_of(Changes(other_event=True), "for that event")
        yield from flipped_signs(case.fit, harm)


def _fit_call(fit: Any, *options: str, robust: str = "") -> str:
    """Return ``.fit(…)`` with their kind of standard errors. ``robust`` replaces classical ones."""
    kind = named_kind(fit)
    if robust and kind == "nonrobust":
        kind = robust
    if kind != "nonrobust" and family_of(fit) not in ("IV2SLS", "ConditionalLogit"):
        options += (f"cov_type={kind!r}",)
    if kind == "cluster":
        options += ("cov_kwds={'groups': groups}",)
    elif not like_errors(fit).has_equal:
        options += ("cov_kwds=...",)
    return f".fit({', '.join(options)})"


def _offset(fit: Any) -> str:
    return ", offset=model.offset" if np.any(honoured(fit, "offset")) else ""


def _forgotten_constant(case: Case) -> Iterator[Finding]:
    """A formula leaves out the constant only on purpose. Arrays do so unless one is added."""
    fit, family = case.fit, family_of(case.fit)
    has_formula = getattr(fit.model, "formula", None) is not None
    if has_formula or fit.model.k_constant or family in WITHOUT_CONSTANT:
        return
    line = "sm.add_constant(X)"
    if family not in ("WLS", "IV2SLS") and not case.res._sample.spec.weights.column:
        further = (", model.family" if glm_family(fit) else "") + _offset(fit)
        line = f"sm.{family}(y, {line}{further}){_fit_call(fit)}"
    harm = case.harm_of(Changes(constant=True), "with a constant")
    yield Finding("It has no constant: statsmodels adds none to arrays.", harm, line)


def _weighted_line(fit: Any, option: str = "var_weights") -> str:
    """Return the statsmodels code for the weights w, if it has any for this model.

    Sampling weights go in as ``var_weights``, and need robust standard errors.
    """
    link, are_sampling = link_of(fit), option == "var_weights"
    if family_of(fit) in ("OLS", "WLS") and are_sampling:
        return "sm.WLS(y, X, w)" + _fit_call(fit, robust="HC1")
    if family_of(fit) not in ("Logit", "Probit", "GLM", "OLS"):
        return ""
    family = "sm.families.Gaussian()"
    if link != "identity":
        named = "" if link == "logit" else f"sm.families.links.{GLM_LINKS[str(link)]}()"
        family = f"sm.families.Binomial({named})"
    call = _fit_call(fit, robust="HC0" if are_sampling or link == "identity" else "")
    return f"sm.GLM(y, X, {family}, {option}=w{_offset(fit)}){call}"


def _ignored_keyword(fit: Any, option: str, cause: str) -> Finding:
    if option == "link" and glm_family(fit):
        link = class_name(fit.model.link)
        return Finding(cause, line=f"family=sm.families.Binomial(sm.families.links.{link}())")
    if option == "offset" and family_of(fit) == "OLS":
        return Finding(
            f"{cause} Only its log-likelihood uses it.",
            advice="Subtract it from the outcome, or give econ_binary's LPM offset=.",
            explains="OLS uses the offset in its log-likelihood alone.",
        )
    advice = "It belongs to fit()." if option.startswith("cov_") else "Leave it out."
    return Finding(cause, advice=advice)


def _ignored_options(case: Case) -> Iterator[Finding]:
    fit = case.fit
    for option in ignored_options(fit):
        cause = f"It was given {option}=, which the {family_of(fit)} of statsmodels ignores."
        if "weight" not in option:
            yield _ignored_keyword(fit, option, cause)
            continue
        weights, harm, line = ignored_weights(fit, option), None, ""
        are_counts = option == "freq_weights" and weights is not None and are_whole(weights)
        ours = "freq_weights" if are_counts else "survey_weights"
        if not case.res._sample.spec.weights.column:  # else it is not clear how the two combine
            line = _weighted_line(fit, "freq_weights" if are_counts else "var_weights")
            if weights is not None:
                harm = case.harm_of(Changes(weights={ours: weights}), "with the weights")
        yield Finding(
            f"{cause} The estimates do not use them.",
            harm,
            line,
            "" if line else f"In econ_binary, give the model {ours}=.",
            explains="OLS uses the weights in its R² alone." if family_of(fit) == "OLS" else "",
        )


LEAST_SAMPLING_WEIGHT = 20  # a table of frequencies with many cells has smaller ones too
MANY_CELLS = 500


def _are_sampling_weights(case: Case, weights: Array) -> bool:
    """Tell whether whole numbers are too unlike the counts of a table."""
    if len(weights) >= MANY_CELLS and weights.min() >= LEAST_SAMPLING_WEIGHT:
        return True
    # Where many persons have the same regressors, both outcomes occur among them.
    model = case.fit.model
    cells = np.unique(model.exog, axis=0, return_inverse=True)[1].ravel()
    sizes, events = np.bincount(cells, weights), np.bincount(cells, weights * model.endog)
    p = np.bincount(cells, case.fit.predict()) / np.bincount(cells)
    mixed = np.abs(p) ** sizes + np.abs(1 - p) ** sizes < 0.01
    uniform = (events == 0) | (events == sizes)
    return bool(mixed.sum() >= 20 and uniform[mixed].mean() > 0.5)


def _frequencies(case: Case) -> Iterator[Finding]:
    fit, weights = case.fit, frequencies(case.fit)
    if weights is None or weighted_by(case.res, "trials") or _has_no_errors(case):
        return
    if covariance_kind(fit) == "cluster":  # these are the same for either kind of weights
        return
    counted_as = f"so its standard errors take {len(weights):,} rows for {weights.sum():,.0f}"
    if not are_whole(weights):
        yield Finding(
            f"Its freq_weights are no whole numbers, so they must be sampling weights. "
            f"statsmodels counts them as observations, and {counted_as}.",
            harm_of_errors(case.pair, case.default, "as sampling weights"),
            _weighted_line(fit),
            of_the_model=False,
        )
    elif weighted_by(case.res, "freq_weights") and _are_sampling_weights(case, weights):
        yield Finding(
            "Its freq_weights look like sampling weights, and not like the counts of a table. "
            f"statsmodels counts them as observations, and {counted_as}.",
            case.harm_of(Changes(weights={"survey_weights": weights}), "as sampling weights", True),
            _weighted_line(fit),
        )


# --------------------------------------------------------------------------------------------------
# The estimates are not those of the model, or are biased.


def altered_finding(fit: Any, harm: Harm | None = None) -> Finding:
    altered = alteration(fit)
    assert altered is not None
    cause, line = f"The fit is {altered.name}: {altered.consequence}.", "model.fit()"
    if altered is SCALED and trials_of(fit) is not None:
        line = "model.fit(cov_type='HC0')"
        if str(fit.model.scaletype).lower() == "x2":
            cause += (
                f" scale='X2' leaves the trials out: it gives {decimal(fit.scale)}, and Pearson's "
                f"χ² over its degrees of freedom is {decimal(fit.pearson_chi2 / fit.df_resid)}."
            )
    return Finding(cause, harm, line, explains=f"The fit is {altered.name}.")


def _scaled(case: Case) -> Iterator[Finding]:
    if alteration(case.fit):
        yield altered_finding(case.fit, harm_of_errors(case.pair, case.default, "in our fit"))


def _collinear(case: Case) -> Iterator[Finding]:
    res, names = case.res, their_names(case.fit)
    design = res._sample.designs[0].names
    positions = (case.rebuilt.positions[design.index(term)] for term in res.omitted)
    if omitted := [names[position] for position in positions]:
        # Our notes would name a column of arrays as Q('…').
        notes = res._equations.problem.omissions if set(design[1:]) <= set(names) else []
        yield Finding(
            f"Collinear columns: the others determine {listing(omitted)}, so the coefficients "
            "involved are not identified. statsmodels prints one of infinitely many solutions."
            + "".join(f" {words}" for words in in_words(notes)),
            advice=f"Leave out {listing(omitted)}.",
            unmeasured=RUINOUS,
            explains="Columns are collinear.",
        )


def shortfall(res: InferenceResult[Any], fit: Any) -> float:
    """Return how far its log-likelihood is below our maximum."""
    if (maximum := res._equations.maximum) is None or is_linear(res):
        return 0.0
    if family_of(fit) not in ("GLM", "Logit") or not (
        res._sample.outcome.fractional or res._sample.spec.weights.column
    ):
        return float(res.llf - fit.llf)
    y, p = fit.model.endog, np.asarray(fit.predict())
    weights = np.ones(len(y)) * getattr(fit.model, "n_trials", 1)
    if family_of(fit) == "GLM":
        weights = weights * fit.model.freq_weights * fit.model.var_weights
    mean = np.average(special.xlogy(y, p) + special.xlog1py(1 - y, -p), weights=weights)
    return float(maximum.log_likelihood - res.nobs * mean)


def _stopped_early(case: Case) -> Iterator[Finding]:
    fit = case.fit
    # Collinear coefficients differ anyway. Being d standard errors off costs d²/2 of likelihood.
    least = UNSEEN**2 / 2 if case.res.omitted else 1e-7
    if not case.differs_in("coefficient") or (short := shortfall(case.res, fit)) <= least:
        return
    method = (
        "'bfgs', gtol=1e-8, maxiter=5000"
        if family_of(fit) == "OrderedModel"
        else "'newton', maxiter=200"
    )
    claim = ", although it says that it converged" if converged(fit) else ""
    yield Finding(
        f"The optimiser stopped early: its log-likelihood is {decimal(short)} below the "
        f"maximum{claim}.",
        None if case.res.omitted else harm_beside(case.pair, case.res, "at the maximum"),
        "model" + _fit_call(fit, "maxiter=200" if glm_family(fit) else f"method={method}"),
        "Centre and rescale the columns first." if is_ill_conditioned(fit) else "",
        explains="The optimiser stopped early.",
        of_the_model=False,
    )


def _short_groups(case: Case) -> Iterator[Finding]:
    res = case.res
    if is_linear(res):
        return
    try:
        with_correction(res._equations, None)
    except DataError:
        groups = min(short_dummies(res._sample, res.omitted, LONG), key=lambda each: each.rows)
        is_binary = isinstance(res, BinaryResult) and not res._sample.spec.weights.column
        conditions = is_binary and link_of(case.fit) == "logit"
        note = NOT_CORRECTED(groups=groups.name, rows=groups.rows)
        cause = f"{note} So they are biased away from zero."
        has_remedy = conditions or (is_binary and groups.rows >= TOO_SHORT_TO_CORRECT)
        harm = _beside_unbiased(case, groups, conditions) if has_remedy else None
        if conditions:
            line = "sm.ConditionalLogit(y, X, groups=groups).fit(method='newton')"
            yield Finding(cause, harm, line, "There X has neither the constant nor the dummies.")
        else:
            yield Finding(cause, harm, advice=remedies(res._sample, groups))


def _beside_unbiased(case: Case, groups: GroupLength, conditions: bool) -> Harm | None:
    """Compare the slopes with the conditional logit's, or else with the corrected ones."""
    res = case.res
    design, (y, x) = res._sample.designs[0], res.design_matrices()[:2]
    of_groups = set(groups.columns or groups.dummies)
    variables = dict(zip(design.names, design.variables, strict=True))
    dummies = [name for name in x if variables[name] and set(variables[name]) <= of_groups]
    slopes = [name for name in x if variables[name] and name not in dummies]
    data = pd.DataFrame(x[slopes].to_numpy()).add_prefix("x")
    formula, offset = (
        "y ~ " + " + ".join(data),
        res._sample.blocks.whole("crosscheck()").row_offsets,
    )
    ids = np.unique(x[dummies].to_numpy(), axis=0, return_inverse=True)[1].ravel()
    data = data.assign(y=y.to_numpy(), id=ids, offset=offset)
    right: InferenceResult[Any]
    try:
        if conditions:
            right = ConditionalLogit(formula, data, group="id", offset="offset").fit()
        else:
            model = Binary(f"{formula} | id", data, link=res.model._link, offset="offset")
            right = model.fit(cov_type="nonrobust", correct_bias=True)
    except EconBinaryError:
        return None
    names = {f"x{j}": name for j, name in enumerate(slopes)}
    source = "in the conditional logit" if conditions else "with the bias corrected"
    return worst(harms_beside(case.pair, right, source, names))


def _our_notes(case: Case) -> Iterator[Finding]:
    """Pass on whatever else our refit notes, such as weak instruments."""
    for note in case.res._fit.notes:
        if note not in case.res._equations.problem.omissions and note.kind is not NOT_CORRECTED:
            yield Finding(str(note))


# --------------------------------------------------------------------------------------------------
# The standard errors: where our default is another than theirs, it says why.


def _default_errors(case: Case) -> Iterator[Finding]:
    fit = case.fit
    counts = frequencies(fit)
    has_own_finding = counts is not None and not are_whole(counts) and not case.rebuilt.clusters
    if (
        has_own_finding
        or alteration(fit)
        or exported_errors(fit)
        or not case.rebuilt.errors.has_equal
    ):
        return
    covariance = case.default._covariance
    if covariance_kind(fit) == "nonrobust":
        if not is_quasi_binomial(fit) and covariance.reasons:
            yield from _classical_errors(case, covariance.reasons[0])
        return
    clusters = case.rebuilt.clusters
    given = f"cluster={clusters[0] if len(clusters) == 1 else clusters!r}" if clusters else ""
    line = f"{OURS}.with_covariance({given})"
    for reason in covariance.reasons:
        if reason.kind is FEW:
            cause = (
                f"With only {dict(reason.facts)['count']} clusters, its clustered standard errors "
                "tend to be too small."
            )
            yield Finding(
                cause, harm_of_errors(case.pair, case.default, "by the jackknife (CR3)"), line
            )
        if reason.kind is UNIFORM_LEVEL:
            cause = (
                "All rows of some level have one outcome, so its robust standard errors take that "
                "level's share as exactly known."
            )
            yield Finding(cause, harm_of_errors(case.pair, case.default, "allowing for that"), line)
    # A cluster's own dummy always rests on that cluster, and nobody reads its standard error.
    of_dummies = covariance.unidentified and covariance.unidentified.variables <= set(clusters)
    for note in covariance.notes:
        if note.kind is not RESTS_ON_ONE:
            yield Finding(f"Our own fit would warn of its standard errors. {note}", line=line)
        elif not (clusters and of_dummies):
            yield Finding(
                f"It prints a standard error that measures nothing. {note}",
                advice="Report that estimate without a test.",
                unmeasured=RUINOUS,
            )


def _classical_errors(case: Case, reason: Note) -> Iterator[Finding]:
    fit = case.fit
    harm = harm_of_errors(case.pair, case.default, "with robust standard errors")
    is_notable = harm is not None and harm.size >= NOTABLE
    line = f"model.fit(cov_type='{'HC1' if family_of(fit) in LEAST_SQUARES else 'HC0'}')"
    if family_of(fit) == "IV2SLS":
        line = f"{OURS}.with_covariance('robust')"
    if reason.kind in (OVERDISPERSED, OVERDISPERSED_SATURATED):
        if is_notable and frequencies(fit) is None:
            cause = (
                f"The counts vary {dict(reason.facts)['dispersion']:.1f} times as much as those of "
                "independent trials would, so its classical standard errors are too small."
            )
            yield Finding(cause, harm, line)
    elif takes_share_for_binary(fit):
        cause = (
            "Its classical standard errors give each share the variance of a 0/1 outcome, "
            "p(1 − p), which is the most that a share can have."
        )
        yield Finding(cause, harm, line, of_the_model=False)
    elif weighted_by(case.res, "survey_weights"):
        if is_notable:  # they are right for the weights of GLS, and then the two kinds agree
            cause = (
                "Its classical standard errors take the weights for precisions. They do not hold "
                "for sampling weights."
            )
            yield Finding(cause, harm, line, of_the_model=False)
    else:
        outcome = "a share" if is_share(fit) else "a binary outcome"
        cause = (
            f"Its classical standard errors assume a constant variance, which {outcome} cannot "
            "have."
        )
        yield Finding(cause, harm, line)


def _not_the_named_kind(case: Case) -> Iterator[Finding]:
    """HC2 and HC3 are asked for their leverages. HC1's factor matters only in small samples."""
    fit, named = case.fit, named_kind(case.fit)
    if named == covariance_kind(fit) or not case.rebuilt.errors.comparable:
        return
    try:
        harm = harm_of_errors(case.pair, case.res.with_covariance(named), f"as {named}")
        line = f"{OURS}.with_covariance({named!r})"
    except EconBinaryError:  # the model has no leverages
        harm, line = None, "model.fit(cov_type='HC0')"
    if named != "HC1" or (harm and harm.size >= NOTABLE):
        cause = (
            f"Its {named} standard errors are really HC0: in likelihood models statsmodels makes "
            "no small-sample correction."
        )
        yield Finding(cause, harm, line, unmeasured=0, of_the_model=False)


def _has_no_errors(case: Case) -> bool:
    weightless = case.res._sample.dropped[Dropped.ZERO_WEIGHT]
    return bool(weightless and np.isnan(np.asarray(case.fit.bse)).all())


def _inaccurate_errors(case: Case) -> Iterator[Finding]:
    fit, res = case.fit, case.res
    if _has_no_errors(case):
        yield Finding(
            "Its standard errors are NaN, because a robust covariance in statsmodels divides by "
            "the weights, and some are zero.",
            advice="Drop those rows first.",
            unmeasured=RUINOUS,
            explains="Zero weights spoil its standard errors.",
            of_the_model=False,
        )
    elif not case.differs_in("standard error") or res.omitted or alteration(fit):
        return
    elif not any(_stopped_early(case)) and (family_of(fit) in NUMERICAL or is_ill_conditioned(fit)):
        yield Finding(
            "Its columns are of very unlike sizes or nearly collinear, which costs statsmodels "
            "its accuracy.",
            harm_of_errors(case.pair, res, "computed exactly"),
            advice="Centre and rescale the columns.",
            explains="statsmodels lost accuracy.",
            of_the_model=False,
        )


# --------------------------------------------------------------------------------------------------
# Output that follows the conventions of statsmodels, and still misleads.


# A slope in place of a dummy's change is a known convention, so only a plain gap is a finding.
LEAST_SHIFT = 0.5  # standard errors
LEAST_SHARE = 0.05  # of the effect


def margin_findings(case: Case, margins: list[Margin]) -> Iterator[Finding]:
    def harm_of(margin: Margin) -> Harm:
        _, effect, error = margin
        theirs, ours = Printed(effect.theirs, error.theirs), Printed(effect.ours, error.ours)
        return Harm(effect.quantity.term, theirs, ours, "as an average marginal effect")

    def finding(cause: str, faulty: list[Margin], line: str = f"{OURS}.margins()") -> Finding:
        terms = listing(margin.effect.quantity.term for margin in faulty)
        return Finding(
            f"get_margeff() misleads for {terms}: {cause}.",
            worst(map(harm_of, faulty)),
            line,
            of_the_model=False,
        )

    if case.rebuilt.fallback or case.rebuilt.tangled or case.differs_in("coefficient"):
        return  # our effects would not be those of the data columns, or of their estimates
    if tangled := [margin for margin in margins if margin.role == "tangled"]:
        cause = "it moves each column alone, and holds a variable's own squares and products fixed"
        found = finding(cause, tangled)
        if all(np.isnan(margin.effect.ours) for margin in tangled):
            advice = f"Write the products in a formula, as in a * b. Then use `{found.line}`."
            yield replace(found, line="", advice=advice)
        elif found.size >= NOTABLE:
            yield found
    plain = (margin for margin in margins if margin.role not in ("tangled", "other"))
    far = [
        margin
        for margin in plain
        if harm_of(margin).shift >= LEAST_SHIFT
        and abs(margin.effect.theirs - margin.effect.ours) >= LEAST_SHARE * abs(margin.effect.ours)
    ]
    if far and ignores_weights(case.pair):
        weights = "trials" if weighted_by(case.res, "trials") else "weights"
        yield finding(f"it averages over the rows without their {weights}", far)
    elif far:
        cause = "it gives the slope of a dummy, and not the change from the base level"
        is_lone = all(margin.role == "dummy" for margin in far)
        yield finding(cause, far, "fit.get_margeff(dummy=True)") if is_lone else finding(cause, far)


def _as_printed(case: Case) -> Iterator[Finding]:
    res = case.res
    if family_of(case.fit) == "OrderedModel" and len(res.classes) > 2:
        cutpoints = listing(map(decimal, cast(OrderedResult, res).cutpoints), "", 20)
        yield Finding(
            f"{INCREMENTS} The thresholds are really {cutpoints}.",
            line="model.transform_threshold_params(fit.params)[1:-1]",
            unmeasured=0,
            of_the_model=False,
        )
    if is_quasi_likelihood(case.fit):
        yield Finding(
            "The outcome is a share, so its log-likelihood, AIC, BIC and pseudo R² describe no "
            "distribution.",
            advice="Do not use them for tests or to choose a model.",
            unmeasured=0,
            of_the_model=False,
        )


# --------------------------------------------------------------------------------------------------
# All of them.


_CHECKS: list[Callable[[Case], Iterator[Finding]]] = [
    _flipped,
    _collinear,
    _stopped_early,
    _forgotten_constant,
    _ignored_options,
    _frequencies,
    _scaled,
    _short_groups,
    _our_notes,
    _default_errors,
    _not_the_named_kind,
    _inaccurate_errors,
    _as_printed,
]


def findings_of(case: Case) -> list[Finding]:
    """Return all findings but those on ``get_margeff``, which take the longest."""
    found = list(formula_findings(case.fit, case.rebuilt))
    for check in _CHECKS:
        try:
            found += check(case)
        except EconBinaryError as error:
            found.append(refusal(error))
    return list(dict.fromkeys(found))


def refusal(error: EconBinaryError) -> Finding:
    return Finding(f"Our own fit of this model is refused. {error}", unmeasured=RUINOUS)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.size)
