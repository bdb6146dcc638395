"""List the public interface: each name, with the arguments of those that can be called.

At a release, run from this folder: python interface.py
That stores the list in released_interface.json, which later versions must honour.
"""

import inspect
import json
import warnings
from pathlib import Path

import pandas as pd

import econ_binary as eb

FOLDER = Path(__file__).parent
# Users receive these and never build them, so their constructors are not public.
RECEIVED = {"Crosscheck", "Estimates", "Table"}


def models(data):
    instruments = {"endogenous": "x", "instruments": "~ i1"}
    long = eb.wide_to_long(data, "level", {"price": "price{}"})
    binary = ["Logit", "Probit", "CLogLog", "Binary", "FirthLogit", "LPM"]
    classifiers = ["LDA", "GDA", "NaiveBayes", "Perceptron"]
    several = ["MNLogit", "OrderedLogit", "OrderedProbit"]
    return {
        **{name: getattr(eb, name)("y ~ x", data) for name in binary + classifiers},
        **{name: getattr(eb, name)("level ~ x", data) for name in several},
        "LPM with instruments": eb.LPM("y ~ x", data, **instruments),
        "IVProbit": eb.IVProbit("y ~ x", data, **instruments),
        "HetProbit": eb.HetProbit("y ~ x", data, scale="~ z"),
        "BiProbit": eb.BiProbit("y ~ x", "y2 ~ i3", data),
        "ConditionalLogit": eb.ConditionalLogit(
            "level ~ price", long, case="case", alternative="alternative"
        ),
    }


def raised(model, **options):
    try:
        model.fit(**options)
    except eb.EconBinaryError as error:
        return error
    raise AssertionError("This fit was meant to fail.")


def specimens():
    """Return one of each kind of object that a user can hold."""
    data = pd.read_csv(FOLDER / "sample.csv")
    unfitted = models(data)
    results = {f"{name} result": model.fit() for name, model in unfitted.items()}
    logit = results["Logit result"]
    methods = ["calibration", "classification", "crosscheck", "margins", "roc", "summary"]
    returned = {f"{name}()": getattr(logit, name)() for name in methods} | {
        "test()": logit.test("x"),
        "wald_test()": logit.wald_test("x"),
        "diagnose()": results["LPM result"].diagnose(),
        "table()": eb.table([logit]),
        "cross_validate()": eb.cross_validate(logit.model, folds=2),
        "overfitting_curve()": eb.overfitting_curve(
            eb.Logit, "y ~ poly(x, {degree})", data, [1], folds=2
        ),
        "simulate_lpm()": eb.simulate_lpm(n=20, reps=2),
        "SeparationError": raised(eb.Logit("y ~ copy", data.assign(copy=data.y))),
        "ConvergenceError": raised(logit.model, maxiter=1),
    }
    return unfitted | results | returned


def arguments(function):
    """Return the names that may be given by position, in order, and each argument's default."""
    named, positional = {}, []
    for argument in inspect.signature(function).parameters.values():
        if argument.kind is argument.VAR_POSITIONAL:
            positional.append("*")
        elif argument.kind is not argument.VAR_KEYWORD:
            required = argument.default is argument.empty
            named[argument.name] = "required" if required else repr(argument.default)
            if argument.kind is not argument.KEYWORD_ONLY:
                positional.append(argument.name)
    return {"positional": positional, "defaults": named}


def members(thing):
    """Map each public name to its arguments, or to None if it is no method."""
    inherited = dir(Exception) if isinstance(thing, Exception) else []
    found = {}
    for name in dir(thing):
        if not name.startswith("_") and name not in inherited:
            is_method = inspect.isfunction(getattr(type(thing), name, None))
            found[name] = arguments(getattr(thing, name)) if is_method else None
    return found


def interface():
    """Return {owner: {name: arguments}}, for the package and for each specimen."""
    package = {}
    for name in eb.__all__:
        thing = getattr(eb, name)
        is_exception = inspect.isclass(thing) and issubclass(thing, Exception)
        package[name] = None if is_exception or name in RECEIVED else arguments(thing)
    with warnings.catch_warnings(action="ignore", category=eb.EconBinaryWarning):
        return {"eb": package} | {owner: members(thing) for owner, thing in specimens().items()}


def grouped(listing):
    """Return a row for each distinct name and arguments, with the owners that share it."""
    owners = {}
    for owner, names in listing.items():
        for name, call in names.items():
            owners.setdefault((name, json.dumps(call)), []).append(owner)
    return [
        {"name": name, "arguments": json.loads(call), "owners": own}
        for (name, call), own in sorted(owners.items())
    ]


if __name__ == "__main__":
    lines = ",\n".join(json.dumps(row) for row in grouped(interface()))
    (FOLDER / "released_interface.json").write_text(f"[\n{lines}\n]\n")
