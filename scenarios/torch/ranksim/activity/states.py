"""Noting the models' state around each update.

A weight is seen twice: as its update left it, and as the next update finds it, by when ZeRO has
gathered it and local SGD has averaged it. A buffer's second look comes at the next module call,
before DDP can overwrite it with rank 0's.
"""

import collections
import weakref

from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ..internals import wrappers
from . import census, entries
from .entries import Held
from .events import BUFFER, RATE, REPLICATED_DATA, SCALE, UNSEEN, Entry, State, Tie
from .log import MOST_STREAMS, Writer
from .prints import numbers_in, print_of

_MOST_OPTIMIZERS = 8  # of a model; with one for each parameter, it is seen once a step
_FIRST_UPDATES = 4


def rate_of(group: dict[str, object]) -> float:
    rate = group.get("lr")
    if isinstance(rate, Tensor):
        return next(iter(numbers_in(rate)), 0.0)
    return float(rate) if isinstance(rate, int | float) else 0.0


class Model:
    def __init__(self, name: str, held: list[Held], log: Writer):
        self.optimizers = 0
        self._name, self._held, self._log = name, held, log
        self._entries = [each.entry for each in held]
        self._buffers = [i for i, entry in enumerate(self._entries) if entry.kind == BUFFER]
        self._numbers: dict[str, float] = {}  # the entries after those that are held
        self._written = self._count = self._step = 0
        self._site = ""
        self._after: list[int | float] = []
        self._settled_buffers: dict[int, int] = {}
        self._optimizer_state: dict[tuple[int, str], int] = {}

    def positions(self) -> dict[int, int]:
        """Of its tensors, by their ids."""
        return {id(held.fetch()): i for i, held in enumerate(self._held)}

    def _is_thorough(self) -> bool:
        return self._count <= _FIRST_UPDATES or self._count.bit_count() == 1

    def _prints(self) -> list[int | float]:
        is_thorough = self._is_thorough()
        prints: list[int | float] = [
            print_of(fetch()) if is_thorough or not is_frozen else UNSEEN
            for _, fetch, is_frozen, _ in self._held
        ]
        return [*prints, *self._numbers.values()]

    def begin_update(self, step: int, site: str) -> None:
        if step != self._step:
            self.write()
            self._count, self._step, self._site = self._count + 1, step, site

    def note_number(self, kind: str, position: int, value: float) -> None:
        """One that goes with the tensor at that position."""
        held = self._held[position]
        name = f"the {kind} of {held.entry.name}"
        if name not in self._numbers:
            declared = {"replicas": held.peers, "declarer": held.entry.declarer}
            self._entries.append(Entry(name, kind, (), "", value, True, **declared))  # type: ignore[arg-type]
        self._numbers[name] = value

    def end_update(self, optimizer: Optimizer) -> None:
        if self.optimizers > _MOST_OPTIMIZERS:
            return
        self._after, self._settled_buffers = self._prints(), {}
        for position, held in enumerate(self._held if self._is_thorough() else ()):
            tensor = held.fetch()
            state = optimizer.state.get(tensor) if tensor is not None else None
            for key, value in state.items() if isinstance(state, dict) else ():
                if isinstance(value, Tensor):
                    self._optimizer_state[position, str(key)] = print_of(value)

    def settle_buffers(self) -> None:
        self._settled_buffers = {i: print_of(self._held[i].fetch()) for i in self._buffers}

    def write(self) -> None:
        if not self._count:
            return
        settled = self._prints()
        for position, found in self._settled_buffers.items():
            settled[position] = found
        new = [tuple(entry) for entry in self._entries[self._written :]]
        state = State(
            self._count, self._step, self._site, new, self._after, settled, self._optimizer_state
        )
        self._log.write(state, self._name)
        self._written, self._after, self._optimizer_state = len(self._entries), [], {}


class Updated:
    """What an optimizer's step changes."""

    def __init__(self) -> None:
        self.models: list[Model] = []
        self.firsts: list[tuple[int, Model, int]] = []  # each group's first tensor in each model
        self.has_masters = False


class States:
    def __init__(self, log: Writer):
        self.unsettled: list[Model] = []
        self._log = log
        self._models: list[Model] = []
        self._of_roots: dict[int, tuple[weakref.ref[Module], Model]] = {}
        self._of_optimizers: dict[int, tuple[weakref.ref[Optimizer], Updated]] = {}
        self._names: collections.Counter[str] = collections.Counter()
        self._starts: dict[int, dict[str, Entry]] = {}
        # In training, since the last update; each with whether it has parameters.
        self._called: dict[int, tuple[weakref.ref[Module], bool]] = {}
        self._updating: list[Model] = []

    def note_new_root(self, root: Module) -> None:
        for module in root.modules():
            if buffers := entries.shared_buffers(module):
                start = {n: entries.described(n, BUFFER, b) for n, b in buffers.items()}
                if self._starts.setdefault(id(module), start) is start:
                    weakref.finalize(module, self._starts.pop, id(module), None)

    def note_training(self, root: Module, has_parameters: bool) -> None:
        if len(self._called) < MOST_STREAMS:
            self._called[id(root)] = (weakref.ref(root), has_parameters)

    def settle_buffers(self) -> None:
        while self.unsettled:
            self.unsettled.pop().settle_buffers()

    # ---- Finding the models ----

    def _add(self, kind: str, held: list[Held]) -> Model:
        self._names[kind] += 1
        self._models.append(Model(f"{kind} {self._names[kind]}", held, self._log))
        for ranks in {each.entry.replicas for each in held if each.entry.declarer == "DDP"}:
            self._log.write(Tie(REPLICATED_DATA, ranks))
        return self._models[-1]

    def _known_roots(self) -> dict[int, Module]:
        alive = {key: ref() for key, (ref, _) in self._of_roots.items()}
        return {key: root for key, root in alive.items() if root is not None}

    def _model_of(self, root: Module, updated: set[int]) -> Model:
        if (known := self._of_roots.get(id(root))) and known[0]() is root:
            return known[1]
        taken = {
            id(part)
            for other in self._known_roots().values()
            for part in (*other.modules(), *other.parameters())
        }
        held = list(entries.of_model(root, updated, taken, self._starts))
        model = self._add(type(root).__name__, held)
        self._of_roots[id(root)] = (weakref.ref(root), model)
        return model

    def _discover(self, optimizer: Optimizer) -> Updated:
        found = Updated()
        own = {id(p) for group in optimizer.param_groups for p in group["params"]}
        left = set(own)
        for root in [*self._known_roots().values(), *census.roots_with_ddp_first()]:
            if held := left & {id(p) for p in root.parameters()}:
                found.models.append(self._model_of(root, own))
                left -= held
        found.has_masters = left == own
        if left:
            held_apart = list(entries.of_optimizer(optimizer, own - left))
            found.models.append(self._add(type(optimizer).__name__, held_apart))
        for model in found.models:
            model.optimizers += 1
            positions = model.positions()
            for number, group in enumerate(optimizer.param_groups):
                places = [positions[id(p)] for p in group["params"] if id(p) in positions]
                found.firsts += [(number, model, place) for place in places[:1]]
        return found

    def _others_that_change(self, has_masters: bool) -> list[Model]:
        """Those that master copies stand for, and those that have only buffers."""
        called = [(ref(), has_parameters) for ref, has_parameters in self._called.values()]
        self._called.clear()
        return [
            self._model_of(root, set())
            for root, has_parameters in called
            if root is not None and (has_masters if has_parameters else any(root.named_buffers()))
        ]

    # ---- Updates ----

    def begin_update(self, optimizer: Optimizer, step: int, site: str) -> None:
        known = self._of_optimizers.get(id(optimizer))
        if not known or known[0]() is not optimizer:
            is_full = len(self._models) >= MOST_STREAMS
            known = (weakref.ref(optimizer), Updated() if is_full else self._discover(optimizer))
            self._of_optimizers[id(optimizer)] = known
        updated, groups = known[1], optimizer.param_groups
        self._updating = updated.models
        if len(self._models) < MOST_STREAMS:
            self._updating = updated.models + self._others_that_change(updated.has_masters)
        for model in self._updating:
            model.begin_update(step, site)
        scales = [numbers_in(wrappers.scale_of(scaler)) for scaler in census.scalers()]
        for number, model, position in updated.firsts:
            if number < len(groups):
                model.note_number(RATE, position, rate_of(groups[number]))
            if len(scales) == 1 and scales[0] and not number:
                model.note_number(SCALE, position, scales[0][0])

    def end_update(self, optimizer: Optimizer) -> None:
        for model in self._updating:
            model.end_update(optimizer)
        self.unsettled = list({*self.unsettled, *self._updating})

    def finish(self) -> None:
        for model in self._models:
            model.write()
        self._models.clear()
