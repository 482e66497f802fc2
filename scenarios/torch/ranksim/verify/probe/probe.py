"""Following a script's steps. One begins at a training forward pass, and ends at the next after an
update: only then have the weights been gathered from their master copies. Some are gathered later
still, layer by layer in that forward pass, so those that are awaited are read again after it."""

import functools
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from ...activity import census
from ...activity.prints import host_random_states
from ...group.buffers import DTYPES
from ...internals import hooks, lifting
from ...internals.patching import Function, replace
from ...internals.tensors import leaves_of
from ...rank import probing, setup
from ...rank.sources import call_site, is_machinery
from ..logs import MOST_CALLS_IN_A_STEP, MOST_ELEMENTS, Call, Log, Plan, State, Step
from . import noise, sources_of_data
from .arrays import array_of, tensor_like
from .models import Models
from .reads import Reads

_FREED_VALUE = "ranksim.value"  # in the metadata of an output's node
_LOSSES = (
    *("cross_entropy", "nll_loss", "mse_loss", "l1_loss", "smooth_l1_loss"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"),
)


def _is_data(thing: object) -> bool:
    return isinstance(thing, Tensor) and thing.ndim > 0 and not (thing.grad_fn or thing.is_meta)


def _first_output(result: object) -> Tensor | None:
    tensors = (leaf for leaf in leaves_of(result)[0] if isinstance(leaf, Tensor))
    return next(
        (t for t in tensors if t.ndim > 1 and t.is_floating_point() and not t.is_meta), None
    )


def _value_of_loss(loss: Tensor) -> float:
    """It may have been freed, and then multiplied by a loss scale."""
    node: Any = loss.grad_fn
    nodes = [node, *(earlier for earlier, _ in node.next_functions if earlier)] if node else []
    freed = (each.metadata[_FREED_VALUE] for each in nodes if _FREED_VALUE in each.metadata)
    return float(next(freed, array_of(loss)).sum())


def _may_see_alias(frame: FrameType) -> bool:
    """A file format must keep its types."""
    module = frame.f_globals.get("__name__", "")
    return not is_machinery(frame.f_code.co_filename) and not module.startswith("safetensors")


class Probe:
    def __init__(self, plan: Plan):
        self.has_begun = False
        self._plan, self._log = plan, Log()
        self._models = Models(self._log)
        self._draws = sources_of_data.Draws(plan, self._log, self._is_training)
        self._step: Step | None = None
        self._has_updated = self._has_gradients = self._gathers_late = False
        self._depth = 0  # of calls of modules, and of backward
        self._calls = 0  # of outermost modules, since the last update
        self._last_output: tuple[str, Tensor | None] = ("", None)
        self._host_generators: dict[str, int] = {}  # when training began
        self._install()

    def _install(self) -> None:
        plan, log = self._plan, self._log
        if plan.is_lifted:
            lifting.lift(self._note_narrow, log.switched_off.add)
        if plan.aliases_float32:
            lifting.alias_float32(_may_see_alias)
        lifting.around_casts(self._cast)
        if not plan.is_noisy:
            noise.switch_dropout_off(log.switched_off.add)
        census.install()
        hooks.around_module_calls(self._call)
        hooks.on_new_optimizer(self._models.optimizers.append)
        hooks.on_every_update(self._before_update, self._after_update)
        hooks.around_backward(self._backward)
        hooks.before_data_is_replaced(self._keep_loss)
        sources_of_data.watch_samples(plan, log)
        sources_of_data.watch_seeds(log)
        self._draws.install()
        for name in _LOSSES:
            replace(name, torch.nn.functional)(self._loss)
        for owner in (torch, Tensor):
            replace("split", owner)(self._cut)
            replace("chunk", owner)(self._cut)
        if not plan.has_optimizer:
            reads = Reads(log)
            reads.install()
            setup.on_rank(lambda rank: rank.at_delivery.append(reads.note_delivery))

    def finish(self) -> Log:
        log = self._log
        log.has_optimizer = bool(self._models.optimizers)
        if self.has_begun and (state := host_random_states()) != self._host_generators:
            log.host_draws = state
        if not self._plan.has_optimizer:
            if not self.has_begun and not log.steps:  # it has no model, and draws its inputs
                drawn = [[values] for made in log.draws.values() for values in made]
                self._step = Step(feeds={"drawn": drawn})
            self._has_updated = True
        self._end_step()
        if log.awaited and self._gathers_late:  # the script has ended before its last gather
            log.steps.pop()
            log.awaited = []
        return log

    # ---- The lift ----

    def _note_narrow(self, operator: str) -> None:
        self._log.narrow_operator = self._log.narrow_operator or f"{operator} at {call_site()}"

    def _cast(self, tensor: Tensor, result: Tensor, caller: FrameType) -> Tensor:
        """x.float() is x or a copy, by x's type. In f64 it must be what it was as written."""
        site = (caller.f_code.co_filename, caller.f_lineno, caller.f_lasti)
        are_floats = tensor.is_floating_point() and result.is_floating_point()
        if are_floats and result.dtype != tensor.dtype:
            self._log.copying_casts.add(site)
        return tensor.clone() if result is tensor and site in self._plan.copying_casts else result

    # ---- Steps ----

    def _is_training(self) -> bool:
        return bool(self._models.optimizers) or not self._plan.has_optimizer

    def _end_step(self) -> None:
        if not (self._step and self._has_updated):
            return
        if not self._log.steps:
            self._models.forget_unused()
        self._step.after = self._models.state()
        if self._plan.has_optimizer:
            self._log.awaited = self._models.awaited(self._latest_state(), self._step.after)
        else:
            self._step.gradients = self._models.gradients()
        self._log.masters = [array_of(master) for master in self._models.masters]
        self._log.steps.append(self._step)
        self._step, self._has_updated, self._calls = None, False, 0

    def _latest_state(self) -> State:
        return self._log.steps[-1].after if self._log.steps else self._log.first

    def _was_updated_by_hand(self) -> bool:
        before, now = self._latest_state().parameters, self._models.state().parameters
        return any(not np.array_equal(values, before[name]) for name, values in now.items())

    def _begin_step(self, module: Module) -> None:
        if not self._plan.has_optimizer and self._has_gradients:
            self._has_updated, self._has_gradients = self._was_updated_by_hand(), False
        self._end_step()
        if len(self._log.steps) == self._plan.steps:
            if self._models.masters or self._gathers_late:
                return  # it goes on, unseen, until all weights have been gathered
            probing.stop()
        if not self.has_begun:
            self.has_begun, self._host_generators = True, host_random_states()
            self._models.find(module)
            if (elements := self._models.count_elements()) > MOST_ELEMENTS:
                self._log.too_many_elements = elements
                probing.stop()
            self._models.set_first_weights(self._plan, probing.rank_index())
            self._log.first = self._models.state()
        self._step = self._step or Step()

    def _before_update(self, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        """A closure may begin the step, and be called again and again."""
        once = functools.cache(lambda: self._note_update(optimizer))
        return hooks.when_gradients_are_ready(args, kwargs, once)

    def _after_update(self, *_: object) -> None:
        self._has_updated |= bool(self._step and self._step.rates)

    def _read_awaited(self) -> None:
        noted, now = self._latest_state().parameters, self._models.state().parameters
        for name in self._log.awaited:
            self._gathers_late |= not np.array_equal(noted[name], now[name], equal_nan=True)
            noted[name] = now[name]
        self._log.awaited = []

    def _note_update(self, optimizer: Optimizer) -> None:
        if self._log.awaited:
            self._read_awaited()
        if len(self._log.steps) == self._plan.steps:
            probing.stop()
        if not (step := self._step):
            return
        given = self._plan.rates[len(self._log.steps)] if self._plan.rates else []
        for group in optimizer.param_groups:
            if len(step.rates) < len(given):
                group["lr"] = given[len(step.rates)]
            step.rates.append(float(group.get("lr", 0)))
        own = {id(p): p for group in optimizer.param_groups for p in group["params"]}
        self._models.note_masters(own, self._plan.masters)
        step.gradients = self._models.gradients(own) | step.gradients
        for index, master in enumerate(self._models.masters):
            if id(master) in own and master.grad is not None:
                step.master_gradients.setdefault(index, array_of(master.grad))

    # ---- Forward and backward ----

    def _feed(self, place: str, args: Any, kwargs: Any) -> Any:
        """Notes the data that enter there, having put any replayed ones in their stead."""
        assert self._step
        leaves, rebuild = leaves_of((args, kwargs))
        at = [i for i, leaf in enumerate(leaves) if _is_data(leaf)]
        if self._plan.has_optimizer:  # a stage's input comes from the stage before
            at = [i for i in at if not leaves[i].requires_grad]
        if not at:
            return args, kwargs
        calls = self._step.feeds.setdefault(place, [])
        if self._plan.feeds:
            given = self._plan.feeds[len(self._log.steps)][place][len(calls)]
            for i, values in zip(at, given, strict=True):
                leaves[i] = tensor_like(leaves[i], values).requires_grad_(leaves[i].requires_grad)
        calls.append([array_of(leaves[i]) for i in at])
        return rebuild(leaves) if self._plan.feeds else (args, kwargs)

    def _enter_model(self, module: Module) -> bool:
        """Whether this outermost call is part of a step."""
        counts = torch.is_grad_enabled() or not self._plan.has_optimizer
        self._calls += counts or not self._models.optimizers
        if self._calls > MOST_CALLS_IN_A_STEP:
            self._log.is_endless = True
            probing.stop()
        trains = (p.requires_grad or not self._plan.has_optimizer for p in module.parameters())
        if counts and self._is_training() and any(trains):
            self._begin_step(module)
        return counts and self._step is not None

    def _call(self, original: Function, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if hooks.is_loss(module):
            return original(module, *args, **kwargs)
        if not self.has_begun:
            given = (leaf for leaf in leaves_of((args, kwargs))[0] if isinstance(leaf, Tensor))
            self._log.begins_late = any(tensor.grad_fn for tensor in given)
        step = self._step if not self._depth and self._enter_model(module) else None
        if step:
            args, kwargs = self._feed("model", args, kwargs)
            self._draws.have_others_been_made()
        if not self._log.steps:
            self._models.note_call(module)
        self._depth += 1
        try:
            with noise.of_module(module, self._plan.is_noisy, self._log.switched_off.add):
                result = original(module, *args, **kwargs)
        finally:
            self._depth -= 1
        if step:
            step.drew |= self._draws.have_others_been_made()
        name, output = self._models.names.get(id(module)), _first_output(result)
        if name is not None and output is not None:
            self._mark_output(name, output)
            if step and not self._plan.has_optimizer:
                leaves = leaves_of((args, kwargs))[0]
                inputs = [array_of(leaf) for leaf in leaves if _is_data(leaf)]
                self._log.calls.append(Call(name, inputs, array_of(output)))
        return result

    def _mark_output(self, name: str, output: Tensor) -> None:
        if self._step and not self._log.steps:
            self._log.dtypes.add(DTYPES.get(output.dtype, ""))
            if output.requires_grad or not self._plan.has_optimizer:
                self._step.outputs.append((name, np.square(array_of(output)).sum(-1).ravel()))
                self._last_output = (name, output)

    def _cut(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        """How a module's output is cut shows the sections of a fused QKV or SwiGLU."""
        parts = original(*args, **kwargs)
        name, output = self._last_output
        if (
            args
            and args[0] is output
            and output is not None
            and parts[0].shape[-1] != output.shape[-1]
        ):
            self._log.sections[name] = tuple(part.shape[-1] for part in parts)
        return parts

    def _loss(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._step and not self._depth and torch.is_grad_enabled():
            args, kwargs = self._feed("loss", args, kwargs)
        self._depth += 1
        try:
            return original(*args, **kwargs)
        finally:
            self._depth -= 1

    def _keep_loss(self, tensor: Tensor) -> None:
        """A pipeline may free an output before its backward, by giving it other data."""
        node: Any = tensor.grad_fn
        if node and tensor.numel() == 1:
            node.metadata.setdefault(_FREED_VALUE, array_of(tensor))

    def _backward(self, run: Function, roots: list[Any], gradients: list[Tensor]) -> Any:
        """A root is a loss if it is one number, and its gradient is 1."""
        for i, root in enumerate(roots if self._step and not self._depth else ()):
            if isinstance(root, Tensor) and root.numel() == 1 and gradients[i].numel() == 1:
                if array_of(gradients[i]).sum() == 1 and self._step:
                    self._step.losses.append(_value_of_loss(root))
                    scales = self._plan.scales
                    gradients[i] = gradients[i] * (scales[len(self._log.steps)] if scales else 1)
        self._has_gradients = True
        self._depth += 1  # what is recomputed is no new input
        try:
            return run(gradients)
        finally:
            self._depth -= 1
