"""What the other packages may know of an unfitted model. Users see none of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from econ_binary.errors import EconBinaryError
from econ_binary.formula.learning import build_sample
from econ_binary.formula.sample import Sample
from econ_binary.models.base import Model, Trained
from econ_binary.numerics.links import Link


def model_sample(model: Model) -> Sample:
    return model._sample


def learning_before_dropping(model: Model) -> Model:
    """Return the model with its transforms learned as patsy does, before rows are dropped."""
    twin, sample = model._replace(), model._sample
    frames = sample.parts.map(lambda part: part.rows.frame)
    spec = replace(sample.spec, learns_before_dropping=True)
    twin._attach(build_sample(spec, frames, sample.names))
    return twin


def trained(model: Model, options: Mapping[str, Any]) -> Trained:
    """Fit the model as a training split is fitted, even if its rows are separated."""
    return model._trained(**options)


def splits_at_once(model: Model) -> int:
    """Return how many frames `trained_on_each` should get at a time."""
    return model._splits_at_once


def trained_on_each(
    model: Model, frames: Iterable[pd.DataFrame], options: Mapping[str, Any]
) -> Iterator[Trained | EconBinaryError]:
    """Yield the fit to each training split, or the error that stopped it."""
    return model._trained_on_each(frames, options)


def takes_event(kind: Any) -> bool:
    """Tell whether a model's class, or a functools.partial of one, has the option ``event``."""
    kind = getattr(kind, "func", kind)
    return isinstance(kind, type) and issubclass(kind, Model) and "event" not in kind._refused


def takes_two_classes(kind: Any) -> bool:
    """Tell whether a model's class, or a functools.partial of one, is for a binary outcome only."""
    kind = getattr(kind, "func", kind)
    return isinstance(kind, type) and issubclass(kind, Model) and kind._coding is Model._coding


def link_of_model(model: Any) -> Link:
    """Return the link of a binary, fractional or ordered model."""
    link: Link = model._link
    return link
