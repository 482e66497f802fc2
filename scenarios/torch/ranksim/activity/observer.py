"""Takes what PyTorch's hooks and the bus's calls tell, to the parts that note it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from ..findings import unwatched
from ..internals import frames
from ..messages import Message
from ..rank.sources import call_site, callers
from .clock import Clock
from .dtensors import DTensors
from .events import FIRST_STEPS, FileUse, Join, Reduction
from .loaders import Loaders
from .log import Writer
from .states import States
from .steps import Steps
from .traffic import Traffic

if TYPE_CHECKING:
    from ..group.work import Work

_STEPS_THAT_SHOW_ROLES = 2
_MOST_CALLS_FOR_ROLES = 2000


def _guarded(method: Callable[..., None]) -> Callable[..., None]:
    """What we fail to understand is no fault of the script's, which must go on."""

    def guarded(observer: Observer, *arguments: object) -> None:
        try:
            if observer.give_up:
                method(observer, *arguments)
        except Exception as error:
            give_up, observer.give_up = observer.give_up, None
            if give_up:
                give_up(unwatched(error, call_site()))

    return guarded


class Observer:
    def __init__(self, folder: str, rank: int, give_up: Callable[[str], object]):
        self.give_up: Callable[[str], object] | None = give_up  # until it has
        self._log = Writer(folder, rank)
        self._clock = Clock()
        self.loaders = Loaders(self._log, self._clock)
        self.traffic = Traffic(self._log)
        self._states = States(self._log)
        self._steps = Steps(self._log, rank)
        self._dtensors = DTensors()
        self._is_root: dict[int, bool] = {}  # of the modules that have run, and those inside them
        self._has_parameters: dict[int, bool] = {}  # of the roots
        self._wrapped: set[int] = set()  # by DDP; an evaluation often goes round the wrapper
        self._has_optimizer = self._has_modules = False
        self._reduced: set[int] | None = None  # the groups that have, since the last backward began
        self._update_site, self._roles_from = "", 0
        self._joins, self._calls = itertools.count(), itertools.count()

    # ---- Forward and backward ----

    def _meet(self, root: Module) -> None:
        for module in root.modules():
            if id(module) not in self._is_root:
                weakref.finalize(module, self._is_root.pop, id(module), None)
            self._is_root[id(module)] = module is root
        self._has_parameters[id(root)] = any(root.named_parameters())
        weakref.finalize(root, self._has_parameters.pop, id(root), None)
        if isinstance(root, DistributedDataParallel):
            self._wrapped.update(map(id, root.children()))
        self._states.note_new_root(root)

    @_guarded
    def before_forward(self, module: Module, arguments: tuple[Any, ...]) -> None:
        if self._states.unsettled:
            self._states.settle_buffers()
        if id(module) not in self._is_root:
            self._meet(module)
        if self._is_root[id(module)] and not torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            self._before_root(module, arguments)
        elif id(module) in self._wrapped and not torch.is_grad_enabled():
            self._before_evaluation(arguments)
        if self._steps.awaits_layer:
            self._steps.note_layer(module, arguments)

    def _before_evaluation(self, arguments: tuple[Any, ...]) -> None:
        self.loaders.note_evaluation()
        self._steps.forget_draws_in(arguments)

    def _before_root(self, root: Module, arguments: tuple[Any, ...]) -> None:
        is_training = torch.is_grad_enabled() and root.training
        has_parameters = self._has_parameters[id(root)]
        if is_training:
            self._states.note_training(root, has_parameters)
        if not has_parameters:
            return
        self._has_modules = True
        if not torch.is_grad_enabled() or not (is_training or self._has_optimizer):
            self._before_evaluation(arguments)
        elif is_training:
            self._clock.note_work()
            self._reduced = None
            given = (arguments, frames.keywords_of_module_call())
            rows = self._steps.note_inputs(root, given, self._clock.step)
            self._steps.current.epoch = self.loaders.note_training(rows)

    @_guarded
    def before_backward(self, roots: list[Any]) -> None:
        self._clock.note_work()
        if not self._has_modules:
            self.traffic.note_backward_without_modules()
        self._steps.note_loss(roots)
        self._steps.awaits_layer = False
        self._reduced = set()
        if self.loaders.pooling:  # a model in evaluation mode may be trained
            self.loaders.note_training(b"")

    @_guarded
    def note_draw(self, function: str, drawn: object) -> None:
        if self._has_optimizer and self._clock.step <= FIRST_STEPS and isinstance(drawn, Tensor):
            if frames.is_scripts_draw(callers()):
                self._steps.note_draw(function, drawn)

    @_guarded
    def note_dtensor(self, tensor: Tensor, local: Tensor) -> None:
        if found := self._dtensors.contradiction(tensor, local, self._clock.updates + 1):
            self._log.write(found)

    # ---- DataLoaders ----

    @_guarded
    def begin_pass(self, iterator: object, loader: DataLoader[Any]) -> None:
        self.loaders.begin_pass(iterator, loader)

    @_guarded
    def note_indices(self, iterator: object, indices: object) -> None:
        self.loaders.note_indices(iterator, indices)

    @_guarded
    def note_fetch(self, iterator: object, is_end: bool) -> None:
        self.loaders.note_fetch(iterator, is_end)

    # ---- Updates ----

    def new_optimizer(self, _: Optimizer) -> None:
        self._has_optimizer = True
        self._roles_from, self._calls = self._clock.updates, itertools.count()  # a new phase

    @_guarded
    def before_update(self, optimizer: Optimizer, *_: object) -> None:
        if self._clock.begin_update(optimizer):
            self._has_optimizer, self._update_site = True, call_site()
            self._states.begin_update(optimizer, self._clock.updates, self._update_site)

    @_guarded
    def after_update(self, optimizer: Optimizer, *_: object) -> None:
        if self._clock.end_update():
            self._reduced = None
            self._states.end_update(optimizer)
            self._steps.end_update(optimizer, self._clock.updates, self._update_site)

    # ---- Communication and files ----

    @_guarded
    def note_call(self, work: Work, kind: str, fields: Message) -> None:
        group = work.group
        self.traffic.note_call(work, kind, fields)
        is_early = self._clock.step <= self._roles_from + _STEPS_THAT_SHOW_ROLES
        shows_roles = is_early and kind != "barrier"
        if shows_roles and self._has_optimizer and next(self._calls) < _MOST_CALLS_FOR_ROLES:
            may_be_forward = not self._has_modules and self._reduced is None
            self.traffic.note_role(work, kind, fields, may_be_forward and kind != "broadcast")
        if "reduce" in kind and self._reduced is not None and group.number not in self._reduced:
            self._reduced.add(group.number)
            self._steps.current.has_reduced = True
            if self.loaders.feeding[1]:
                reduction = (group.collectives, self._clock.step, work.site, *self.loaders.feeding)
                self._log.write(Reduction(*reduction), group.identity)

    @_guarded
    def note_delivery(self, work: Work) -> None:
        self.traffic.note_delivery(work)
        if self.loaders.pooling:
            self.loaders.pooling.note_delivery(work)

    @_guarded
    def note_store_request(self, operation: str, keys: list[str]) -> None:
        self.traffic.note_store_request(operation, keys)

    @_guarded
    def note_store_answer(self, operation: str, keys: list[str]) -> None:
        self.traffic.note_store_answer(operation, keys)

    @_guarded
    def note_join(self) -> None:
        self._reduced = None
        self._log.write(Join(next(self._joins), self._clock.updates))

    @_guarded
    def note_file(self, use: FileUse) -> None:
        self._log.write(use._replace(step=self._clock.updates))

    @_guarded
    def finish(self) -> None:
        self._states.finish()
        self._steps.finish()
        self.loaders.finish()
