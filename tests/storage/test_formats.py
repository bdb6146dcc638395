"""Every later release opens every format. The files in format-*/ are never rewritten.

Those of format 1 were written by version 0.1.0. To add the file of a new model, run:

    PYTHONPATH=tests:docs/examples python tests/storage/test_formats.py
"""

import ast
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from registry import MODELS, claims, data_for, fit, fit_treatment, fitted, having

import econ_binary as eb
from econ_binary.notes import NOTE_KINDS
from econ_binary.saving import LAYOUTS
from econ_binary.storage import upgrade
from econ_binary.storage.format import VERSION, statistics_of

FIRST, NEWEST = (Path(__file__).with_name(f"format-{version}") for version in (1, VERSION))
ANSWERS = "answers.json"  # by file: some new rows, and what the result gave before saving
FILES = [path for folder in (FIRST, NEWEST) for path in sorted(folder.glob("*.json"))]
FILES = [path for path in FILES if path.name != ANSWERS]
each_file = pytest.mark.parametrize("path", FILES, ids=lambda p: f"{p.parent.name}/{p.stem}")
pytestmark = pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")

# What a file may hold beyond the plain fit of each model: a formula, its options, those of fit().
EXTRAS = {
    "survey": (
        "y ~ x + bs(z, df=4) + C(region, Sum) + center(year) + np.log(weight)",
        {"survey_weights": "weight", "subset": "year > 2"},
        {"cluster": "firm", "strata": "d"},
    ),
    "trials": ("y ~ x + poly(z, 2)", {"trials": "count"}, {"cov_type": "bootstrap", "reps": 20}),
    "corrected": ("y ~ x + z | firm", {}, {"correct_bias": True, "cluster": "firm"}),
    "jackknife": ("y ~ x * z", {"offset": "shift"}, {"cov_type": "jackknife", "cluster": "firm"}),
}


def file_name(model):
    return re.sub(r"\W+", "-", model).lower() + ".json"


def read(path):
    return json.loads(path.read_text("utf-8"))


def answers(res, rows):
    calls = {
        "params": lambda: res.params,
        "bse": lambda: res.bse,
        "wald": lambda: res.wald_test("z").pvalue,
        "predict": lambda: res.predict(rows),
        "margins": lambda: res.margins("x", data=rows).bse,
    }
    found = {}
    for name, call in calls.items():
        try:
            found[name] = np.ravel(call()).astype(float).tolist()
        except (AttributeError, eb.EconBinaryError):
            continue  # not every model has every one
    return found


@each_file
def test_a_stored_file_gives_what_its_result_gave(path, tmp_path):
    record, res = read(path.with_name(ANSWERS))[path.name], eb.load(path)
    res.save(tmp_path / "again.json", ids=True)
    again = eb.load(tmp_path / "again.json")
    assert record["answers"] and repr(again) == repr(res)
    for loaded in (res, again):
        found = answers(loaded, pd.DataFrame(record["rows"]))
        for call, expected in record["answers"].items():
            expected = np.array(expected, dtype=float)
            assert_allclose(found[call], expected, rtol=1e-7, atol=1e-12, err_msg=call)
    assert f"{record['nobs']:,}" in repr(eb.table([res])) and res.summary()._repr_html_()


@pytest.mark.parametrize("path", [p for p in FILES if p.parent == FIRST], ids=lambda p: p.stem)
def test_format_1_keeps_its_statistics_and_the_prose_of_its_summary(path):
    document, res = read(path), eb.load(path)
    fields = document["objects"][document["result"]["object"]]["fields"]
    lines, notes = fields.get("_report", {"tuple": [[], []]})["tuple"]
    printed = " ".join(repr(res).split())
    for text in [*(" ".join(line["tuple"]) for line in lines), *notes]:
        assert text in printed
    glance = res.glance().iloc[0]
    for name, value in fields["_glance"]["dict"]:
        design_based = name in ("aic", "bic") and glance["survey_weights"]  # see the changelog
        if not isinstance(value, dict) and not design_based:
            expected = pytest.approx(value, rel=1e-12) if isinstance(value, float) else value
            assert glance[name] == expected, name


def test_the_upgrade_imports_nothing_of_the_package():
    nodes = ast.walk(ast.parse(Path(upgrade.__file__).read_text("utf-8")))
    imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    assert imports and not any("econ_binary" in line for line in imports)


@having(but="example", predicts=False)
def test_a_file_names_no_class_and_holds_the_coefficients(name, tmp_path):
    res = fitted(name)
    res.save(tmp_path / "fit.json")
    text = (tmp_path / "fit.json").read_text()
    assert not re.search('"_', text)
    assert not [kind for kind in LAYOUTS if f'"{kind.__name__}"' in text]
    if claims(name, "errors"):
        stated = [p["value"] for p in json.loads(text)["parameters"] if p["estimated"]]
        assert stated == res.params.tolist()


def test_an_edited_coefficient_is_refused(tmp_path):
    document = read(NEWEST / "logit.json")
    document["parameters"][1]["value"] += 0.001
    (tmp_path / "fit.json").write_text(json.dumps(document))
    with pytest.raises(eb.DataError, match="is not that of the fit"):
        eb.load(tmp_path / "fit.json")


def test_the_manual_names_every_field_of_the_format():
    page = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text("utf-8")
    document = read(NEWEST / "logit-survey.json")
    names = {*document, *document["sample"], *document["estimator"], *document["designs"][0]}
    for kind, layout in LAYOUTS.items():
        if not (layout.kind and hasattr(kind, "fit")) or layout.fields:
            names |= {*layout.fields, *filter(None, [layout.kind])}
    names |= {name for model in MODELS for name in statistics_of(type(fitted(model)))}
    assert sorted(name for name in names if f"`{name}`" not in page) == []


def test_each_kind_of_note_keeps_its_name_and_its_facts():
    """Files hold these. A kind may be added to the list, and none may leave it or gain a fact."""
    for name, facts in read(NEWEST.with_name("notes.json")).items():
        assert set(note_facts(NOTE_KINDS[name])) <= set(facts), name


def note_facts(kind):
    texts = f"{kind.finding} {kind.advice} {kind.in_table}"
    return sorted(set(re.findall(r"(?<!{){(\w+)", texts)))


@having(but="example", predicts=False)
def test_every_model_has_a_stored_file(name):
    assert NEWEST / file_name(name) in FILES


def fits():
    for model in MODELS:
        if not claims(model, "example"):
            yield model, fit(model), data_for(model)
    for name, (formula, options, fit_options) in EXTRAS.items():
        data = data_for("Logit")
        yield f"logit {name}", eb.Logit(formula, data, **options).fit(**fit_options), data


def estimates():
    yield "treatment-effect", fit_treatment("TreatmentEffect aipw")
    yield "did", fit_treatment("DiD logit")
    yield "joined-ratios", eb.jointly({k: fitted(k).risk_ratios() for k in ("Logit", "Probit")})


def test_stored_estimates_are_those_of_their_fits():
    for name, expected in estimates():
        loaded = eb.load(NEWEST / "estimates" / f"{name}.json")
        assert_allclose(loaded.conf_int(), expected.conf_int(), rtol=1e-7)
        assert repr(loaded) == repr(expected)


def add_missing_files():
    for name, each in estimates():
        if not (path := NEWEST / "estimates" / f"{name}.json").exists():
            each.save(path)
    records, notes = read(NEWEST / ANSWERS), NEWEST.with_name("notes.json")
    for model, res, data in fits():
        if file_name(model) in records:
            continue
        rows = data[data.case < 2] if "case" in data else data.head(4)
        res.save(NEWEST / file_name(model), ids=True)
        found = answers(res, rows)
        if model in ("absorbed Logit", "logit corrected"):
            del found["margins"]  # their errors need the rows of the fit
        records[file_name(model)] = {
            "nobs": res.nobs,
            "rows": rows.to_dict("list"),
            "answers": found,
        }
    kinds = {name: note_facts(kind) for name, kind in NOTE_KINDS.items()} | read(notes)
    for path, content in ((NEWEST / ANSWERS, records), (notes, kinds)):
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


@pytest.fixture
def early():
    return json.loads((FIRST / "lpm.json").read_text("utf-8"))


def loaded_from(document, folder):
    (folder / "early.json").write_text(json.dumps(document))
    return eb.load(folder / "early.json")


def test_format_1_keeps_the_reason_that_its_errors_were_raised(early, tmp_path):
    fields = next(x["fields"] for x in early["objects"] if x["class"] == "Covariance")
    fields |= {"floored": True, "description": "robust (HC1), raised for a uniform level"}
    assert "a level has one outcome" in loaded_from(early, tmp_path).glance()["std_errors"].item()


def test_a_table_gives_the_finding_of_a_format_1_warning_and_not_its_advice(early, tmp_path):
    fields = early["objects"][early["result"]["object"]]["fields"]
    fields["_cautions"] = fields["_report"]["tuple"][1] = ["`x` has few events. Merge its levels."]
    note = " ".join(eb.table(loaded_from(early, tmp_path)).to_text().split())
    assert "x has few events." in note
    assert "Merge" not in note


@pytest.mark.parametrize("cluster", ["firm", ["firm", "year"], ("firm", "year")])
def test_every_spelling_of_clusters_is_saved(frame, cluster, tmp_path):
    res = eb.Logit("y ~ x", frame).fit(cluster=cluster)
    res.save(tmp_path / "fit.json")
    assert repr(eb.load(tmp_path / "fit.json")) == repr(res)


def test_a_model_that_is_not_imported_is_not_taken_for_damage(tmp_path):
    text = (NEWEST / "heckprobit.json").read_text("utf-8")
    document = json.loads(text.replace("probit with selection", "logit with a floor"))
    with pytest.raises(eb.DataError, match=r"`logit with a floor`.*import the module"):
        loaded_from(document, tmp_path)


if __name__ == "__main__":
    warnings.simplefilter("ignore", eb.EconBinaryWarning)
    add_missing_files()
