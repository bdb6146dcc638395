"""The neighbours of logit: LDA, GDA, QDA, naive Bayes and the perceptron."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Unpack

import numpy as np
import pandas as pd

from econ_binary.common import Array
from econ_binary.errors import (
    DataError,
    EconBinaryError,
    FormulaError,
    check_choice,
    check_count,
    counted,
    listing,
    warn,
)
from econ_binary.estimation.parameters import independent_design, warn_of_omissions
from econ_binary.formula import outcome
from econ_binary.formula.parse import Formula
from econ_binary.formula.reading import Specification
from econ_binary.models.base import Model, Shared, Trained
from econ_binary.models.classifiers import perceptron_rule as perceptron
from econ_binary.models.classifiers.discriminants import GDAResult, LDAResult
from econ_binary.models.classifiers.gaussians import Gaussians, within_whitening
from econ_binary.models.classifiers.naive_bayes import learn_features
from econ_binary.numerics.basis import Basis
from econ_binary.results.classifiers import NaiveBayesResult, PerceptronResult

MOST_PERCEPTRON_ROWS = 1_000_000
MOST_CELLS_IN_LOCKSTEP = 2**21  # of the designs of the splits that are trained together
EPOCHS = 1000


class _Classifier(Model):
    _refused: ClassVar[dict[str, str]] = {"offset": "it has no index to add one to"}

    def _coding(self, event: Any) -> outcome.Coding:
        return outcome.classes(event)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        if not any(formula.terms):
            raise FormulaError(f"{self._name} needs at least one regressor.")
        return replace(spec, formulas=(formula.with_intercept(),))

    def _independent(self) -> tuple[Basis, list[str]]:
        self._sample.parts.whole(self._name)
        basis, omissions = independent_design(self._sample)
        if basis.rank < 2:
            raise DataError(f"No regressor varies. {' '.join(omissions)}")
        warn_of_omissions(omissions)
        return basis, omissions


class _Generative(_Classifier):
    _priors: Array | None

    def __init__(
        self, formula: str, data: Any, *, priors: Any = None, **shared: Unpack[Shared]
    ) -> None:
        super().__init__(formula, data, **shared)
        self._set(_priors=None if priors is None else self._read_priors(priors))

    def _read_priors(self, priors: Any) -> Array:
        found = self._sample.outcome
        if isinstance(priors, Mapping | pd.Series):
            given = {
                outcome.position_of(label, found.labels, found.name, "priors"): value
                for label, value in priors.items()
            }
            priors = [given.get(j, np.nan) for j in range(len(found.labels))]
        values: Array = pd.to_numeric(pd.Series(np.ravel(priors)), errors="coerce").to_numpy(float)
        if (
            len(values) != len(found.labels)
            or not (values > 0).all()
            or abs(values.sum() - 1) > 1e-5
        ):
            raise EconBinaryError(
                f"priors= needs a positive probability for each of {listing(found.labels)}, "
                "summing to 1."
            )
        return np.asarray(values / values.sum())

    def _class_priors(self) -> Array:
        sample = self._sample
        if absent := [
            label
            for label, weight in zip(sample.labels, sample.class_weights, strict=True)
            if not weight
        ]:
            raise DataError(f"The class {listing(absent)} has no rows.")
        return (
            np.asarray(sample.class_weights / sample.nobs) if self._priors is None else self._priors
        )

    def _gaussians(self, shared: bool, lost_df: int) -> tuple[Gaussians, list[str]]:
        basis, omissions = self._independent()
        sample = self._sample
        priors = self._class_priors()
        block, labels = sample.blocks.whole(self._name), sample.labels
        x = basis.apply(block.designs[0]).toarray()[:, 1:]
        weights = block.row_weights
        members = 1.0 * (block.y[:, None] == np.arange(len(labels)))
        spheres = []
        for group in [np.arange(len(labels))] if shared else np.arange(len(labels))[:, None]:
            rows = np.isin(block.y, group)
            where = "within the classes" if shared else f"in the class `{labels[group[0]]}`"
            if rows.sum() < x.shape[1] + len(group):
                raise DataError(
                    f"There are too few rows {where} for a covariance: "
                    f"{counted(rows.sum(), 'row')}, and {counted(x.shape[1], 'column')} need "
                    f"{x.shape[1] + len(group)}. Use fewer columns, or merge small classes."
                )
            whitening, singular = within_whitening(x[rows], members[rows][:, group], weights[rows])
            if singular:
                raise DataError(
                    f"The covariance {where} is singular: there "
                    f"{listing(sample.designs[0].names[basis.kept[j + 1]] for j in singular)} is "
                    "constant, or a combination of the other columns. Leave it "
                    f"out{'' if shared else ', or share the covariance'}."
                )
            spheres.append(whitening * np.sqrt(weights[rows].sum() - lost_df))
        means = (members.T * weights) @ x / sample.class_weights[:, None]
        return Gaussians(basis, priors, means, np.array(spheres)), omissions


class LDA(_Generative):
    """Fisher's linear discriminants: the directions a that maximise a'Ba / a'Wa.

    B and W are the scatter between and within classes. Probabilities take the classes as normal
    with the covariance W / (n − K), as R's MASS does. ``event`` and weights are those of `Model`.

    Parameters
    ----------
    priors : dict or list, optional
        Class probabilities; by default the sample's shares.

    Examples
    --------
    >>> eb.LDA("inlf ~ educ + age + exper", mroz).fit().transform().shape
    (753, 1)
    """

    def fit(self) -> LDAResult:
        """Estimate the means, the pooled covariance and the directions."""
        return LDAResult(self, *self._gaussians(shared=True, lost_df=len(self._sample.labels)))


class GDA(_Generative):
    """Gaussian discriminant analysis: x | y = k is N(μ_k, Σ_k), by maximum likelihood.

    Parameters
    ----------
    covariance : {"shared", "separate"}
        One Σ with divisor n, which implies a logit; or one per class with divisor n_k.
    priors : dict or list, optional
        As in `LDA`.

    Examples
    --------
    >>> list(eb.GDA("inlf ~ educ + age", mroz).fit().params.index)
    ['Intercept', 'educ', 'age']
    """

    _shared: bool

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        covariance: str = "shared",
        priors: Any = None,
        **shared: Unpack[Shared],
    ) -> None:
        check_choice("covariance", covariance, ["shared", "separate"])
        self._set(_shared=covariance == "shared")
        super().__init__(formula, data, priors=priors, **shared)

    @property
    def _name(self) -> str:
        return "GDA" if self._shared else "GDA (separate)"

    def fit(self) -> GDAResult:
        """Estimate the priors, means and covariances."""
        return GDAResult(self, *self._gaussians(self._shared, lost_df=0))


class QDA(GDA):
    """Quadratic discriminant analysis: ``GDA(covariance="separate")`` under its usual name.

    Each class has its own covariance, with divisor n_k, so the boundaries are quadratic.

    Parameters
    ----------
    priors : dict or list, optional
        As in `LDA`.

    Examples
    --------
    >>> eb.QDA("inlf ~ educ + age", mroz).fit().covariances[1].shape
    (2, 2)
    """

    def __init__(
        self, formula: str, data: Any, *, priors: Any = None, **shared: Unpack[Shared]
    ) -> None:
        super().__init__(formula, data, covariance="separate", priors=priors, **shared)

    @property
    def _name(self) -> str:
        return "QDA"


class NaiveBayes(_Generative):
    """Takes the columns as independent within each class.

    A number is normal, with divisor n_k − 1. A factor or a 0/1 column is one categorical variable,
    with P(level | k) = (count + smoothing) / (n_k + smoothing × levels).

    Parameters
    ----------
    smoothing : float
    priors : dict or list, optional
        As in `LDA`.

    Examples
    --------
    >>> eb.NaiveBayes("inlf ~ educ + C(kidslt6)", mroz).fit().predict().between(0, 1).all().item()
    True
    """

    _smoothing: float

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        smoothing: float = 1.0,
        priors: Any = None,
        **shared: Unpack[Shared],
    ) -> None:
        if not (isinstance(smoothing, Real) and 0 <= float(smoothing) < np.inf):
            raise EconBinaryError(f"smoothing must be a number, 0 or more, not {smoothing!r}.")
        self._set(_smoothing=smoothing)
        super().__init__(formula, data, priors=priors, **shared)

    def _specify(self, spec: Specification, formula: Formula, names: list[Any]) -> Specification:
        if products := [
            ":".join(factor.code for factor in term) for term in formula.terms if len(term) > 1
        ]:
            raise FormulaError(
                "Naive Bayes takes each column on its own, so it has no interaction such as "
                f"`{products[0]}`. Make it a column."
            )
        return super()._specify(spec, formula, names)

    def fit(self) -> NaiveBayesResult:
        """Estimate each column's distribution in each class."""
        priors = self._class_priors()
        return NaiveBayesResult(self, priors, learn_features(self._sample, self._smoothing))


class Perceptron(_Classifier):
    """Rosenblatt's rule: on each mistake, w ← w + y·x, with y = ±1 and the columns standardised.

    With more classes, the right one gains x and its strongest rival loses it. ``event`` and
    ``freq_weights`` are as in every `Model`.

    Examples
    --------
    >>> eb.Perceptron("I(age > 40) ~ age", mroz).fit().converged
    True
    """

    _refused: ClassVar = _Classifier._refused | {
        "survey_weights": "its rule takes one whole row at a time"
    }

    def fit(self, *, max_epochs: int = EPOCHS, seed: int = 0) -> PerceptronResult:
        """Pass over the shuffled rows until none is wrong, or else keep the best weights seen."""
        check_count("max_epochs", max_epochs)
        check_count("seed", seed, 0)
        data = self._standardised()
        [training] = perceptron.train([data.rows], len(self._sample.labels), max_epochs, seed)
        result = data.result(training)
        if not training.separated:
            warn(result._verdict)
        return result

    def _standardised(self) -> _Standardised:
        (basis, omissions), sample = self._independent(), self._sample
        if sample.nobs > MOST_PERCEPTRON_ROWS:
            raise DataError(
                "The perceptron visits rows one by one, and takes at most "
                f"{MOST_PERCEPTRON_ROWS:,}. Use a sample, or Logit."
            )
        block = sample.blocks.whole(self._name)
        rows = np.repeat(np.arange(len(block)), block.row_weights.round().astype(int))
        x = block.designs[0].toarray()[np.ix_(rows, basis.kept)]
        centre = np.append(0, x[:, 1:].mean(axis=0))
        scale = np.append(1, x[:, 1:].std(axis=0))
        return _Standardised(
            self, ((x - centre) / scale, block.y[rows]), centre, scale, basis, omissions
        )

    @property
    def _splits_at_once(self) -> int:
        if len(self._sample.labels) > 2:
            return 1
        cells = int(self._sample.nobs) * len(self._sample.designs[0].names)
        return max(1, min(100, MOST_CELLS_IN_LOCKSTEP // cells))

    def _trained_on_each(
        self, frames: Iterable[pd.DataFrame], options: Mapping[str, Any]
    ) -> Iterator[Trained | EconBinaryError]:
        max_epochs, seed = options.get("max_epochs", EPOCHS), options.get("seed", 0)
        check_count("max_epochs", max_epochs)
        check_count("seed", seed, 0)
        splits: list[_Standardised | EconBinaryError] = []
        for frame in frames:
            try:
                splits.append(self._on(frame)._standardised())
            except EconBinaryError as error:
                splits.append(error)
        samples = [split.rows for split in splits if isinstance(split, _Standardised)]
        trainings = iter(perceptron.train(samples, len(self._sample.labels), max_epochs, seed))
        for split in splits:
            if isinstance(split, _Standardised):
                yield split.result(next(trainings)), True
            else:
                yield split


@dataclass(frozen=True)
class _Standardised:
    """A perceptron's rows as (x − centre) / scale, and the way back to the columns' own units."""

    model: Perceptron
    rows: perceptron.Rows
    centre: Array
    scale: Array
    basis: Basis
    omissions: list[str]

    def result(self, training: perceptron.Training) -> PerceptronResult:
        weights = training.weights / self.scale[:, None]
        weights[0] -= self.centre @ weights
        return PerceptronResult(
            self.model, self.basis, training._replace(weights=weights), self.omissions
        )
