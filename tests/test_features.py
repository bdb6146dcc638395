"""The manual's table of features is the registry's. Run this file to print it anew."""

from pathlib import Path

import dask
import dask.dataframe as dd
import pytest
from numpy.testing import assert_allclose
from registry import MODELS, claims, data_for, fit, fitted, having

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")

TITLES = {
    "cauchit": "`Binary`",
    "Firth": "`FirthLogit`",
    "2SLS": "`LPM` with instruments",
    "absorbed LPM": "`LPM` with absorbed effects",
    "absorbed Logit": "A link with absorbed effects",
    "ConditionalLogit": "`ConditionalLogit(case=)`",
    "Chamberlain": "`ConditionalLogit(group=)`",
    "random logit": "`RandomEffectsLogit`",
    "Mundlak probit": "`RandomEffectsProbit`",
    "multilevel Logit": "`Logit`, `Probit` or `CLogLog` with random terms",
    "multilevel ordered": "An ordered model with random terms",
}
COLUMNS = {
    "Standard errors": lambda name: claims(name, "errors"),
    "Effects": lambda name: claims(name, "errors") and not claims(name, "odds"),
    "Likelihood": lambda name: claims(name, "likelihood"),
    "Classes": lambda name: not claims(name, "odds") and not claims(name, "share"),
    "Cross-check": lambda name: claims(name, "counterpart"),
    "`offset=`": lambda name: claims(name, "offset"),
    "`absorb=`": lambda name: claims(name, "absorb"),
    "`trials=`": lambda name: claims(name, "trials"),
    "Dask": lambda name: claims(name, "dask"),
}


def feature_table():
    lines = [["Model", *COLUMNS], ["---", *(":-:" for _ in COLUMNS)]]
    for name in MODELS:
        if not claims(name, "example") and name != "separate GDA":  # which is QDA
            marks = ["✓" if has(name) else "" for has in COLUMNS.values()]
            lines.append([TITLES.get(name, f"`{name}`"), *marks])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def test_the_manual_has_the_registrys_table():
    page = Path(__file__).parent.parent / "docs" / "features.md"
    assert feature_table() in page.read_text("utf-8")


@having(but="absorbed", predicts=False)
@pytest.mark.parametrize(("option", "column"), [("absorb", "d"), ("trials", "count")])
def test_an_option_is_honoured_or_refused(name, option, column):
    if claims(name, option):
        given, plain = fit(name, None, "x + z", **{option: column}), fit(name, None, "x + z")
        assert given.params.iloc[-1] != pytest.approx(plain.params.iloc[-1])
    else:
        with pytest.raises(eb.EconBinaryError, match=option):
            fit(name, None, "x + z", **{option: column})


@having(but="offset", predicts=False)
def test_an_offset_is_refused_where_it_is_not_claimed(name):
    with pytest.raises(eb.EconBinaryError, match="offset"):
        fit(name, offset="shift")


@pytest.mark.slow
@having(predicts=False)
def test_a_dask_frame_is_fitted_or_refused(name):
    frame = dd.from_pandas(data_for(name), npartitions=2)
    with dask.config.set(scheduler="synchronous"):
        if claims(name, "dask"):
            assert_allclose(fit(name, frame).bse, fitted(name).bse, rtol=1e-7)
        else:
            with pytest.raises(eb.EconBinaryError, match="Dask"):
                fit(name, frame)


if __name__ == "__main__":
    print(feature_table())
