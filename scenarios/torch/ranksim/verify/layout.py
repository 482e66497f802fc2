"""Which elements of the one-rank model each rank's parameters and master copies are."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .logs import Array, Log, Step, digest


class Part(NamedTuple):
    whole: str  # its name on one rank
    held: list[Array]  # its indices in each dimension; what it has beyond them is padding
    is_flat: bool = False  # then they are those of the flattened whole

    def key(self) -> tuple[str, bytes]:
        return self.whole, b"".join(map(digest, self.held))

    def without_padding(self, values: Array) -> Array:
        return np.asarray(values[tuple(slice(len(indices)) for indices in self.held)])


def all_of(name: str, shape: tuple[int, ...]) -> Part:
    return Part(name, [np.arange(size) for size in shape])


@dataclass
class Layout:
    shapes: dict[str, tuple[int, ...]]  # of the wholes
    parts: dict[tuple[int, str], Part] = field(default_factory=dict)  # by rank and own name
    guessed: dict[str, tuple[int, ...]] = field(default_factory=dict)  # wholes, and their splits
    blind: list[str] = field(default_factory=list)  # placed by nothing but the ranks' order
    padded: list[str] = field(default_factory=list)  # that are larger in parallel

    def of_rank(self, rank: int) -> dict[str, Part]:
        return {name: part for (holder, name), part in self.parts.items() if holder == rank}

    def has_stages(self, ranks: int) -> bool:
        held = [{part.whole for part in self.of_rank(rank).values()} for rank in range(ranks)]
        return any(wholes != held[0] for wholes in held)


def assemble(layout: Layout, by_rank: list[dict[str, Array]]) -> dict[str, Array]:
    """With NaN where no rank has a value. Of replicas that differ, the first rank's counts."""
    wholes = {name: np.full(shape, math.nan) for name, shape in layout.shapes.items()}
    for (rank, name), part in sorted(layout.parts.items(), reverse=True):
        if name in by_rank[rank]:
            whole = wholes[part.whole].reshape(-1) if part.is_flat else wholes[part.whole]
            values, at = part.without_padding(by_rank[rank][name]), np.ix_(*part.held)
            whole[at] = np.where(np.isnan(values), whole[at], values)
    return wholes


def flattened(parameters: dict[str, Array]) -> Array:
    return np.concatenate([np.empty(0), *(values.ravel() for values in parameters.values())])


def places_of_masters(log: Log) -> list[Array]:
    """For each element of each master, its place in the rank's flattened parameters, or -1. In f64
    a master equals its parameter, and after the updates nearly all values are unique."""
    if not log.masters:
        return []
    values = flattened(log.steps[-1].after.parameters)
    order = np.argsort(values, kind="stable")
    ordered, places = values[order], []
    for master in log.masters:
        low, high = (
            ordered.searchsorted(master.ravel()),
            ordered.searchsorted(master.ravel(), "right"),
        )
        places.append(np.where(high - low == 1, order[low.clip(max=len(order) - 1)], -1))
    return places


def gradients_of(log: Log, step: Step, places: list[Array]) -> dict[str, Array]:
    """By parameter, with NaN where this rank's optimizers had none."""
    if not step.master_gradients:
        return step.gradients
    first = log.first.parameters
    flat = np.full(sum(values.size for values in first.values()), math.nan)
    for index, gradient in step.master_gradients.items():
        is_placed = places[index] >= 0
        flat[places[index][is_placed]] = gradient.ravel()[is_placed]
    parts = np.split(flat, np.cumsum([values.size for values in first.values()])[:-1])
    found = {name: part.reshape(first[name].shape) for name, part in zip(first, parts, strict=True)}
    return {name: part for name, part in found.items() if not np.isnan(part).all()} | step.gradients
