"""From a right number to what a reader sees. Each expected value is worked out here."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import econ_binary as eb


def cells(table, row):
    """Return a row's first cell, and the one beneath it."""
    frame = table.to_frame()
    at = frame.index.get_loc(row)
    return frame.iloc[at : at + 2, 0].tolist()


def note(table):
    return " ".join(table.to_text().split("─\n")[-1].split())


def test_a_peers_odds_ratio_has_the_delta_methods_error(frame):
    fit = smf.logit("y ~ x", frame).fit(disp=0)
    ratio = np.exp(fit.params.x)
    expected = [f"{ratio:.3f}***", f"({ratio * fit.bse.x:.3f})"]
    assert cells(eb.table(fit, show="odds"), "x") == expected


def test_the_outcomes_mean_is_weighted(frame):
    data = frame.assign(w=1 + 2 * frame.y)
    binomial = sm.families.Binomial()
    fits = [
        eb.Logit("y ~ x", data, survey_weights="w").fit(),
        eb.LPM("y ~ x", data, freq_weights="w").fit(),
        smf.wls("y ~ x", data, weights=data.w).fit(),
        smf.glm("y ~ x", data, family=binomial, freq_weights=data.w).fit(),
    ]
    row = eb.table(fits, stats=["mean"]).to_frame().loc["Outcome mean"]
    assert row.tolist() == [f"{np.average(data.y, weights=data.w):.3f}"] * 4


def test_excel_shows_a_minus_sign(tmp_path):
    given = eb.Estimates.from_values({"a": -0.25, "b": -0.01}, bse=[0.05, 0.05])
    eb.table(given, below="t").save(tmp_path / "table.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "table.xlsx").active
    numbers = [c for row in sheet.iter_rows() for c in row if isinstance(c.value, int | float)]
    assert [c.value for c in numbers] == pytest.approx([-0.25, -5, -0.01, -0.2])
    for cell in numbers:  # with a section for negative numbers, Excel adds no sign of its own
        sections = cell.number_format.split(";")
        assert len(sections) == 1 or "-" in sections[1] or "−" in sections[1]


@pytest.mark.parametrize(
    ("p", "printed"), [(0.008, "p = 0.008"), (0.0011, "p = 0.001"), (0.0009, "p < 0.001")]
)
def test_a_small_p_value_is_not_made_smaller(p, printed):
    given = eb.Estimates.from_values({"a": stats.norm.isf(p / 2)}, bse=[1])
    assert printed in repr(given.wald_test("a"))
    assert (
        cells(eb.table(given, below="p"), "a")[1]
        == f"({printed[4:] if '=' in printed else '<0.001'})"
    )


def test_effects_at_the_means_take_the_weighted_mean_of_an_offset(frame):
    data = frame.assign(shift=frame["count"] / 2)
    res = eb.Logit("y ~ x", data, offset="shift", freq_weights="count").fit()
    x, shift = (np.average(data[name], weights=data["count"]) for name in ("x", "shift"))
    expected = stats.logistic.cdf(res.params @ [1, x] + shift)
    assert res.average_prediction(atmeans=True).params.item() == pytest.approx(expected)
    ordered = eb.OrderedLogit("level ~ x", data, offset="shift", freq_weights="count").fit()
    repeated = data.loc[data.index.repeat(data["count"])]
    plain = eb.OrderedLogit("level ~ x", repeated, offset="shift").fit()
    assert ordered.history.loglik[0] == pytest.approx(plain.history.loglik[0])


def test_unconditional_errors_keep_their_weights_where_the_fit_drops_groups():
    """The rows that a fit drops have most of the weight. The value is the stacked sandwich."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(np.arange(60), 80), "x": rng.normal(size=4800)})
    data["y"] = (data.x + rng.logistic(size=4800) > 0) & (data.id >= 10)
    data["w"] = np.where(data.id < 10, 9, 1) * rng.uniform(1, 2, 4800)
    res = eb.Logit("y ~ x | id", data, survey_weights="w").fit(cov_type="cluster")
    used = data[data.id >= 10]
    x = np.column_stack([used.x, pd.get_dummies(used.id, dtype=float)])
    b = np.append(res.params, res.fixed_effects()["id"])
    p, w = stats.logistic.cdf(x @ b), used.w.to_numpy()
    slopes = (b[0] * p * (1 - p) * pd.Series(1.0, used.index)).reindex(data.index, fill_value=0)
    mean = np.average(slopes, weights=data.w)
    gradient = (w * b[0] * p * (1 - p) * (1 - 2 * p)) @ x + np.eye(len(b))[0] * (w @ (p * (1 - p)))
    by_fit = x @ np.linalg.solve(x.T * (w * p * (1 - p)) @ x, gradient) * (used.y - p)
    influence = data.w * (slopes - mean + by_fit.reindex(data.index, fill_value=0)) / data.w.sum()
    error = np.sqrt(60 / 59 * np.sum(influence.groupby(data.id).sum() ** 2))
    found = res.margins("x", unconditional=True)
    assert [found.params.item(), found.bse.item()] == pytest.approx([mean, error], rel=1e-6)


def test_a_name_with_an_at_sign_changes_no_test(frame):
    def statistic(first, second):
        data = frame.rename(columns={"x": first, "z": second})
        res = eb.Logit(f'y ~ (Q("{first}") + Q("{second}")) * d', data).fit()
        return res.margins(first, second, by="d").wald_test(equal=True).statistic

    assert statistic("a@1", "a@2") == pytest.approx(statistic("a1", "a2"))


@pytest.mark.parametrize("name", ["prediction_ok", "Average", "a on P(b", "x. Y"])
def test_the_outcomes_name_changes_no_note(frame, name):
    def words(outcome):
        data = frame.assign(**{outcome: frame.y * (frame.firm > 2)})
        res = eb.Logit(f'Q("{outcome}") ~ x | firm', data).fit()
        return note(eb.table(res, "ame")).replace(f"Outcome: {outcome}.", "")

    assert words(name) == words("plain") and "with an effect of zero" in words(name)


def test_a_note_is_not_cut_at_a_full_stop_in_a_name(frame):
    data = frame.assign(**{"St. Paul": frame.z, "square": frame.z**2})
    res = eb.Logit('y ~ Q("St. Paul") + square', data).fit()
    assert "square is made from St. Paul, and moves with it." in note(eb.table(res, "ame"))
