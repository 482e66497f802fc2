"""Notes a rank's state before each update, and kills the rank when the plan says so."""

import collections
import functools
import numbers
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ..activity import census, prints
from ..activity.clock import Clock
from ..activity.entries import STATISTICS
from ..activity.steps import tensors_in
from ..internals import frames, hooks, wrappers
from ..rank import exiting, probing, setup
from .logs import (
    BATCH,
    COMPANION,
    RANDOM,
    SCALE,
    SETTING,
    STATE,
    UPDATED,
    WEIGHT,
    Key,
    Log,
    Moment,
    Plan,
    Shard,
    Value,
)


def _value_of(thing: object) -> Value | None:
    """A checkpoint may turn a number into a tensor, or a tuple into a list."""
    if isinstance(thing, Tensor):
        is_number = not thing.ndim and (found := prints.numbers_in(thing)) and found[0] == found[0]
        return float(found[0]) if is_number else prints.print_of(thing)
    if isinstance(thing, numbers.Real):
        return float(thing) if thing == thing else None
    if isinstance(thing, list | tuple):
        return hash(tuple(_value_of(item) or 0 for item in thing))
    return None


class _Seen(NamedTuple):
    identity: int
    value: Value | None
    shard: Shard | None


def _buffers_of(module: Module) -> dict[str, Tensor]:
    """Batch norm's statistics are a rank's own, and it is usual to keep only rank 0's."""
    own = hooks.saved_buffers(module)
    return {n: own[n] for n in own if not (n.endswith(STATISTICS) and probing.rank_index())}


def _tensors_of(optimizer: Optimizer) -> list[Tensor]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _numbered(name: str, counts: collections.Counter[str]) -> str:
    counts[name] += 1
    return name if counts[name] == 1 else f"{name} {counts[name]}"


class Probe:
    def __init__(self, plan: Plan):
        self._plan, self._clock = plan, Clock()
        self._moments: dict[int, Moment] = collections.defaultdict(dict)
        self._shards: dict[int, dict[Key, Shard]] = collections.defaultdict(dict)
        self._keys: dict[Key, Key] = {}  # so that the steps share them
        self._optimizers: list[weakref.ref[Optimizer]] = []
        self._trained: set[int] = set()  # the ids of the models called since the last update
        self._inner: set[int] = set()  # the ids of the modules inside those
        self._buffers: dict[tuple[int, str], _Seen] = {}  # theirs, before a batch changed them
        self._names: dict[int, str] = {}  # of this step's tensors, by id
        self._kinds: collections.Counter[str] = collections.Counter()  # of this step's optimizers
        self._is_cut = False
        if plan.has_other_seeds:
            setup.seed_generators(torch.initial_seed())
        census.install()
        hooks.on_every_forward(self._before_forward)
        hooks.around_backward(self._backward)
        hooks.on_new_optimizer(lambda made: self._optimizers.append(weakref.ref(made)))
        hooks.on_every_update(self._before_update, self._after_update)

    @property
    def has_begun(self) -> bool:
        return bool(self._clock.updates)

    def finish(self) -> Log:
        if self._plan.killed_before:
            exiting.forgo_tidying()
        steps = range(1, min(self._clock.updates, self._plan.last) + 1)
        shards = [self._shards[step] for step in steps[: self._plan.shards_until]]
        return Log([self._moments[step] for step in steps], shards, self._is_cut)

    def _see(self, thing: object, step: int, weight: Tensor | None = None) -> _Seen:
        if isinstance(thing, Tensor) and torch.nn.parameter.is_lazy(thing):
            return _Seen(id(thing), None, None)
        shard = None
        if step <= self._plan.shards_until and isinstance(thing, Tensor):
            from . import shards  # which needs NumPy

            shard = shards.of_weight(thing) if weight is None else shards.of_state(thing, weight)
        return _Seen(id(thing), _value_of(thing), shard)

    def _note(self, key: Key, thing: object) -> None:
        seen = thing if isinstance(thing, _Seen) else _Seen(0, _value_of(thing), None)
        key = self._keys.setdefault(key, key)
        if seen.value is not None:
            self._moments[self._clock.updates][key] = seen.value
        if seen.shard:
            self._shards[self._clock.updates][key] = seen.shard

    def _saved_by(self, root: Module) -> Iterator[tuple[str, _Seen]]:
        step, left_to_each_rank = self._clock.updates, functools.cache(wrappers.left_to_each_rank)
        for prefix, module, wrapper in census.walk(root):
            is_broadcast_to = wrapper is not None and wrapper.process_group.rank() != 0
            for name, parameter in module.named_parameters(recurse=False):
                yield prefix + name, self._see(parameter, step)
            for name, buffer in _buffers_of(module).items():
                if is_broadcast_to and id(buffer) not in left_to_each_rank(wrapper):
                    continue
                seen = self._buffers.get((id(module), name)) or self._see(buffer, step)
                yield prefix + name, seen._replace(identity=id(buffer))

    # ---- Forward and backward ----

    def _note_random_states(self, step: int) -> None:
        if Key(RANDOM, "Python's") not in self._moments[step]:
            states = prints.random_states() | prints.host_random_states()
            self._moments[step] |= {Key(RANDOM, name): state for name, state in states.items()}

    def _before_forward(self, module: Module, arguments: tuple[Any, ...]) -> None:
        if id(module) in self._inner or not torch.is_grad_enabled():
            return
        self._clock.note_work()
        for inner in module.modules() if id(module) not in self._trained else ():
            self._inner.update(map(id, inner.children()))
            for name, buffer in _buffers_of(inner).items():
                self._buffers.setdefault((id(inner), name), self._see(buffer, self._clock.step))
        self._trained.add(id(module))
        self._note_random_states(self._clock.step)
        given = tensors_in((arguments, frames.keywords_of_module_call()))
        data = [prints.print_of(tensor) for tensor in given if not tensor.requires_grad]
        moment, key = self._moments[self._clock.step], Key(BATCH, "")
        moment[key] = hash((moment.get(key, 0), *data))

    def _backward(self, run: Any, _: list[Any], gradients: list[Any]) -> Any:
        self._clock.note_work()
        return run(gradients)

    # ---- Updates ----

    def _before_update(self, optimizer: Optimizer, *_: object) -> None:
        earlier = self._clock.updates
        is_counted = self._clock.begin_update(optimizer)
        if self._clock.updates > earlier:
            self._begin_step(optimizer)
        if is_counted or not frames.is_making_state(frames.stepping_frame()):
            self._note_optimizer(optimizer)  # also one inside another, as under ZeRO

    def _begin_step(self, optimizer: Optimizer) -> None:
        step = self._clock.updates
        if step > self._plan.last:
            self._is_cut = True
            probing.stop()
        self._kinds.clear()
        self._note_random_states(step)
        self._note_models(optimizer)
        for number, scaler in enumerate(census.scalers(), 1):
            self._note(Key(SCALE, f"GradScaler {number}"), wrappers.scale_of(scaler))
        if step == self._plan.killed_before:
            self._note_optimizer(optimizer)
            probing.stop()

    def _note_models(self, optimizer: Optimizer) -> None:
        """A companion is one that is not trained, such as an average of the weights."""
        self._optimizers = [ref for ref in self._optimizers if ref()]
        alive = [optimizer, *filter(None, (ref() for ref in self._optimizers))]
        updated = {id(tensor) for each in alive for tensor in _tensors_of(each)}
        counts: collections.Counter[str] = collections.Counter()
        self._names = {}
        for root in census.roots_with_ddp_first():
            own = [item for item in self._saved_by(root) if item[1].identity not in self._names]
            if not own:
                continue
            if id(root) in self._trained or any(seen.identity in updated for _, seen in own):
                model = _numbered("model", counts)
                kind, owner, which = WEIGHT, f" of {model}" * (model != "model"), ""
            else:
                kind, owner = COMPANION, f" of the {type(root).__name__}"
                which = _numbered(f"made at {census.site_of(root) or 'import'}", counts)
            for name, seen in own:
                name = self._names.setdefault(seen.identity, name + owner)
                self._note(Key(kind, name, which), seen)

    def _note_optimizer(self, optimizer: Optimizer) -> None:
        kind = _numbered(type(optimizer).__name__, self._kinds)
        for number, group in enumerate(optimizer.param_groups):
            for field, setting in group.items():
                if field != "params":
                    self._note(Key(SETTING, f"{kind}'s group {number}", str(field)), setting)
            for index, tensor in enumerate(group["params"]):
                is_master = id(tensor) not in self._names
                name = self._names.get(id(tensor), f"tensor {index} of {kind}'s group {number}")
                self._names[id(tensor)] = name
                self._note_state(name, tensor, optimizer, is_master)

    def _note_state(self, name: str, tensor: Tensor, optimizer: Optimizer, is_master: bool) -> None:
        state = optimizer.state.get(tensor)
        fields = dict(state) if isinstance(state, dict) else {}
        if is_master:
            fields["master copy"] = tensor
        for field, thing in fields.items():
            if isinstance(thing, Tensor) and thing.ndim:
                thing = self._see(thing, self._clock.updates, tensor)
            self._note(Key(STATE, name, str(field)), thing)

    def _after_update(self, optimizer: Optimizer, *_: object) -> None:
        if self._clock.end_update():
            for tensor in _tensors_of(optimizer):
                self._note(Key(UPDATED, self._names.get(id(tensor), "a tensor")), tensor)
            for since_the_last in (self._trained, self._inner, self._buffers):
                since_the_last.clear()
