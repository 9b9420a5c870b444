"""The easier posteriors of parallel tempering: one rung in each of the `lanes`, and the true posterior in the first."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.lanes import fused, like, load, square_root, store
from hyperbench.kernels.pairwise import exponentials


class Ladder(NamedTuple):
    """A rung's density is likelihood^power · exp(-shrinkage · |d|² / 2) · Σ weights[k] · exp(pull · cosine[k]).

    d is θ's influences, less the mean of their row, which no record bears on. cosine[k] = landmarks[k] · d / radius,
    for radius = √(|d|² + 1). A walker's step is `pace` times the first rung's.
    """

    power: Array  # (1, WIDTH), as are the next three
    pace: Array
    shrinkage: Array
    pull: Array
    landmarks: Array  # (K, L²) unit vectors. With none, every rung is the true posterior
    weights: Array  # (K, WIDTH)


class Bearings(NamedTuple):
    """Where the walkers are, in the terms of `Ladder`."""

    influences: Array  # (L², WIDTH) d
    square: Array  # (1, WIDTH) |d|²
    cosines: Array  # (K, WIDTH)
    shares: Array  # (K + 1, WIDTH) of each landmark in the sum of the walker's rung; the last is spare


@lean_kernel
def centre(x: Array, influences: Array) -> None:
    """d, from the θ with which x begins."""
    n = int(len(influences) ** 0.5 + 0.5)
    for i in range(n):
        total = 0.0 - load(x, i * n + i)
        for j in range(n):
            total += load(x, i * n + j)
        mean = total / max(n - 1, 1)
        for j in range(n):
            store(influences, i * n + j, load(x, i * n + j) - mean)
        store(influences, i * n + i, 0.0)


@kernel
def take_bearings(ladder: Ladder, x: Array, at: Bearings) -> None:
    d, landmarks, shares = at.influences, ladder.landmarks, at.shares
    centre(x, d)
    square, total = like(d, 0.0), like(d, 0.0)
    for i in range(len(d)):
        square = fused(load(d, i), load(d, i), square)
    store(at.square, 0, square)
    scale = 1.0 / square_root(square + 1.0)
    for k in range(len(landmarks)):
        along = like(d, 0.0)
        for i in range(len(d)):
            along = fused(load(d, i), landmarks[k, i], along)
        store(at.cosines, k, along * scale)
        store(shares, k, along * scale * load(ladder.pull, 0))
    exponentials(shares[:-1], shares)
    for k in range(len(landmarks)):
        store(shares, k, load(shares, k) * load(ladder.weights, k))
        total += load(shares, k)
    for k in range(len(landmarks)):
        store(shares, k, load(shares, k) / total)


@kernel
def add_rung_force(ladder: Ladder, x: Array, at: Bearings, force: Array) -> None:
    """To the gradient of likelihood^power, add that of the rest of each rung. Then multiply it by the rung's pace."""
    take_bearings(ladder, x, at)
    landmarks, scale = ladder.landmarks, 1.0 / square_root(load(at.square, 0) + 1.0)
    pull, inward = load(ladder.pull, 0) * scale, load(ladder.shrinkage, 0)
    for k in range(len(landmarks)):
        inward += pull * scale * load(at.shares, k) * load(at.cosines, k)
    for i in range(len(at.influences)):
        towards = like(x, 0.0)
        for k in range(len(landmarks)):
            towards = fused(load(at.shares, k), landmarks[k, i], towards)
        store(force, i, load(force, i) + pull * towards - inward * load(at.influences, i))
    for i in range(len(x)):
        store(force, i, load(force, i) * load(ladder.pace, 0))


@kernel
def log_density(ladder: Ladder, rung: int, at: Bearings, log_likelihoods: Array, walker: int) -> float:
    """Of a walker on any rung."""
    total = 0.0
    for k in range(len(ladder.landmarks)):
        total += ladder.weights[k, rung] * np.exp(ladder.pull[0, rung] * at.cosines[k, walker])
    shrunk = ladder.shrinkage[0, rung] * at.square[0, walker] / 2
    return float(ladder.power[0, rung] * log_likelihoods[walker] - shrunk + np.log(total))
