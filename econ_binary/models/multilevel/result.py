"""The result of a model with random effects."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from econ_binary.common import Array, PerRow, changed
from econ_binary.data.frames import check_column, read_frames
from econ_binary.errors import (
    EconBinaryError,
    check_choice,
    check_flag,
    check_share,
    counted,
    listing,
    warn,
)
from econ_binary.estimation.keys import EstimateKey, Measure, Reading
from econ_binary.estimation.prediction import Prediction, RowPredictor
from econ_binary.formula.terms import Atom
from econ_binary.inference.estimates import Estimates
from econ_binary.inference.hypothesis import HypothesisTest, TestSet, phrase
from econ_binary.inference.quantities import Quantities
from econ_binary.models.multilevel.fitting import MultilevelProblem
from econ_binary.models.multilevel.groups import (
    GroupEffects,
    caterpillar,
    caterpillar_height,
    group_effects,
    tidy_effects,
)
from econ_binary.models.multilevel.marginal import Marginal
from econ_binary.models.multilevel.terms import RandomTerm, nests_in
from econ_binary.models.ordered import OrderedResult
from econ_binary.models.panel import grouped
from econ_binary.notes import Note, NoteKind
from econ_binary.numerics.distributions import upper_tail
from econ_binary.numerics.kernel import consecutive
from econ_binary.numerics.links import CLOGLOG, LOGIT
from econ_binary.numerics.matrix import Block, Matrix
from econ_binary.report import style
from econ_binary.report.labels import LabelDict, Labels
from econ_binary.results.base import FactList
from econ_binary.results.likelihood import LikelihoodResult
from econ_binary.sample.sample import NoRowsError, Part
from econ_binary.saving import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from econ_binary.models.multilevel.model import MultilevelModel

    _BesideLikelihoodResult = LikelihoodResult[MultilevelModel[Any]]
else:
    _BesideLikelihoodResult = object

FEW_GROUPS = 10
TOO_FEW_GROUPS = NoteKind(
    "few groups",
    "With {count} groups of `{group}` their variance tends to be underestimated, and so do the "
    "standard errors of what varies only between them.",
    "If those groups matter in themselves, write them as C(name).",
)
APPROXIMATE_LLF = NoteKind(
    "approximate log-likelihood",
    "The log-likelihood is Laplace's approximation, and cannot be compared with one by quadrature.",
    "lr_test() allows for that.",
)
OF_THE_LATENT = NoteKind(
    "intraclass correlation",
    "The shares are of the latent outcome's variance, with that of any random slope averaged.",
)
NO_SCORE_TEST = (
    "There is no score test: under the null a random slope takes up the fixed one, which leaves "
    "the information nearly singular."
)
ON_THE_INDEX = "The rows sd and cor describe the random effects, on the scale of the index."


class BoundaryTest(HypothesisTest):
    """A likelihood ratio whose null has a variance of zero (Stram and Lee 1994).

    It is referred to an even mixture of χ²(df − 1) and χ²(df). In large samples that is exact for
    one further random effect, and for more it errs on the safe side.
    """

    def __init__(self, name: str, null: str, statistic: float, df: int, added: int) -> None:
        note = f"the p-value is the mean of those from χ²({df - 1}) and χ²({df})"
        if df == 1:
            note = "the p-value is half of that from χ²(1)"
        note = f"A variance cannot be negative, so {note}."
        if added > 1:
            note += " With several further random effects, that is somewhat too large."
        super().__init__(name, null, statistic, df, notes=[note])
        fewer = upper_tail(statistic, df - 1) if df > 1 else 0.0
        self._set(pvalue=(upper_tail(statistic, df) + fewer) / 2)

    @property
    def _distribution(self) -> str:
        return "LR"


class IntegratedResult(_BesideLikelihoodResult):
    """A mixin: what the results of all models with random effects share."""

    _has_pseudo_r2 = False  # the effects explain much of the outcome, with or without the slopes
    hosmer_lemeshow = grouped.hosmer_lemeshow

    @property
    def _problem(self) -> MultilevelProblem:
        return cast(MultilevelProblem, self._equations.problem)

    @property
    def _terms(self) -> list[RandomTerm]:
        return self.model._terms

    @property
    def _response(self) -> Marginal:
        return cast(Marginal, cast(RowPredictor, self._fit.predictor).response)

    @property
    def _ratio_title(self) -> str | None:
        return {"logit": "Odds ratios", "cloglog": "Hazard ratios"}.get(self.model._link.name)

    @property
    def _ratio_kind(self) -> str:
        return "hazard" if self.model._link is CLOGLOG else "odds"

    @stored("points")
    def points(self) -> int:
        """The most quadrature nodes that a random effect got. 1 is Laplace's approximation."""
        return max(self._problem.objective.points)

    @stored("llf_pooled")
    def _pooled_llf(self) -> float:
        return self._problem.pooled_llf

    @stored("group_effects", reveals_ids=True)
    def _group_effects(self) -> list[GroupEffects]:
        if not self._sample.has_rows:
            raise NoRowsError(
                "The file leaves out the groups' ids and effects. Save the result with "
                "save(path, ids=True)."
            )
        return group_effects(self._problem, self._fit.point)

    @property
    def _entries(self) -> list[Array]:
        """Each term's positions in the point."""
        counts = [term.entries(len(term.names(self._sample))).shape[1] for term in self._terms]
        positions = np.arange(len(self._fit.point))[-sum(counts) :]
        return [positions[span] for span in consecutive(counts)]

    @property
    def _effect_count(self) -> int:
        return sum(len(term.names(self._sample)) for term in self._terms)

    @property
    def _containing(self) -> dict[str, list[int]]:
        """For each grouping, the terms that two rows of one of its groups share."""
        return {self._terms[0].group: [0]}

    def icc(self) -> Estimates:
        """Return the intraclass correlation of each grouping, on the scale of the latent outcome.

        It is the share of the variance that two rows of one group have in common, which includes
        that of any larger group around it. A random slope counts with its variance averaged over
        the observations (Johnson 2014).
        """
        entries, residual = self._entries, self.model._link.variance
        shared = np.zeros((len(self._containing), len(self._fit.point)))
        for row, terms in zip(shared, self._containing.values(), strict=True):
            row[np.concatenate([entries[term] for term in terms])] = 1
        every = np.isin(np.arange(shared.shape[1]), np.concatenate(entries))

        def correlations(point: Array) -> Array:
            return np.asarray(shared @ point**2 / (every @ point**2 + residual))

        point = self._fit.point
        values, total = correlations(point), every @ point**2 + residual
        jacobian = 2 * point * (shared - np.outer(values, every)) / total
        jacobian[values == 0] = np.nan  # on the boundary
        quantities = Quantities(
            measure=Measure("Intraclass correlations"),
            keys=[
                EstimateKey(g, (Atom(g),), role="prediction", aliases=(g,))
                for g in self._containing
            ],
            values=values,
            jacobian=jacobian,
            covariance=self._covariance,
            recompute=correlations,
            scales=["logit"] * len(values),
            notes=[OF_THE_LATENT()],
            nonlinear=True,
        )
        return self._estimates_of(quantities)

    def predict(self, data: Any = None, conditional: bool = False) -> PerRow:
        """Return probabilities, averaged over the random effects: those for a new group.

        With ``conditional=True`` a row gets the likeliest effects of its own groups. A term whose
        group is missing, or new to the fit, is still averaged over.
        """
        check_flag("conditional", conditional)
        if not conditional:
            return super().predict(data)
        response, effects = self._response, self._group_effects
        ids = [name for term in self._terms for name in term.columns]
        for name in ids if data is not None else ():
            check_column(name, read_frames(data)[1], "conditional=True needs the groups")
        rows = self._sample.new_parts(data).whole("conditional=True").rows
        for term, own in zip(self._terms, effects, strict=True):
            if new := int(np.sum(own.places(term, rows) < 0)):
                warn(
                    f"In {counted(new, 'row')}, `{term.group}` is missing or new to the fit. Those "
                    "predictions are averaged over its effects."
                )

        def probabilities(part: Part) -> Array:
            def given_groups(prediction: Prediction) -> Array:
                indexes, first = list(prediction.indexes), response.parts + response.cuts
                for term, own in zip(self._terms, effects, strict=True):
                    places, z = own.places(term, part.rows), term.z(part.block)
                    indexes[0] = indexes[0] + (places >= 0) * np.sum(z * own.modes[places], axis=1)
                    for j in range(first, first := first + z.shape[1]):
                        indexes[j] = indexes[j] * (places < 0)
                return response.classes(indexes)

            classes = self._fit.per_row(given_groups, part)
            return classes[:, 1] if self._has_event else classes

        return self._per_row(data, probabilities, self.classes, "probability")

    def linear_index(self, data: Any = None) -> PerRow:
        """Return x'β, with any offset and Mundlak's terms, for groups whose effects are zero."""
        parts = self._response.parts

        def index(prediction: Prediction) -> Array:
            return np.asarray(np.sum(prediction.indexes[:parts], axis=0))

        return self._per_row(data, partial(self._fit.per_row, index), name="index")

    def _tidy_effects(self, alpha: float) -> pd.DataFrame:
        check_share("alpha", alpha)
        frames = [
            tidy_effects(term, term.names(self._sample), effects, alpha)
            for term, effects in zip(self._terms, self._group_effects, strict=True)
        ]
        return pd.concat(frames, ignore_index=True)

    def plot_random_effects(
        self,
        group: str | None = None,
        term: str | None = None,
        *,
        alpha: float = 0.05,
        labels: LabelDict | None = None,
        ax: Axes | None = None,
    ) -> Any:
        """Draw each group's effect with its interval, in their order: a caterpillar plot.

        There is a panel for each random effect. ``group`` and ``term`` choose among them. It
        returns the Axes of a single panel, and else the Figure.
        """
        effects = self._tidy_effects(alpha)
        for column, chosen in (("group", group), ("term", term)):
            if chosen is not None:
                check_choice(column, chosen, effects[column].unique().tolist())
                effects = effects[effects[column] == chosen]
        each = [rows for _, rows in effects.groupby(["group", "term"], sort=False)]
        if ax is not None and len(each) > 1:
            raise EconBinaryError("ax= takes one panel. Choose it with group= and term=.")
        size = 4.4, max(map(caterpillar_height, each))
        axes = [ax] if ax is not None else style.panels(None, len(each), size=size)
        words = Labels(labels, self._sample.names)
        for rows, own in zip(each, axes, strict=False):
            caterpillar(rows, alpha, words, own)
        style.relabel(words, *axes[: len(each)])
        return axes[0] if len(each) == 1 else style.whole_figure(axes, ours=True)

    def pooling_test(self) -> HypothesisTest:
        """Test that no random effect is needed. The likelihood ratio allows for the boundary."""
        if obstacle := self._obstacle():
            raise EconBinaryError(
                f"The pooling test is not valid here: {obstacle}. Use a fit with classical "
                "standard errors and no survey weights, as from with_covariance('nonrobust')."
            )
        entries = np.concatenate(self._entries)
        statistic = max(2 * (self.llf - self._pooled_llf), 0.0) * self._fit.point[entries].any()
        subject = "every variance is 0" if len(entries) > 1 else f"{self.params.index[-1]} = 0"
        null = f"{subject}, so the rows of a group are independent and the pooled model is right"
        return BoundaryTest(
            "Likelihood-ratio test of pooling", null, statistic, len(entries), self._effect_count
        )

    def _random_covariances(self) -> set[tuple[Hashable, frozenset[str]]]:
        structure, part = self._problem.structure, self._sample.parts.whole("lr_test()")
        block = part.block
        rows = pd.util.hash_pandas_object(pd.Series(block.y, part.rows.labels)).to_numpy() % 2**24
        covariances: set[tuple[Hashable, frozenset[str]]] = set()
        for term, names, groups in zip(self._terms, structure.names, structure.groups, strict=True):
            # Groups are known by their rows: ids may be recoded, and a/b may be the same as b.
            grouping = tuple(np.sort(np.bincount(groups.codes, rows.astype(float))).tolist())
            pairs = itertools.combinations(names, 2) if term.correlated else ()
            covariances |= {(grouping, frozenset(x)) for x in [*zip(names), *pairs]}
            # In (0 + f | g) all levels can move as one, which is a random intercept.
            if term.correlated and (term.z(block).cumsum(axis=1) == 1).all(axis=0).any():
                covariances.add((grouping, frozenset(["Intercept"])))
        return covariances

    def _likelihood_ratio(
        self, smaller: LikelihoodResult[Any], null: str, df: int
    ) -> HypothesisTest:
        llf, notes = smaller.llf, []
        if isinstance(smaller, IntegratedResult) and (smaller.points == 1) != (self.points == 1):
            # Otherwise the two approximations' errors would count as evidence.
            llf = smaller.model.fit(
                points=1 if self.points == 1 else None, cov_type="nonrobust"
            ).llf
            notes = [f"The smaller model is fitted again, like the larger: {self._method}."]
        statistic = max(2 * (self.llf - llf), 0.0)
        shared = smaller._effect_count if isinstance(smaller, IntegratedResult) else 0
        test = HypothesisTest("Likelihood-ratio test", null, statistic, df)
        if added := self._effect_count - shared:
            test = BoundaryTest(test.name, null, statistic, df, added)
        return changed(test, notes=[*test.notes, *notes])

    def _fixed_designs(self, block: Block) -> Sequence[Matrix]:
        return block.designs[: self._response.parts]

    @property
    def _method(self) -> str:
        if self.points == 1:
            return "Laplace's approximation"
        return f"adaptive quadrature, {self.points} points"

    def _boundary_notes(self) -> list[str]:
        parameters, notes = self._fit.parameters, []
        found = list(zip(parameters.labels, parameters.scales, parameters.values, strict=True))
        if zero := [label for label, scale, value in found if scale == "size" and value == 0]:
            notes.append(
                f"{listing(zero, '')} {'is' if len(zero) == 1 else 'are'} estimated at zero: the "
                "groups differ no more than chance allows, and the estimates are those of the "
                "model without that effect. On that boundary there is no standard error."
            )
        notes += [
            f"{label} is estimated at {value:+.0f}: one effect is a multiple of the other, so a "
            "simpler term may do. On that boundary there is no standard error."
            for label, scale, value in found
            if scale == "atanh" and abs(value) == 1
        ]
        singular = [
            label
            for (label, scale, _), error in zip(found, parameters.std_errors, strict=True)
            if scale == "atanh" and np.isnan(error)
        ]
        if singular and not notes:
            notes.append(
                f"The effects behind {listing(singular, '', 2)} vary in fewer directions than they "
                "are many, so a simpler term may do. On that boundary their correlations have no "
                "standard errors."
            )
        return notes

    def _notes(self) -> list[str]:
        return [*super()._notes(), *self._boundary_notes()]


class WithRandomTerms(IntegratedResult):
    """A mixin: what the results of formulas with random terms share."""

    @stored("group_counts")
    def _group_counts(self) -> dict[str, int]:
        structure = self._problem.structure
        return {t.group: g.count for t, g in zip(self._terms, structure.groups, strict=True)}

    @stored("containing")
    def _containing(self) -> dict[str, list[int]]:
        groups = self._problem.structure.groups
        return {
            term.group: [i for i, coarser in enumerate(groups) if nests_in(own, coarser)]
            for term, own in zip(self._terms, groups, strict=True)
        }

    def random_effects(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each group's effects, given its outcomes and the estimated parameters.

        There is a row for each ``group``, ``level`` and ``term``. ``estimate`` is the likeliest
        value, as in lme4's ``ranef``. ``mean`` and ``std_error`` are the mean and the standard
        deviation of what the effect may be, and the interval is built from those.
        """
        return self._tidy_effects(alpha)

    @property
    def _variance_components(self) -> Estimates:
        parameters = self._fit.parameters
        return self._estimates_of(parameters.where([key.role == "aux" for key in parameters.keys]))

    def _readings(self) -> dict[str, Reading]:
        return dict.fromkeys(self._variance_components.params.index, Reading(ON_THE_INDEX))

    def _model_notes(self) -> list[Note]:
        counts = self._group_counts.items()
        few = [TOO_FEW_GROUPS(count=n, group=group) for group, n in counts if n < FEW_GROUPS]
        return few + [APPROXIMATE_LLF()] * (self.points == 1)

    @property
    def _has_slopes(self) -> bool:
        return any(term.design is not None for term in self._terms)

    def score_test(self, *hypotheses: Any) -> HypothesisTest:
        """Test a hypothesis from the score under it. Random slopes do not allow this."""
        if self._has_slopes:
            raise EconBinaryError(f"{NO_SCORE_TEST} Use lr_test().")
        return super().score_test(*hypotheses)

    def test(self, *hypotheses: Any) -> TestSet:
        """Return the Wald, likelihood-ratio and, without random slopes, score tests."""
        if self._obstacle() or not self._has_slopes:
            return super().test(*hypotheses)
        tests = {"Wald": self.wald_test(*hypotheses), "LR": self.lr_test(*hypotheses)}
        return TestSet("Tests", tests, [NO_SCORE_TEST])

    def _statistics(self) -> dict[str, Any]:
        counts = self._group_counts
        own = {"random_effects": tuple(counts), "group_counts": tuple(counts.values())}
        return super()._statistics() | own | {"points": self.points}

    def _sample_facts(self) -> FactList:
        counts = [(f"Groups: {group}", f"{n:,}") for group, n in self._group_counts.items()]
        return super()._sample_facts() + counts

    def _fit_facts(self) -> FactList:
        facts = [*super()._fit_facts(), ("Integration", self._method)]
        if not self._obstacle():
            facts.append(("Pooling test", phrase(self.pooling_test())))
        return facts


class MultilevelResult(WithRandomTerms, LikelihoodResult["MultilevelModel[Any]"]):
    """The result of a formula with random terms, such as ``"y ~ x + (1 + x | school)"``.

    Coefficients and their ratios compare rows that have the same random effects. Predictions and
    average effects are averaged over those effects. ``params`` ends with their standard deviations
    and correlations.
    """


class OrderedMultilevelResult(WithRandomTerms, LikelihoodResult["MultilevelModel[Any]"]):
    """The result of an ordered model with random terms, which come after its cutpoints."""

    _column_per_class = True
    cutpoints = OrderedResult.cutpoints
    _outcome_facts = OrderedResult._outcome_facts

    @property
    def _ratio_title(self) -> str | None:
        return "Odds ratios of a higher class" if self.model._link is LOGIT else None
