"""A smaller circuit for one box: its bent neurons alone, with all that is linear merged between them."""

from collections.abc import Generator
from functools import partial

import numpy as np

from boxrl.arrays import Array
from boxrl.deadline import Deadline
from boxrl.prove.circuit import PASSES_PER_NEURON, Circuit, Layer
from boxrl.prove.enclosure import Enclosure, choose_lines
from boxrl.prove.links import ELEMENT_COST, MULTIPLY_COST, MatrixLink
from boxrl.prove.parts import OFFSET_CHANGE, SLOPE_CHANGE
from boxrl.prove.root import SLICE_WORK, by_intervals
from boxrl.prove.rounding import DOUBLE, dot, unit
from boxrl.prove.workers import Workers

MOST_WEIGHTS = 40_000_000


def _bent(enclosure: Enclosure) -> dict[int, Array]:
    circuit = enclosure.circuit
    masks = {
        k: (layer.bent(enclosure.lower[k], enclosure.upper[k]) | (enclosure.tables[k][SLOPE_CHANGE] != 0))[0]
        for k, layer in circuit.layers.items()
    }
    masks[circuit.last][:] = True
    return masks


def reduced_cost(enclosure: Enclosure) -> float:
    """What one row would cost in the reduced circuit, at most; infinite where there can be none."""
    sizes = np.array([len(enclosure.circuit.free), *(mask.sum() for mask in _bent(enclosure).values())])
    weights = int(sizes[1:] @ np.cumsum(sizes)[:-1])
    if weights > MOST_WEIGHTS or not np.isfinite(enclosure.dust).all():
        return np.inf
    return float(MULTIPLY_COST * weights + PASSES_PER_NEURON * ELEMENT_COST * (sizes.sum() - sizes[0] / 2))


def reduce(enclosure: Enclosure, workers: Workers, deadline: Deadline) -> Generator[None, None, Enclosure]:
    """The result holds only inside this enclosure's one box, and only with its bounds inherited."""
    circuit, masks = enclosure.circuit, _bent(enclosure)
    kept: dict[int, Array] = {}
    merged: dict[int, tuple[dict[int, Array], Array, Array]] = {}
    used = {k: np.zeros(layer.width, bool) for k, layer in circuit.layers.items()}
    used[circuit.last][:] = True
    for k, layer in reversed(circuit.layers.items()):
        neurons = np.flatnonzero(masks[k] & layer.spread(used[k][None])[0])
        if not len(neurons):
            continue
        chunks = [neurons[chunk] for chunk in enclosure.chunks(k, len(neurons))]
        pieces, started = [], enclosure.work
        for start in range(0, len(chunks), workers.count):
            deadline.check()
            pieces += workers.map(partial(_merge, enclosure, masks, k), chunks[start : start + workers.count])
            if enclosure.work - started > SLICE_WORK:
                yield
                started = enclosure.work
        matrices = {j: np.concatenate([piece[0][j] for piece in pieces]) for j in pieces[0][0]}
        for j in matrices.keys() - {0}:
            used[j][masks[j][: len(used[j])]] |= (matrices[j] != 0).any(axis=0)
        _, constants, widths = zip(*pieces, strict=True)
        kept[k], merged[k] = neurons, (matrices, np.concatenate(constants), np.concatenate(widths))

    numbers = {0: 0} | {k: number for number, k in enumerate(sorted(kept), start=1)}
    layers = [_layer(enclosure, k, kept[k], *merged.pop(k), masks, used, numbers) for k in sorted(kept)]
    lower, upper = (
        {number: ends[k][:, kept[k]] if k else ends[0] for k, number in numbers.items()}
        for ends in (enclosure.lower, enclosure.upper)
    )
    return by_intervals(Circuit(circuit.free, layers, circuit.arithmetic), lower, upper)


def _merge(
    enclosure: Enclosure, masks: dict[int, Array], k: int, neurons: Array
) -> tuple[dict[int, Array], Array, Array]:
    """Some neurons as matrices over earlier bent ones, with the least constant and the width above it."""
    owners = np.zeros_like(neurons)
    matrices = {}
    width = 2 * (enclosure.noise[k][0, neurons] + enclosure.dust)

    def choose(j: int, coefficients: Array) -> tuple[Array, Array]:
        layer, table = enclosure.circuit.layers[j], enclosure.tables[j]
        matrices[j] = coefficients[:, np.flatnonzero(masks[j][: layer.width])]
        linear = np.where(masks[j], 0, coefficients)
        # Both lines of what remains have one slope, so the negated row would differ in its constant alone.
        width[:] += dot(np.abs(linear), np.abs(table[OFFSET_CHANGE]))
        return choose_lines(linear, table, owners, layer.link.bias)

    planes = enclosure.neuron_planes(
        k, owners, neurons, np.ones(len(neurons), enclosure.centre.dtype), choose
    )
    return matrices | {0: planes.slopes}, planes.constants, width


def _layer(
    enclosure: Enclosure,
    k: int,
    neurons: Array,
    matrices: dict[int, Array],
    least: Array,
    width: Array,
    masks: dict[int, Array],
    used: dict[int, Array],
    numbers: dict[int, int],
) -> Layer:
    arithmetic = enclosure.circuit.arithmetic
    bias = least + width / 2
    magnitude, blocks = np.abs(bias), {}
    for j in sorted(j for j in matrices if j in numbers):
        block, sizes = matrices[j], enclosure.magnitudes[j][0]
        if j:
            is_bent = masks[j][: len(sizes)]
            block, sizes = block[:, used[j][is_bent]], sizes[used[j]]
        if (block != 0).any():
            blocks[numbers[j]] = block.T
            magnitude = magnitude + np.abs(block) @ sizes
    blocks = blocks or {0: matrices[0].T}
    own = arithmetic.own_error(max(len(neurons), sum(map(len, blocks.values()))))
    noise = width / 2 + (own + unit(DOUBLE)) * magnitude + arithmetic.dot_error * np.abs(bias)
    noise *= 1 + 4 * (own + arithmetic.dot_error)
    peak = max(magnitude.max(), *(sizes.max() for sizes in enclosure.magnitudes.values()))
    floor, bias = np.append(noise, peak).astype(arithmetic.work), bias.astype(arithmetic.work)
    link = MatrixLink(
        tuple(blocks), list(blocks.values()), bias, floor, [], arithmetic.ceiling(DOUBLE), arithmetic
    )
    counts = (
        (part, int(((neurons >= span.start) & (neurons < span.stop)).sum()))
        for part, span in enclosure.circuit.layers[k].parts
    )
    return Layer(link, [part.resized(count) for part, count in counts if count])
