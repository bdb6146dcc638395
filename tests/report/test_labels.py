"""One dictionary labels a whole paper."""

import warnings

import pandas as pd
import pytest

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("error")


def rows(columns, labels, **options):
    table = eb.table(columns, labels=labels, below=None, stats=[], **options)
    return list(table.to_frame().index)


@pytest.fixture
def fit(frame):
    return eb.Logit("y ~ C(d) * x + I(x**2) + np.log(z) + region", frame).fit()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"x": "Dose"}, {"Dose", "Dose²", "d: 1 × Dose"}),
        ({"d": {0: "Rural", 1: "Urban"}}, {"d: Urban", "d: Urban × x"}),
        ({"d": {None: "Place", 1.0: "Urban"}}, {"Place: Urban"}),
        ({"d: 1": "Urban"}, {"Urban", "Urban × x"}),
        ({"C(d)[T.1]": "Urban"}, {"Urban", "Urban × x"}),
        ({"d": "Place", "Place: 1": "Urban"}, {"Urban"}),
        ({"x²": "Square", "log(z)": "Logged"}, {"Square", "Logged", "x"}),
        ({"I(x**2)": "Square", "np.log( z )": "Logged"}, {"Square", "Logged"}),
        ({"x × d: 1": "Both", "x": "Dose"}, {"Both", "Dose"}),
        ({"Intercept": "Constant", "x": None, "region": ""}, {"Constant", "x", "region: west"}),
    ],
)
def test_keys_of_every_kind(fit, labels, expected):
    assert expected <= set(rows(fit, labels))


def test_keys_that_are_not_needed_are_passed_over(fit):
    spare = {"income": "Income", "sex": {1: "Man"}, "y2": "Other", "d: 2": "Two", 7: "Seven"}
    assert rows(fit, spare) == rows(fit, None)


def test_a_column_of_the_data_is_no_typo(frame):
    res = eb.Logit("y ~ exper", frame.assign(exper=frame.x, expersq=frame.x**2)).fit()
    assert rows(res, {"expersq": "Square"}) == ["exper", "Intercept"]


@pytest.mark.parametrize(
    ("labels", "meant"),
    [
        ({"regoin": "Region"}, "region"),
        ({"Region": "Area"}, "region"),
        ({"region: wset": "West"}, "region: west"),
        ({"region": {"nroth": "North"}}, "region: north"),
        ({"regoin": {"north": "North"}}, "region"),
    ],
)
def test_a_typo_warns(fit, labels, meant):
    with pytest.warns(eb.EconBinaryWarning) as caught:
        rows(fit, labels)
    assert f"Did you mean `{meant}`?" in str(caught[0].message)


def test_the_labelled_codes_of_a_dummy_name_its_row(frame):
    res = eb.Logit("y ~ d + count", frame).fit()
    labels = {"d": {0: "Rural", 1: "Urban"}, "count": {1: "One", 2: "Two"}}
    assert rows(res, labels) == ["d: Urban", "count", "Intercept"]


def test_labels_reach_headings_groups_and_notes(frame):
    res = eb.MNLogit("level ~ x + C(d)", frame).fit()
    labels = {
        "level": {None: "Grade", 0: "Low", 1: "Middle", 2: "High"},
        "d": {None: "Place", 0: "Rural", 1: "Urban"},
        "Observations": "N",
    }
    table = eb.table(res, labels=labels)
    assert list(table.to_frame()) == ["MNLogit Middle", "MNLogit High"]
    assert "N" in table.to_frame().index
    text = " ".join(table.to_text().split())
    assert all(part in text for part in ("Outcome: Grade.", "Base: Low.", "Rural (Place)"))
    assert "x (Place = Urban)" in eb.table(res.margins("x", by="d"), labels=labels).to_text()


def test_latex_stays_latex_inside_a_term_and_a_note(fit):
    labels = {"x": eb.Latex(r"$\xi$", "xi"), "y": eb.Latex(r"$\eta$", "eta")}
    source = eb.table(fit, labels=labels).to_latex()
    assert r"$\xi$\textsuperscript{2}" in source and r"Outcome: $\eta$." in source


def test_the_labels_of_a_stata_file(frame, tmp_path):
    frame[["y", "x", "z", "count"]].to_stata(
        path := tmp_path / "data.dta",
        variable_labels={"x": "Dose", "count": "Visits"},
        value_labels={"count": {1: "One", 2: "Two", 3: "Three"}},
    )
    with warnings.catch_warnings(action="ignore"), pd.read_stata(path, iterator=True) as file:
        data, labels = file.read(), file.variable_labels()
    res = eb.Logit("y ~ x + z + count", data).fit()
    assert set(rows(res, labels)) == {"Visits: Two", "Visits: Three", "Dose", "z", "Intercept"}


@pytest.mark.parametrize("labels", [["x"], {"x": ["a", "b"]}, {"d": {1: {2: "deep"}}}])
def test_a_dictionary_of_another_shape_is_refused(fit, labels):
    with pytest.raises(eb.EconBinaryError, match="labels="):
        rows(fit, labels)


def test_a_group_mean_is_named_after_its_term():
    given = eb.Estimates.from_values({"mean(x)": 1, "mean(region[T.west])": 2, "sd(x)": 3})
    assert list(rows(given, {"x": "Dose"})) == ["mean(Dose)", "mean(region: west)", "sd(Dose)"]
