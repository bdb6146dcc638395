"""The first stage of a model with instruments, as estimates that a table takes as a column."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import numpy as np

from econ_binary.errors import EconBinaryError, listing
from econ_binary.estimation.least_squares import ols
from econ_binary.estimation.single_index import index_problem
from econ_binary.inference.covariance import Covariance, estimate_covariance
from econ_binary.inference.estimates import Estimates, Origin
from econ_binary.inference.fit import Fit
from econ_binary.models.instrumental.instruments import Instruments
from econ_binary.models.panel.absorbed_squares import ResidualisedOls
from econ_binary.numerics.families import Linear
from econ_binary.numerics.matrix import Block


def first_stage_of(instruments: Instruments, name: str | None, like: Covariance) -> Estimates:
    """Regress one instrumented column on design 1, with the same kind of errors as ``like``."""
    if name is None and len(instruments.names) == 1:
        (name,) = instruments.names
    if name not in instruments.names:
        raise EconBinaryError(
            f"first_stage() takes the name of an instrumented column: {listing(instruments.names)}."
        )
    assert name is not None
    y, own = instruments.endogenous[:, instruments.names.index(name)], instruments.sample
    sample = replace(own, coder=replace(own.coder, designs=own.designs[1:2])).with_blocks(
        lambda block: Block((block.designs[1],), y, block.weights)
    )
    equations = ols(index_problem(sample, Linear()))
    if sample.coder.absorbed:
        equations = ResidualisedOls(
            **{f.name: getattr(equations, f.name) for f in fields(equations)}
        )
    options = like.for_auxiliary() if like.classical else like.options
    covariance = estimate_covariance(equations, options)
    weights = instruments.block.row_weights
    mean = np.average(y, weights=weights)
    explained = 1 - equations.ssr / (weights @ (y - mean) ** 2)
    statistics: dict[str, Any] = {
        "model": "First stage",
        "outcome": name,
        "nobs": sample.nobs,
        "clusters": min(covariance.clusters.values(), default=np.nan),
        "first_stage_f": instruments.first_stage_f(like)[name],
        **sample.spec.weights.statistics(),
    }
    if absorbed := sample.coder.absorbed:  # the rows have had the effects taken out
        statistics["absorbed"] = tuple(levels.name for levels in absorbed)
        statistics |= {"groups": max(sample.fixed_effects.levels), "rsquared_within": explained}
    else:
        statistics |= {"mean": mean, "rsquared": explained}
    parameters = Fit.of(equations, covariance).parameters
    return Estimates(
        replace(parameters, notes=covariance.notes, derived=False),
        origin=Origin(columns=sample.names, statistics=statistics),
    )
