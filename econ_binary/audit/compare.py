"""Compare one of our results with a statsmodels fit of the same model, number by number."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from econ_binary.audit.counterparts import NoCounterpart, statsmodels_code
from econ_binary.audit.report import Crosscheck, Row, judge
from econ_binary.common import Array
from econ_binary.errors import EconBinaryError
from econ_binary.inference.estimation import Search, maximise
from econ_binary.inference.single_index import auxiliary_problem
from econ_binary.numerics.distributions import two_sided, upper_tail
from econ_binary.numerics.matrix import Matrix
from econ_binary.results.base import Result
from econ_binary.results.fitted import Fitted

MOST_MARGIN_CELLS = 5e7  # get_margeff builds an array of rows × parameters²
NUMERICAL = ("OrderedModel", "ConditionalLogit")  # these take their derivatives by differences
INCREMENTS = (
    "After the first threshold, statsmodels gives the log of each increment, not the cutpoint."
)
PER_COLUMN = "statsmodels differentiates each design column alone; ours moves the data column through all its terms, and a dummy from 0 to 1."
UNWEIGHTED = "statsmodels leaves the weights out of its margins, and differentiates each design column alone."


def family_of(fit: Any) -> str:
    return type(fit.model).__name__


@contextmanager
def quietly() -> Iterator[None]:
    """The report itself says what any warning would."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


@dataclass(frozen=True)
class Pair:
    res: Any
    fit: Any  # of statsmodels
    tolerance: float  # relative, or in standard errors
    places: Array  # where each of our parameters stands among theirs
    labels: list[str]
    scale: Any = 1.0  # their columns were divided by this

    def rows(self, statistics: bool = True, errors: bool = True) -> list[Row]:
        estimates = [
            row for row in self._estimates() if errors or row.quantity.startswith("coefficient")
        ]
        margins = [
            row
            for row in self._margins()
            if errors or "error" not in row.quantity.partition(":")[0]
        ]
        return [
            *estimates,
            *(self._statistics() if statistics else ()),
            *self._predictions(),
            *margins,
        ]

    @property
    def _linear(self) -> bool:
        return bool(self.res._fit.least_squares)

    def _theirs(self, values: Any, rescale: bool = True) -> Array:
        flat = np.asarray(values, dtype=float).ravel("F")[self.places]
        if rescale and np.ndim(self.scale):
            flat[: len(self.scale)] /= np.asarray(self.scale)
        return flat

    @cached_property
    def _their_covariance(self) -> tuple[str, Array]:
        """Name their convention, and return our covariance of the point under it."""
        res, kind, factor = self.res, str(getattr(self.fit, "cov_type", "nonrobust")), 1.0
        clusters = list(res._covariance.clusters) or None
        if (
            (kind not in ("cluster", "nonrobust")
            and not kind.upper().startswith("HC"))
            or (kind == "cluster" and not clusters)
        ):
            return "", res._covariance.matrix
        if kind == "nonrobust" and res._sample.spec.weighting == "survey":
            return "", res._covariance.matrix
        if kind == "cluster":
            reason = "statsmodels multiplies a clustered covariance by (n − 1)/(n − k) too."
            factor = 1 if self._linear else (res.nobs - 1) / res.df_resid
        elif kind.startswith("HC") and not self._linear:
            reason, kind = (
                f"In likelihood models the {kind} of statsmodels is really HC0, with no small-sample correction.",
                "HC0",
            )
        elif family_of(self.fit) == "GLM" and getattr(self.fit, "method", "IRLS") == "IRLS":
            reason, kind = "A statsmodels GLM uses the expected information.", "expected"
        else:
            reason = ""
        if not reason or res.cov_type in ("bootstrap", "opg"):
            reason = (
                f"Our errors are {res._covariance.description}; statsmodels gives {kind} ones here."
            )
        return reason, factor * res.with_covariance(
            kind, cluster=clusters if kind == "cluster" else None
        )._covariance.matrix

    def _converted(self, errors: Array, loading: Array, their_loading: Array) -> Array:
        """Carry our printed errors over to their convention, so that a fault in ours still shows."""
        res = self.res
        fresh = (
            res
            if res.cov_type == "bootstrap"
            else res.with_covariance(res.cov_type, cluster=list(res._covariance.clusters) or None)
        )
        theirs, ours = (
            np.einsum("ij,ij->i", j @ v, j)
            for j, v in (
                (their_loading, self._their_covariance[1]),
                (loading, fresh._covariance.matrix),
            )
        )
        return np.asarray(np.where(ours > 0, errors / np.sqrt(ours), 1) * np.sqrt(theirs))

    def _estimates(self) -> Iterator[Row]:
        res, fit, tolerance = self.res, self.fit, self.tolerance
        values, errors, loading = res.params.to_numpy(), res.bse.to_numpy(), res._estimates._loading
        restated, moved, reasons = (
            values.copy(),
            loading.copy(),
            [self._their_covariance[0]] * len(values),
        )
        for j in range(res.df_model + 1, len(values)) if family_of(fit) == "OrderedModel" else ():
            gap = values[j] - values[j - 1]
            restated[j], moved[j], reasons[j] = (
                np.log(gap),
                (loading[j] - loading[j - 1]) / gap,
                INCREMENTS,
            )
        converted = self._converted(errors, loading, moved)
        size = np.nan_to_num(np.fmax(converted, errors)) + 1e-7 * np.abs(values)
        for j, (label, theirs) in enumerate(
            zip(self.labels, self._theirs(fit.params), strict=True)
        ):
            yield judge(
                f"coefficient: {label}",
                values[j],
                theirs,
                tolerance * size[j],
                [(INCREMENTS, restated[j])],
            )
        for j, (label, theirs) in enumerate(zip(self.labels, self._theirs(fit.bse), strict=True)):
            yield judge(
                f"standard error: {label}",
                errors[j],
                theirs,
                tolerance * size[j],
                [(reasons[j], converted[j])],
            )
        df = getattr(fit, "df_resid_inference", fit.df_resid) if fit.use_t else None
        ours, recomputed = res.pvalues.to_numpy(), two_sided(restated / converted, df)
        normal = (
            "With robust errors statsmodels uses z where we use t."
            if self._linear and df is None
            else ""
        )
        for j, (label, theirs) in enumerate(
            zip(self.labels, self._theirs(fit.pvalues, False), strict=True)
        ):
            yield judge(
                f"p-value: {label}",
                ours[j],
                theirs,
                tolerance,
                [(normal or reasons[j], recomputed[j])],
            )

    def _constant_only(self) -> list[tuple[str, float]]:
        """Our log-likelihood of the null models that statsmodels may mean."""
        sample = self.res._sample
        shares = float(sample.class_weights @ np.log(sample.class_weights / sample.nobs))
        found = [
            (
                "The null model of statsmodels is a constant alone, whatever the formula and the offset.",
                shares,
            )
        ]
        if sample.spec.offset and family_of(self.fit) != "OrderedModel":
            problem = auxiliary_problem(
                sample,
                self.res._family,
                lambda block: replace(block, designs=(Matrix.of(np.ones((len(block), 1))),)),
            )
            found.insert(
                0,
                (
                    "The null model of statsmodels keeps a constant, even if the formula has none.",
                    maximise(problem, Search()).value,
                ),
            )
        return found

    def _statistics(self) -> Iterator[Row]:
        res, fit, family = self.res, self.fit, family_of(self.fit)
        others: dict[str, list[tuple[str, float]]] = {
            name: [] for name in ("nobs", "df_model", "df_resid", "llf", "aic", "bic")
        }
        theirs: dict[str, float] = {}
        if family == "ConditionalLogit":
            others = {"llf": []}
        elif self._linear:
            others |= {"rsquared": [], "rsquared_adj": []} | (
                {"fvalue": []} if res.df_model and self._their_f_is_ours else {}
            )
            shift = (
                np.log(res._sample.blocks.whole("crosscheck()").row_weights).sum()
                if res._sample.spec.weighting == "survey"
                else 0
            )
            for name, factor in (("llf", 0.5), ("aic", -1), ("bic", -1)):
                others[name] = [
                    (
                        "The WLS likelihood of statsmodels adds half the sum of the log weights.",
                        getattr(res, name) + factor * shift,
                    )
                ]
        else:
            df = len(res.params) - len(res.classes) + 1
            nulls = self._constant_only()
            others["df_model"] = [
                ("statsmodels takes one parameter for a constant, even if there is none.", df)
            ]
            others["llnull"] = nulls
            if family == "GLM":
                theirs = {"bic": fit.bic_llf, "prsquared": fit.pseudo_rsquared()}
                rows = len(fit.model.endog)
                others["nobs"] = [
                    (
                        "A statsmodels GLM counts the rows, not their frequency weights.",
                        res._sample.rows_used,
                    )
                ]
                others["prsquared"] = [
                    (
                        "A statsmodels GLM gives Cox and Snell's pseudo R², not McFadden's.",
                        -np.expm1(2 * (null - res.llf) / rows),
                    )
                    for _, null in nulls
                ]
            else:
                others["prsquared"] = [(reason, 1 - res.llf / null) for reason, null in nulls]
                others["llr"] = [(reason, 2 * (res.llf - null)) for reason, null in nulls]
                others["llr_pvalue"] = [
                    (reason, upper_tail(2 * (res.llf - null), df)) for reason, null in nulls
                ]
        for name, conventions in others.items():
            if not np.isnan(ours := getattr(res, name)):
                size = (
                    abs(res.llf)
                    if name == "llr"
                    else 100
                    if name == "llr_pvalue"
                    else max(abs(ours), 1)
                )
                yield judge(
                    name,
                    ours,
                    theirs[name] if name in theirs else getattr(fit, name),
                    0.1 * self.tolerance * size,
                    conventions,
                )

    @property
    def _their_f_is_ours(self) -> bool:
        """A joint test compares only under one covariance, and needs that to have full rank."""
        res, covariance = self.res, self.res._covariance
        same = np.allclose(self._their_covariance[1], covariance.matrix, rtol=1e-9, atol=0)
        same &= (self.fit.cov_type == "nonrobust") == covariance.classical
        return bool(
            same
            and len(covariance.clusters) < 2
            and min(covariance.clusters.values(), default=np.inf) > len(res.params)
        ) and (
            covariance.classical or sum(bool(p.constant) for p in res._fit.layout.estimated) == 1
        )

    def _predictions(self) -> Iterator[Row]:
        res, family = self.res, family_of(self.fit)
        if family == "ConditionalLogit":
            return
        part = res._sample.parts.whole("crosscheck()")
        ours = res.predict().to_numpy()[part.rows.positions]
        theirs, offset = np.asarray(self.fit.predict()), part.block.offset
        if len(theirs) > len(ours):
            each = np.repeat(np.arange(len(ours)), part.block.row_weights.round().astype(int))
            ours, offset = ours[each], None if offset is None else offset[each]
        if family == "MNLogit":
            ours = ours[:, self._class_order]
        theirs = theirs + offset if self._linear and offset is not None else theirs
        worst = int(np.argmax(np.nan_to_num(np.abs(ours - theirs), nan=np.inf)))
        yield judge(
            "prediction: the worst row", ours.flat[worst], theirs.flat[worst], self.tolerance
        )

    @property
    def _class_order(self) -> list[int]:
        base = self.res.model._base
        return [base, *(j for j in range(len(self.res.classes)) if j != base)]

    @property
    def has_margins(self) -> bool:
        res = self.res
        whole = len(self.places) == np.size(self.fit.params)
        return (
            hasattr(self.fit, "get_margeff")
            and res.df_model > 0
            and whole
            and not res._sample.spec.offset
        )

    @property
    def affords_margins(self) -> bool:
        return bool(self.res.nobs * len(self.places) ** 2 <= MOST_MARGIN_CELLS)

    def _margins(self) -> Iterator[Row]:
        if not self.has_margins or not self.affords_margins:
            return
        res, found, exog = self.res, self.fit.get_margeff(), self.fit.model.exog
        block, width = res._sample.blocks.whole("crosscheck()"), res._sample.designs[0].width
        unweighted = block.weights is not None and len(exog) == len(block)
        weights, reason = (
            (np.ones(len(block)), UNWEIGHTED) if unweighted else (block.row_weights, PER_COLUMN)
        )
        predictor, (convention, covariance) = res._fit.problem.predictor, self._their_covariance
        prediction, ours = predictor.at(block, res._fit.coefficients, {}), _our_margins(res)
        columns = [
            (self.labels[i], j) for i, j in enumerate(predictor.bases[0].kept) if np.ptp(exog[:, i])
        ]
        order = self._class_order if predictor.outcomes else [0]
        theirs, their_errors = (
            np.reshape(x, (len(columns), -1)) for x in (found.margeff, found.margeff_se)
        )
        effects, errors = [], []
        for position, (name, j) in enumerate(columns):
            value, jacobian, total = prediction.slope(
                {0: Matrix.of(np.eye(1, width, j))}, weights, False
            )
            loading = jacobian / total[:, None] @ res._fit.layout.transform
            spread = np.sqrt(np.einsum("ij,ij->i", loading @ covariance, loading))
            name = name.removeprefix(f"[{res._fit.layout.estimated[0].equation}]")
            label, plain = _effect_of(res, j, name)
            for place, k in enumerate(order):
                prefix = f"[{res.classes[k]}]" if predictor.outcomes else ""
                mine, error, own_loading = ours.get(prefix + label, (np.nan, np.nan, None))
                if plain and not unweighted and own_loading is not None:
                    excuses, proof = (
                        [],
                        (
                            convention,
                            self._converted(np.array([error]), own_loading[None], loading[[k]])[0],
                        ),
                    )
                else:
                    excuses, proof = [(reason, value[k] / total[k])], (reason, spread[k])
                slack = max(self.tolerance, 1e-5) * np.nan_to_num(
                    spread[k], nan=abs(theirs[position, place])
                )
                effects.append(
                    judge(
                        f"marginal effect: {prefix}{name}",
                        mine,
                        theirs[position, place],
                        slack,
                        excuses,
                    )
                )
                errors.append(
                    judge(
                        f"its standard error: {prefix}{name}",
                        error,
                        their_errors[position, place],
                        10 * slack,
                        [proof],
                    )
                )
        yield from effects + errors


def _our_margins(res: Fitted) -> dict[str, tuple[float, float, Array]]:
    try:
        found = res.margins()
    except EconBinaryError:  # as where a transform depends on other rows
        return {}
    return dict(
        zip(
            found.params.index,
            zip(found.params, found.bse, found._loading, strict=True),
            strict=True,
        )
    )


def _effect_of(res: Fitted, column: int, name: str) -> tuple[str, bool]:
    """Return the label of our effect for a design column, and whether it is that column's own slope."""
    design = res._sample.designs[0]
    if len(names := design.variables[column]) != 1:
        return "", False
    variable, term = res._fit.variables[names[0]], design.names[column]
    if variable.levels is not None:
        level = term[term.rindex("[") + 1 : -1].removeprefix("T.") if term.endswith("]") else name
        return f"{variable.name}[T.{level.removesuffix('.0')}]", False
    alone = sum(variable.name in own for own in design.variables) == 1
    bare = term in (variable.name, f"Q({variable.name!r})")
    return variable.name if bare or alone else "", bare and alone and not variable.dummy


def check_result(res: Result) -> Crosscheck:
    title = f"Cross-check of {res._name} against statsmodels"
    try:
        code = statsmodels_code(res)
    except NoCounterpart as lack:
        return Crosscheck(
            title, [], notes=[f"statsmodels has no counterpart to {lack}, so nothing was compared."]
        )
    assert isinstance(res, Fitted)
    res._sample.parts.whole("crosscheck()")
    scope: dict[str, Any] = {"res": res}
    with quietly():
        try:
            exec(code, scope)
        except (np.linalg.LinAlgError, ValueError) as error:
            return Crosscheck(
                title,
                [
                    Row(
                        "llf",
                        res.llf,
                        np.nan,
                        "differs",
                        f"statsmodels could not fit the model: {error}",
                    )
                ],
                code,
            )
        fit = scope["fit"]
        tolerance = 1e-3 if family_of(fit) in NUMERICAL else 1e-6
        pair = Pair(
            res,
            fit,
            tolerance,
            np.arange(len(res.params)),
            list(res.params.index),
            scope.get("scale", 1.0),
        )
        rows = pair.rows()
    notes = ["Margins are left out: get_margeff would need too much memory here."] * (
        pair.has_margins and not pair.affords_margins
    )
    if any(row.verdict == "differs" for row in rows) and np.linalg.cond(fit.model.exog) > 1e6:
        notes.append(
            "The design is badly conditioned, which costs statsmodels its accuracy. Centre or rescale the columns, and check again."
        )
    return Crosscheck(title, rows, code, notes=notes)
