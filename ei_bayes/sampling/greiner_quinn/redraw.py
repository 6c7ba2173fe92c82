"""Importance sampling of one unit's table given its logits, with a candidate table in each lane.

The table is that of independent Poisson counts, given their margins. Take its rows and columns as the nodes
of an electrical network, with the cells' means as conductances. The cells outside the heaviest spanning tree
are drawn in turn, each from its Poisson probability times a normal one that the cells still to come can make
up the margins, whose precision is their resistance. The margins then fix the tree's cells.

The mean weight estimates ``Z`` of :mod:`.smooth` without bias.
"""

import math
from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.elementary import exp, log
from ei_bayes.numerics.jit import lane_inlined, lane_routine
from ei_bayes.numerics.lane_math import clip, log_factorial, minimum, normal_pair
from ei_bayes.numerics.lanes import WIDTH, Lanes, as_lanes, filled, floor, uniform, where, zeros
from ei_bayes.sampling.greiner_quinn.cycles import LINK, ORDER, PARENT, grow_tree, new_tree

# What is known of each cell.
LOGIT, MEAN, KEPT, CHOSEN, COST, RESISTANCE = range(6)
# What is known of each node, in each lane.
LEFT, NEED = range(2)
_LARGEST_SUMMED = 10.0
"""Above this mean, a count is drawn from a rounded normal distribution."""


class Network(NamedTuple):
    """One unit, and space to work in. Nodes are the rows, then the columns."""

    groups: int
    margins: np.ndarray
    cells: np.ndarray
    """(field, cell). The caller fills in LOGIT, MEAN and KEPT, and reads CHOSEN."""
    tree: np.ndarray
    free: np.ndarray
    """The cells outside the tree."""
    green: np.ndarray
    """(node, node): the potential that a current into one node raises at another."""
    response: np.ndarray
    """(cell, node): the same, between a cell's ends."""
    nodes: np.ndarray
    tables: np.ndarray
    sums: np.ndarray
    weights: np.ndarray
    """The candidates' log weights, and a mark on the lane of the kept table."""
    batches: int


def new_network(groups: int, outcomes: int, batches: int) -> Network:
    """Space for tables of one shape, each to be chosen from so many batches of candidates."""
    cells, nodes = groups * outcomes, groups + outcomes
    return Network(
        groups=groups,
        margins=np.zeros(nodes),
        cells=np.zeros((RESISTANCE + 1, cells)),
        tree=new_tree(nodes),
        free=np.zeros(cells, dtype=np.int64),
        green=np.zeros((nodes, nodes)),
        response=np.zeros((cells, nodes)),
        nodes=zeros(NEED + 1, nodes),
        tables=zeros(cells),
        sums=zeros(_terms.py_func(_LARGEST_SUMMED)),
        weights=zeros(2),
        batches=batches,
    )


@lane_inlined
def _terms(mean: float) -> int:
    """How many of a small count's values are drawn from."""
    return int(mean + 5 * math.sqrt(mean) + 4)


@lane_routine
def _wire(network: Network) -> int:
    """Grow the tree, add the other cells to it one by one, and return their number."""
    groups, margins, cells, tree, free, green, response = network[:7]
    nodes, outcomes = len(margins), len(margins) - groups
    for r in range(groups):
        for c in range(outcomes):
            cell, possible = r * outcomes + c, margins[r] > 0 and margins[groups + c] > 0
            cells[MEAN, cell] = max(cells[MEAN, cell], 1e-6) if possible else 0.0
            cells[COST, cell] = -cells[MEAN, cell]
    grow_tree(tree, cells[COST], groups)
    green[0, 0] = 0.0
    for place in range(1, nodes):
        node = tree[ORDER, place]
        parent, mean = tree[PARENT, node], cells[MEAN, tree[LINK, node]]
        for earlier in range(place):
            other = tree[ORDER, earlier]
            green[node, other] = green[other, node] = green[parent, other]
        green[node, node] = green[parent, parent] + (1 / mean if mean > 0 else 0.0)
    count = 0
    for r in range(groups):
        for column in range(groups, nodes):
            cell = r * outcomes + column - groups
            if cells[MEAN, cell] > 0 and tree[LINK, r] != cell != tree[LINK, column]:
                place = count
                while place and cells[MEAN, free[place - 1]] < cells[MEAN, cell]:
                    free[place] = free[place - 1]
                    place -= 1
                free[place] = cell
                count += 1
    for place in range(count):
        cell = free[place]
        r, column = cell // outcomes, groups + cell % outcomes
        for node in range(nodes):
            response[cell, node] = green[r, node] - green[column, node]
        cells[RESISTANCE, cell] = resistance = max(response[cell, r] - response[cell, column], 0.0)
        variance = cells[MEAN, cell] / (1 + cells[MEAN, cell] * resistance)
        for node in range(nodes):
            for other in range(nodes):
                green[node, other] -= variance * response[cell, node] * response[cell, other]
    return count


@lane_inlined
def _small_count(
    network: Network, cell: int, tilt: Lanes, room: Lanes, keep: Lanes, stream: np.ndarray
) -> tuple[Lanes, Lanes]:
    """A count drawn by summing its probabilities, and minus the log of its probability and factorial."""
    mean, resistance, sums = (
        network.cells[MEAN, cell],
        network.cells[RESISTANCE, cell],
        as_lanes(network.sums),
    )
    resistance = min(resistance, 2.0)
    terms, decay, tilt = _terms(mean), math.exp(-resistance), clip(tilt, -3.0, 3.0)
    log_ratio = tilt + (math.log(mean) + resistance * (mean - 0.5))
    term, summed, ratio = filled(1.0), filled(0.0), exp(log_ratio)
    for k in range(terms):
        summed += where(room >= k, term, 0.0)
        sums[k] = summed
        term *= ratio * (1 / (k + 1))
        ratio *= decay
    count, quantile = filled(0.0), uniform(stream) * summed
    for k in range(terms - 1):
        count += where(sums[k] < quantile, 1.0, 0.0)
    count = where(keep, network.cells[KEPT, cell], count)
    weight = log(summed + 1e-300) - count * (log_ratio - 0.5 * resistance * (count - 1))
    return count, where(count < terms, weight, np.inf)


@lane_inlined
def _large_count(
    network: Network, cell: int, tilt: Lanes, normal: Lanes, keep: Lanes, stream: np.ndarray
) -> tuple[Lanes, Lanes]:
    """The same for a rounded normal draw. The part rounded off is a uniform auxiliary variable."""
    mean = network.cells[MEAN, cell]
    variance = mean / (1 + mean * network.cells[RESISTANCE, cell])
    centre, sd = mean + 0.5 + variance * tilt, math.sqrt(1.05 * variance)
    normal = where(keep, (network.cells[KEPT, cell] + uniform(stream) - centre) * (1 / sd), normal)
    count = where(keep, network.cells[KEPT, cell], floor(centre + sd * normal))
    weight = 0.5 * normal * normal + math.log(sd * math.sqrt(2 * math.pi)) - log_factorial(count)
    return count, where(count < 0, -np.inf, weight)


@lane_routine
def _draw_tables(network: Network, free: int, keep: Lanes, stream: np.ndarray) -> Lanes:
    """Fill the lanes with candidates, and return their log weights."""
    groups, margins, cells, tree = network[:4]
    tables, left, need = (
        as_lanes(network.tables),
        as_lanes(network.nodes)[LEFT],
        as_lanes(network.nodes)[NEED],
    )
    nodes, outcomes = len(margins), len(margins) - groups
    for node in range(nodes):
        left[node], need[node] = filled(margins[node]), filled(0.0)
    for cell in range(len(tables)):
        tables[cell] = filled(0.0)
    weight = spare = filled(0.0)
    has_spare = False
    for place in range(free - 1, -1, -1):
        cell = network.free[place]
        r, column, tilt = cell // outcomes, groups + cell % outcomes, filled(0.0)
        for node in range(nodes):
            tilt += network.response[cell, node] * need[node]
        if cells[MEAN, cell] < _LARGEST_SUMMED:
            room = minimum(left[r], left[column])
            count, own = _small_count(network, cell, tilt, room, keep, stream)
        else:
            normal, spare = (spare, spare) if has_spare else normal_pair(stream)
            has_spare = not has_spare
            count, own = _large_count(network, cell, tilt, normal, keep, stream)
        tables[cell] = count
        weight += own + count * cells[LOGIT, cell]
        left[r] -= count
        left[column] -= count
        need[r] -= count - cells[MEAN, cell]
        need[column] += count - cells[MEAN, cell]
    for place in range(nodes - 1, 0, -1):
        node = tree[ORDER, place]
        tables[tree[LINK, node]] = count = left[node]
        left[tree[PARENT, node]] -= count
        weight = where(
            count < 0, -np.inf, weight + count * cells[LOGIT, tree[LINK, node]] - log_factorial(count)
        )
    return weight


@lane_routine
def redraw_table(network: Network, with_kept: bool, stream: np.ndarray, rng: np.random.Generator) -> float:
    """Choose among the candidates by weight, and return the log of their summed weight.

    ``with_kept`` makes the KEPT table the first. The sum is infinite if it could not have been drawn.
    """
    free, weights, top, summed = _wire(network), network.weights, -np.inf, 0.0
    lanes = as_lanes(weights)
    for batch in range(network.batches):
        weights[1, 0] = with_kept and batch == 0
        lanes[0] = _draw_tables(network, free, lanes[1] > 0, stream)
        highest = top
        for lane in range(WIDTH):
            highest = max(highest, weights[0, lane])
        if highest == np.inf:
            return np.inf
        if highest == -np.inf:
            continue
        lanes[0] = where(lanes[0] > highest - 600, exp(lanes[0] - highest), 0.0)
        earlier, top, own = summed * math.exp(top - highest), highest, 0.0
        for lane in range(WIDTH):
            own += weights[0, lane]
        summed = earlier + own
        quantile = rng.random() * summed
        for lane in range(WIDTH):
            quantile -= weights[0, lane]
            if quantile < 0:
                for cell in range(len(network.tables)):
                    network.cells[CHOSEN, cell] = network.tables[cell, lane]
                break
    return top + math.log(summed)
