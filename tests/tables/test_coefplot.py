"""The points and intervals of coefplot are the estimates, in the right places."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import econ_binary as eb


def points(ax):
    return [line.get_xydata() for line in ax.lines if line.get_linestyle() == "None"]


def texts(labels):
    return [label.get_text() for label in labels]


def test_models_stand_side_by_side(frame):
    formulas = {"Short": "y ~ x", "Long": "y ~ x + region"}
    fits = {name: eb.Logit(formula, frame).fit() for name, formula in formulas.items()}
    ax = eb.coefplot(fits, labels={"x": "Dose"}, alpha=0.1)
    theirs = smf.logit(formulas["Long"], frame).fit(disp=0)
    assert texts(ax.get_yticklabels()) == ["Dose", "region: north", "region: west"]
    assert texts(ax.get_legend().get_texts()) == ["Short", "Long"]
    short, long = points(ax)
    assert long[:, 0] == pytest.approx(theirs.params[1:].to_numpy())
    assert long[:, 1].round().tolist() == [-1, -2, 0] and short[0, 1] > long[2, 1]
    ends = np.array([segment[:, 0] for segment in ax.collections[1].get_segments()])
    assert ends == pytest.approx(theirs.conf_int(0.1)[1:].to_numpy())


def test_odds_have_a_log_axis_and_share_it_with_nothing(frame):
    res = eb.Logit("y ~ x + d", frame).fit()
    ax = eb.coefplot(res, "odds")
    assert ax.get_xscale() == "log" and ax.lines[-1].get_xdata() == [1, 1]
    assert points(ax)[0][:, 0] == pytest.approx(np.exp(res.params[1:].to_numpy()))
    assert ax.get_legend() is None
    with pytest.raises(eb.EconBinaryError, match="share an axis"):
        eb.coefplot([res, res], ["odds", "ame"])


def test_each_equation_is_a_series(frame):
    ax = eb.coefplot(eb.MNLogit("party ~ x", frame).fit(), labels={"party": {"left": "Labour"}})
    assert texts(ax.get_legend().get_texts()) == ["Labour", "right"]


@pytest.fixture
def waves(frame):
    return frame.assign(wave=np.array([2000, 2001, 2004])[frame["count"] - 1])


def test_an_event_study_has_its_base_at_zero(waves):
    formula = "y ~ C(wave, Treatment(2001)) * d"
    fits = [eb.LPM(formula, waves).fit(), eb.Logit(formula, waves).fit()]
    ax = eb.coefplot([*fits, smf.ols(formula, waves).fit()], ["coef", "ame", "coef"], along="wave")
    means = waves.groupby(["wave", "d"]).y.mean().unstack()
    gaps = means[1] - means[0]
    assert len(points(ax)) == 3
    for drawn in points(ax):
        assert drawn[:, 0].round().tolist() == [2000, 2001, 2004]
        assert drawn[:, 1] == pytest.approx((gaps - gaps[2001]).to_numpy(), abs=1e-7)
    assert texts(ax.get_xticklabels()) == ["2000", "2001", "2004"]


def test_levels_that_are_words_keep_their_order(frame):
    order = ["west", "east", "north"]
    data = frame.assign(region=pd.Categorical(frame.region, order))
    res = eb.Logit("y ~ C(region, Treatment('east'))", data).fit()
    ax = eb.coefplot(res, "odds", along="region", labels={"region: east": "Home"})
    assert texts(ax.get_xticklabels()) == ["west", "Home", "north"]
    assert points(ax)[0][1, 1] == 1 and ax.get_yscale() == "log"


def test_effects_by_group_run_along_the_groups(waves):
    effects = eb.Logit("y ~ C(wave) * d", waves).fit().margins("d", by="wave")
    (drawn,) = points(eb.coefplot(effects, along="wave"))
    assert drawn[:, 1] == pytest.approx(effects.params.to_numpy())


@pytest.mark.filterwarnings("ignore::econ_binary.CollinearityWarning")
def test_an_event_study_that_is_not_one_is_refused(waves):
    with pytest.raises(eb.EconBinaryError, match=r"C\(wave\) in the formula"):
        eb.coefplot(eb.LPM("y ~ wave * d", waves).fit(), along="wave")
    data = waves.assign(d=waves.firm % 2)
    with pytest.raises(eb.EconBinaryError, match="with a star"):
        eb.coefplot(eb.LPM("y ~ C(firm) + C(wave) + C(wave):d", data).fit(), along="wave")
