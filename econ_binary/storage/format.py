"""Format 1: the classes that a file may name, and what it holds of each."""

from __future__ import annotations

import dataclasses
import functools
import inspect

from econ_binary.common import stored
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.estimation.problem import Estimand
from econ_binary.formula.absorbed import Levels
from econ_binary.formula.columns import ColumnType
from econ_binary.formula.derived import Derived
from econ_binary.formula.design import Design, Piece
from econ_binary.formula.factors import Factor
from econ_binary.formula.means import GroupMeans
from econ_binary.formula.outcome import Outcome
from econ_binary.formula.parse import Formula
from econ_binary.formula.proportions import Share, Successes
from econ_binary.formula.reading import Specification
from econ_binary.formula.relatives import Regressors
from econ_binary.formula.sample import Coder, Sample
from econ_binary.formula.terms import DesignTerms
from econ_binary.formula.transforms import Center, Poly, Standardize
from econ_binary.formula.variables import Variable
from econ_binary.inference.covariance import Covariance
from econ_binary.inference.lost import Lost
from econ_binary.inference.options import CovarianceOptions
from econ_binary.inference.state import FittedState
from econ_binary.models.base import Model
from econ_binary.models.binary import Binary, BinaryResult, CLogLog, Logit, Probit
from econ_binary.models.biprobit import BiProbit, BiProbitResult, Bivariate, JointScorer
from econ_binary.models.choice.conditional import ConditionalLogit
from econ_binary.models.choice.logit import LogitRule
from econ_binary.models.choice.mixed import MixedLogit
from econ_binary.models.choice.mixed_rule import MixedRule, Normals
from econ_binary.models.choice.nested import NestedLogit, NestedRule
from econ_binary.models.choice.predictor import ChoicePredictor
from econ_binary.models.choice.result import CaseScorer, ChoiceResult
from econ_binary.models.classifiers.discriminants import GDA, LDA, QDA, GDAResult, LDAResult
from econ_binary.models.classifiers.gaussians import Gaussians
from econ_binary.models.classifiers.naive_bayes import (
    BayesRule,
    Feature,
    NaiveBayes,
    NaiveBayesResult,
)
from econ_binary.models.classifiers.perceptron import HighestScore, Perceptron, PerceptronResult
from econ_binary.models.classifiers.perceptron_rule import Training
from econ_binary.models.firth import FirthLogit, FirthResult
from econ_binary.models.fractional import (
    Fractional,
    FractionalLogit,
    FractionalProbit,
    FractionalResult,
)
from econ_binary.models.hetprobit import Heteroskedastic, HetProbit, HetProbitResult
from econ_binary.models.instrumental.control_function import ControlFunction, Correlations
from econ_binary.models.instrumental.ivprobit import IVProbit, IVProbitResult, JointNormal
from econ_binary.models.linear.lpm import LPM
from econ_binary.models.linear.result import LPMResult
from econ_binary.models.multinomial import MNLogit, Multinomial, MultinomialResult
from econ_binary.models.ordered import Ordered, OrderedLogit, OrderedProbit, OrderedResult
from econ_binary.models.panel.conditional import (
    ChamberlainLogit,
    ChamberlainResult,
    UnknownIntercepts,
)
from econ_binary.models.panel.grouped import GroupSizes
from econ_binary.models.panel.marginal import Marginal
from econ_binary.models.panel.random_effects import RandomEffectsLogit, RandomEffectsProbit
from econ_binary.models.panel.random_result import RandomEffectsResult
from econ_binary.numerics.absorbed_prediction import AbsorbedPredictor
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.families import Bernoulli, Linear, Ramp
from econ_binary.numerics.prediction import RowPredictor
from econ_binary.results.scoring import StateScorer
from econ_binary.sampling.design import SurveySizes
from econ_binary.sampling.strata import SurveyColumns
from econ_binary.sampling.units import Units
from econ_binary.sampling.weights import FrequencyWeights, SurveyWeights, Trials, Weights
from econ_binary.storage.absent import StoredEquations

VERSION = 1

# Each class under its name in a file. These names and the classes' fields are the format: a change
# to either needs a migration in files.py, and tests/storage/format-1/ records them.
CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        # The coding of the formula
        *(Sample, Coder, Specification, Formula, Design, Piece, Factor, Outcome, ColumnType),
        *(Weights, FrequencyWeights, SurveyWeights, Trials, Units, Share, Successes),
        *(Standardize, Center, Poly, DesignTerms, Levels, GroupMeans),
        *(Regressors, Variable, Derived),
        # The estimates
        *(FittedState, StoredEquations, Estimand, ParameterMap, Parameter, Basis, Correlations),
        *(Covariance, CovarianceOptions, SurveySizes, SurveyColumns, Lost, GroupSizes, Training),
        # Predictions
        *(RowPredictor, AbsorbedPredictor, ChoicePredictor),
        *(Bernoulli, Linear, Ramp, Multinomial, Ordered, Heteroskedastic, Bivariate),
        *(JointNormal, ControlFunction, UnknownIntercepts, Marginal),
        *(LogitRule, NestedRule, MixedRule, Normals),
        *(StateScorer, CaseScorer, JointScorer, Gaussians, BayesRule, Feature, HighestScore),
        # Models
        *(Logit, Probit, CLogLog, Binary, FirthLogit, LPM, HetProbit, IVProbit, BiProbit),
        *(FractionalLogit, FractionalProbit, Fractional, MNLogit, OrderedLogit, OrderedProbit),
        *(ConditionalLogit, NestedLogit, MixedLogit),
        *(ChamberlainLogit, RandomEffectsLogit, RandomEffectsProbit),
        *(LDA, GDA, QDA, NaiveBayes, Perceptron),
        # Results
        *(BinaryResult, FirthResult, LPMResult, HetProbitResult, IVProbitResult, BiProbitResult),
        *(FractionalResult, MultinomialResult, OrderedResult, ChoiceResult),
        *(ChamberlainResult, RandomEffectsResult),
        *(LDAResult, GDAResult, NaiveBayesResult, PerceptronResult),
    )
}

# These hold rows, or lead to them, and are never written. A loaded result has `Absent` there.
_WITH_ROWS: dict[type, tuple[str, ...]] = {
    Sample: ("parts", "witness", "settled"),
    Specification: ("codings", "chooser"),
    Covariance: ("replicates",),
    Model: ("_instruments", "_absorbed", "_residualiser"),
}
# These are computed from the rows on first use, so they are computed before writing.
_FROM_ROWS: dict[type, tuple[str, ...]] = {
    Sample: ("class_weights",),
    Regressors: ("variables", "derived", "siblings"),
    StoredEquations: ("regressors",),
}
_OF_PLAIN_CLASSES: dict[type, tuple[str, ...]] = {
    Standardize: ("count", "mean", "squares"),
    Poly: ("degree", "centres", "norms"),
    DesignTerms: ("_design",),
}


def _inherited(table: dict[type, tuple[str, ...]], kind: type) -> list[str]:
    return [name for base, names in table.items() if issubclass(kind, base) for name in names]


def with_rows(kind: type) -> list[str]:
    return _inherited(_WITH_ROWS, kind)


@functools.cache
def attributes(kind: type) -> tuple[str, ...]:
    """Return the attributes that a file may hold of a class."""
    names = _inherited(_OF_PLAIN_CLASSES, kind) + _inherited(_FROM_ROWS, kind)
    for base in reversed(kind.__mro__):
        declared = inspect.get_annotations(base)
        names += [name for name, hint in declared.items() if "ClassVar" not in str(hint)]
        names += [name for name, own in vars(base).items() if isinstance(own, stored)]
    return tuple(dict.fromkeys(names))


# Format 1 gained these later, so a file may lack them. Each has a default that means "as before".
_ADDED: dict[type, tuple[str, ...]] = {
    Coder: ("withheld",),
    Levels: ("unnamed",),
    Derived: ("form", "levels", "centres", "coefficients", "reversible"),
    Covariance: ("is_default", "reason", "by_trial", "floored"),
    SurveySizes: ("domain_df",),
    Lost: ("directions",),
}


def required_fields(kind: type) -> set[str]:
    """Return the fields that every file holds of a class."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {field.name for field in fields} - {*with_rows(kind), *_inherited(_ADDED, kind)}
