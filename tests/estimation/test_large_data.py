"""The quick way for many rows: against statsmodels, and where it must give way."""

import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import simulate
from numpy.testing import assert_allclose

import econ_binary as eb
from econ_binary.estimation import large

ROWS = simulate(70_000).assign(k=lambda rows: 1 + rows.index % 3)
UNSAMPLED = 69_999  # the subsample's last run of rows ends before it


@pytest.mark.parametrize(
    ("model", "link"), [(eb.Logit, sm.families.links.Logit), (eb.Probit, sm.families.links.Probit)]
)
def test_it_gives_the_maximum_and_the_exact_hessian(model, link, monkeypatch):
    monkeypatch.delattr(large, "maximise")  # so that the general way cannot stand in
    formula = "y ~ x + d + region"
    ours = model(formula, ROWS, freq_weights="k", offset="z").fit()
    family = sm.families.Binomial(link())
    theirs = smf.glm(formula, ROWS, family=family, freq_weights=ROWS.k, offset=ROWS.z)
    theirs = theirs.fit(method="newton", tol=1e-12)
    assert_allclose((ours.params - theirs.params) / theirs.bse, 0, atol=1e-8)
    assert_allclose(ours.bse, theirs.bse, rtol=1e-8)
    assert ours.llf == pytest.approx(theirs.llf, rel=1e-12)
    assert ours.history["loglik"].iloc[0] < ours.llf - 1


def with_far_row(z, y):
    rows = ROWS.copy()
    rows.loc[UNSAMPLED, ["z", "y"]] = z, y
    return rows


def test_a_far_row_outside_the_subsample_counts_as_it_should():
    # The slope of z is negative, so this row is predicted perfectly, and adds nothing.
    res = eb.Logit("y ~ x + z", with_far_row(1e9, 0)).fit()
    without = smf.logit("y ~ x + z", ROWS.drop(UNSAMPLED)).fit(disp=0, tol=1e-12)
    assert_allclose([res.params, res.bse], [without.params, without.bse], rtol=1e-8)
    # With the other outcome it holds that slope near zero.
    res = eb.Logit("y ~ x + z", with_far_row(1e12, 1)).fit()
    without = smf.logit("y ~ x", ROWS.drop(UNSAMPLED)).fit(disp=0, tol=1e-12)
    assert_allclose(res.params, [*without.params, 0], atol=1e-8)


def test_what_the_subsample_cannot_show_is_found_in_all_the_rows():
    rare = ROWS.assign(rare=1 * (ROWS.index == UNSAMPLED))
    with pytest.raises(eb.SeparationError, match="rare"):
        eb.Logit("y ~ x + rare", rare).fit()
    with pytest.warns(eb.CollinearityWarning, match="twin"):
        eb.Logit("y ~ x + twin", ROWS.assign(twin=2 * ROWS.x)).fit()
    with pytest.raises(eb.DataError, match="too large to square"):
        eb.Logit("y ~ x + z", with_far_row(1e200, 1)).fit()


@pytest.mark.parametrize(("unit", "origin"), [(1e-30, 0), (1e25, 0), (1, 200)])
def test_single_precision_on_the_way_leaves_no_trace(unit, origin):
    res = eb.Logit("y ~ x + z", ROWS.assign(z=unit * ROWS.z + origin)).fit()
    theirs = smf.logit("y ~ x + z", ROWS).fit(disp=0, tol=1e-12)
    expected = [theirs.params["z"] / unit, theirs.bse["z"] / unit]
    assert_allclose([res.params["z"], res.bse["z"]], expected, rtol=1e-8)


@pytest.mark.parametrize("model", [eb.Logit, eb.Probit])
def test_separation_in_a_few_rows_of_the_subsample_is_named(model):
    rare = 1 * ROWS.index.isin(ROWS.index[ROWS.y == 1][:20])
    with pytest.raises(eb.SeparationError, match="rare"):
        model("y ~ x + rare", ROWS.assign(rare=rare)).fit()


def test_a_factor_with_one_level_is_named():
    with pytest.warns(eb.EconBinaryWarning, match="one level"):
        eb.Logit("y ~ x + C(same)", ROWS.assign(same="a")).fit()


def test_the_users_choice_of_optimiser_holds():
    with pytest.raises(eb.ConvergenceError):
        eb.Logit("y ~ x + z", ROWS).fit(method="gd", maxiter=1)
