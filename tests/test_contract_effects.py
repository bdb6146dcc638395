"""Every model through the options of effects. The models are those of registry.py."""

import numpy as np
import pandas as pd
import pytest
from conftest import simulate
from numpy.testing import assert_allclose
from registry import claims, data_for, fit, fitted, having, mean_prediction

from econ_binary.effects import averaging


def changed(name, data, column, values):
    """Set a column; in long data, only for the alternative 1."""
    if claims(name, "long"):
        values = data[column].mask(data.option == 1, values)
    return data.assign(**{column: values})


def own_rows(name, estimates):
    table = estimates.tidy()
    return table[table.alternative == 1] if claims(name, "long") else table


@having("errors")
def test_data_is_averaged_like_a_group_or_a_scenario(name):
    res, data = fitted(name), data_for(name)
    west = data[data.region == "west"].drop(columns=["y", "y2", "level", "party"])
    for method, arguments in [
        (res.margins, ("z", "d")),
        (res.contrast, ({"z": (2, 3)},)),
        (res.average_prediction, ()),
    ]:
        grouped = method(*arguments, by="region").tidy().query("region == 'west'")
        found = method(*arguments, data=west).tidy()
        numbers = ["estimate", "std_error"]
        assert_allclose(found[numbers], grouped[numbers], rtol=1e-8, atol=1e-12)
    scenario = changed(name, west, "z", 1.2 * west.z)
    found = res.average_prediction(data=scenario)
    assert_allclose(found.params, mean_prediction(name, res, scenario))


@having("errors")
def test_a_step_is_a_difference_of_predictions(name):
    res, data = fitted(name), data_for(name)
    for step, size in [(-0.5, -0.5), ("sd", data.z.std())]:
        after = mean_prediction(name, res, changed(name, data, "z", data.z + size))
        found = own_rows(name, res.margins("z", step=step))
        assert_allclose(found.estimate, after - mean_prediction(name, res, data), atol=1e-12)


@having("errors")
def test_ratios_are_of_average_predictions(name):
    res, data = fitted(name), data_for(name)
    a, b = (mean_prediction(name, res, changed(name, data, "z", value)) for value in (2.0, 3.0))
    for kind, expected in [("ratio", b / a), ("odds_ratio", b / (1 - b) / (a / (1 - a)))]:
        found = own_rows(name, res.contrast({"z": (2, 3)}, kind=kind))
        assert_allclose(found.estimate, expected)
        assert_allclose(found.conf_low * found.conf_high, expected**2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*only 2 clusters", "ignore:The strength of the instruments")
@having("errors")
def test_unconditional_errors_are_the_response_to_reweighting(name):
    """With two clusters, an error is proportional to the derivative in one cluster's weight.

    Refits give that derivative. The constant of proportion is the coefficients' own.
    """
    data = data_for(name)
    data = data.assign(half=data.firm % 2)

    def effects(res, **options):
        found = [
            res.margins("z", "d", by="region", **options),
            res.contrast({"x": (0, 1)}, kind="ratio", **options),
            res.average_prediction(**options),
        ]
        return pd.concat([own.tidy() for own in found])

    up, res, down = (
        fit(name, data.assign(weight=data.weight * (1 + tilt * data.half)), survey_weights="weight")
        for tilt in (1e-3, 0, -1e-3)
    )
    res = res.with_covariance(cluster="half", cov_type="cluster")
    constant = np.median(res.bse / np.abs(up.params - down.params))
    expected = constant * np.abs(effects(up).estimate - effects(down).estimate)
    # Firth's penalty belongs to no row, so its sandwich is right only to the first order.
    slack = 0.05 if name == "Firth" else 1e-4
    found = effects(res, unconditional=True).std_error
    assert_allclose(found, expected, rtol=slack, atol=slack * expected.median())


@having("errors")
def test_a_pairwise_difference_is_a_contrast(name):
    res = fitted(name)
    column, values = ("region", ["east", "west"]) if claims(name, "long") else ("z", [2, 3])
    found = res.average_prediction(at={column: values}).pairwise()
    expected = res.contrast({column: values})
    assert_allclose(found.params, expected.params)
    assert_allclose(found.bse, expected.bse)
    adjusted = np.minimum(len(expected.params) * expected.pvalues, 1)
    assert_allclose(found.adjusted_pvalues("bonferroni"), adjusted, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Logit", "cauchit", "LPM", "OrderedProbit"])
@pytest.mark.parametrize("terms", ["x + C(town, Sum)", "x + town + x:town"])
def test_the_levels_of_a_wide_factor_equal_a_pass_for_each(name, terms, monkeypatch):
    data = simulate(9000).assign(town=lambda own: (own.index % 90).map("town {}".format))
    res = fit(name, data, terms, survey_weights="weight")

    def effects():
        found = res.margins("town", at={"x": [0, 1]}, unconditional=False)
        return found.tidy()[["estimate", "std_error"]]

    found = effects()
    monkeypatch.setattr(averaging, "FEWEST_LEVELS", 1000)
    assert_allclose(found, effects(), rtol=1e-8, atol=1e-11)
