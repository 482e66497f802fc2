"""ranksim.watch: the gradients that go into an optimizer's step, and the weights that come out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..internals.frames import is_making_state, stepping_frame
from ..internals.hooks import Arguments, when_gradients_are_ready
from ..internals.tensors import WRAPPED_MODULE_NAMES
from ..rank.sources import callers
from .records import Kind, Origin

if TYPE_CHECKING:
    from ..rank.rank import Rank

_DEEPEST_WRAPPING = 4


def named_parameters(model: Module, prefix: str) -> dict[str, Tensor]:
    """Under the names that they have without wrappers, so that the reference needs none."""
    named: dict[Tensor, str] = {}

    def visit(module: Module, path: str) -> None:
        for name, parameter in module.named_parameters(recurse=False):
            named.setdefault(parameter, path + name)
        for name, child in module.named_children():
            wraps = name in WRAPPED_MODULE_NAMES or isinstance(module, DistributedDataParallel)
            visit(child, path if wraps else f"{path}{name}.")

    visit(model, prefix)
    return {name: parameter for parameter, name in named.items()}


def optimizers_in(wrapper: object, depth: int = _DEEPEST_WRAPPING) -> Iterator[Optimizer]:
    """Itself, if it is one, and those that it wraps. A wrapper's own step may run no hooks."""
    if isinstance(wrapper, Optimizer):
        yield wrapper
    fields = wrapper if isinstance(wrapper, Mapping) else getattr(wrapper, "__dict__", {})
    for value in fields.values() if depth else ():
        for item in value if isinstance(value, list | tuple) else [value]:
            if hasattr(type(item), "zero_grad") and not isinstance(item, Module):
                yield from optimizers_in(item, depth - 1)


@dataclass
class Watched:
    parameters: dict[str, Tensor] = field(default_factory=dict)
    has_masters: bool = False  # it updates copies, which the script then copies back


@dataclass
class Followed:
    """A parameter that is being updated from the leader's gradient."""

    own_gradient: Tensor
    before: Tensor
    leaders_weights: Tensor
    pushed: int


@dataclass
class Update:
    """An optimizer's step that is going on."""

    frame: FrameType
    watched: Watched
    evaluations: int = 0  # of its gradients: a closure may be called again and again
    names: dict[str, str] = field(default_factory=dict)  # for the judge, of those with a gradient
    followed: dict[str, Followed] = field(default_factory=dict)


class Watcher:
    def __init__(self, rank: Rank):
        self._rank = rank
        self._recorder = rank.recorder
        self._shows_updates = rank.welcome.shows_updates
        self._follows = rank.welcome.follows
        self._parameters: dict[str, Tensor] = {}
        self._watched: dict[Optimizer, Watched] = {}
        self._update: Update | None = None

    def watch(self, model: Module, optimizer: object, prefix: str) -> None:
        optimizers = list(optimizers_in(optimizer))
        if not isinstance(model, Module) or not optimizers:
            self._rank.reject("watch needs a torch.nn.Module and a torch.optim.Optimizer")
        named = named_parameters(model, prefix)
        for name, parameter in named.items():
            if name not in self._parameters:
                self._adopt(name, parameter)
            elif self._parameters[name] is not parameter:
                self._rank.reject(f"two watched models have a {name}; give one of them a prefix")

        # Optimizers may share a model out. One that works on master copies stands for all of it.
        for each in optimizers:
            updated = {id(p) for group in each.param_groups for p in group["params"]}
            own = {name: p for name, p in named.items() if id(p) in updated}
            watched = self._watched.setdefault(each, Watched())
            watched.parameters.update(own or named)
            watched.has_masters |= not own

    def _adopt(self, name: str, parameter: Tensor) -> None:
        self._parameters[name] = parameter
        self._recorder.rounds_to(parameter.dtype)
        if self._follows:
            self._recorder.nudge(name, parameter)
        if not self._recorder.step:
            self._recorder.add(name, parameter, Kind.PARAMETER, Origin.AUTOMATIC_PARAMETER)

    def note_on(self, tensor: Tensor) -> str:
        """Adds to a call site, since a loop may reduce gradients in any order from one line."""
        owners = (name for name, parameter in self._parameters.items() if parameter.grad is tensor)
        return next((f" ({name}.grad)" for name in owners), "")

    # ---- PyTorch's hooks ----

    def new_optimizer(self, _: Optimizer) -> None:
        self._recorder.has_optimizer = True

    def before_forward(self, module: Module, _: object) -> None:
        if module.training and torch.is_grad_enabled() and not self._is_updating():
            self._recorder.before_training_forward()
        if self._recorder.step <= 1:
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                self._recorder.rounds_to(torch.get_autocast_dtype(device))
            for parameter in module.parameters(recurse=False):
                self._recorder.rounds_to(parameter.dtype)

    def before_update(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Arguments | None:
        if self._is_updating() or is_making_state(stepping_frame()):
            return None
        self._recorder.before_update(optimizer)
        if optimizer not in self._watched:
            return None
        update = self._update = Update(stepping_frame(), self._watched[optimizer])
        return when_gradients_are_ready(args, kwargs, lambda: self._take_gradients(update))

    def after_update(self, optimizer: Optimizer, *_: object) -> None:
        update = self._update
        if update and update.frame is stepping_frame():
            self._update = None
            self._take_weights(update)
        if not self._is_updating() and not is_making_state(stepping_frame()):
            self._recorder.after_update(optimizer)
            self._rank.gpu_memory.after_update(optimizer)

    def _is_updating(self) -> bool:
        """Only the outermost step counts. One that raised has left the stack without its hook."""
        if self._update and self._update.frame not in callers():
            self._update = None
        return self._update is not None

    # ---- An update ----

    def _take_gradients(self, update: Update) -> None:
        update.evaluations += 1
        if update.evaluations > 1:
            return
        # In the order of backward, so that the first to differ is nearest to the cause.
        for name, parameter in reversed(update.watched.parameters.items()):
            if parameter.grad is None:
                continue
            gradient = parameter.grad.to_dense() if parameter.grad.is_sparse else parameter.grad
            self._recorder.add(name + ".grad", gradient, Kind.GRADIENT, Origin.AUTOMATIC_PARAMETER)
            if self._shows_updates and not update.watched.has_masters:
                update.names[name] = self._recorder.name_of_update(name)
                self._recorder.add(update.names[name], gradient, Kind.GRADIENT, Origin.AT_UPDATE)
                if self._follows and not parameter.grad.is_sparse:
                    self._take_leaders_gradient(update, name, parameter)

    def _take_leaders_gradient(self, update: Update, name: str, parameter: Tensor) -> None:
        assert parameter.grad is not None
        weights, gradient = (self._recorder.local_values(t) for t in (parameter, parameter.grad))
        if leaders := self._recorder.leaders_update(update.names[name], weights):
            update.followed[name] = Followed(
                gradient.clone(), weights.clone(), leaders.weights, leaders.pushed
            )
            gradient.copy_(leaders.gradient)

    def _take_weights(self, update: Update) -> None:
        for name, parameter in update.watched.parameters.items():
            if followed := update.followed.get(name):
                weights = self._recorder.local_values(parameter)
                self._recorder.add_followed(
                    update.names[name], weights, followed.before, followed.pushed
                )
                weights.copy_(followed.leaders_weights)
                if parameter.grad is not None:
                    self._recorder.local_values(parameter.grad).copy_(followed.own_gradient)
            elif name in update.names and update.evaluations == 1:
                self._recorder.add(update.names[name], parameter, Kind.UPDATE, Origin.AT_UPDATE)
            self._recorder.add(name, parameter, Kind.PARAMETER, Origin.AUTOMATIC_PARAMETER)
