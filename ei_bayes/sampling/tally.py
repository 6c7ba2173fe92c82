"""Keeping what matters of each draw, in memory that does not grow as units times draws."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ei_bayes.data.areas import pool
from ei_bayes.data.margins import Margins
from ei_bayes.numerics.jit import kernel

_KEPT_BYTES, _MOST_KEPT_BYTES = 2**27, 2**31
_FEWEST_KEPT, _MOST_KEPT = 64, 1000


@kernel
def _accumulate(
    rates: np.ndarray,
    people: np.ndarray,
    region: np.ndarray,
    seen: int,
    moments: np.ndarray,
    cells: np.ndarray,
) -> None:
    """Update each unit rate's running mean and sum of squares (Welford), and count people by region."""
    weight = 1.0 / (seen + 1)
    for u in range(rates.shape[0]):
        for r in range(rates.shape[1]):
            if people[u, r] > 0:
                for c in range(rates.shape[2]):
                    rate = rates[u, r, c]
                    gap = rate - moments[0, u, r, c]
                    moments[0, u, r, c] += weight * gap
                    moments[1, u, r, c] += (1.0 - weight) * gap * gap
                    cells[region[u], r, c] += people[u, r] * rate


class UnitTally:
    """The mean and spread of unit rates over all draws, and an evenly thinned set of the draws."""

    def __init__(self, data: Margins, chains: int) -> None:
        self.data, self.region = data, data.region_index
        self.people = data.group_counts.sum(axis=0)[:, None]
        by_region = pool(data, data.group_counts, "region")[..., None] if data.region else self.people[None]
        self.region_people = np.where(by_region > 0, by_region, np.nan)
        draw_bytes = 4 * int(np.prod(data.shape))
        room = min(
            np.clip(_KEPT_BYTES // draw_bytes, _FEWEST_KEPT, _MOST_KEPT), _MOST_KEPT_BYTES // draw_bytes
        )
        self.room = 2 * max(1, room // (2 * chains))
        self.kept = np.empty((chains, self.room, *data.shape), dtype=np.float32)
        self.stride = [1] * chains
        self.moments = np.zeros((chains, 2, *data.shape))

    def add(self, chain: int, seen: int, unit_rate: np.ndarray) -> dict[str, np.ndarray]:
        """Take in a chain's next draw, and return its rates overall and by region."""
        if unit_rate.shape != self.data.shape:
            raise ValueError(
                f"unit_rate must be (unit, group, outcome), {self.data.shape}: {unit_rate.shape}"
            )
        rates = np.require(unit_rate, float, ["C", "W"])
        cells = np.zeros((len(self.region_people), *rates.shape[1:]))
        _accumulate(rates, self.data.group_counts, self.region, seen, self.moments[chain], cells)
        kept = self.kept[chain]
        if seen == self.room * self.stride[chain]:
            self.stride[chain] *= 2
            for slot in range(1, self.room // 2):
                kept[slot] = kept[2 * slot]
        if seen % self.stride[chain] == 0:
            kept[seen // self.stride[chain]] = rates
        overall = {"rate": cells.sum(axis=0) / self.people}
        return overall if self.data.region is None else overall | {"region_rate": cells / self.region_people}

    def finish(self, chains: int, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the standard deviation, the kept draws and their positions. NaN for absent groups."""
        means, squares = self.moments[:chains, 0], self.moments[:chains, 1]
        mean = means.mean(axis=0)
        sd = np.sqrt((squares.sum(axis=0) + chains * draws * means.var(axis=0)) / max(1, chains * draws - 1))
        positions = np.arange(0, draws, self.stride[0])
        kept = self.kept[:chains, : len(positions)]
        absent = self.data.group_counts == 0
        mean[absent] = sd[absent] = kept[:, :, absent] = np.nan
        return mean, sd, kept, positions


class Tally:
    """The draws so far. Each chain's may be added from its own thread."""

    def __init__(self, data: Margins | None, chains: int) -> None:
        self.units = None if data is None else UnitTally(data, chains)
        self.has_unit_rates = False
        self.lengths = [0] * chains
        self._draws: list[dict[str, list[np.ndarray]]] = [defaultdict(list) for _ in range(chains)]

    @property
    def chains(self) -> int:
        """How many chains have draws. After an interrupt, later ones may have none."""
        return sum(length > 0 for length in self.lengths)

    @property
    def draws(self) -> int:
        """Draws per chain."""
        return self.lengths[0]

    @property
    def names(self) -> list[str]:
        """What is stored of each draw."""
        return list(self._draws[0])

    @property
    def bytes_per_draw(self) -> int:
        """The memory that one more draw of every chain takes."""
        return self.chains * sum(values[0].nbytes for values in self._draws[0].values())

    def add(self, chain: int, draw: Mapping[str, np.ndarray]) -> None:
        """Store a chain's next draw, with ``unit_rate`` reduced to its summaries."""
        values = dict(draw)
        if self.units is not None and "unit_rate" in values:
            values |= self.units.add(chain, self.lengths[chain], values.pop("unit_rate"))
            self.has_unit_rates = True
        for name, value in values.items():
            self._draws[chain][name].append(np.array(value))
        self.lengths[chain] += 1

    def stack(self, name: str) -> np.ndarray:
        """One variable's (chain, draw, ...) array."""
        return np.array([draws[name] for draws in self._draws[: self.chains]])
