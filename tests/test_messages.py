"""Messages that cut across the packages: each must say what happened, once, and what to do."""

import io
import itertools
import sys

import numpy as np
import pytest
import statsmodels.formula.api as smf

import econ_binary as eb
from econ_binary import common


@pytest.mark.parametrize("formula", ["y ~ x + region", "y ~ 0 + C(d) + x + region"])
def test_a_base_level_without_rows_is_replaced_aloud(frame, formula):
    frame.loc[frame.region == "east", "y"] = 0
    with pytest.warns(eb.EconBinaryWarning) as caught:
        res = eb.Logit(formula, frame).fit(on_separation="drop")
    for text in (" ".join(str(w.message) for w in caught), " ".join(str(res).split())):
        assert "so `west` is the base level" in text.replace("so west is", "so `west` is")
    rest = frame[frame.region != "east"]
    rest = rest.assign(north=1 * (rest.region == "north"))
    against_west = eb.Logit(formula.replace("region", "north"), rest).fit()
    assert res.params["region[T.north]"] == pytest.approx(against_west.params["north"])


ROLES = {"case": "individual", "alternative": "mode"}


def test_the_overall_test_names_its_slopes_beside_a_lognormal_one(travel):
    travel["cheap"] = -travel.gc
    model = eb.MixedLogit("choice ~ cheap + ttme", travel, random={"cheap": "lognormal"}, **ROLES)
    res = model.fit(draws=16)
    assert "covers only ttme. It leaves out cheap" in " ".join(str(res).replace("`", "").split())
    assert res.wald_test().null.endswith("not lognormal are zero: ttme")
    assert res.wald_test().statistic == pytest.approx((res.params / res.bse)["ttme"] ** 2)


def test_the_null_of_a_nested_logit_puts_lambda_at_one(travel):
    nests = {"air": [1], "ground": [2, 3, 4]}
    nested = eb.NestedLogit("choice ~ gc + ttme", travel, nests=nests, **ROLES).fit()
    small = eb.ConditionalLogit("choice ~ gc", travel, **ROLES).fit()
    for test in (nested.lr_test(small), small.lr_test(nested)):
        assert test.null.endswith(f"{nested.params.index[-1]} = 1 and ttme can be left out")


@pytest.mark.parametrize(("backend", "stays_open"), [("inline", False), ("agg", True)])
def test_a_figure_that_a_notebook_has_shown_is_not_shown_again(
    frame, monkeypatch, backend, stays_open
):
    from matplotlib import pyplot

    monkeypatch.setattr(pyplot, "get_backend", lambda: backend)
    figure = eb.plot_boundaries([eb.LDA("y ~ x + z", frame).fit()], "x", "z")
    assert pyplot.fignum_exists(figure.number)  # so a cell that ends in a semicolon shows it
    assert figure._repr_mimebundle_(include=None, exclude=None) is None
    assert pyplot.fignum_exists(figure.number) == stays_open


def test_a_progress_bar_outside_a_terminal_is_refreshed_seldom(monkeypatch):
    clock = itertools.count(step=0.01)
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    with common.passes("Fit") as watch:
        for _ in range(20):
            list(watch(iter(range(100)), 100))
    assert 1 <= log.getvalue().count("Fit, pass") <= next(clock) / 5


@pytest.mark.parametrize("subset", ["z >= 2 and region == 'east'", "1 < z < 3", "not d"])
def test_python_logic_gets_only_the_remedy(frame, subset):
    with pytest.raises(eb.FormulaError, match=r"cannot be computed\. Write & for and") as caught:
        eb.Logit("y ~ x", frame, subset=subset)
    assert "ambiguous" not in str(caught.value)


@pytest.mark.parametrize("right", ["gc | hinc", "gc | 0", "gc | hinc | ttme"])
def test_the_bar_of_mlogit_is_answered_with_case_vars(travel, right):
    with pytest.raises(eb.FormulaError, match="case_vars="):
        eb.ConditionalLogit(f"choice ~ {right}", travel, **ROLES)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("i(year)", "C(year)"),
        ("i(year, ref=-1)", "C(year, Treatment(-1))"),
        ("i(year, d, 5)", "C(year, Treatment(5)) * d"),
        ("i(year, x)", "C(year):x"),
    ],
)
def test_the_factor_of_fixest_is_respelled(frame, theirs, ours):
    with pytest.raises(eb.FormulaError) as caught:
        eb.LPM(f"y ~ {theirs}", frame)
    assert f"Write {ours}." in str(caught.value)


def test_columns_that_are_omitted_for_one_reason_share_a_sentence(frame):
    frame["year"] %= 6
    with pytest.warns(eb.CollinearityWarning) as caught:
        res = eb.LPM("y ~ C(year) * x | year", frame).fit()
    for text in (str(caught[0].message), " ".join(str(res).split())):
        assert text.count("is omitted") == 1
        assert len(res.omitted) == 5 and all(name in text for name in res.omitted)


def test_a_variable_that_gives_the_outcome_away_is_described(mroz):
    with pytest.raises(eb.SeparationError) as caught:
        eb.Logit("inlf ~ educ + hours", mroz).fit()
    assert "inlf = 1 exactly where `hours` is above 0," in str(caught.value)
    assert str(caught.value).endswith("Remove it from the formula, or use FirthLogit.")


def test_every_missing_column_is_named(mroz):
    with pytest.raises(eb.DataError, match="no columns `age` and `exper`"):
        eb.Logit("inlf ~ educ + age + exper", mroz).fit().predict(mroz[["educ"]])


@pytest.mark.parametrize("model", [eb.TreatmentEffect, eb.BiProbit])
def test_a_missing_second_formula_is_answered_with_the_call(mroz, model):
    with pytest.raises(eb.EconBinaryError, match=r"\(formula1, formula2, data\)"):
        model("inlf ~ educ", mroz)


def test_estimates_have_a_summary_and_a_size_and_say_what_they_lack(mroz):
    effects = eb.Logit("inlf ~ educ", mroz).fit().margins()
    assert (effects.summary().as_text(), effects.nobs) == (repr(effects), 753)
    with pytest.raises(AttributeError, match=r"call it on each fit and pool\(\)"):
        effects.att()
    assert not hasattr(eb.Estimates.from_values({"educ": 1.0}), "nobs")


def test_a_notebook_shows_the_line_of_a_comprehension_once(mroz):
    with pytest.raises(eb.EconBinaryError) as caught:
        [eb.Logit(formula, mroz) for formula in ["inlf ~ nothing"]]
    assert sum(line.startswith("Line") for line in caught.value._render_traceback_()) == 1


def test_show_is_honoured_or_refused(mroz, tmp_path):
    effect = eb.TreatmentEffect("inlf ~ educ", "city ~ educ", mroz).fit()
    untreated, treated = effect.params[["mean(0)", "mean(1)"]]
    cells = eb.table([effect], "risk", stars=False, stats="mean").to_frame().iloc[:, 0]
    assert cells["risk ratio"] == f"{treated / untreated:.3f}"
    assert cells["Outcome mean"] == f"{428 / 753:.3f}"

    frames = [mroz.assign(educ=mroz.educ.mask(mroz.index < 50, guess)) for guess in (8, 16)]
    pooled = eb.pool([eb.Logit("inlf ~ educ + age", rows).fit().crude() for rows in frames])
    alone = [smf.logit("inlf ~ educ", rows).fit(disp=0).get_margeff().margeff for rows in frames]
    shown = eb.table([pooled], "ame", stars=False).to_frame().loc["educ"].item()
    assert shown == f"{np.mean(alone):.3f}"

    pooled.save(tmp_path / "pooled.json")
    with pytest.raises(eb.EconBinaryError, match="give no effects"):
        eb.table([eb.load(tmp_path / "pooled.json")], "ame")
    rows = mroz.assign(wave=mroz.index % 2, first=mroz.city.where(mroz.city == 1))
    did = eb.DiD("inlf ~ 1", rows, cohort="first", time="wave").fit(cov_type="robust")
    with pytest.raises(eb.EconBinaryError, match="no odds ratio"):
        eb.table([did], "odds")


@pytest.mark.parametrize(("value", "found"), [(666, [666]), (120, [120]), (4, [])])
def test_a_far_value_beside_a_dummy_is_named(mroz, value, found):
    rows = mroz.assign(city=mroz.city.mask(mroz.index % 400 == 50, value))
    assert eb.Logit("inlf ~ educ + city", rows).fit().diagnose().far_values.value.tolist() == found


def test_crude_estimates_stand_in_the_order_of_the_fits(mroz):
    res = eb.Logit("inlf ~ educ + C(city) + age", mroz).fit()
    assert list(res.crude().params.index) == list(res.params.index[1:])


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda res: eb.table([res], star=False), "Did you mean `stars`"),
        (lambda res: res.classification(cutoff=0.4), "There are `threshold` and `data`"),
        (lambda res: res.calibration(bins=5), "There are `groups` and `data`"),
        (lambda res: res.describe(group="d"), "Write by="),
        (lambda res: res.predict(newdata={"x": 1}), "Write data="),
    ],
)
def test_an_unknown_option_after_the_fit_is_answered_with_ours(frame, call, hint):
    with pytest.raises(eb.EconBinaryError, match=hint):
        call(eb.Logit("y ~ x", frame).fit())


def test_a_column_of_time_is_not_called_a_cluster(frame):
    data = frame.assign(wave=np.where(frame.index == 0, np.nan, frame.index % 9))
    with pytest.raises(eb.DataError, match="The time column `wave` is missing in 1 row"):
        eb.Logit("y ~ x", data).fit(time="wave", lags=1)
