"""A summary shows the rows that are asked for, in the paper's words."""

import re

import pytest

import econ_binary as eb

LABELS = {"x": "Dose", "region": {None: "Area", "west": "West"}, "party": {"left": "Labour"}}


def test_keep_and_drop(frame):
    res = eb.Logit("y ~ x + z + region", frame).fit()
    kept, dropped = repr(res.summary(keep="reg*")), repr(res.summary(0.1, drop="region"))
    assert "region[T.west]" in kept and "Intercept" not in kept and "3 other estimates" in kept
    assert "region[T." not in dropped and f"{res.conf_int(0.1).loc['x', 0]:.4f}" in dropped
    with pytest.raises(eb.EconBinaryError, match="names no estimate"):
        res.summary(keep="regoin")


@pytest.mark.parametrize("model", [eb.MNLogit, eb.GDA, eb.NaiveBayes])
def test_labels_name_rows_and_classes(frame, model):
    shown = repr(model("party ~ x + z + region", frame).fit().summary(labels=LABELS, drop="z"))
    assert all(text in shown for text in ("Dose", "Area: West", "Labour"))
    assert "[T." not in shown and not re.search(r"^ *z\b(?! +p)", shown, re.MULTILINE)


def test_elasticities_print_as_a_matrix(travel):
    res = eb.ConditionalLogit("choice ~ gc + ttme", travel, case="individual", alternative="mode")
    found = res.fit().elasticities("gc")
    matrix = found.tidy().pivot(index="alternative", columns="outcome", values="estimate")
    lines = [line.split()[-4:] for line in repr(found).splitlines()]
    assert all([f"{value:.4f}" for value in row] in lines for row in matrix.to_numpy())
