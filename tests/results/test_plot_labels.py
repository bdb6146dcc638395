"""One dictionary labels every figure, no figure shows patsy's names, and rare events show."""

import numpy as np
import pytest
from matplotlib.text import Text

import econ_binary as eb

LABELS = {
    "x": "Dose",
    "region": {None: "Area", "west": "The West"},
    "y": {None: "Cured", 0: "No", 1: "Yes"},
    "party": {None: "Vote", "left": "Labour"},
    "d": {0: "Control", 1: "Treated"},
    "Iteration": "Schritt",
    "Epoch": "Runde",
    "Probability": "Chance",
    "Logit": "Ours",
    "unused": "Passed over",
}


def logit(frame):
    return eb.Logit("y ~ x + z + d + region", frame).fit()


def votes(frame):
    return eb.MNLogit("party ~ x + z + region", frame).fit()


PLOTS = {
    "coefficients": (lambda f: logit(f).plot, ["Dose", "Area: The West"]),
    "odds": (lambda f: logit(f).odds_ratios().plot, ["Area: The West"]),
    "effects": (lambda f: votes(f).margins().plot, ["Area: The West [Labour]", "P(Vote)"]),
    "at": (
        lambda f: logit(f).margins("x", at={"z": [1, 2, 3]}, by="d").plot,
        ["Effect of Dose", "d = Treated", "P(Cured = Yes)"],
    ),
    "curve": (
        lambda f: lambda **own: logit(f).plot("x", by="region", **own),
        ["Dose", "Area = The West", "P(Cured = Yes)"],
    ),
    "levels": (lambda f: lambda **own: votes(f).plot("region", **own), ["The West", "Labour"]),
    "boundaries": (
        lambda f: lambda **own: eb.plot_boundaries([logit(f)], "x", "z", **own),
        ["Dose", "Cured", "Yes", "Ours"],
    ),
    "discriminants": (lambda f: eb.LDA("party ~ x + z", f).fit().plot, ["Vote", "Labour"]),
    "roc": (lambda f: votes(f).roc().plot, ["Labour, AUC"]),
    "calibration": (lambda f: votes(f).calibration().plot, ["Labour"]),
    "classification": (lambda f: logit(f).classification().plot, ["Yes"]),
    "history": (lambda f: logit(f).plot_history, ["Schritt"]),
    "perceptron": (lambda f: eb.Perceptron("d ~ I(2 * d - 1)", f).fit().plot, ["Runde"]),
    "links": (lambda f: eb.plot_links, ["Chance"]),
    "validation": (lambda f: eb.cross_validate(logit(f).model, folds=2).plot, ["Ours"]),
    "diagnosis": (lambda f: eb.LPM("y ~ region", f).fit().diagnose().plot, ["Area: The West"]),
}


def words_in(plot):
    return "\n".join(text.get_text() for text in plot.figure.findobj(Text))


@pytest.mark.parametrize("name", PLOTS)
def test_every_plot_takes_the_dictionary(frame, name):
    make, expected = PLOTS[name]
    shown = words_in(make(frame)(labels=LABELS))
    assert [text for text in expected if text not in shown] == []


@pytest.mark.parametrize("name", ["coefficients", "odds", "effects", "diagnosis"])
def test_no_figure_shows_the_name_of_a_design_column(frame, name):
    shown = words_in(PLOTS[name][0](frame)())
    assert "region: west" in shown and "[T." not in shown


def test_a_typo_in_a_plots_labels_warns(frame):
    with pytest.warns(eb.EconBinaryWarning, match="Did you mean `region`"):
        logit(frame).plot("region", labels={"regoin": "Area"})


@pytest.mark.parametrize("event", [1, 0])
def test_the_axis_shows_the_curve_of_a_rare_outcome(event):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 4000)
    y = (rng.uniform(size=4000) < 0.01 + 0.04 * x).astype(int)
    ax = eb.Logit("y ~ x", {"x": x, "y": y}, event=event).fit().plot("x")
    curve, (low, high) = ax.lines[0].get_ydata(), ax.get_ylim()
    assert low < curve.min() < curve.max() < high
    assert high - low < 0.1
    assert y.sum() in [len(rug.get_xdata()) for rug in ax.lines[1:]]


def test_a_common_outcome_keeps_the_whole_axis(frame):
    low, high = logit(frame).plot("x").get_ylim()
    assert low < 0 < 1 < high


@pytest.mark.parametrize("outcomes", [("I(weight > 2.9)", "y"), ("y", "I(weight > 2.9)")])
def test_curves_that_share_an_axes_all_stay_in_view(frame, outcomes):
    ax = None
    for outcome in outcomes:
        ax = eb.Logit(f"{outcome} ~ x", frame).fit().plot("x", ax=ax)
    heights = np.concatenate([own.get_ydata() for own in ax.lines if own.get_linewidth() > 1.5])
    assert len(heights) == 120
    assert ax.get_ylim()[0] <= heights.min() < heights.max() <= ax.get_ylim()[1]
