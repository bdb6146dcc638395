"""The shape that docs/architecture.md describes, and its two examples of a new model."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from registry import data_for, fitted
from ridge import RidgeLogit
from scipy import optimize
from sklearn import linear_model, metrics

import econ_binary as eb
from econ_binary.results.base import Result

PACKAGE = Path(eb.__file__).parent
READS_PEERS = PACKAGE / "tables" / "peers.py"  # pyfixest has no public accessors


def descendants(kind):
    for child in kind.__subclasses__():
        yield from (child, *descendants(child))


def test_a_result_has_at_most_three_results_above_it_in_one_line():
    for kind in descendants(Result):
        assert sum(issubclass(base, Result) for base in kind.__bases__) == 1
        assert sum(issubclass(above, Result) for above in kind.__mro__[1:]) <= 3


def test_the_scobit_maximises_its_stated_likelihood():
    res, data = fitted("Scobit"), data_for("Scobit")
    x = res.design_matrices()[1].to_numpy()

    def loss(b):
        return metrics.log_loss(
            data.y, 1 - (1 + np.exp(x @ b[:-1])) ** -abs(b[-1]), normalize=False
        )

    found = optimize.minimize(loss, res.params * 1.05, method="BFGS", tol=1e-9)
    assert res.llf == pytest.approx(-found.fun, abs=1e-7)
    assert res.llnull == pytest.approx(eb.Logit("y ~ 1", data).fit().llf)
    assert res.hosmer_lemeshow().df == 8
    assert sum(res._equations.leverages()(res._sample.blocks.content)) == pytest.approx(
        len(found.x)
    )
    assert (res.with_covariance("HC3").bse > res.with_covariance("HC0").bse).all()


def test_a_penalised_objective_has_a_true_likelihood_and_a_bootstrap(frame):
    res = RidgeLogit("y ~ x + z", frame).fit(cov_type="bootstrap", reps=5)
    rows = np.random.default_rng(0).integers(400, size=400)
    for ours, data in ((res.bootstrap_params.iloc[0], frame.iloc[rows]), (res.params, frame)):
        theirs = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)
        theirs.fit(data[["x", "z"]], data.y)
        assert_allclose(ours, [*theirs.intercept_, *theirs.coef_[0]], rtol=1e-7)
    assert res.llf == pytest.approx(-metrics.log_loss(frame.y, res.predict(), normalize=False))
    assert "Log-likelihood" in repr(res)


def test_a_bad_cluster_column_is_refused_before_the_fit(frame):
    with pytest.raises(eb.DataError, match="Did you mean `firm`"):
        eb.Logit("I(x > 0) ~ x", frame).fit(cluster="frim")  # the fit itself would be separated
