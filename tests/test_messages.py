"""Messages that cut across the packages: each must say what happened, once, and what to do."""

import pytest

import econ_binary as eb


@pytest.mark.parametrize("formula", ["y ~ x + region", "y ~ 0 + C(d) + x + region"])
def test_a_base_level_without_rows_is_replaced_aloud(frame, formula):
    frame.loc[frame.region == "east", "y"] = 0
    with pytest.warns(eb.EconBinaryWarning) as caught:
        res = eb.Logit(formula, frame).fit(on_separation="drop")
    for text in (" ".join(str(w.message) for w in caught), " ".join(str(res).split())):
        assert "so `west` is the base level" in text.replace("so west is", "so `west` is")
    rest = frame[frame.region != "east"]
    rest = rest.assign(north=1 * (rest.region == "north"))
    against_west = eb.Logit(formula.replace("region", "north"), rest).fit()
    assert res.params["region[T.north]"] == pytest.approx(against_west.params["north"])
