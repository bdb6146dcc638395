"""Format 2: from a result to a JSON document, and back. docs/file-format.md describes it.

The parts that every model has are laid out here. A model names its own with `saved_as`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from econ_binary.common import Array
from econ_binary.data.columns import MOST_COLUMNS, ColumnType
from econ_binary.errors import EconBinaryError, silenced
from econ_binary.estimation.parameters import Parameter, ParameterMap
from econ_binary.estimation.prediction import Predictor
from econ_binary.formula.design import Design, assemble_design, contrast_from, contrast_name
from econ_binary.formula.expression import Expression
from econ_binary.formula.factors import Factor
from econ_binary.formula.parse import Formula, Product
from econ_binary.formula.terms import Term, Wrapped
from econ_binary.formula.transforms import (
    MOST_SPLINE_COLUMNS,
    SPLINES,
    Center,
    FromPatsy,
    Poly,
    Standardize,
    Transform,
)
from econ_binary.inference.fit import Fit
from econ_binary.models.base import Model
from econ_binary.models.classifiers.base import ClassifierResult
from econ_binary.notes import NOTE_KINDS, Note
from econ_binary.numerics.basis import Basis
from econ_binary.numerics.links import LINKS, Link
from econ_binary.results.base import Result, Scorer
from econ_binary.results.inference import InferenceResult
from econ_binary.sample.levels import GroupMeans, Levels
from econ_binary.sample.outcome import Outcome, Share, Successes
from econ_binary.sample.reading import Specification
from econ_binary.sample.relatives import Derived, Regressors
from econ_binary.sample.sample import Coder, Dropped, FixedEffects, NoRows, Sample
from econ_binary.sample.variables import Variable
from econ_binary.sample.weights import (
    FrequencyWeights,
    RepeatedRows,
    SurveyWeights,
    Trials,
    Units,
    Weights,
)
from econ_binary.sampling.design import SerialSizes, SurveySizes
from econ_binary.saving import Statistic, saved_as
from econ_binary.storage.expressions import (
    Private,
    read_saved_expression,
    stands_alone,
    write_expression,
)
from econ_binary.storage.values import (
    Codec,
    Json,
    annotation,
    expect,
    read_label,
    unwritable,
    write_label,
)
from econ_binary.variance.covariance import Covariance
from econ_binary.variance.options import CovarianceOptions
from econ_binary.variance.sandwich import JackknifeUnidentified

VERSION = 2

saved_as(None, "levels", "ordered", "storage", type="kind", categories="declared")(ColumnType)
saved_as("classes", "expression", "labels")(Outcome)
saved_as("share", "expression", "labels")(Share)
saved_as("successes", "expression", "labels", "trials")(Successes)
saved_as("unweighted")(Weights)
saved_as("frequency weights", "column")(FrequencyWeights)
saved_as("repeated rows", "column")(RepeatedRows)
saved_as("survey weights", "column")(SurveyWeights)
saved_as("trials", "column")(Trials)
saved_as(None, "independent", "together", "alternative")(Units)
saved_as(None, "columns", "values", "pairs", "unnamed")(Levels)
saved_as(None, "group", "columns", means="known")(GroupMeans)
saved_as("standardize", "count", "mean", "squares")(Standardize)
saved_as("center", "count", "mean", "squares")(Center)
saved_as("poly", "degree", "centres", "norms")(Poly)
saved_as(
    None,
    *("name", "levels", "dummy", "mean", "standard_deviation", "low", "high"),
    column="type",
    typical_change="deviation",
    smallest="least_size",
)(Variable)
saved_as(
    None, "name", "parents", "term", "form", "levels", "centres", "coefficients", "reversible"
)(Derived)
saved_as(None, "transform", "gram", "null", "kept", "identity", "keeps_codes", "probe")(Basis)
saved_as(
    None,
    *("equation", "variables", "role", "constant", "scale", "estimated", "omitted", "identified"),
    name="term",
    shape_parameter="shape",
)(Parameter)
saved_as(
    None,
    *("form", "matrix", "bread", "df", "clusters", "survey", "options", "floor", "by_trial"),
    *("serial", "reasons", "notes"),
    cov_type="kind",
    chosen_by_fit="is_default",
    replicates="draws",
    failed_replicates="failed",
    rests_on_one_unit="unidentified",
)(Covariance)
saved_as(
    None,
    *("cluster", "reps", "seed", "strata", "fpc", "lonely"),
    *("replicate_weights", "replicate_scale", "time", "lags"),
    cov_type="kind",
)(CovarianceOptions)
saved_as(None, "column", "periods", "lags", "is_panel")(SerialSizes)
saved_as(
    None,
    *("strata", "psus", "population", "domain_df"),
    *("psu_column", "strata_column", "fpc_column", "lonely", "replicates"),
    population_averaged="averaged",
)(SurveySizes)
saved_as(None, "probe", "sizes", "variables", "directions")(JackknifeUnidentified)

_SPLINE_STATE = {"knots": "_all_knots", "degree": "_degree", "constraints": "_constraints"}
_DROPPED = {
    "missing": Dropped.MISSING,
    "zero weight": Dropped.ZERO_WEIGHT,
    "outside the subset": Dropped.OUTSIDE_SUBSET,
    "singleton": Dropped.SINGLETON,
    "constant outcome": Dropped.CONSTANT_OUTCOME,
    "separated by effects": Dropped.SEPARATED_BY_EFFECTS,
    "separated": Dropped.SEPARATED,
    "impossible fitted value": Dropped.IMPOSSIBLE_FIT,
}


def statistics_of(kind: type) -> dict[str, tuple[str, Any]]:
    """Return each statistic of a result's class by its name in a file: its attribute and type."""
    members = {name: getattr(kind, name, None) for name in dir(kind)}
    return {
        member.saved_name: (name, annotation(member.func, "return"))
        for name, member in members.items()
        if isinstance(member, Statistic)
    }


def write_statistics(codec: Codec, owner: Any, kind: type, ids: bool = False) -> dict[str, Json]:
    written = {}
    for name, (attribute, hint) in statistics_of(kind).items():
        if ids or not getattr(kind, attribute).reveals_ids:
            with silenced(), suppress(EconBinaryError):  # the loaded result refuses it too
                written[name] = codec.write(getattr(owner, attribute), hint)
    return written


def read_statistics(codec: Codec, owner: Any, written: Json) -> None:
    for name, (attribute, hint) in statistics_of(type(owner)).items():
        if name in expect(written, dict):
            owner._set(**{attribute: codec.read(written[name], hint)})


class Document:
    """One file's sections. Expressions and factors are written once, and referred to by code."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.functions = dict(functions)  # the user's own, which a file cannot hold
        self._expressions: dict[str, Expression] = {}
        self._factors: dict[str, Factor] = {}
        self._codec = codec = Codec(
            {
                Expression: (lambda x: x.code, lambda code: self._expressions[code]),
                Factor: (lambda x: x.code, lambda code: self._factors[code]),
                Link: (self._write_link, self._read_link),
                Note: (write_note, read_note),
            }
        )
        self._write, self._read = codec.write, codec.read

    def write(self, result: Result[Any], ids: bool) -> dict[str, Json]:
        private = Private() if ids else Private.of(result._sample)
        write, coder = self._write, private.coder(result._sample.coder)
        factors = {code: f for design in coder.designs for code, f in design.factors.items()}
        sections = {
            "model": write(result.model) | {"formula": result.model.formula},
            "columns": write(coder.schema, dict[str, ColumnType]),
            "expressions": {
                e.code: self._write_expression(e, private) for e in coder.spec.expressions
            },
            "factors": {code: self._write_factor(factor) for code, factor in factors.items()},
            "outcomes": write(coder.outcomes, tuple[Outcome, ...]),
            "designs": [
                self._write_design(design) | {"predicts": coder.spec.predicts_from(i)}
                for i, design in enumerate(coder.designs)
            ],
            "sample": self._write_sample(result._sample, coder),
        }
        if isinstance(result, InferenceResult):
            sections |= self._write_fit(private.fit(result._fit))
            sections["regressors"] = self._write_regressors(result._regressors, private)
        elif isinstance(result, ClassifierResult):
            sections["classifier"] = write(result._scorer)
            sections["notes"] = write(result._omissions, tuple[Note, ...])
        return sections | {"statistics": write_statistics(self._codec, result, type(result), ids)}

    def read(self, sections: Mapping[str, Json]) -> Result[Any]:
        read, sample = self._read, self._read_sample(sections)
        model = read(sections["model"], Model)
        model._set(formula=read(sections["model"]["formula"], str), _sample=sample)
        result: Result[Any] = object.__new__(model._result)
        result._set(model=model, _sample=sample)
        notes = read(sections["notes"], tuple[Note, ...])
        if isinstance(result, InferenceResult):
            fit = self._read_fit(sections, sample.coder, notes)
            result._set(_fit=fit, _regressors=self._read_regressors(sections["regressors"], sample))
        else:
            result._set(_scorer=read(sections["classifier"], Scorer), _omissions=notes)
        read_statistics(self._codec, result, sections["statistics"])
        return result

    def _write_link(self, link: Link) -> Json:
        if link in LINKS.values():
            return link.name
        self.functions[link.name] = link
        return {"function": link.name}

    def _read_link(self, written: Json) -> Link:
        if isinstance(written, str):
            return LINKS[written]
        if not isinstance(link := self.functions[written["function"]], Link):
            raise EconBinaryError(f"functions= must give an eb.Link for {written['function']!r}.")
        return link

    def _write_expression(self, expression: Expression, private: Private) -> Json:
        # One runs on the fit's own rows only, and the other cannot without its list.
        written = write_expression(
            expression, expression.whole is not None or private.hides(expression)
        )
        self.functions |= {name: expression.borrowed[name] for name in written["functions"]}
        return written

    def _write_factor(self, factor: Factor) -> Json:
        return {
            "levels": self._write(factor.levels, tuple[Any, ...]),
            "width": factor.width,
            "contrast": _write_contrast(factor.contrast),
            "transforms": [
                _write_spline(x) if isinstance(x, FromPatsy) else self._write(x)
                for x in factor.learned
            ],
        }

    def _read_factor(self, code: str, written: Json) -> Factor:
        learned = tuple(
            _read_spline(x) if x["kind"] in SPLINES else self._read(x, Transform)
            for x in written["transforms"]
        )
        if not 0 < (width := self._read(written["width"], int)) <= MOST_COLUMNS:
            raise ValueError("a factor has an impossible `width`")
        levels = self._read(written["levels"], tuple[Any, ...] | None)
        contrast = _read_contrast(written["contrast"])
        return Factor(self._expressions[code], learned, levels, width, contrast)

    def _write_design(self, design: Design) -> dict[str, Json]:
        formula = design.formula
        return {
            "formula": formula.text,
            "outcome": self._write(formula.outcome, Expression),
            "terms": self._write(formula.terms, tuple[Product, ...]),
            "columns": design.names,
            "codings": [
                self._write(list(zip(piece.codes, piece.contrasts, strict=True)), _CODING)
                for piece in design.pieces
            ],
        }

    def _read_design(self, written: Json, rows: int) -> Design:
        read = self._read
        formula = Formula(
            read(written["formula"], str),
            read(written["outcome"], Expression | None),
            read(written["terms"], tuple[Product, ...]),
        )
        factors = {e.code: self._factors[e.code] for e in formula.expressions}
        names, codings = (
            read(written["columns"], list[str]),
            read(written["codings"], list[_CODING]),
        )
        for coding in codings:
            sizes = [factors[code].width if x is None else max(x.shape) for code, x in coding]
            if math.prod(sizes) > 2 * MOST_COLUMNS:
                raise ValueError("a term has too many columns")
        pieces = [(tuple(dict(coding)), tuple(dict(coding).values())) for coding in codings]
        design = assemble_design(formula, factors, names, pieces, rows)
        if not sum(piece.width for piece in design.pieces) == len(names) <= MOST_COLUMNS:
            raise ValueError("the terms of a design do not make its columns")
        return design

    def _write_sample(self, sample: Sample, coder: Coder) -> Json:
        write, spec = self._write, coder.spec
        names = {reason: name for name, reason in _DROPPED.items()}
        # With its subset as code, a loaded result notices rows outside it.
        subset_expression = (
            spec.subset_expression
            if spec.subset_expression and stands_alone(spec.subset_expression)
            else None
        )
        return {
            "rows": int(sample.rows_used),
            "observations": int(sample.nobs),
            "dropped": {names[reason]: int(count) for reason, count in sample.dropped.items()},
            "class_weights": write(sample.class_weights, Array),
            "weights": write(spec.weights),
            "weight_scale": float(coder.weight_scale),
            "offset": spec.offset,
            "subset": spec.subset,
            "subset_expression": subset_expression
            and write_expression(subset_expression, needs_rows=False),
            "selected": spec.is_selected,
            "units": write(spec.units),
            "absorbed": write(coder.absorbed, tuple[Levels, ...]),
            "absorbed_rank": int(sample.fixed_effects.rank),
            "absorbed_levels": write(sample.fixed_effects.levels, tuple[int, ...]),
            "group_means": write(coder.means),
            "withheld": list(coder.withheld),
        }

    def _read_sample(self, sections: Mapping[str, Json]) -> Sample:
        def field(name: str, hint: Any) -> Any:
            return self._read(sections["sample"][name], hint)

        for code, written in sections["expressions"].items():
            self._expressions[code] = read_saved_expression(code, written, self.functions)
        for code, written in sections["factors"].items():
            self._factors[code] = self._read_factor(code, written)
        rows, subset = field("rows", int), field("subset", str | None)
        designs = tuple(self._read_design(written, rows) for written in sections["designs"])
        outcomes = self._read(sections["outcomes"], tuple[Outcome, ...])
        absorbed, means = (
            field("absorbed", tuple[Levels, ...]),
            field("group_means", GroupMeans | None),
        )
        subset_expression = sections["sample"]["subset_expression"]
        spec = Specification(
            formulas=tuple(design.formula for design in designs),
            codings=(),
            weights=field("weights", Weights),
            offset=field("offset", str | None),
            units=field("units", Units),
            absorbed=tuple(levels.columns for levels in absorbed),
            predictive=tuple(
                i for i, x in enumerate(sections["designs"]) if expect(x["predicts"], bool)
            ),
            subset=subset,
            subset_expression=subset_expression
            and read_saved_expression(subset, subset_expression, {}),
            is_selected=(is_selected := field("selected", bool)),
            selection=outcomes[1] if is_selected else None,
            means_by=means and means.group,
            proportion=outcomes[0] if outcomes[0].fractional else None,
        )
        schema = self._read(sections["columns"], dict[str, ColumnType])
        scale, withheld = field("weight_scale", float), field("withheld", tuple[str, ...])
        sample = Sample(
            Coder(spec, schema, designs, outcomes, scale, absorbed, means, withheld),
            NoRows(subset),
            spec.needs(),
            rows,
            field("observations", int),
            {_DROPPED[name]: count for name, count in field("dropped", dict[str, int]).items()},
            fixed_effects=FixedEffects(
                field("absorbed_rank", int), field("absorbed_levels", tuple[int, ...])
            ),
        )
        vars(sample)["class_weights"] = field("class_weights", Array)
        return sample

    def _write_fit(self, fit: Fit) -> dict[str, Json]:
        write, mapping = self._write, fit.parameter_map
        values = dict(zip(mapping.shown, fit.parameters.values, strict=True))
        return {
            "parameters": [
                write(p) | {"value": write(values.get(j), float)} | _write_origin(p)
                for j, p in enumerate(mapping.parameters)
            ],
            "estimator": {
                "method": fit.method,
                "is_maximum": fit.is_maximum,
                "observations": int(fit.nobs),
                "parameter_count": int(fit.parameter_count),
                "point": write(fit.point, Array),
                "transform": write(mapping.transform, Array),
                "null": write(mapping.null, Array),
                "auxiliary": write(mapping.auxiliary),
            },
            "covariance": write(fit.covariance),
            "probabilities": write(fit.predictor),
            "notes": write(fit.notes, tuple[Note, ...]),
        }

    def _read_fit(self, sections: Mapping[str, Json], coder: Coder, notes: tuple[Note, ...]) -> Fit:
        def field(name: str, hint: Any) -> Any:
            return self._read(sections["estimator"][name], hint)

        terms = {name: t for d in coder.designs for name, t in zip(d.names, d.terms, strict=True)}
        parameters = [
            replace(self._read(written, Parameter), atoms=_read_origin(written, terms))
            for written in sections["parameters"]
        ]
        fit = Fit(
            coder,
            ParameterMap(
                parameters,
                field("transform", Array),
                field("auxiliary", object | None),
                field("null", Array | None),
            ),
            self._read(sections["probabilities"], Predictor),
            field("point", Array),
            self._read(sections["covariance"], Covariance),
            field("method", str),
            field("is_maximum", bool),
            field("observations", int),
            field("parameter_count", int),
            notes,
        )
        # The point keeps the digits of an ill-conditioned fit, and the values must follow from it.
        sizes = np.abs(fit.parameter_map.estimated_rows) @ np.abs(fit.point)
        for j, value, size in zip(
            fit.parameter_map.shown, fit.parameters.values, sizes, strict=True
        ):
            stated = self._read(sections["parameters"][j]["value"], float | None)
            if stated is not None and abs(stated - value) > 1e-9 * (size + abs(value)):
                raise ValueError(f"the value of `{parameters[j].label}` is not that of the fit")
        return fit

    def _write_regressors(self, regressors: Regressors, private: Private) -> Json:
        variables = [v for v in regressors.variables.values() if v.name not in private.texts]
        return {
            "variables": self._write(variables, list[Variable]),
            "derived": self._write(regressors.derived, list[Derived]),
            "dummy_sets": self._write(regressors.siblings, list[tuple[str, ...]]),
        }

    def _read_regressors(self, written: Json, sample: Sample) -> Regressors:
        regressors = Regressors(sample)
        vars(regressors).update(
            variables={v.name: v for v in self._read(written["variables"], list[Variable])},
            derived=self._read(written["derived"], list[Derived]),
            siblings=self._read(written["dummy_sets"], list[tuple[str, ...]]),
        )
        return regressors


_CODING = list[tuple[str, Array | None]]  # of adjacent columns: each factor, with its contrast


def _write_origin(parameter: Parameter) -> dict[str, Json]:
    """Name the design column that it belongs to, and any function of that, as in mean(x)."""
    if parameter.atoms and (inner := parameter.atoms[0].wraps):
        return {"column": inner.name, "function": inner.function}
    return {"column": None if parameter.atoms is None else parameter.term, "function": None}


def _read_origin(written: Json, terms: Mapping[str, Term]) -> Term | None:
    column, function = written["column"], written["function"]
    if column is None:
        return None
    return terms[column] if function is None else (Wrapped(function, column, terms[column]).atom,)


def write_note(note: Note) -> Json:
    return {"kind": note.kind.name, "facts": {name: write_label(x) for name, x in note.facts}}


def read_note(written: Json) -> Note:
    facts = {name: read_label(fact) for name, fact in written["facts"].items()}
    return NOTE_KINDS[written["kind"]](**facts)


def _write_contrast(contrast: Any) -> Json:
    if (name := contrast_name(contrast)) is None:
        return None if contrast is None else {"kind": "given", "options": write_label(contrast)}
    if isinstance(contrast, type):
        return {"kind": name, "options": None}
    return {"kind": name, "options": {key: write_label(x) for key, x in vars(contrast).items()}}


def _read_contrast(written: Json) -> Any:
    if written is None or written["kind"] == "given":
        return written and read_label(written["options"])
    options = written["options"] and {k: read_label(x) for k, x in written["options"].items()}
    return contrast_from(written["kind"], options)


def _write_spline(spline: FromPatsy) -> Json:
    kinds = {kind: name for name, kind in SPLINES.items()}
    if spline.kind not in kinds:
        raise unwritable(spline.kind())
    state = {name: write_label(spline.state.get(key)) for name, key in _SPLINE_STATE.items()}
    return {"kind": kinds[spline.kind], **state}


def _read_spline(written: Json) -> FromPatsy:
    spline = FromPatsy(SPLINES[written["kind"]])
    for name, key in _SPLINE_STATE.items():
        value = spline.state[key] = read_label(written[name])
        too_large = isinstance(value, int) and abs(value) > MOST_SPLINE_COLUMNS
        if too_large or max(np.shape(value), default=0) > 2 * MOST_SPLINE_COLUMNS + 2:
            raise ValueError("a spline has impossible knots")
    return spline
