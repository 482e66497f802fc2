"""Finished runs, played to the judge by threads that stand in for their ranks."""

import ctypes
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..launch.stand_ins import StandInWorld
from ..launch.world import Launch
from ..messages import Message, printable
from ..rank.link import Link
from ..rank.memory import SharedMemory
from .layout import Layout, Part, all_of, assemble, flattened, gradients_of, places_of_masters
from .lifted import Parallel
from .logs import Array, Log
from .results import Results

_SUBJECT = 1  # among the variants; the reference comes before it, and its nudged twins after


class Player(NamedTuple):
    log: Log
    parts: dict[str, Part]  # by the rank's own names
    buffers: dict[str, Part]
    results: dict[str, Array]
    places: list[Array]  # of its masters


class Script(NamedTuple):
    """What is to be played."""

    parallel: list[Player]
    references: list[Player]
    shapes: dict[str, tuple[int, ...]]
    gradient_scales: list[float]  # by step, to be undone
    unplaced: list[dict[str, Array]]  # by step: where a gradient is not known in some run
    dtype: str
    has_updates: bool


def _scales_to_undo(player: Player, scales: tuple[float, ...]) -> list[float]:
    """A gradient that was clipped has lost its scale already."""
    log = player.log
    gradients = (flattened(gradients_of(log, step, player.places)) for step in log.steps)
    norms = [np.linalg.norm(np.nan_to_num(values)) for values in gradients]
    undone = [s if s < 1 or norms[i] > norms[i - 1] * s**0.5 else 1 for i, s in enumerate(scales)]
    return undone or [1.0] * len(log.steps)


def _unplaced(
    step: int, parallel: list[Player], references: list[Player], layout: Layout
) -> dict[str, Array]:
    """An element of a master whose value is not unique, such as a zero that stays, has no place."""
    players = [*parallel, *references]
    if not any(player.places for player in players):
        return {}
    known = [gradients_of(each.log, each.log.steps[step], each.places) for each in players]
    sides = known[len(parallel) :]
    if any(player.places for player in parallel):
        sides.append(assemble(layout, known[: len(parallel)]))
    names = {name for side in sides for name in side}
    return {name: np.isnan(sum(side.get(name, np.nan) for side in sides)) for name in names}


def script_of(
    run: Parallel, layout: Layout, singles: list[Log], buffers: Layout, results: Results | None
) -> Script:
    results = results or Results([{}] * len(run.logs), [{}] * len(singles))
    parallel = [
        Player(
            log,
            layout.of_rank(rank),
            buffers.of_rank(rank),
            results.of_ranks[rank],
            places_of_masters(log),
        )
        for rank, log in enumerate(run.logs)
    ]
    itself = {name: all_of(name, shape) for name, shape in layout.shapes.items()}
    own_buffers = {name: all_of(name, buffers.shapes[name]) for _, name in buffers.parts}
    references = [
        Player(log, itself, own_buffers, own, places_of_masters(log))
        for log, own in zip(singles, results.of_references, strict=True)
    ]
    scales = _scales_to_undo((references or parallel)[0], run.plan.scales)
    unplaced = [_unplaced(step, parallel, references, layout) for step in range(run.plan.steps)]
    first, last = (
        flattened(s.parameters) for s in (run.logs[0].first, run.logs[0].steps[-1].after)
    )
    has_updates = run.plan.has_optimizer or not np.array_equal(first, last)
    shapes = buffers.shapes | layout.shapes
    return Script(parallel, references, shapes, scales, unplaced, run.dtype, has_updates)


def _runs(flags: Array) -> Iterator[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True)


def _stretches(indices: Array) -> list[slice]:
    ends = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist(), len(indices)]
    return [slice(start, stop) for start, stop in itertools.pairwise(ends) if start < stop]


class _StandIn:
    def __init__(self, link: Link, memory: int, script: Script):
        self._link = link
        self._memory = SharedMemory(memory, self._link)
        self._script = script

    def _send(self, name: str, kind: str, values: Array, region: Message) -> None:
        dtype = self._script.dtype
        values = np.ascontiguousarray(values, np.dtype({"f64": "f8", "f16": "f2"}.get(dtype, "f4")))
        if dtype == "bf16":
            values = ((values.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
        block = self._memory.take(values.nbytes)
        ctypes.memmove(block.address, values.ctypes.data, values.nbytes)
        described = {"name": printable(name), "kind": kind, "origin": "watched", "dtype": dtype}
        self._link.ask({"do": "record", "source": block.offset, **described, **region})
        self._memory.give_back(block)

    def _send_known(self, name: str, kind: str, flat: Array, region: Message, start: int) -> None:
        for first, end in _runs(~np.isnan(flat)):
            stretch = {"first": start + first, "count": end - first}
            self._send(name, kind, flat[first:end], region | stretch)

    def _record(self, part: Part, suffix: str, kind: str, values: Array, has_holes: bool) -> None:
        name, whole = part.whole + suffix, self._script.shapes[part.whole]
        for box in itertools.product(*map(_stretches, part.held)):
            own = np.asarray(values[box])
            offset = [int(held[at.start]) for held, at in zip(part.held, box, strict=True)]
            region: Message = {"shape": own.shape, "whole": whole, "offset": offset}
            start = 0
            if part.is_flat:
                region, start = {"shape": whole}, offset[0]
            if has_holes:
                self._send_known(name, kind, own.ravel(), region, start)
            else:
                self._send(name, kind, own, region | {"first": start, "count": own.size})

    def _record_gradient(
        self, part: Part, values: Array, unplaced: Array | None, is_own: bool
    ) -> None:
        values = part.without_padding(values)
        if unplaced is not None:
            unplaced = np.broadcast_to(unplaced, self._script.shapes[part.whole])
            unplaced = (unplaced.ravel() if part.is_flat else unplaced)[np.ix_(*part.held)]
            if unplaced.all():
                return
            values = np.where(unplaced, 0, values)
        self._record(part, ".grad", "gradient", values, has_holes=not is_own)

    def play(self, player: Player) -> None:
        log, parts, buffers, results, places = player
        script = self._script
        self._link.ask({"do": "rounds to", "dtype": script.dtype})
        for name, part in parts.items():
            self._record(part, "", "parameter", log.first.parameters[name], has_holes=False)
        for step, scale, unplaced in zip(
            log.steps, script.gradient_scales, script.unplaced, strict=True
        ):
            self._link.ask({"do": "step"})
            for name, values in results.items() if step is log.steps[-1] else ():
                self._send_known(name, "other", values, {"shape": values.shape}, 0)
            gradients = gradients_of(log, step, places)
            # In the order of backward, so that the first to differ is nearest to the cause.
            for name in filter(gradients.__contains__, reversed(parts)):
                part, is_own = parts[name], name in step.gradients
                self._record_gradient(
                    part, gradients[name] / scale, unplaced.get(part.whole), is_own
                )
            for name, part in parts.items() if script.has_updates else ():
                self._record(part, "", "parameter", step.after.parameters[name], has_holes=False)
            for name in filter(step.after.buffers.__contains__, buffers):
                self._record(buffers[name], "", "other", step.after.buffers[name], has_holes=False)


class PlayedWorld(StandInWorld):
    """Without a script it has no records."""

    def __init__(
        self,
        launch: Launch,
        ranks: int,
        script: Script | None,
        conclude: Callable[[list[Message]], Message],
        has_run: bool,
    ):
        super().__init__(launch, ranks, conclude)
        self._has_run = has_run
        self._script = script or Script([], [], {}, [], [], "f64", False)

    def _describe(self) -> Message:
        """A run that was played without a reference cannot claim to be equivalent to one, and a
        script that raises is not thereby wrong."""
        is_compared = bool(self._script.references)
        claims = is_compared or (self._has_run and not self._script.parallel)
        return {"ranks": self.ranks, "reference": is_compared, "verify": claims}

    def _play(self, rank: Message, link: Link, memory: int) -> None:
        players = self._script.parallel[rank["rank"] :]
        if not rank["is_subject"]:
            players = self._script.references[max(rank["variant"] - _SUBJECT, 0) :]
        if players:
            _StandIn(link, memory, self._script).play(players[0])
