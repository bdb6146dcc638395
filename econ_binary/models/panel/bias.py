"""The analytical correction for incidental parameters, for one or two absorbed factors.

It follows Fernández-Val (2009) and Fernández-Val and Weidner (2016). With the link F and its
density f, let h = f / (F(1 − F)), w = hf and z = hf′. For each row let

    v = ½ Σ_factors 1 / (the sum of w over the row's level),

which is half the variance of its estimated effects. A level that another factor spans adds no
parameter, and is left out of the sum. X̃ is X less its w-weighted projection on the dummies. The
corrected slopes are b + (X̃′WX̃)⁻¹ Σ v z X̃.

At the corrected slopes, the effects have the bias c = −(D′WD)⁻¹D′(vz). So the mean of a function
g of the index has the bias mean(v g″ + (Dc) g′), which is what average effects subtract.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from econ_binary.common import Array
from econ_binary.models.panel.newton import LEAST_WEIGHT, Panel, Terms, newton_step
from econ_binary.numerics.absorption import Projection, Structure
from econ_binary.numerics.dummies import Dummies
from econ_binary.numerics.links import scores_of_outcomes


@dataclass(frozen=True)
class EffectBias:
    """Two numbers for each level. D times them gives a row's v and its Dc."""

    spread: Array
    shift: Array


def own_levels(dummies: Dummies) -> Array:
    """Mark the levels that have rows, and are not a union of levels of another factor.

    A household is the union of its members. Of two levels with the same rows, one is marked.
    """
    marked: Array = dummies.sums(None) > 0
    views, codes = dummies.split(marked), dummies.codes
    coarsest_first = np.argsort([own.sum() for own in views], kind="stable")
    for outer, inner in itertools.permutations(coarsest_first, 2):
        home = np.zeros(dummies.sizes[inner], dtype=codes[outer].dtype)
        home[codes[inner]] = codes[outer]
        inside = views[inner].copy()
        inside[codes[inner][home[codes[inner]] != codes[outer]]] = False
        crossed = np.zeros(dummies.sizes[outer], dtype=bool)
        crossed[codes[outer][~inside[codes[inner]]]] = True
        views[outer] &= crossed
    return marked


def _weights(
    panel: Panel, slopes: Array, effects: Array, copies: Array | float = 1.0
) -> tuple[Array, Array, Array]:
    """Return each row's w and vz, times its frequency, and each level's share of v."""
    link, index = panel.link, panel.index(slopes, effects)
    if_zero, if_one = scores_of_outcomes(link, index)
    # f/F + f/(1 − F) is h, and the link computes both terms exactly in the tails.
    h = if_one - if_zero
    if panel.weights is not None:
        h *= panel.weights
    w = np.maximum(h * link.pdf(index), LEAST_WEIGHT)
    totals = panel.dummies.sums(w)
    counted = own_levels(panel.dummies)
    spread = np.divide(0.5 * copies, totals, out=np.zeros(len(totals)), where=counted)
    return w, panel.dummies.times(spread) * h * link.pdf_slope(index), spread


def copies_of_levels(dummies: Dummies, times: Array) -> Array:
    """Return how many groups each level stands for, where each row is drawn so many ``times``.

    A group that is drawn twice is two short groups, and not one that is twice as long.
    """
    rows = np.maximum(dummies.sums(None), 1)
    means = dummies.sums(times) / rows
    whole = [
        np.allclose(own[codes], times)
        for own, codes in zip(dummies.split(means), dummies.codes, strict=True)
    ]
    return np.where(np.repeat(whole, dummies.sizes), means, 1.0)


def corrected_slopes(
    panel: Panel, structure: Structure, slopes: Array, effects: Array, copies: Array | float = 1.0
) -> Array:
    """``copies`` holds the number of like groups that each level stands for."""
    w, skew, _ = _weights(panel, slopes, effects, copies)
    # The correction has the form of a Newton step, with vz in place of the scores.
    return np.asarray(slopes + newton_step(panel, structure, Terms(0.0, skew, w), None).slopes)


def effect_bias(panel: Panel, structure: Structure, slopes: Array, effects: Array) -> EffectBias:
    w, skew, spread = _weights(panel, slopes, effects)
    projection = Projection(structure, panel.dummies.tables(w))
    return EffectBias(spread, -projection.solve(panel.dummies.sums(skew)))
