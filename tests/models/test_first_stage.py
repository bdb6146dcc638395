"""The first stage as a column, and the rows for its F and for the outcome's mean."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import econ_binary as eb

IV = {"endogenous": "x", "instruments": "~ instrument"}


@pytest.mark.parametrize("model", [eb.LPM, eb.IVProbit])
@pytest.mark.parametrize("kind", ["nonrobust", "robust", "cluster"])
def test_the_first_stage_is_ols_with_the_fits_kind_of_errors(frame, model, kind):
    cluster = "firm" if kind == "cluster" else None
    first = model("y ~ x + z", frame, **IV).fit(cov_type=kind, cluster=cluster).first_stage()
    options = {"cov_kwds": {"groups": frame.firm}} if cluster else {}
    theirs = smf.ols("x ~ z + instrument", frame).fit(
        cov_type="HC1" if kind == "robust" else kind, use_t=True, **options
    )
    assert_allclose(first.params, theirs.params)
    assert_allclose(first.pvalues, theirs.pvalues, rtol=1e-6)


def test_the_rows_of_a_table(frame):
    res = eb.LPM("y ~ x + z", frame, survey_weights="weight", **IV).fit()
    theirs = smf.wls("x ~ z + instrument", frame, weights=frame.weight).fit(cov_type="HC1")
    stats = ["mean", "first_stage_f", "rsquared"]
    cells = eb.table([res.first_stage(), res], stats=stats).to_frame()
    means = np.average(frame[["x", "y"]], 0, frame.weight)
    assert cells.loc["Outcome mean"].tolist() == [f"{mean:.3f}" for mean in means]
    assert set(cells.loc["First-stage F"]) == {f"{theirs.tvalues['instrument'] ** 2:.2f}"}
    assert cells.loc["R²"].iloc[0] == f"{theirs.rsquared:.3f}"


def test_absorbed_effects_are_in_the_first_stage_too(frame):
    first = eb.LPM("y ~ x + z | firm", frame, **IV).fit(cov_type="robust").first_stage()
    theirs = smf.ols("x ~ z + instrument + C(firm)", frame).fit(cov_type="HC1")
    assert_allclose(first.params, theirs.params[["z", "instrument"]])
    assert_allclose(first.bse, theirs.bse[["z", "instrument"]])
    assert eb.table(first).to_frame().loc["firm fixed effects"].tolist() == ["Yes"]


@pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
def test_of_several_one_is_named(frame):
    res = eb.LPM("y ~ x + z", frame, endogenous=["x", "z"], instruments="~ instrument + d").fit()
    assert_allclose(res.first_stage("z").params, smf.ols("z ~ instrument + d", frame).fit().params)
    with pytest.raises(eb.EconBinaryError, match="`x` and `z`"):
        res.first_stage()
    with pytest.raises(eb.EconBinaryError, match="needs instruments"):
        eb.LPM("y ~ x", frame).fit().first_stage()
