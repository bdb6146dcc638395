"""What a file and a pickle keep to themselves."""

import copy
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from panels import DATA

import econ_binary as eb

PEOPLE = DATA.assign(id="patient-" + DATA.id, secret="confidential")
GROUPED = {
    "absorbed LPM": lambda: eb.LPM("y ~ x + d | id", PEOPLE).fit(),
    "absorbed logit": lambda: eb.Logit("y ~ x + d | id + year", PEOPLE).fit(),
    "Mundlak": lambda: eb.RandomEffectsLogit("y ~ x + d", PEOPLE, group="id", mundlak=True).fit(),
}
UNGROUPED = {
    "clusters": lambda: eb.Logit("y ~ x", PEOPLE).fit(cluster="id"),
    "jackknife": lambda: eb.LPM("y ~ x", PEOPLE).fit(cluster="id", cov_type="jackknife"),
    "survey": lambda: eb.Logit("y ~ x", PEOPLE).fit(cluster="id", strata="town"),
    "conditional": lambda: eb.ConditionalLogit("y ~ x", PEOPLE, group="id").fit(),
    "expression": lambda: eb.Logit("y ~ x + id.str.endswith('1')", PEOPLE).fit(),
}


def saved(res, folder, **options):
    res.save(folder / "fit.json", **options)
    return (folder / "fit.json").read_text(), eb.load(folder / "fit.json")


def numbers_in(text):
    found = []
    json.loads(text, parse_float=lambda number: found.append(float(number)))
    return np.array(found)


@pytest.mark.parametrize("name", GROUPED | UNGROUPED)
def test_a_file_names_nobody_and_still_gives_the_table(name, tmp_path):
    res = (GROUPED | UNGROUPED)[name]()
    text, twin = saved(res, tmp_path)
    assert "patient-" not in text and "confidential" not in text
    assert repr(twin) == repr(res) and repr(eb.table(twin)) == repr(eb.table(res))


@pytest.mark.parametrize("name", GROUPED)
def test_what_needs_the_groups_is_refused_unless_they_were_asked_for(name, tmp_path):
    res = GROUPED[name]()
    _, twin = saved(res, tmp_path)
    with pytest.raises(eb.DataError, match="ids=True"):
        twin.predict(PEOPLE)
    text, twin = saved(res, tmp_path, ids=True)
    assert "patient-p7" in text
    assert_allclose(twin.predict(PEOPLE.head(2)), res.predict(PEOPLE.head(2)))


def test_no_effect_of_a_group_is_in_the_file(tmp_path):
    res = GROUPED["absorbed LPM"]()
    effects = res.fixed_effects()["id"].to_numpy()

    def found(**options):
        numbers = numbers_in(saved(res, tmp_path, **options)[0])
        return np.isclose(effects[:, None], numbers, rtol=1e-9, atol=0).any(axis=1)

    assert found(ids=True).all() and not found().any()


def test_a_linear_slope_needs_no_ids(tmp_path):
    res = GROUPED["absorbed LPM"]()
    effects = saved(res, tmp_path)[1].margins(data=PEOPLE)
    assert_allclose([effects.params, effects.bse], [res.params, res.bse])


def test_a_factor_with_coefficients_keeps_its_levels(tmp_path):
    res = eb.LPM("y ~ x + C(id)", PEOPLE).fit()
    assert_allclose(saved(res, tmp_path)[1].predict(PEOPLE), res.predict())


def test_a_pickle_holds_only_the_columns_that_the_fit_read():
    res = eb.Logit("y ~ x", PEOPLE, survey_weights="weight", subset="year > 0").fit(cluster="town")
    packed = pickle.dumps(res)
    assert b"confidential" not in packed and b"patient-" not in packed
    twin = pickle.loads(packed)
    assert twin.margins(unconditional=True).bse.equals(res.margins(unconditional=True).bse)
    assert "secret" in res.rows_used()
    with pytest.raises(eb.EconBinaryError, match="shop"):
        twin.with_covariance(cluster="shop")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_every_column(duplicate):
    model = eb.Logit("y ~ x", PEOPLE)
    assert duplicate(model).fit(cluster="shop").bse.equals(model.fit(cluster="shop").bse)
