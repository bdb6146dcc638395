"""Limits lie above real use, and what is past one is refused before the work."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import econ_binary as eb


def wide(rows, columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("v")
    return frame.assign(y=rng.integers(0, 2, rows), job=rng.integers(0, 100, rows))


def test_a_formula_may_have_a_thousand_terms():
    data = wide(1100, 1000)
    res = eb.LPM("y ~ " + " + ".join(data.columns[:1000]), data).fit()
    x = np.column_stack([np.ones(1100), data.iloc[:, :1000]])
    np.testing.assert_allclose(res.params, np.linalg.lstsq(x, data.y, rcond=None)[0], atol=1e-9)


def joined(operator, form="v{}", count=20):
    return operator.join(map(form.format, range(count)))


@pytest.mark.parametrize(
    "call",
    [
        lambda d: eb.Logit("y ~ " + joined("*"), d),
        lambda d: eb.Logit(f"y ~ ({joined('+')})**9", d),
        lambda d: eb.Logit("y ~ " + joined(":", "I(v{} > 0)"), d),
        lambda d: eb.Logit("y ~ bs(v0, df=10**6)", d),
        lambda d: eb.LPM("y ~ v0 * C(job)", d).fit(cov_type="bootstrap", reps=10**6),
        lambda d: eb.Perceptron("y ~ v0", d).fit(max_epochs=10**12),
        lambda d: eb.simulate_lpm(n=10**10),
        lambda d: eb.simulate_lpm(reps=10**10),
        lambda d: eb.table(eb.LPM("y ~ v0", d).fit(), digits=10**9),
        lambda d: eb.LPM("y ~ v0", d).fit().describe(digits=10**9),
        lambda d: eb.Logit("y ~ cr(v0, 10**5)", d),
        lambda d: eb.Logit("y ~ te(cr(v0, 60), cr(v1, 60))", d),
        lambda d: eb.MNLogit("job ~ C(v0.round(2))", d).fit(),
        lambda d: eb.Logit("y ~ v0 + v1", d).fit().margins(at={"v0": d.v0, "v1": d.v1}),
        lambda d: eb.Logit("y ~ v0", d).fit().margins(at={"v0": range(5000)}, by=["job", "y"]),
        lambda d: eb.Logit("y ~ v0", d).fit().hosmer_lemeshow(10**9),
        lambda d: eb.Logit("y ~ v0", d).fit(cov_type="bootstrap", reps=10**9),
        lambda d: eb.cross_validate(eb.Logit("y ~ v0", d), repeats=10**9),
    ],
)
def test_is_refused_before_much_is_allocated(call):
    data = wide(2000, 20)
    tracemalloc.start()
    try:
        with pytest.raises(eb.EconBinaryError, match=r"limit|at most|more than"):
            call(data)
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
def test_dummies_whose_rows_were_dropped_are_not_counted():
    data = wide(300, 1).assign(person=np.arange(300) // 2)
    data.loc[60:, "y"] = data.person % 2
    movers = data[data.groupby("person").y.transform("nunique") == 2]
    res = eb.Logit("y ~ v0 + C(person)", data).fit(on_separation="drop", correct_bias=False)
    theirs = smf.logit("y ~ v0 + C(person)", movers).fit(disp=0)
    assert res.params["v0"] == pytest.approx(theirs.params["v0"])
