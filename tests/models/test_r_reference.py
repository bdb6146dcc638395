"""Against R. The values come from reference/make_r_values.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import r_data
from numpy.testing import assert_allclose

import econ_binary as eb

R = json.loads((Path(__file__).parent.parent / "reference" / "r_values.json").read_text())
SWISS = (
    "participation ~ foreign + income + age + I(age**2) + education + youngkids + foreign:education"
)
R_ORDER = [
    "Intercept",
    "foreign[T.yes]",
    "income",
    "age",
    "I(age ** 2)",
    "education",
    "youngkids",
    "foreign[T.yes]:education",
]
ROWS = [0, 49, 119, 199]


@pytest.fixture(scope="module")
def swiss():
    data = r_data("AER", "SwissLabor")
    return data.assign(cohort=(data.age * 10).round(), w=1 + (np.arange(1, len(data) + 1) % 7) / 2)


@pytest.fixture(scope="module")
def logit(swiss):
    return eb.Logit(SWISS, swiss).fit()


def assert_effects(found, expected, rtol=1e-5):
    assert_allclose(found.params, expected["estimate"], rtol=rtol)
    assert_allclose(found.bse, expected["std_error"], rtol=10 * rtol)


@pytest.mark.filterwarnings("ignore::econ_binary.EconBinaryWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((kind, {"cov_type": kind}) for kind in ("HC1", "HC2", "HC3", "opg")),
        ("cluster", {"cluster": "cohort", "cov_type": "cluster"}),
        ("two_way", {"cluster": ["cohort", "education"]}),
    ],
)
def test_covariances_match_sandwich(logit, name, options):
    assert_allclose(logit.with_covariance(**options).bse[R_ORDER], R["logit"][name], rtol=1e-7)


def test_effects_match_marginaleffects(logit):
    expected = R["logit"]
    assert_effects(logit.margins("age"), expected["age"])
    assert_effects(logit.margins("foreign"), expected["foreign"])
    assert_effects(logit.margins("education", by="foreign"), expected["education_by_foreign"])
    assert_effects(logit.margins("income", kind="eyex"), expected["income_eyex"])
    assert_effects(logit.average_prediction(at={"youngkids": [0, 1]}), expected["at_youngkids"])
    assert_effects(logit.contrast({"age": (3, 5)}), expected["age_3_to_5"])


def test_tests_and_profile_match_glm(logit):
    assert logit.lr_test("age").statistic == pytest.approx(R["logit"]["lr_age"], rel=1e-9)
    assert logit.score_test("age").statistic == pytest.approx(R["logit"]["score_age"], rel=1e-7)
    assert_allclose(
        logit.conf_int(method="profile").loc["income"], R["logit"]["profile"], rtol=1e-5
    )


def test_influence_and_residuals_match_glm(logit):
    assert_allclose(logit.influence()["leverage"][:5], R["logit"]["leverage"], rtol=1e-7)
    assert_allclose(logit.influence()["cooks_distance"][:5], R["logit"]["cooks"], rtol=1e-7)
    for kind in ("deviance", "pearson"):
        assert_allclose(logit.residuals(kind)[:5], R["logit"][kind], rtol=1e-8)


def test_probit_expected_information(swiss):
    fit = eb.Probit(SWISS, swiss).fit(cov_type="expected")
    assert_allclose(fit.bse[R_ORDER], R["probit"]["expected"], rtol=1e-6)
    assert_allclose(fit.influence()["leverage"][:5], R["probit"]["leverage"], rtol=1e-6)


def test_survey_weights(swiss):
    fit = eb.Logit(SWISS, swiss, survey_weights="w").fit(cov_type="HC0")
    assert_allclose(fit.params[R_ORDER], R["survey"]["params"], rtol=1e-8)
    assert_allclose(fit.bse[R_ORDER], R["survey"]["HC0"], rtol=1e-7)
    assert_effects(fit.margins("age"), R["survey"]["age"])


def test_poly_and_the_null_without_an_intercept(swiss):
    assert_allclose(
        eb.Logit("participation ~ poly(age, 4)", swiss).fit().params, R["poly"], rtol=1e-8
    )
    assert eb.Logit("participation ~ 0 + age", swiss).fit().llnull == pytest.approx(
        R["null_without_intercept"]
    )


def test_lpm(swiss):
    fit = eb.LPM(SWISS, swiss).fit()
    clustered = fit.with_covariance("cluster", cluster="cohort")
    assert_allclose(clustered.bse[R_ORDER], R["lpm"]["cluster"], rtol=1e-8)
    assert fit.diagnose().breusch_pagan.statistic == pytest.approx(R["lpm"]["breusch_pagan"])


def test_firth_matches_logistf():
    births = r_data("MASS", "birthwt").assign(many=lambda data: 1 * (data.ftv > 4))
    fit = eb.FirthLogit("low ~ lwt + smoke + many", births).fit()
    assert_allclose(fit.params, R["firth"]["params"], rtol=1e-7)
    assert_allclose(
        fit.conf_int(method="profile").T, [R["firth"]["low"], R["firth"]["high"]], rtol=1e-6
    )
    assert_allclose(
        [fit.lr_test(name).pvalue for name in ("lwt", "smoke", "many")],
        R["firth"]["p"][1:],
        rtol=1e-6,
    )


def test_weighted_ordered_logit_matches_clm():
    formula = (
        "Sat ~ C(Infl, Treatment('Low')) + C(Type, Treatment('Tower')) + C(Cont, Treatment('Low'))"
    )
    fit = eb.OrderedLogit(
        formula, r_data("MASS", "housing"), order=["Low", "Medium", "High"], freq_weights="Freq"
    ).fit()
    names = [
        label if "|" in label else label[2:6] + label.split("[T.")[1][:-1]
        for label in fit.params.index
    ]
    assert_allclose(fit.params, [R["ordered"]["params"][name] for name in names], rtol=1e-8)
    assert_allclose(fit.bse, [R["ordered"]["errors"][name] for name in names], rtol=1e-7)


def test_multinomial_matches_nnet():
    fit = eb.MNLogit("partic ~ children + hincome", r_data("carData", "Womenlf")).fit()
    assert_allclose(fit.params, R["multinomial"]["params"], rtol=1e-5)
    assert_effects(fit.margins("hincome"), R["multinomial"]["hincome"])


def test_conditional_logit_matches_mlogit():
    fit = eb.ConditionalLogit(
        "choice ~ vcost + travel",
        r_data("AER", "TravelMode"),
        case="individual",
        alternative="mode",
        case_vars="~ size",
        base="car",
    ).fit()
    rows = fit.tidy().replace({"Intercept": "(Intercept)"})
    names = [
        row.term if row.equation is None else f"{row.term}:{row.equation}"
        for row in rows.itertuples()
    ]
    for found, key in (
        (fit.params, "params"),
        (fit.bse, "errors"),
        (fit.with_covariance("HC0").bse, "HC0"),
    ):
        assert_allclose(found, [R["conditional"][key][name] for name in names], rtol=1e-6)
    assert fit.iia_test(drop="air").statistic == pytest.approx(R["conditional"]["iia"], rel=1e-5)


def test_lda_matches_mass():
    glass, order = r_data("MASS", "fgl"), ["WinF", "WinNF", "Veh", "Con", "Tabl", "Head"]
    fit = eb.LDA("type ~ RI + Na + Mg + Al", glass, priors=[1 / 6] * 6).fit()
    assert_allclose(fit.scalings.abs(), R["lda"]["scalings"], rtol=1e-8)
    assert_allclose(fit.shares, R["lda"]["shares"], rtol=1e-8)
    assert_allclose(fit.predict(glass.iloc[ROWS])[order], R["lda"]["posterior"], rtol=1e-7)
    assert_allclose(fit.transform(glass.iloc[ROWS]).abs(), R["lda"]["scores"], rtol=1e-7)
    assert fit.wilks_lambda == pytest.approx(R["lda"]["wilks"])


def test_naive_bayes_matches_e1071():
    women = r_data("carData", "Womenlf")
    fit = eb.NaiveBayes("partic ~ hincome + children + region", women, smoothing=2).fit()
    assert_allclose(fit.predict(women.iloc[ROWS]), R["naive_bayes"], rtol=1e-8)
