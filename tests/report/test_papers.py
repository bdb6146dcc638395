"""Panels, wide tables and whole papers, in LaTeX and Word."""

import re
import shutil
import subprocess

import docx
import openpyxl
import pytest

import econ_binary as eb

needs_tex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")


def overflow(path):
    """Compile a document, and return by how many points its widest line is too wide."""
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", path.name]
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    log = path.with_suffix(".log").read_text("latin-1")
    return max(map(float, re.findall(r"Overfull \\hbox \(([\d.]+)pt", log)), default=0)


def document(folder, preamble, body):
    source = rf"\documentclass{{article}}{preamble}\begin{{document}}{body}\end{{document}}"
    (path := folder / "t.tex").write_text(source, "utf-8")
    return path


@pytest.fixture
def panels(frame):
    def panel(outcome, data):
        fits = [
            model(f"{outcome} ~ x", data).fit(cluster="firm", cov_type="cluster")
            for model in (eb.LPM, eb.Logit)
        ]
        return eb.table(fits, keep="x", notes="Simulated.")

    return {
        "Panel A: Work": panel("y", frame),
        "Panel B: Vote": panel("y2", frame[frame.firm < 25]),
    }


def test_panels_share_their_header_and_notes(panels):
    table = eb.stack(panels, caption="Both", notes="More.")
    cells, first = table.to_frame(), panels["Panel A: Work"].to_frame()
    assert cells.index[0] == "Panel A: Work" and cells.index[len(first) + 1] == "Panel B: Vote"
    assert cells.iloc[1 : len(first) + 1].equals(first)
    text = " ".join(table.to_text().split())
    for once in ("(1) (2)", "clustered by firm.", "p < 0.05", "Simulated.", "More."):
        assert text.count(once) == 1
    assert "In Panel A: Outcome: y. In Panel B: Outcome: y2." in text


def test_a_panel_keeps_headings_of_its_own(frame):
    fits = [model("y ~ x", frame).fit() for model in (eb.LPM, eb.Logit)]
    cells = eb.stack({"A": eb.table(fits), "B": eb.table(fits[::-1])}).to_frame()
    assert list(cells) == ["(1)", "(2)"]
    assert cells.iloc[cells.index.get_loc("B") + 1].tolist() == ["Logit", "LPM"]
    with pytest.raises(eb.EconBinaryError, match="have 2 and 1"):
        eb.stack({"A": eb.table(fits), "B": eb.table(fits[0])})
    with pytest.raises(eb.EconBinaryError, match="not a table"):
        eb.stack({"A": fits[0]})


def test_a_panel_title_is_text_in_every_format(panels, tmp_path):
    title = "=A <b> & 50% _x_"
    table = eb.stack({title: panels["Panel A: Work"], "B": panels["Panel B: Vote"]})
    assert "<b>" not in table.to_html() + table.to_markdown()
    assert r"\multicolumn{3}{l}{\textit{=A \textless{}b" in table.to_latex()
    table.save(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [row[0].data_type for row in sheet if row[0].value == title] == ["s"]


@pytest.fixture
def wide(frame):
    res = eb.Logit("y ~ x + z + region", frame).fit()
    columns = {f"Sample {i} with all of the controls": res for i in range(7)}
    return eb.table(columns, labels={"x": "Years of schooling that the mother had completed"})


@needs_tex
def test_seven_columns_fit_the_page(wide, tmp_path):
    usual = r"\usepackage[margin=1in]{geometry}\usepackage{booktabs}"
    assert overflow(document(tmp_path, usual, wide.to_latex() + wide.to_latex(plain=True))) == 0
    narrow = r"\usepackage{booktabs,graphicx}\textwidth=250pt"
    assert overflow(document(tmp_path, narrow, wide.to_latex())) > 0
    scaled = wide.to_latex(fit_width=True) + wide.to_latex(plain=True, fit_width=True)
    assert overflow(document(tmp_path, narrow, scaled)) == 0


def test_plain_cells_can_be_edited(frame, tmp_path):
    res = eb.Logit("y ~ x + z", frame).fit()
    table = eb.table(res)
    table.save(tmp_path / "t.tex", plain=True)
    source = (tmp_path / "t.tex").read_text()
    assert rf"x & {res.params['x']:.3f}$^{{***}}$ \\" in source
    assert not re.search("phantom|rlap|sbox", source)
    with pytest.raises(eb.EconBinaryError, match="tex files only"):
        table.save(tmp_path / "t.docx", plain=True)


def test_word_rules_a_heading_inside_its_cell_and_fits_the_page(frame, wide, tmp_path):
    res = eb.Logit("y ~ x", frame).fit()
    eb.table([res] * 4, groups={"Men": 2, "Women": 2}).save(tmp_path / "t.docx")
    heading = docx.Document(tmp_path / "t.docx").tables[0].cell(0, 1)._tc
    assert heading.xpath(".//w:pBdr/w:bottom") and not heading.xpath(".//w:tcBorders/w:bottom")
    wide.save(tmp_path / "t.docx")
    written = docx.Document(tmp_path / "t.docx")
    page = written.sections[0]
    room = page.page_width - page.left_margin - page.right_margin
    assert sum(column.width for column in written.tables[0].columns) <= 1.001 * room


@pytest.fixture
def parts(frame, panels):
    res = eb.Logit("y ~ x", frame).fit()
    table = eb.table(res, caption="First", below=["se", "p", "t"])
    return ["100% & more", table, eb.stack(panels, caption="Second"), (eb.coefplot(res), "Third")]


def test_a_paper_in_word(parts, tmp_path):
    eb.save_paper(tmp_path / "p.docx", parts, title="Title")
    written = docx.Document(tmp_path / "p.docx")
    texts = [paragraph.text for paragraph in written.paragraphs]
    wanted = ["Title", "100% & more", "Table 1. First", "Table 2. Second", "Figure 1. Third"]
    assert [text for text in texts if text in wanted] == wanted
    assert (len(written.tables), len(written.inline_shapes)) == (2, 1)
    with pytest.raises(eb.EconBinaryError, match="not a int"):
        eb.save_paper(tmp_path / "p.docx", [3])


@needs_tex
def test_a_paper_compiles(parts, tmp_path):
    eb.save_paper(tmp_path / "my_paper.tex", parts, title="A & B")
    assert overflow(tmp_path / "my_paper.tex") == 0
    assert "my_paper-figure-1.pdf" in (tmp_path / "my_paper.log").read_text("latin-1")
