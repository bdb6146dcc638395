"""One of our results beside a statsmodels fit, with their estimates and predictions compared."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from econ_binary.common import Array
from econ_binary.errors import silenced
from econ_binary.models.fractional import FractionalResult
from econ_binary.models.linear.result import LPMResult
from econ_binary.models.multinomial import MultinomialResult
from econ_binary.numerics.distributions import two_sided
from econ_binary.numerics.linalg import variances_of
from econ_binary.peers.reading import (
    covariance_kind,
    exported_errors,
    family_of,
    named_kind,
    their_df,
    their_names,
    uses_expected_information,
)
from econ_binary.peers.rebuilding import Rebuilt
from econ_binary.peers.report import Compared, Row, judge
from econ_binary.results.base import Result
from econ_binary.results.inference import InferenceResult
from econ_binary.sample.sample import Dropped
from econ_binary.sampling.design import SamplingDesign
from econ_binary.variance.covariance import ZERO_VARIANCE, estimate_covariance

INCREMENTS = (
    "After the first threshold, statsmodels gives the log of each increment, not the cutpoint."
)
NESTED = "In n − k, statsmodels counts the dummies that are nested in the clusters too."
CR3 = (
    "With few clusters our errors are the jackknife's (CR3), with Student's t; statsmodels gives "
    "the sandwich, as cov_type='cluster' does here."
)
WITHHELD = (
    "We give no error for what rests on a single cluster or row; statsmodels prints the "
    "sandwich's, which does not measure it."
)
WEIGHTLESS = "statsmodels counts the rows of zero weight as observations."


def weighted_by(res: Result[Any], option: str) -> bool:
    """Tell which argument gave the weights: statsmodels has other code for each kind."""
    return res._sample.spec.weights.option == option


def is_linear(res: InferenceResult[Any]) -> bool:
    return isinstance(res, LPMResult)


def weighs_shares(res: InferenceResult[Any]) -> bool:
    """With trials=, an LPM's robust errors are those of weighted least squares on the shares."""
    if not (is_linear(res) and weighted_by(res, "trials")):
        return False
    return not (res._fit.covariance.classical or res._fit.covariance.by_trial)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide our warnings and NumPy's, since the report says the same. Both hold for one thread."""
    with silenced(), np.errstate(all="ignore"):
        yield


@dataclass(frozen=True)
class Pair:
    res: InferenceResult[Any]
    fit: Any  # of statsmodels
    tolerance: float  # relative, or in standard errors
    places: Array  # where each of our parameters stands among theirs
    labels: list[str]
    scale: Any = 1.0  # their columns were divided by this
    own_rows: bool = False  # their fit was made from the rows that ours used

    @staticmethod
    def of(res: InferenceResult[Any], fit: Any, rebuilt: Rebuilt, tolerance: float) -> Pair:
        """Pair somebody's fit with our refit of it, under the names that they use."""
        parameter_map, positions = res._equations.parameter_map, rebuilt.positions
        width, names = len(positions), their_names(fit)

        def place(parameter: int) -> int:
            if family_of(fit) == "OrderedModel" and parameter >= width:
                return parameter - 1  # a cutpoint
            equation, column = divmod(parameter, width)
            return equation * width + positions[column]

        columns = zip(res._sample.designs[0].names, positions, strict=True)
        theirs = {ours: names[position] for ours, position in columns if position >= 0}
        keys = (replace(key, name=theirs.get(key.name, key.name)) for key in parameter_map.keys)
        places = np.array(list(map(place, parameter_map.shown)))
        return Pair(res, fit, tolerance, places, [key.label for key in keys])

    @property
    def linear(self) -> bool:
        return is_linear(self.res)

    @property
    def rows(self) -> int:
        """The n of a small-sample factor, in which a row of trials counts once."""
        return int(self.res._equations.independent_rows)

    @property
    def weightless(self) -> int:
        """The rows of zero weight that their fit holds, and ours drops."""
        sample = self.res._sample
        count = sample.dropped.get(Dropped.ZERO_WEIGHT, 0)
        held = count and not self.own_rows
        return int(count) if held else 0

    def theirs(self, values: Any, rescale: bool = True) -> Array:
        """Return their numbers in the order of our parameters."""
        flat = np.asarray(values, dtype=float).ravel("F")[self.places]
        if rescale and np.ndim(self.scale):
            flat[: len(self.scale)] /= np.asarray(self.scale)
        return flat

    @cached_property
    def their_covariance(self) -> tuple[str, Array]:
        """Name their convention, and return our covariance of the point under it."""
        res = self.res
        kind = covariance_kind(self.fit)
        factor = 1.0
        clusters = list(res._fit.covariance.clusters) or None
        if (kind not in ("cluster", "nonrobust") and not kind.startswith("HC")) or (
            kind == "cluster" and not clusters
        ):
            return "", res._fit.covariance.matrix
        covariance = res._fit.covariance
        if exported_errors(self.fit):
            return "", covariance.matrix
        if covariance.by_trial or (kind == "nonrobust" and weighted_by(res, "survey_weights")):
            return "", res._fit.covariance.matrix
        if kind == "nonrobust" and not self.linear and not res._sample.outcome.has_classes:
            return self._classical_of_a_share()
        if kind == "cluster":
            reason = "statsmodels multiplies a clustered covariance by (n − 1)/(n − k) too."
            spare = self.rows - res._equations.parameter_count()
            factor = 1 if self.linear else (self.rows - 1) / spare
            if self.linear and res._sample.spec.absorbed:
                design = SamplingDesign.of(res._sample, clusters or ())
                counted = res._equations.parameter_count(design)
                reason, factor = NESTED, (self.rows - counted) / spare
        elif kind != named_kind(self.fit):
            reason = (
                f"In likelihood models the {named_kind(self.fit)} of statsmodels is really HC0, "
                "with no small-sample correction."
            )
        elif kind == "nonrobust" and uses_expected_information(self.fit):
            reason, kind = "A statsmodels GLM uses the expected information.", "expected"
        else:
            reason = ""
        if self.weightless and (kind == "cluster" or (kind == "HC1" and self.linear)):
            reason, factor = WEIGHTLESS, factor * self._counting_weightless(kind)
        if covariance.kind == "CR3":
            reason = CR3
        elif covariance.floor or not reason or covariance.kind in ("bootstrap", "jackknife", "opg"):
            reason = f"Our errors are {covariance.description}; statsmodels gives {kind} ones here."
        theirs = res.with_covariance(kind, cluster=clusters if kind == "cluster" else None)
        return reason, factor * theirs._fit.covariance.matrix

    def _classical_of_a_share(self) -> tuple[str, Array]:
        expected = uses_expected_information(self.fit)
        matrix, _ = self.res._equations.model_based("expected" if expected else "nonrobust")
        reason = "Our errors are robust; statsmodels takes a share's variance to be p(1 − p)"
        if self.fit.scale == 1:
            return f"{reason}.", matrix
        return f"{reason} times the dispersion.", cast(
            FractionalResult, self.res
        ).dispersion * matrix

    def _counting_weightless(self, kind: str) -> float:
        """Return their small-sample factor over the one that they have on our rows."""
        res, size = self.res, len(self.places)

        def correction(rows: int, groups: int) -> float:
            return (rows - 1) / (rows - size) * groups / (groups - 1)

        rows = self.rows + self.weightless
        if kind == "HC1":  # the clustered factor, with each row as a cluster
            return correction(rows, rows) / correction(self.rows, self.rows)
        ours = min(res._fit.covariance.clusters.values())
        theirs = np.min(getattr(self.fit, "n_groups", ours))
        return correction(rows, theirs) / correction(self.rows, ours)

    @cached_property
    def _recomputed(self) -> Array:
        covariance = self.res._fit.covariance
        if covariance.kind == "bootstrap":
            return np.asarray(covariance.matrix)
        return estimate_covariance(self.res._equations, covariance.options).matrix

    def converted(self, std_errors: Array, jacobian: Array, their_jacobian: Array) -> Array:
        """Rescale our standard errors to their convention, so that a fault in ours shows."""
        theirs = variances_of(their_jacobian, self.their_covariance[1])
        ours = variances_of(jacobian, self._recomputed)
        printed = (ours > 0) & ~np.isnan(std_errors)
        ratios = np.where(printed, std_errors / np.sqrt(ours), 1)
        return np.asarray(ratios * np.sqrt(np.abs(theirs)))

    def rounding(self, jacobian: Array) -> Array:
        """Return the size below which a standard error is zero, but for rounding error."""
        usual = np.abs(variances_of(jacobian, self.res._equations.bread))
        return np.asarray(np.sqrt(ZERO_VARIANCE * usual))

    def estimate_rows(self) -> Iterator[Row]:
        res, fit, tolerance = self.res, self.fit, self.tolerance
        values = res.params.to_numpy()
        std_errors = res.bse.to_numpy()
        jacobian = res._fit.parameters.jacobian
        restated = values.copy()
        moved = jacobian.copy()
        withheld = res._fit.parameters.without_spread
        reasons = [WITHHELD if mark else self.their_covariance[0] for mark in withheld]
        for j in range(res.df_model + 1, len(values)) if family_of(fit) == "OrderedModel" else ():
            gap = values[j] - values[j - 1]
            restated[j] = np.log(gap)
            moved[j] = (jacobian[j] - jacobian[j - 1]) / gap
            reasons[j] = INCREMENTS
        converted = self.converted(std_errors, jacobian, moved)
        rounding = self.rounding(moved)
        is_zero = converted <= rounding  # and then theirs may be the root of a negative number
        size = np.nan_to_num(np.fmax(converted, std_errors)) + 1e-7 * np.abs(values)
        allowed = tolerance * size + is_zero * rounding
        their_errors = self.theirs(fit.bse)
        their_errors[is_zero & np.isnan(their_errors)] = 0
        std_errors = np.where(is_zero & ~withheld, 0, std_errors)
        for j, (label, theirs) in enumerate(zip(self.labels, self.theirs(fit.params), strict=True)):
            yield judge(
                Compared("coefficient", label),
                values[j],
                theirs,
                allowed[j],
                [(INCREMENTS, restated[j])],
            )
        for j, (label, theirs) in enumerate(zip(self.labels, their_errors, strict=True)):
            yield judge(
                Compared("standard error", label),
                std_errors[j],
                theirs,
                allowed[j],
                [(reasons[j], converted[j])],
            )
        df = their_df(fit)
        ours = res.pvalues.to_numpy()
        recomputed = two_sided(restated / converted, df)
        slack = 4 * tolerance * (1 + np.abs(restated / converted)) ** 2 * recomputed + 1e-300
        normal = (
            "With robust standard errors statsmodels uses z where we use t."
            if self.linear and df is None and res.cov_type != "CR3"
            else ""
        )
        for j, (label, theirs) in enumerate(
            zip(self.labels, self.theirs(fit.pvalues, False), strict=True)
        ):
            if is_zero[j]:  # both divide by rounding error
                continue
            yield judge(
                Compared("p-value", label),
                ours[j],
                theirs,
                np.fmin(slack[j], tolerance),  # relative, so that 1e-9 and 2e-9 do not agree
                [(reasons[j] if withheld[j] else normal or reasons[j], recomputed[j])],
            )

    def prediction_rows(self) -> Iterator[Row]:
        res, family = self.res, family_of(self.fit)
        if family == "ConditionalLogit":
            return
        part = res._sample.parts.whole("crosscheck()")
        ours = res.predict().to_numpy()[part.rows.positions]
        theirs = np.asarray(self.fit.predict())
        if self.weightless:
            weights = part.rows.frame[res._sample.spec.weights.column].dropna()
            theirs = theirs[weights.to_numpy() > 0]
        offset = part.block.offset
        if len(theirs) > len(ours):
            each = np.repeat(np.arange(len(ours)), part.block.row_weights.round().astype(int))
            ours, offset = ours[each], None if offset is None else offset[each]
        if family == "MNLogit":
            ours = ours[:, self.class_order]
        theirs = theirs + offset if self.linear and offset is not None else theirs
        worst = int(np.argmax(np.nan_to_num(np.abs(ours - theirs), nan=np.inf)))
        yield judge(
            Compared("prediction", "the worst row"),
            ours.flat[worst],
            theirs.flat[worst],
            self.tolerance,
        )

    @property
    def class_order(self) -> list[int]:
        base = self.res.classes.index(cast(MultinomialResult, self.res).base)
        return [base, *(j for j in range(len(self.res.classes)) if j != base)]
