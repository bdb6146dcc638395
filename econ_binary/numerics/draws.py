"""Quasi-random draws, for integrals that are simulated."""

from __future__ import annotations

import numpy as np
from scipy import special

from econ_binary.common import Array

BITS = 30


def normal_draws(sets: int, dimensions: int, draws: int, seed: int | list[int]) -> Array:
    """Return sets × dimensions × draws of standard normals.

    The sets are consecutive stretches of one scrambled Sobol sequence, so each fills the gaps that
    the others leave.
    """
    from scipy.stats import qmc

    count = sets * draws
    sobol = qmc.Sobol(dimensions, bits=BITS, seed=np.random.default_rng(seed))
    corners = sobol.random_base2((count - 1).bit_length())[:count]
    normals = special.ndtri(corners + 0.5 ** (BITS + 1))  # a cell's centre is never 0 or 1
    return np.ascontiguousarray(normals.reshape(sets, draws, dimensions).transpose(0, 2, 1))
