"""Placing what no optimizer updates: saved buffers, and untrained weights, such as an average.

Nothing is guessed. One that is neither a DTensor nor whole on its ranks is left out, and named.
"""

import numpy as np

from .layout import Layout, Part, all_of, assemble
from .logs import Array, Log, digest, family


def _history(log: Log, name: str) -> list[Array]:
    states = (log.first, *(step.after for step in log.steps))
    return [state.buffers[name] for state in states if name in state.buffers]


def _changes(log: Log, name: str) -> bool:
    """In its values: FSDP gives a frozen weight another shape when it gathers it."""
    history = _history(log, name)
    return len(set(map(digest, history))) > len({values.shape for values in history})


class Buffers:
    def __init__(self, parallel: list[Log], single: Log, weights: Layout):
        self._parallel, self._single = parallel, single
        self._renamed = {
            rank
            for (rank, name), part in weights.parts.items()
            if family(name) == family(part.whole) and name != part.whole
        }
        self.layout = Layout({})
        self.left_out: list[str] = []  # though they change
        for name, own in single.first.buffers.items():
            changes = any(_changes(log, name) for log in (single, *parallel))
            if name in single.untrained and not changes:
                continue
            if parts := self._parts(name, own.shape):
                self.layout.shapes[name] = own.shape
                self.layout.parts |= {(rank, name): part for rank, part in parts.items()}
            elif changes:
                self.left_out.append(name)
        self.first = assemble(self.layout, [log.first.buffers for log in parallel])

    def _holders(self, name: str) -> dict[int, Log]:
        holders = {r: log for r, log in enumerate(self._parallel) if name in log.first.buffers}
        if name not in self._single.untrained:
            return holders
        # Ranks may number their models otherwise, and leave it to one of them to keep an average.
        model = name.partition(".")[0]
        site = self._single.sites.get(model)
        holders = {r: log for r, log in holders.items() if log.sites.get(model) == site}
        keepers = (r for r, log in holders.items() if _changes(log, name) or name in log.declared)
        return {rank: holders[rank] for rank in keepers} or holders

    def _parts(self, name: str, shape: tuple[int, ...]) -> dict[int, Part]:
        """By rank; none unless they make up the whole, and copies begin equal."""
        if any(values.shape != shape for values in _history(self._single, name)):
            return {}
        parts: dict[int, Part] = {}
        firsts: dict[object, bytes] = {}
        is_held = np.zeros(shape, bool)
        for rank, log in self._holders(name).items():
            whole, held = log.declared.get(name, (shape, all_of(name, shape).held))
            part, history = Part(name, held), _history(log, name)
            fits = all(values.shape == tuple(map(len, held)) for values in history)
            is_equal = firsts.setdefault(part.key(), digest(history[0])) == digest(history[0])
            if whole != shape or not fits or not is_equal or rank in self._renamed:
                return {}
            parts[rank], is_held[np.ix_(*held)] = part, True
        return parts if is_held.all() else {}
