"""A table rewords what a fit said by matching its words. Here each match meets the live message."""

import numpy as np
import pytest

import econ_binary as eb


def note(column):
    return " ".join(eb.table(column).to_text().split())


@pytest.fixture
def panel(frame):
    return frame.assign(person=np.arange(len(frame)) // 10)


def test_errors_that_the_clusters_hide(panel):
    res = eb.LPM("y ~ x | person", panel).fit(cluster="person")
    assert "the fixed effects fit each cluster's mean" in note(res.average_prediction(data=panel))


def test_errors_that_a_loaded_result_lacks(panel, tmp_path):
    eb.Logit("y ~ x | person", panel).fit().save(tmp_path / "fit.json", ids=True)
    effects = eb.load(tmp_path / "fit.json").margins(data=panel)
    assert "because they need the rows of the fit" in note(effects)


def test_several_contrasts(frame):
    changes = eb.Logit("y ~ x + d", frame).fit().contrast({"x": (0, 1), "d": (0, 1)})
    assert "Each entry changes one variable" in note(changes)


def test_singletons(panel):
    panel.loc[panel.index[:2], "person"] = [-1, -2]
    assert "2 observations alone in a group" in note(eb.LPM("y ~ x | person", panel).fit())


def test_rows_that_two_factors_predict_together(panel):
    # The first ten people have only events in the one period that they share with the others.
    early = (panel.person < 10).to_numpy()
    period = np.arange(len(panel)) % 2 + 2 * ~early
    linking = early & (np.arange(len(panel)) % 10 == 0)
    data = panel.assign(period=np.where(linking, 2, period), y=panel.y.mask(linking, 1))
    said = note(eb.Logit("y ~ x | person + period", data).fit())
    assert "predicted perfectly by the fixed effects are dropped" in said


def test_rows_that_gls_drops(frame):
    res = eb.LPM("y ~ x", frame).fit(method="gls", outside="drop")
    assert "with a fitted value outside (0, 1) are dropped" in note(res)
