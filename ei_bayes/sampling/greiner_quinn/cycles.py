"""Which moves to try on a block's tables.

A cycle is a closed path of cells that alternately gain and lose people, which keeps both margins. It is
stored as its length, then its cells, a gaining one first. Each cell outside a spanning tree of the rows and
columns closes one cycle. With the loosest cells as the tree, those cycles are nearly independent.
"""

from typing import NamedTuple

import numpy as np

from ei_bayes.numerics.jit import lane_routine

PARENT, DEPTH, LINK, ORDER = range(4)


class Forest(NamedTuple):
    """What the blocks' trees are grown from. Costs come from warm-up, so no choice depends on the state."""

    costs: np.ndarray
    """(block, cell): minus the log of the count's typical variance."""
    blur: float
    """The range of the random errors in the costs. A cell that is usually large may be empty for a while."""
    groups: int
    errors: np.ndarray
    cost: np.ndarray
    tree: np.ndarray


def new_tree(nodes: int) -> np.ndarray:
    """Space for each node's PARENT, DEPTH and LINK (the cell to its parent), and the ORDER of joining."""
    return np.zeros((ORDER + 1, nodes), dtype=np.int64)


def new_forest(blocks: int, groups: int, outcomes: int, blur: float) -> Forest:
    """A forest whose costs are yet to be filled in."""
    cells, tree = groups * outcomes, new_tree(groups + outcomes)
    return Forest(np.zeros((blocks, cells)), blur, groups, np.zeros(cells), np.zeros(cells), tree)


def room_for(groups: int, outcomes: int, *shape: int) -> np.ndarray:
    """Space for cycles."""
    return np.zeros((*shape, 1 + 2 * min(groups, outcomes)), dtype=np.int64)


@lane_routine
def _draw_errors(forest: Forest, rng: np.random.Generator) -> None:
    for cell in range(len(forest.errors)):
        forest.errors[cell] = forest.blur * rng.random()


@lane_routine
def _grow_tree(forest: Forest, block: int) -> None:
    for cell in range(len(forest.cost)):
        forest.cost[cell] = forest.costs[block, cell] + forest.errors[cell]
    grow_tree(forest.tree, forest.cost, forest.groups)


@lane_routine
def grow_tree(tree: np.ndarray, cost: np.ndarray, groups: int) -> None:
    """Find the cheapest spanning tree, by Prim's method. Nodes are the rows, then the columns."""
    nodes = tree.shape[1]
    for node in range(nodes):
        tree[DEPTH, node] = tree[LINK, node] = -1
    tree[DEPTH, 0] = newest = 0
    for place in range(1, nodes):
        best, lowest = -1, np.inf
        for node in range(nodes):
            if tree[DEPTH, node] >= 0:
                continue
            if (node < groups) != (newest < groups):
                cell = min(node, newest) * (nodes - groups) + max(node, newest) - groups
                if tree[LINK, node] < 0 or cost[cell] < cost[tree[LINK, node]]:
                    tree[LINK, node], tree[PARENT, node] = cell, newest
            if tree[LINK, node] >= 0 and (best < 0 or cost[tree[LINK, node]] < lowest):
                best, lowest = node, cost[tree[LINK, node]]
        tree[ORDER, place] = newest = best
        tree[DEPTH, best] = tree[DEPTH, tree[PARENT, best]] + 1


@lane_routine
def _close_cycle(cycle: np.ndarray, tree: np.ndarray, groups: int, row: int, column: int) -> None:
    """Write the cycle that a cell outside the tree closes, by climbing from its row and from its column."""
    gains, losses, first, second = 1, 0, row, groups + column
    cycle[1] = row * (tree.shape[1] - groups) + column
    while first != second:
        from_row = tree[DEPTH, first] >= tree[DEPTH, second]
        node = first if from_row else second
        if (node < groups) == from_row:
            cycle[2 + 2 * losses] = tree[LINK, node]
            losses += 1
        else:
            cycle[1 + 2 * gains] = tree[LINK, node]
            gains += 1
        first, second = (tree[PARENT, node], second) if from_row else (first, tree[PARENT, node])
    cycle[0] = gains + losses


@lane_routine
def _another(index: int, count: int, rng: np.random.Generator) -> int:
    return (index + 1 + int(rng.random() * (count - 1))) % count


@lane_routine
def choose_cycles(cycles: np.ndarray, forest: Forest, rng: np.random.Generator) -> None:
    """Write each block's tree's cycles, and last a random 2x2 one, lest zeros cut some tables off."""
    tree, groups = forest.tree, forest.groups
    outcomes = tree.shape[1] - groups
    _draw_errors(forest, rng)
    for b in range(len(cycles)):
        _grow_tree(forest, b)
        move = 0
        for r in range(groups):
            for c in range(outcomes):
                if tree[LINK, r] != r * outcomes + c != tree[LINK, groups + c]:
                    _close_cycle(cycles[b, move], tree, groups, r, c)
                    move += 1
        r, c = int(rng.random() * groups), int(rng.random() * outcomes)
        s, d = _another(r, groups, rng), _another(c, outcomes, rng)
        square = 4, r * outcomes + c, r * outcomes + d, s * outcomes + d, s * outcomes + c
        for place in range(5):
            cycles[b, move, place] = square[place]
