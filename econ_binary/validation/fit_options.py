"""The options of ``fit()`` that a cross-validation passes on."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from econ_binary.errors import (
    EconBinaryError,
    listing,
)
from econ_binary.models.base import Model


def options_by_model(models: dict[str, Model], given: Any) -> list[Mapping[str, Any]]:
    """Read ``fit_options=``: one dict for all the models, or a dict of dicts by model name."""
    given = {} if given is None else given
    if not isinstance(given, Mapping):
        raise EconBinaryError(
            f'fit_options= takes a dict, such as {{"max_epochs": 50}}, not {given!r}.'
        )
    # Of fit()'s own options, only start= may be a dict.
    by_name = any(
        key in models or (isinstance(value, Mapping) and key != "start")
        for key, value in given.items()
    )
    if not by_name:
        given = dict.fromkeys(models, given)
    for name, options in given.items():
        if name not in models or not isinstance(options, Mapping):
            raise EconBinaryError(
                f"fit_options= by model needs a dict of options under a model's name, and has "
                f"{name!r}: {options!r}. The models are {listing(models)}."
            )
        accepted = inspect.signature(models[name].fit).parameters
        for option in options:
            if option not in accepted:
                raise EconBinaryError(
                    f"fit_options= gives `{option}` to {name}, whose fit() has no such option. "
                    'Check the spelling, or give it to one model only: {"its name": {...}}.'
                )
            if option in ("cov_type", "cluster", "strata", "fpc", "lonely", "reps"):
                raise EconBinaryError(
                    f"`{option}` changes only standard errors, which cross-validation does not "
                    "use. Remove it from fit_options=. To keep clusters whole, use groups=."
                )
    return [given.get(name, {}) for name in models]
