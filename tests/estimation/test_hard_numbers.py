"""Separation, collinearity and scale."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import econ_binary as eb


def exact_fit(x, y, start, linear=False):
    """Newton's method for a logit, or least squares, in 80 digits."""
    with mp.workdps(80):
        x, b = (
            np.vectorize(mp.mpf)(np.asarray(x, float)),
            np.vectorize(mp.mpf)(np.asarray(start, float)),
        )
        for _ in range(5):
            p = x @ b if linear else np.array([1 / (1 + mp.exp(-index)) for index in x @ b])
            inverse = np.array(
                (mp.matrix(((x.T * (1 if linear else p * (1 - p))) @ x).tolist()) ** -1).tolist()
            )
            b = b + inverse @ (x.T @ (y - p))
        scale = ((y - p) ** 2).sum() / (len(y) - len(b)) if linear else 1
        return b.astype(float), np.sqrt((inverse.diagonal() * scale).astype(float))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [eb.Logit, eb.LPM])
@pytest.mark.parametrize(
    "terms",
    [
        "I(x * 1e9) + I(z * 1e-9)",
        "I(year + 1990) + I((year + 1990)**2)",
        "poly(z, 8, raw=True)",
        "I(x + 1e9)",
        "x + I(x + 1e-7 * z)",
        "I(x + 500 * (firm == 1) * (2 * y - 1))",
    ],
)
def test_hard_scales_are_right_to_a_fraction_of_an_error(frame, model, terms):
    res = model(f"y ~ {terms}", frame.head(120)).fit(cov_type="nonrobust")
    y, x = res.design_matrices()
    params, errors = exact_fit(x, y.to_numpy(), res.params, model is eb.LPM)
    assert not res.omitted
    assert_allclose((res.params - params) / errors, 0, atol=1e-5)
    assert_allclose(res.bse, errors, rtol=1e-5)


def test_small_integers_do_not_overflow(frame):
    formula = "y ~ I(year**2) + year:firm"
    assert_allclose(
        eb.Logit(formula, frame.astype({"year": "int8", "firm": "int8"})).fit().params,
        eb.Logit(formula, frame).fit().params,
    )


@pytest.mark.parametrize("model", [eb.Logit, eb.Probit, eb.CLogLog])
@pytest.mark.parametrize("method", ["newton", "bfgs"])
@pytest.mark.parametrize(
    ("outcome", "variables"),
    [
        ("x > 0", ["x"]),
        ("x + z > 2.5", ["x", "z"]),
        ("(y == 1) | (region == 'west')", ["region"]),
        ("(y == 1) & (region != 'east')", ["region"]),
    ],
)
def test_separation_names_a_minimal_set(frame, model, method, outcome, variables):
    with pytest.raises(eb.SeparationError, match="FirthLogit") as caught:
        model("y ~ d + x + z + region", frame.assign(y=frame.eval(outcome))).fit(method=method)
    assert sorted(caught.value.variables) == variables
    level = "west" if "west" in outcome else "east"
    assert caught.value.rows == (len(frame) if "x" in variables else (frame.region == level).sum())


def test_a_thin_overlap_is_no_separation():
    x = np.r_[np.linspace(-1, -0.1, 10), 1e-8, -1e-8, np.linspace(0.1, 1, 10)]
    data = pd.DataFrame({"x": x, "y": [0] * 11 + [1] * 11})
    res = eb.Logit("y ~ x", data).fit()
    params, errors = exact_fit(np.column_stack([np.ones(22), x]), data.y.to_numpy(), res.params)
    assert_allclose((res.params - params) / errors, 0, atol=1e-5)


def test_dropping_a_perfect_predictor_fits_the_other_rows(frame):
    data = frame.assign(union=1 * ((frame.y == 1) & (frame.firm < 5)))
    with pytest.warns(eb.EconBinaryWarning, match="union"):
        res = eb.Logit("y ~ x + union", data).fit(on_separation="drop")
    assert_allclose(res.params, eb.Logit("y ~ x", data.query("union == 0")).fit().params)
    assert (res.omitted, res.nobs) == (["union"], (data.union == 0).sum())
    assert f"{data.union.sum()} predicted perfectly" in repr(res)
    with pytest.raises(eb.SeparationError, match="nothing is left"):
        eb.Logit("I(x > 0) ~ x", frame).fit(on_separation="drop")


def test_firth_adds_a_half_to_each_cell():
    data = pd.DataFrame({"d": [0, 0, 1], "y": [0, 1, 1], "n": [7, 3, 5]})
    assert eb.FirthLogit("y ~ d", data, freq_weights="n").fit().params["d"] == pytest.approx(
        np.log(5.5 / 0.5 * 7.5 / 3.5)
    )


def test_a_dummy_trap_omits_the_later_column(frame):
    with pytest.warns(eb.CollinearityWarning, match="`other` is omitted.*`Intercept` and `d`"):
        res = eb.Logit("y ~ d + other + x", frame.assign(other=1 - frame.d)).fit()
    assert "`other` is omitted" in repr(res)
    with pytest.warns(eb.EconBinaryWarning, match="Not identified"):
        effects = res.margins(related=False)
    assert effects.params.isna().tolist() == [True, True, False]
    assert "not identified" in repr(effects)


def test_an_empty_cell_leaves_its_effects_unidentified(frame):
    data = frame.query("not (region == 'west' and d == 1)")
    with pytest.warns(eb.CollinearityWarning):
        res = eb.Logit("y ~ region * d", data).fit()
    with pytest.warns(eb.EconBinaryWarning):
        assert res.margins("d", by="region").params.isna().tolist() == [False, False, True]
    with pytest.warns(eb.EconBinaryWarning, match="not identified"):
        assert np.isnan(res.predict({"region": "west", "d": 1}).item())


@pytest.mark.filterwarnings("error")
def test_unused_levels_vanish_quietly(frame):
    data = frame.assign(region=pd.Categorical(frame.region, ["nowhere", "east", "north", "west"]))
    assert (
        eb.Logit("y ~ region", data).fit().params.equals(eb.Logit("y ~ region", frame).fit().params)
    )


@pytest.mark.parametrize("term", ["name", "C(number)", "C(number % 101):C(number % 103)"])
def test_an_id_as_a_factor_is_refused_before_the_design_is_filled(term, monkeypatch):
    number = np.arange(200_000)
    monkeypatch.delattr("econ_binary.formula.design.Design.matrix")
    with pytest.raises(eb.DataError, match="5,000"):
        eb.Logit(
            f"y ~ {term}",
            pd.DataFrame(
                {"y": number % 2, "number": number, "name": np.char.add("id", number.astype(str))}
            ),
        )


def test_an_lpms_errors_keep_their_digits_far_from_the_origin(mroz):
    far = eb.LPM("inlf ~ educ + b", mroz.assign(b=1e10 + mroz.kidsge6)).fit()
    near = smf.ols("inlf ~ educ + kidsge6", mroz).fit(cov_type="HC1")
    assert far.bse["b"] == pytest.approx(near.bse["kidsge6"], rel=2e-7)
