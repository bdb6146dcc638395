"""Redraw the pictures of the README and the table gallery. It needs pdflatex and Poppler."""

import contextlib
import doctest
import re
import subprocess
import tempfile
from pathlib import Path

from PIL import Image, ImageOps

HERE = Path(__file__).resolve().parent


def run_examples(page):
    scope = {}
    for code in re.findall(r"^```py\w+\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        exec(doctest.script_from_examples(code) if code.startswith(">>>") else code, scope)
    return scope


figure = run_examples(HERE.parent.parent / "README.md")["figure"]
figure.savefig(HERE / "diagnosis.png", dpi=100)

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # the examples write files
    gallery = run_examples(HERE.parent / "tables.md")
    gallery["events"].figure.savefig(HERE / "events.png", dpi=80)
    table = gallery["paper"].to_latex()
    preamble = r"\documentclass{article}\usepackage{booktabs}\pagestyle{empty}"
    Path(folder, "t.tex").write_text(rf"{preamble}\begin{{document}}{table}\end{{document}}")
    subprocess.run(["pdflatex", "-interaction=batchmode", "t.tex"], cwd=folder, check=True)
    subprocess.run(
        ["pdftoppm", "-gray", "-r", "130", "-singlefile", "t.pdf", "t"], cwd=folder, check=True
    )
    page = Image.open(Path(folder, "t.pgm"))
    ImageOps.expand(page.crop(ImageOps.invert(page).getbbox()), 16, 255).save(HERE / "table.png")
