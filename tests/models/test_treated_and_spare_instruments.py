"""BiProbit's effect on the treated, and IVProbit's test of over-identification."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from reference.likelihoods import jacobian
from reference.outside import (
    SAMPLE,
    WEIGHTS,
    assert_estimates,
    assert_test,
    cluster_products,
    quadratic_form,
    written_out,
)
from scipy import stats
from scipy.special import ndtr
from statsmodels.tools.numdiff import approx_fprime

import econ_binary as eb

RECURSIVE = "y ~ x + y2", "y2 ~ i3 + z"
PROBIT = sm.families.Binomial(sm.families.links.Probit())


def on_the_treated(b, rows):
    """Integrate each treated row's effect over the errors v that lead to treatment: v > −z'γ."""
    rows = rows[rows.y2 == 1]
    index = (b[0] + b[1] * rows.x).to_numpy()[:, None]
    lowest = -(b[3] + b[4] * rows.i3 + b[5] * rows.z).to_numpy()[:, None]
    nodes, weights = np.polynomial.legendre.leggauss(60)
    v = lowest + (nodes + 1) / 2 * (9 - lowest)
    given_v = [ndtr((index + shift + b[6] * v) / np.sqrt(1 - b[6] ** 2)) for shift in (0, b[2])]
    effects = np.average(given_v[1] - given_v[0], axis=1, weights=weights * stats.norm.pdf(v))
    return np.average(effects, weights=rows.w)


@pytest.mark.parametrize("weighting", WEIGHTS)
def test_the_effect_on_the_treated_against_quadrature(weighting):
    res = eb.BiProbit(*RECURSIVE, SAMPLE, **WEIGHTS[weighting]).fit()
    b, rows = res.params.to_numpy(), written_out(weighting)

    def expected(rows):
        gradient = approx_fprime(b, on_the_treated, args=(rows,), centered=True)
        return on_the_treated(b, rows), np.sqrt(gradient @ res.cov_params() @ gradient)

    found = res.treatment_effect(on="treated")
    assert_estimates(found, *expected(rows), rtol=1e-6)
    assert found.params.index.equals(res.treatment_effect().params.index)
    grouped = res.treatment_effect(on="treated", by="d")
    assert list(grouped.params.index) == ["[y]y2@d=0", "[y]y2@d=1"]
    values, errors = zip(*(expected(own) for _, own in rows.groupby("d")), strict=True)
    assert_estimates(grouped, values, errors, rtol=1e-6)
    other = res.treatment_effect(on="treated", data=SAMPLE[SAMPLE.d == 1].drop(columns="y"))
    assert_estimates(other, values[1], errors[1], rtol=1e-6)


def test_the_treatment_may_come_first_and_be_text(tmp_path):
    expected = eb.BiProbit(*RECURSIVE, SAMPLE).fit().treatment_effect(on="treated")
    data = SAMPLE.assign(y2=np.where(SAMPLE.y2, "drug", "placebo"))
    res = eb.BiProbit(*RECURSIVE[::-1], data, event=("drug", 1)).fit()
    assert_estimates(res.treatment_effect(on="treated"), expected.params, expected.bse, rtol=1e-6)
    res.save(tmp_path / "model.json")
    twin = eb.load(tmp_path / "model.json")
    for on in ("all", "treated"):
        assert (
            twin.treatment_effect(on=on, data=data)
            .tidy()
            .equals(res.treatment_effect(on=on).tidy())
        )
    with pytest.raises(eb.DataError, match="none is treated"):
        res.treatment_effect(on="treated", data=data[data.y2 == "placebo"])


def test_the_effect_on_the_treated_is_that_of_their_potential_outcomes():
    z, x, v, e = np.random.default_rng(0).normal(size=(4, 30_000))
    treated = z + v > 0.5
    without, given = (0.3 * x + shift + 0.7 * v + np.sqrt(0.51) * e > 0 for shift in (0.2, 1.0))
    data = pd.DataFrame({"z": z, "x": x, "t": treated, "y": np.where(treated, given, without)})
    res = eb.BiProbit("y ~ x + t", "t ~ z + x", data).fit(cov_type="robust")
    found = res.treatment_effect(on="treated", unconditional=True)
    truth = np.mean(given[treated]) - np.mean(without[treated])
    assert abs(found.params.item() - truth) < 3 * found.bse.item()
    # Those who choose the treatment would mostly succeed anyway, so it does less for them.
    assert res.treatment_effect(data=data[treated]).params.item() > truth + 6 * found.bse.item()


@pytest.mark.parametrize("endogenous", [["x"], ["x", "x2"]])
@pytest.mark.parametrize("weighting", WEIGHTS)
def test_overidentification_against_a_stacked_sandwich(weighting, endogenous):
    rows = written_out(weighting)
    y, w, count = rows.y.to_numpy(), rows.w.to_numpy(), len(endogenous)
    z = sm.add_constant(rows[["d", "i1", "i2", "i3"]]).to_numpy()
    regressors = rows[endogenous].to_numpy()
    first = np.column_stack([sm.WLS(own, z, w).fit().params for own in regressors.T])
    fitted = np.hstack([z[:, :2], z @ first])
    spare = np.column_stack([sm.WLS(own, fitted, w).fit().resid for own in z.T[2 + count :]])

    def second_stage(first):
        return np.hstack([spare, z[:, :2], regressors, regressors - z @ first])

    def moments(point):
        first, b = point[: 5 * count].reshape(5, count), point[5 * count :]
        x = second_stage(first)
        p, density = ndtr(x @ b), np.exp(-((x @ b) ** 2) / 2) / np.sqrt(2 * np.pi)
        stages = (z[:, :, None] * x[:, None, -count:]).reshape(len(x), -1)
        return np.hstack([stages, x * (density * (y - p) / (p * (1 - p)))[:, None]]) * w[:, None]

    b = sm.GLM(y, second_stage(first), PROBIT, var_weights=w).fit(tol=1e-13).params
    point, df = np.append(first, b), spare.shape[1]
    bread = np.linalg.inv(jacobian(lambda at: moments(at).sum(axis=0), point))
    bread = bread[first.size : first.size + df]
    covariance = bread @ cluster_products(moments(point), rows.firm) @ bread.T
    model = eb.IVProbit(
        f"y ~ d + {' + '.join(endogenous)}",
        SAMPLE,
        endogenous=endogenous,
        instruments="~ i1 + i2 + i3",
        **WEIGHTS[weighting],
    )
    for method in ["control", "ml"] if count == 1 else ["control"]:
        test = model.fit(
            method=method, cluster="firm", cov_type="cluster"
        ).overidentification_test()
        assert_test(test, quadratic_form(b[:df], covariance), df, rtol=1e-5)


def test_overidentification_holds_its_size_and_finds_a_bad_instrument():
    """With ρ = 0.8, a test that ignored the first step would reject far too often."""
    rng = np.random.default_rng(0)

    def pvalue(direct):
        a, b, c, v, e = rng.normal(size=(5, 600))
        w = 0.6 * (a + b + c) + v
        y = -0.6 * w + direct * c + 0.8 * v + 0.6 * e > 0
        data = pd.DataFrame({"a": a, "b": b, "c": c, "w": w, "y": y})
        model = eb.IVProbit("y ~ w", data, endogenous="w", instruments="~ a + b + c")
        return model.fit(method="control").overidentification_test().pvalue

    assert stats.kstest([pvalue(0) for _ in range(60)], "uniform").pvalue > 0.001
    assert pvalue(0.5) < 0.001


def test_an_exactly_identified_probit_has_nothing_to_test():
    res = eb.IVProbit("y ~ x", SAMPLE, endogenous="x", instruments="~ i1").fit()
    with pytest.raises(eb.DataError, match="exactly identified"):
        res.overidentification_test()
