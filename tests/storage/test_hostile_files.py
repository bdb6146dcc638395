"""An edited file loads and answers, or is refused. It runs nothing else, and it ends soon."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import simulate
from numpy.testing import assert_allclose

import econ_binary as eb

FOLDERS = [Path(__file__).with_name(f"format-{version}") for version in (1, 2)]
ANSWERS = {
    folder / name: record
    for folder in FOLDERS
    for name, record in json.loads((folder / "answers.json").read_text("utf-8")).items()
}
ROWS = simulate(2000).assign(text="a" * 40)
VALUES = [None, True, -1, 0, 2, 10**9, 10**30, 0.5, "", "x", [], [[]], {}, {"float": "nan"}]
VALUES += [{"object": 0}, {"absent": None}, {"range": [0, 10**15, 1]}, {"tuple": []}]
ZEROS = {"dtype": "float64", "shape": [10**4, 10**4], "at": [], "values": []}
VALUES += [ZEROS, {"array": ZEROS}, {"kind": "logit"}]
LEAVES = ["x", "year", "text", "9", "399", "10**9", "'a'", "'%99999999d'", "[0]", "np.exp", "int"]
FORMS = [f"({{}} {sign} {{}})" for sign in ("+", "*", "**", "%", "@", "<<", "&", "==")]
FORMS += [
    f"{name}({{}}, {{}})" for name in ("np.power", "np.multiply", "round", "pd.cut", "np.exp")
]
FORMS += [f"({{}}).{name}({{}})" for name in ("map", "astype", "isin", "round", "str.contains")]
FORMS += ["np.where(x > 0, {}, {})[:, None]", "int({}) * {}", "text.str.replace({}, {})", "{}[{}]"]


def with_code(text, code, columns=("x", "year", "text"), functions=()):
    document = json.loads(text.replace('"I(x ** 2 + year + text.str.len())"', json.dumps(code)))
    document["expressions"][code].update(columns=list(columns), functions=list(functions))
    return json.dumps(document)


def saved_term(path):
    rows = ROWS.assign(text=np.where(ROWS.d, "a" * 40, "b"))
    eb.Logit("y ~ I(x**2 + year + text.str.len())", rows).fit().save(path)
    return path.read_text()


@pytest.mark.parametrize(
    "code",
    [
        "np.savetxt('{mark}', x)",
        "pd.read_pickle('{mark}')",
        "x.to_csv('{mark}')",
        "x.map(pd.read_pickle)",
        "x.apply('to_csv', path_or_buf='{mark}')",
        "open('{mark}', 'w')",
        "Q('op' + 'en')",
        "x.__class__",
        "(lambda: 1)()",
        "np.exp(x, x)",
        "x.fillna(0, inplace=True)",
        "9**(399*399*399)",
        "np.power(10**30, 10**9)",
        "round(5, -10**9)",
        "year.map(int)**10**9",
        "(text * 10**9).str.len()",
        "x.astype('U999999999')",
        "pd.cut(x, 10**9).cat.codes",
        "text.str.contains('(a+)+b')",
        "(text + '" + "a" * 900 + "').astype('object').str.contains('.*.*.*!')",
        "pd.Timestamp('2020', tz='dateutil/UTC').year",
        "text" + ".str.replace('a', 'aaaaaaaaaa')" * 9 + ".str.len()",
        "np.where(x > 0, x, x)[:, None] * np.where(x > 0, x, x)",
    ],
)
def test_a_file_cannot_run_other_code_or_make_much_of_little(tmp_path, code):
    path, mark, before = tmp_path / "fit.json", tmp_path / "mark", ROWS.x.copy()
    code = f"I(x + {code.format(mark=mark.as_posix())})"
    columns = ["x", "year", "text", "np.savetxt", "pd.read_pickle", "np", "pd", "open", "Q"]
    path.write_text(with_code(saved_term(path), code, columns))
    with pytest.raises(eb.EconBinaryError):
        eb.load(path).predict(ROWS)
    assert not mark.exists() and ROWS.x.equals(before)


def test_a_module_that_the_user_passes_does_not_lead_to_others(tmp_path):
    path = tmp_path / "fit.json"
    path.write_text(with_code(saved_term(path), "I(x + own.os.getpid())", functions=["own"]))
    with pytest.raises(eb.DataError, match="does not evaluate"):
        eb.load(path, functions={"own": subprocess})


def test_objects_that_each_hold_the_one_before_twice_are_refused(tmp_path):
    document = json.loads((FOLDERS[0] / "logit.json").read_text("utf-8"))
    for _ in range(60):
        last = {"object": len(document["objects"]) - 1}
        document["objects"].append({"class": "Contrast", "kind": "Sum", "state": [last, last]})
    (tmp_path / "fit.json").write_text(json.dumps(document))
    with pytest.raises(eb.DataError, match="unfold"):
        eb.load(tmp_path / "fit.json")


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS, ids=["format 1", "format 2"])
def test_a_file_that_lacks_a_field_is_refused_or_gives_the_same(tmp_path, folder):
    path, source, refused = tmp_path / "fit.json", folder / "logit-jackknife.json", 0
    document, record = json.loads(source.read_text("utf-8")), ANSWERS[source]
    parts = [written.get("fields", {}) for written in document.get("objects", [])]
    named = [(part, name) for part in parts for name in part] or list(places(document))
    for node, name in (place for place in named if isinstance(place[0], dict)):
        value = node.pop(name)
        path.write_text(json.dumps(document))
        node[name] = value
        try:
            res = eb.load(path)
        except eb.DataError as error:
            refused += f"lacks the field `{name}`" in str(error)
        else:
            found = res.predict(pd.DataFrame(record["rows"]))
            assert_allclose(found, record["answers"]["predict"], err_msg=name)
            assert_allclose(res.bse, record["answers"]["bse"], err_msg=name)
    assert refused > 100


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 6)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def edited_file(rng):
    name = rng.choice(sorted(ANSWERS))
    document = json.loads(name.read_text("utf-8"))
    node, key = rng.choice(list(places(rng.choice(document.get("objects", [document])))))
    change = f"{name}: {key} of {str(node)[:150]}"
    if rng.random() < 0.15:
        del node[key]
    else:
        node[key] = rng.choice(VALUES)
        change += f" = {node[key]}"
    return json.dumps(document), pd.DataFrame(ANSWERS[name]["rows"]), change


def term(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(LEAVES)
    return rng.choice(FORMS).format(term(rng, depth - 1), term(rng, depth - 1))


def answer_or_refuse(path, seed, count):
    """Run in a process of its own, which the limits end if a file gets the better of it."""
    import resource

    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30 + count // 10,) * 2)
    rng, text = random.Random(seed), saved_term(path)
    for number in range(count):
        code = f"I(x + {term(rng, 3)})"
        content, rows, change = (
            edited_file(rng) if number % 2 else (with_code(text, code), ROWS, code)
        )
        print(change, flush=True)
        path.write_text(content)
        try:
            res = eb.load(path)
            assert len(res.predict(rows)) == len(rows) and str(res.summary())
        except eb.EconBinaryError as error:
            assert not isinstance(error.__cause__, MemoryError)


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
@pytest.mark.slow
def test_random_edits_load_and_answer_or_are_refused(tmp_path):
    command = [sys.executable, "-W", "ignore", __file__, tmp_path / "fit.json", "0", "600"]
    tests = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | tests)
    assert done.returncode == 0, (done.stdout.splitlines()[-1:], done.stderr[-2000:])


if __name__ == "__main__":
    answer_or_refuse(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
