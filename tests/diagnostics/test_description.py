"""Table 1: means and deviations as pandas gives them, and differences as a regression does."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference.outside import named_cluster
from scipy import stats

import econ_binary as eb


def cells(table, row, below=0):
    frame = table.to_frame()
    line = frame.iloc[frame.index.tolist().index(row) + below]
    return [float(text.strip("*()[]").replace(",", "")) for text in line if text]


def near(values):
    return pytest.approx(list(values), abs=1e-7)


def test_the_rows_used_are_described(frame):
    frame.loc[:9, "z"] = np.nan
    table = eb.Logit("y ~ x + np.log(z) + region", frame).fit().describe(digits=7)
    used = frame.dropna()
    assert cells(table, "z") == near(used.z.agg(["mean", "std", "min", "max"]))
    assert cells(table, "region: east")[0] == pytest.approx((used.region == "east").mean())
    assert cells(table, "y")[0] == pytest.approx(used.y.mean())
    assert cells(table, "Observations") == [390]


def test_frequency_weights_are_repeated_rows(frame):
    weighted = eb.LPM("y ~ x + region", frame, freq_weights="count").fit()
    repeated = eb.LPM("y ~ x + region", frame.loc[frame.index.repeat(frame["count"])]).fit()
    for by in (None, "d"):
        pd.testing.assert_frame_equal(
            *(r.describe(by, digits=6).to_frame() for r in (weighted, repeated))
        )


@pytest.mark.parametrize("cluster", [None, "firm"])
@pytest.mark.parametrize("weights", [None, "weight"])
def test_differences_are_those_of_a_regression_on_the_groups(frame, weights, cluster):
    res = eb.Probit("y ~ x + z", frame, survey_weights=weights).fit(**named_cluster(cluster))
    table = res.describe("region", digits=7)
    errors = (
        {"cov_type": "cluster", "cov_kwds": {"groups": frame.firm}}
        if cluster
        else {"cov_type": "HC1"}
    )
    fit = smf.wls("x ~ region", frame, weights=frame[weights] if weights else 1).fit(
        use_t=True, **errors
    )
    first, *differences = fit.params
    assert cells(table, "x") == near([first, *(first + d for d in differences), *differences])
    assert cells(table, "x", 1)[3:] == near(fit.bse[1:])
    stars = [text.count("*") for text in table.to_frame().loc["x"].iloc[3:]]
    assert stars == [sum(p < level for level in (0.1, 0.05, 0.01)) for p in fit.pvalues[1:]]
    east = frame[frame.region == "east"]
    w, n = east[weights] if weights else np.ones(len(east)), len(east)
    variance = np.cov(east.x, aweights=w, ddof=0) * n / (n - 1)
    assert cells(table, "x", 1)[0] == pytest.approx(variance**0.5, abs=1e-7)


def test_a_survey_design_gives_the_errors(frame):
    frame["psu"] = frame.firm.astype(str) + frame.region
    design = {"cluster": "psu", "strata": "region"}
    res = eb.LPM("y ~ d", frame, survey_weights="weight").fit(**design)
    assert cells(res.describe("d", digits=7), "y", 1)[2:] == near([res.bse["d"]])


def test_absorbed_effects_leave_the_raw_numbers(frame):
    absorbed = eb.LPM("y ~ x | firm", frame).fit(cluster="firm").describe("d")
    assert repr(absorbed) == repr(eb.LPM("y ~ x", frame).fit(cluster="firm").describe("d"))


def test_the_rows_of_one_case_are_not_independent(travel):
    res = eb.ConditionalLogit("choice ~ gc", travel, case="individual", alternative="mode").fit()
    table = res.describe("mode", digits=7)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": travel.individual}}
    assert cells(table, "gc", 1)[4:] == near(
        smf.ols("gc ~ C(mode)", travel).fit(**clustered).bse[1:]
    )
    assert "clustered by individual" in " ".join(repr(table).split())


def test_labels_and_selection(frame):
    res = eb.LDA("party ~ x + z + C(firm)", frame).fit()
    labels = {"x": "Dose", "d": {None: "Arm", 0: "Control", 1: "Treated"}}
    table = res.describe("d", drop=["z", "party"], labels=labels)
    assert table.to_frame().columns[[0, 2]].tolist() == [
        "Arm Control",
        "Difference Treated − Control",
    ]
    assert table.to_frame().index.tolist() == ["Dose", "", "Observations"]
    assert "firm" in repr(table) and len(res.describe(keep="firm").to_frame()) == 31


def test_a_group_of_one_row_has_no_test(frame):
    table = eb.LPM("y ~ x", frame.assign(first=frame.index == 0)).fit().describe("first")
    assert "*" not in table.to_frame().to_string() and "(" not in table.to_frame().to_string()


@pytest.mark.parametrize(("by", "words"), [("firm", "makes 30"), ("regoin", "region")])
def test_groups_that_cannot_serve_are_refused(frame, by, words):
    with pytest.raises(eb.EconBinaryError, match=words):
        eb.LPM("y ~ x", frame).fit().describe(by)


def with_trials(frame):
    return frame.assign(k=np.random.default_rng(0).binomial(frame["count"], 0.4))


def test_successes_are_described_as_their_trials(frame):
    data = with_trials(frame)
    table = eb.Logit("k ~ x", data, trials="count").fit().describe(digits=7)
    trials = pd.Series(np.arange(data["count"].sum()) < data.k.sum())
    assert cells(table, "k")[:2] == near([trials.mean(), trials.std()])


def test_a_row_of_trials_is_one_draw_in_the_error_of_a_difference(frame):
    data = with_trials(frame)
    table = eb.Logit("k ~ x", data, trials="count").fit().describe("region", digits=7)
    fit = smf.wls("x ~ region", data, weights=data["count"]).fit(cov_type="HC1")
    assert cells(table, "x", 1)[3:] == near(fit.bse[1:])


@pytest.mark.filterwarnings("ignore:`set` has only")
@pytest.mark.parametrize("cluster", [None, "set"])
def test_stars_take_the_degrees_of_freedom_of_few_groups(cluster):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"set": np.arange(80) // 20, "d": np.arange(80) % 2})
    data = data.assign(x=rng.normal(size=80), y=rng.integers(2, size=80))
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": data.set}}
    fit = smf.ols("x ~ d", data).fit(**clustered)
    # A t of 2.8 earns one star on 3 degrees of freedom, and three on 78.
    data["x"] += (2.8 * fit.bse["d"] - fit.params["d"]) * data.d
    assert 0.05 < 2 * stats.t.sf(2.8, 3) < 0.1
    res = eb.ConditionalLogit("y ~ x", data, group="set").fit(cluster=cluster)
    assert res.describe("d").to_frame().loc["x"].iloc[2].count("*") == 1


def test_a_level_is_a_share_of_the_rows_that_have_one(frame):
    frame.loc[:49, "region"] = None
    res = eb.LPM("y ~ x + I(region.isna())", frame).fit()
    table = res.describe(digits=7)
    assert cells(table, "Observations") == [400]
    east = frame.region.dropna() == "east"
    assert cells(table, "region: east")[:2] == near([east.mean(), east.std()])
