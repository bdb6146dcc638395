"""Every later release opens format 1. The files in format-1/ are never rewritten.

To add the file of a model that has none, run:

    PYTHONPATH=tests:docs/examples python tests/storage/test_format_1.py
"""

import dataclasses
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from registry import MODELS, claims, data_for, fit, having

import econ_binary as eb
from econ_binary.storage.format import CLASSES, attributes

FOLDER = Path(__file__).with_name("format-1")
FIELDS = FOLDER / "fields.json"  # what a file may hold of each class
ANSWERS = FOLDER / "answers.json"  # by file: some new rows, and what the result gave before saving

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


@pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
@pytest.mark.parametrize("name", read(ANSWERS))
def test_a_stored_file_gives_what_its_result_gave(name):
    record, res = read(ANSWERS)[name], eb.load(FOLDER / name)
    found = answers(res, pd.DataFrame(record["rows"]))
    assert record["answers"]
    for call, expected in record["answers"].items():
        assert_allclose(found[call], expected, rtol=1e-7, atol=1e-12, err_msg=call)
    assert f"{record['nobs']:,}" in repr(eb.table([res])) and res.summary()._repr_html_()


@having(but="example", predicts=False)
def test_every_model_has_a_stored_file(name):
    assert file_name(name) in read(ANSWERS)


def test_the_classes_still_read_their_stored_fields():
    """If this fails, give the new field a default, or raise VERSION and write a migration."""
    for name, stored in read(FIELDS).items():
        kind = CLASSES[name]
        assert set(stored) <= set(attributes(kind)), name
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        made = {field.name for field in fields if callable(field.default_factory)}
        added = set(attributes(kind)) - set(stored) - made
        assert all(hasattr(kind, field) for field in added), (name, added)
    assert CLASSES.keys() <= read(FIELDS).keys()


def fits():
    for model in MODELS:
        if not claims(model, "example"):
            yield model, fit(model), data_for(model)
    for name, (formula, options, fit_options) in EXTRAS.items():
        data = data_for("Logit")
        yield f"logit {name}", eb.Logit(formula, data, **options).fit(**fit_options), data


def add_missing_files():
    records, fields = read(ANSWERS), read(FIELDS)
    for model, res, data in fits():
        if file_name(model) in records:
            continue
        rows = data[data.case < 2] if "case" in data else data.head(4)
        res.save(FOLDER / file_name(model))
        found = answers(res, rows)
        if model in ("absorbed Logit", "logit corrected"):
            del found["margins"]  # their errors need the rows of the fit
        records[file_name(model)] = {
            "nobs": res.nobs,
            "rows": rows.to_dict("list"),
            "answers": found,
        }
    fields = {name: attributes(kind) for name, kind in CLASSES.items()} | fields
    for path, content in ((ANSWERS, records), (FIELDS, fields)):
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore", eb.EconBinaryWarning)
    add_missing_files()
