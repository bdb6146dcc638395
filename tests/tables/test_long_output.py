"""Long tables, long labels and many levels lose nothing on the page."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from conftest import simulate

import econ_binary as eb

needs_tex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX and Poppler"
)


def compiled(body, folder):
    (folder / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}",
        "utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    assert "Float too large" not in (folder / "t.log").read_text("latin-1")
    return subprocess.check_output(["pdftotext", "-layout", "t.pdf", "-"], cwd=folder, text=True)


@needs_tex
@pytest.mark.parametrize(("levels", "models"), [(17, 1), (30, 1), (70, 7), (300, 1)])
def test_a_long_table_goes_on_over_pages(tmp_path, levels, models):
    data = simulate(3000).assign(unit=np.arange(3000) % levels)
    res = eb.LPM("y ~ x + C(unit)", data).fit()
    table = eb.table([res] * models, caption="Units", label="tab:units")
    text = compiled(table.to_latex(), tmp_path)
    assert re.findall(r"unit: (\d+)", text)[: levels - 1] == list(map(str, range(1, levels)))
    assert text.count("Observations") == text.count("Outcome:") == 1
    assert set(re.findall(r"Table (\d+)", text)) == {"1"}


@needs_tex
def test_polish_and_icelandic_labels_compile_with_booktabs_alone(frame, tmp_path):
    labels = {"x": "Województwo śląskie, Łęczna", "z": "„Þórður” «Đorđe»"}
    table = eb.table(eb.Logit("y ~ x + z", frame).fit(), labels=labels)
    assert "skie" in compiled(table.to_latex(), tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        [f"wave {k}" for k in range(1, 13)],
        ["t-10", "t-2", "t-1", "t", "t+1", "t+2", "t+10"],
        ["t=-10", "t=-2", "t=0", "t=2"],
        ["-10 years", "-2 years", "0 years", "2 years", "10 years"],
    ],
)
def test_an_event_study_orders_its_periods_by_their_numbers(frame, names):
    data = frame.assign(wave=np.resize(names, len(frame)))
    ax = eb.coefplot(eb.LPM("y ~ C(wave) * d", data).fit(), along="wave")
    assert [tick.get_text().replace("−", "-") for tick in ax.get_xticklabels()] == names


def test_a_long_axis_label_stays_in_the_figure(frame):
    res = eb.Logit("y ~ d * y2", frame).fit()
    ax = eb.coefplot(res.average_prediction(at={"d": [0, 1], "y2": [0, 1]}), along="d")
    ax.figure.canvas.draw()
    box = ax.yaxis.label.get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.figure.bbox.y1


@pytest.mark.filterwarnings("error")
def test_labelling_every_value_is_no_typo(frame):
    data = frame.assign(sex=np.where(frame.d, "male", "female"))
    labels = {"sex": {None: "Sex", "female": "Female", "male": "Male"}}
    assert "Sex: Male" in str(eb.LPM("y ~ sex", data).fit().describe(labels=labels))


def test_counts_are_described_as_their_trials(frame):
    data = frame.assign(n=4, k=frame["count"])
    cells = eb.Logit("k ~ x", data, trials="n").fit().describe().to_frame().loc["k"]
    share = data.k.mean() / 4
    expected = [share, np.sqrt(share * (1 - share)), 0, 1]
    assert cells.astype(float).tolist() == pytest.approx(expected, abs=1e-3)
