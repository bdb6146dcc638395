"""A table says what its numbers are, in words that can go to a journal."""

import docx
import numpy as np
import pandas as pd
import pytest

import econ_binary as eb

pytestmark = pytest.mark.filterwarnings("ignore")


def words(table):
    return " ".join(table.to_text().split())


@pytest.fixture
def panel(frame):
    return frame.assign(person=np.arange(400) // 4, wave=np.arange(400) % 4)


@pytest.fixture
def choices():
    rng = np.random.default_rng(0)
    price, sale = rng.normal(size=(300, 3)), rng.integers(0, 2, (300, 3))
    utility = np.exp(rng.normal(size=(300, 1))) * sale - price + rng.gumbel(size=(300, 3))
    chosen = utility == utility.max(axis=1, keepdims=True)
    columns = {"y": 1 * chosen.ravel(), "price": price.ravel(), "sale": sale.ravel()}
    return pd.DataFrame(columns).assign(case=np.arange(900) // 3, brand=list("abc") * 300)


def test_each_kind_of_group_effect_has_its_row(panel):
    fits = [
        eb.LPM("y ~ x | person", panel).fit(),
        eb.ConditionalLogit("y ~ x", panel, group="person").fit(),
        eb.RandomEffectsLogit("y ~ x", panel, group="person").fit(),
    ]
    cells = eb.table(fits).to_frame()
    assert cells.loc["person fixed effects"].tolist() == ["Yes", "Yes", "No"]
    assert cells.loc["person random effects"].tolist() == ["No", "No", "Yes"]


def test_the_mean_of_a_logarithm_is_named_and_not_starred(choices):
    given = ("y ~ price + C(sale)", choices)
    units = {"case": "case", "alternative": "brand"}
    mixed = eb.MixedLogit(*given, **units, random={"sale": "lognormal"}).fit(draws=32)
    fits = [eb.ConditionalLogit(*given, **units).fit(), mixed]
    table = eb.table(fits, keep="sale", below="p", stars=[0.999], stats=[])
    assert "mean and standard deviation of its logarithm" in words(table)
    assert f"sale: 1 (mean of log) {mixed.params['C(sale)[T.1]']:.3f} sd(" in words(table)
    assert "sale: 1 (mean of log)" in [t.get_text() for t in eb.coefplot(mixed).get_yticklabels()]


def test_a_lambda_is_not_tested_against_zero(choices):
    nests = {"ab": ["a", "b"], "c": ["c"]}
    res = eb.NestedLogit("y ~ price", choices, case="case", alternative="brand", nests=nests).fit()
    assert res.pvalues["lambda(ab)"] < 0.01
    table = eb.table(res, keep="lambda(ab)", below=["t", "p"], stats=[])
    assert table.to_frame().iloc[:, 0].tolist() == [f"{res.params['lambda(ab)']:.3f}"]
    assert "its value without nesting is 1" in words(table)
    assert "without nesting" not in words(eb.table(res, keep="price"))


def test_the_note_counts_the_rows_behind_an_average(panel):
    res = eb.Logit("y ~ x | person", panel).fit(
        cluster="person", cov_type="cluster", correct_bias=False
    )
    constant = (panel.groupby("person").y.transform("nunique") == 1).sum()
    text = words(eb.table(res, "ame"))
    assert f"{constant} observations in groups whose outcome never changes are dropped." in text
    assert f"over all 400 observations, and the {constant} that the fixed effects" in text
    assert "averages" not in words(eb.table(res))
    text = words(eb.table(res.margins(data=res.rows_used())))
    assert f"The averages are over {400 - constant} rows." in text and "all 400" not in text


def test_a_base_without_rows_is_not_named(frame):
    data = frame.assign(y=frame.y * (frame.region != "east"))
    res = eb.Logit("y ~ x + region", data).fit(on_separation="drop")
    for show in ("coef", "odds"):
        assert "east" not in words(eb.table(res, show)) + words(eb.table(res, show, base=True))


def test_a_function_of_the_result_belongs_in_rows(res):
    asked = {"Age (p)": lambda res: res.wald_test("kidsge6")}
    with pytest.raises(eb.EconBinaryError, match="use rows="):
        eb.table(res, tests=asked)
    cell = eb.table(res, rows=asked).to_frame().loc["Age (p)"].item()
    assert cell == f"{res.pvalues['kidsge6']:.3f}"


def test_ratios_and_pairs_are_labelled_and_their_notes_have_no_code(frame):
    model = eb.Logit("y ~ x + region", frame.assign(s=frame.firm % 3), survey_weights="weight")
    res = model.fit(cluster="firm", strata="s")
    labels = {"region": {None: "Home", "east": "East", "west": "West"}}
    text = words(eb.table(res.contrast({"region": ("east", "west")}, kind="ratio"), labels=labels))
    assert "Home (West / East)" in text
    assert "Entries are risk ratios of average predictions." in text
    assert "are unconditional and based on the survey design (30 PSUs in 3 strata)." in text
    text = words(eb.table(res.average_prediction(by="region").pairwise(), labels=labels))
    assert "(Home = West) - (Home = East)" in text
    assert "not adjusted for multiple comparisons" in text
    assert "()" not in text and "P(" not in text


def test_a_classifiers_rows_are_named_like_terms(frame):
    ax = eb.coefplot(
        eb.QDA("y ~ x + region", frame).fit(), keep="region", labels={"region": "Home"}
    )
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["Home: north (mean)", "Home: west (mean)"]


def test_mundlak_means_leave_with_their_column(panel):
    res = eb.RandomEffectsLogit("y ~ x + region", panel, group="person", mundlak=True).fit()
    for option in ({"drop": "region"}, {"indicate": {"Regions": "region"}}):
        rows = eb.table(res, **option).to_frame().index
        assert [row for row in rows if row.startswith("mean")] == ["mean(x)"]


def test_terms_that_fixed_effects_span_get_no_rows(panel):
    data = panel.assign(treated=panel.person % 2)
    res = eb.LPM("y ~ C(wave) * treated | person + wave", data).fit()
    text = words(eb.table(res))
    assert "omitted" not in text and "The fixed effects absorb wave and treated." in text
    beside = eb.table([res, eb.LPM("y ~ treated", data).fit()])
    assert words(beside).count("(omitted)") == 1


def test_a_long_word_table_breaks_only_between_estimates(frame, tmp_path):
    eb.table(eb.LPM("y ~ C(firm)", frame).fit()).save(tmp_path / "long.docx")
    header, *body = docx.Document(tmp_path / "long.docx").tables[0].rows
    assert "tblHeader" in header._tr.xml and "tblHeader" not in body[0]._tr.xml
    held = [row.cells[0].paragraphs[0].paragraph_format.keep_with_next for row in body]
    assert held[:60] == [True, False] * 30


@pytest.mark.parametrize(
    ("labels", "expected"),
    [({"size": "Size"}, "log(Size)"), ({"size": "Size", "np.log(size)": "Log size"}, "Log size")],
)
def test_a_columns_label_stands_inside_its_logarithm(frame, labels, expected):
    res = eb.Logit("y ~ np.log(size) * z", frame.assign(size=np.exp(frame.x))).fit()
    rows = eb.table([res], labels=labels).to_frame().index
    assert {expected, f"{expected} × z"} <= set(rows)
