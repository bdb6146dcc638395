"""Features drawn together, each time against a plain fit of the same model to prepared rows."""

import dataclasses
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from registry import MODELS, claims, data_for

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
# A scobit needs every row, and a simulated fit deals its draws by the order of the ids.
NAMES = [n for n in MODELS if claims(n, "errors") and n not in ("Scobit", "MixedLogit")]
NUMBERS, IDS = ["x", "z", "instrument"], ["firm", "case", "person", "block", "zone"]


def with_types(data, kind):
    ids = [name for name in IDS if name in data]
    if kind == "nullable":
        return data.convert_dtypes()
    if kind == "arrow":
        return data.convert_dtypes(dtype_backend="pyarrow")
    if kind == "objects":
        return data.astype(object)
    if kind == "text ids":
        return data.assign(**{name: "id " + data[name].astype(str) for name in ids})
    if kind == "long ids":
        return data.assign(**{name: data[name].astype(object) + 10**21 for name in ids})
    if kind == "indexed":
        return data.set_index(ids)
    return data.astype({"region": "category", "d": "int8"} | dict.fromkeys(ids, "category"))


@dataclasses.dataclass
class Combination:
    name: str
    weights: str | None
    subset: bool
    missing: bool
    absorbed: bool
    errors: dict
    types: str
    saved: bool

    @staticmethod
    def drawn(seed):
        rng = random.Random(seed)
        name = NAMES[seed % len(NAMES)]
        errors = [{}, {"cov_type": "robust"}, {"cluster": "firm"}]
        errors.append({"cluster": "firm", "cov_type": "cluster"})
        types = ["nullable", "arrow", "objects", "text ids", "long ids", "indexed", "categories"]
        return Combination(
            name,
            rng.choice([None, "freq_weights", "survey_weights"]),
            rng.random() < 0.5,
            rng.random() < 0.5,
            claims(name, "absorb") and not claims(name, "absorbed") and rng.random() < 0.5,
            rng.choice(errors),
            rng.choice(types),
            rng.random() < 0.5,
        )

    @property
    def data(self):
        data = data_for(self.name).assign(zone=lambda rows: rows.year % 3)
        unit = data.case if "case" in data else data.index
        return data.assign(chosen=unit % 7 > 0, gap=unit % 11 == 0)

    def fit(self, data, terms, **options):
        if self.weights == "survey_weights":
            options["survey_weights"] = "weight"
        linear = self.name in ("LPM", "2SLS", "absorbed LPM")
        at_maximum = not linear and (self.absorbed or claims(self.name, "absorbed"))
        how = {"correct_bias": False} if at_maximum else {}
        return MODELS[self.name][0](data, terms, **options).fit(**self.errors, **how)

    def all_at_once(self):
        data = self.data
        data = data.assign(z=data.z.mask(data.gap)) if self.missing else data
        options = {"subset": "chosen == 1"} if self.subset else {}
        options |= {"freq_weights": "count"} if self.weights == "freq_weights" else {}
        options |= {"absorb": "zone"} if self.absorbed else {}
        return self.fit(with_types(data, self.types), "x + z + d + region", **options)

    def prepared_rows(self):
        data = self.data
        data = data[(data.chosen | (not self.subset)) & ~(data.gap & self.missing)]
        if self.weights != "freq_weights":
            return data
        copies = pd.concat(data[data["count"] > j].assign(copy=j) for j in range(3))
        units = {
            name: copies[name] + 1000 * copies["copy"]
            for name in ("case", "person")
            if name in data and not claims(self.name, "multilevel")  # its rows repeat in groups
        }
        return copies.assign(**units).reset_index(drop=True)

    def plain(self):
        return self.fit(self.prepared_rows(), "x + z + d + region" + " + C(zone)" * self.absorbed)


def assert_same(found, expected):
    names = found.params.index
    assert_allclose(found.params, expected.params[names], rtol=1e-4, atol=1e-7)
    assert_allclose(found.bse, expected.bse[names], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4 * len(NAMES)))
def test_features_together_equal_a_plain_fit(seed, tmp_path):
    drawn = Combination.drawn(seed)
    print(drawn)
    res, plain = drawn.all_at_once(), drawn.plain()
    assert res.nobs == plain.nobs
    assert_same(res, plain)
    if not claims(drawn.name, "odds"):
        assert_same(res.margins("x", "d"), plain.margins("x", "d"))
        assert_same(res.contrast({"z": (2, 3)}), plain.contrast({"z": (2, 3)}))
    if drawn.saved:
        res.save(tmp_path / "fit.json", ids=True)
        res = eb.load(tmp_path / "fit.json")
        assert_same(res, plain)
    assert res.wald_test("x", "d").pvalue == pytest.approx(plain.wald_test("x", "d").pvalue, 1e-3)
    assert f"{plain.nobs:,}" in repr(res)
    if not claims(drawn.name, "odds"):
        rows = drawn.data.query("chosen and not gap")
        found = np.asarray(res.predict(with_types(rows, drawn.types)))
        assert_allclose(found, plain.predict(rows), atol=1e-5)
