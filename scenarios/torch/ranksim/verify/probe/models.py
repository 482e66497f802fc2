"""Finding the models among all the modules that a script has made."""

import functools
import zlib
from collections.abc import Container

import numpy as np
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from ...activity import census
from ...internals import hooks
from ...internals.tensors import WRAPPED_MODULE_NAMES, is_dtensor, local_part
from ...observe.placements import UnknownPlacement, held_indices
from ..logs import MOST_ELEMENTS, Array, Log, Plan, State, digest, direction
from .arrays import array_of, is_readable, overwrite
from .deepspeed_adapter import stored


def _only_wraps(module: Module, child: str) -> bool:
    is_alone = sum(1 for _ in module.children()) == 1
    is_wrapper = is_alone or isinstance(module, DistributedDataParallel)
    return child in WRAPPED_MODULE_NAMES or (child == "module" and is_wrapper)


class Models:
    def __init__(self, log: Log):
        self.optimizers: list[Optimizer] = []
        self.parameters: dict[str, Tensor] = {}
        self.masters: list[Tensor] = []
        self.names: dict[int, str] = {}  # of modules, by id
        self.used: set[int] = set()  # parameters that an optimizer has, or whose module has run
        self._log = log
        self._buffers: dict[str, tuple[Module, str]] = {}
        self._owners: dict[str, tuple[Module, str]] = {}  # of the parameters
        self._untrained: dict[str, tuple[Module, str]] = {}  # see buffers.py
        self._hooks: list[RemovableHandle] = []
        self._unreached: dict[int, str] = {}  # optimizers' own tensors that backward has not met
        self._called: dict[int, Module] = {}  # up to the end of the first step

    def find(self, called: Module) -> None:
        """Those without a parent that hold an optimizer's parameters."""
        roots = census.roots()
        updated = self._updated()
        models = [root for root in roots if any(id(p) in updated for p in root.parameters())]
        if not self.optimizers:
            models = roots
        elif not models:  # it has master copies; virtual stages are of one class
            kinds = [type(root) for root in roots if called in root.modules()]
            models = [root for root in roots if type(root) in kinds]

        # A layer that has been replaced may still be at hand, with the new one's parameters.
        held = [set(map(id, model.parameters())) for model in models]
        models = [m for m, own in zip(models, held, strict=True) if not any(own < o for o in held)]

        first_names: dict[int, str] = {}
        found = 0
        for model in models:
            if not all(id(p) in first_names for p in model.parameters()):  # no part of an earlier
                self._name(model, f"model{found}." if found else "", first_names)
                found += 1
        self.used.update(updated)
        self._find_untrained(roots, set(first_names))
        self._find_loose(first_names)

    def _find_loose(self, known: Container[int]) -> None:
        """A tensor of an optimizer that is in no module is a weight if backward reaches it, as with
        a learnt temperature. Otherwise it is a master copy."""
        loose = (p for key, p in self._updated().items() if key not in known and p.requires_grad)
        for number, tensor in enumerate(loose):
            name = self._unreached[id(tensor)] = f"optimizer.tensor{number}"
            self._log.aliases[name], self.parameters[name] = name, tensor
            if is_dtensor(tensor):
                self._declare(name, tensor)
            reach = functools.partial(self._reach, id(tensor))
            self._hooks.append(tensor.register_hook(reach))  # type: ignore[no-untyped-call]

    def _reach(self, key: int, _gradient: Tensor) -> None:
        self._unreached.pop(key, None)

    def _forget_unreached(self, among: Container[int]) -> None:
        for key in [key for key in self._unreached if key in among]:
            del self.parameters[self._unreached.pop(key)]

    def _find_untrained(self, roots: list[Module], known: set[int]) -> None:
        """The weights of other models, which may be averages or be updated by hand."""
        found = elements = 0
        for root in roots:
            own = [p for p in root.parameters() if id(p) not in known and is_readable(p)]
            size = sum(p.numel() for p in own)
            if own and elements + size <= MOST_ELEMENTS:
                self._name_untrained(root, f"untrained{found}.", known)
                found, elements = found + 1, elements + size

    def _name_untrained(self, root: Module, prefix: str, known: set[int]) -> None:
        for path, module, _ in census.walk(root):
            self._log.sites.setdefault((prefix + path)[:-1], census.site_of(module))
            for name, parameter in module.named_parameters(recurse=False):
                if id(parameter) not in known:
                    known.add(id(parameter))
                    self._add_untrained(prefix + path + name, module, name)

    def _add_untrained(self, name: str, module: Module, own: str) -> None:
        self._untrained[name] = (module, own)
        self._log.untrained.add(name)
        if is_dtensor(tensor := getattr(module, own)):
            self._declare(name, tensor)

    def _updated(self) -> dict[int, Tensor]:
        """The optimizers' tensors, by id."""
        groups = (group for optimizer in self.optimizers for group in optimizer.param_groups)
        return {id(p): p for group in groups for p in group["params"]}

    def note_call(self, module: Module) -> None:
        self.used.update(id(p) for p in module.parameters(recurse=False))
        self._called[id(module)] = module

    def _note_frozen(self) -> None:
        """What the forward pass depends on, and one rank is not given."""
        copied = set(map(id, [*self.parameters.values(), *self._buffer_tensors().values()]))
        for module in self._called.values():
            # A wrapper may have put something else under the name `buffers`.
            own = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
            for _, tensor in own:
                is_gathered = isinstance(tensor, Parameter) and id(module) in self.names
                if tensor.is_floating_point() and not (
                    id(tensor) in copied or is_gathered or tensor.is_meta
                ):
                    self._log.frozen.add(digest(array_of(tensor)))
        self._called.clear()

    def _name(self, module: Module, path: str, first_names: dict[int, str]) -> None:
        self.names[id(module)] = path[:-1]
        self._log.sites[path[:-1]] = census.site_of(module)
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            first = first_names.setdefault(id(parameter), path + name)
            self._log.aliases[path + name], self.parameters[first] = first, parameter
            self._owners.setdefault(first, (module, name))
            if is_dtensor(parameter):
                self._declare(path + name, parameter)
        buffers = {} if hooks.is_batch_norm(module) else hooks.saved_buffers(module)
        for name, buffer in buffers.items():
            if buffer.is_floating_point() and not buffer.is_meta:
                self._buffers[path + name] = (module, name)
            else:  # a counter, or else a constant such as a mask
                self._add_untrained(path + name, module, name)
        for name, child in module.named_children():
            self._name(child, path if _only_wraps(module, name) else f"{path}{name}.", first_names)

    def _declare(self, name: str, parameter: Tensor) -> None:
        assert is_dtensor(parameter)
        try:
            held = [array_of(indices) for indices in held_indices(parameter)]
        except UnknownPlacement:
            return
        self._log.declared[name] = (tuple(parameter.shape), held)

    def forget_unused(self) -> None:
        """A pipeline stage may keep the whole model, and run a part of it."""
        self._forget_unreached(self._unreached)
        while self._hooks:
            self._hooks.pop().remove()
        if self.masters:  # then a parent may use a weight that no optimizer has
            self.used.update(id(p) for p in self.parameters.values() if p.requires_grad)
        log = self._log
        for name in [name for name, p in self.parameters.items() if id(p) not in self.used]:
            del self.parameters[name]
            self._untrained[name] = self._owners[name]  # a model may hold its own average
            log.untrained.add(name)
            log.first.buffers[name] = log.first.parameters[name]
        self._note_frozen()
        log.aliases = {
            name: first for name, first in log.aliases.items() if first in self.parameters
        }
        log.first.parameters = {name: log.first.parameters[name] for name in self.parameters}

    def _buffer_tensors(self) -> dict[str, Tensor]:
        return {name: getattr(module, own) for name, (module, own) in self._buffers.items()}

    def _untrained_tensors(self) -> dict[str, Tensor]:
        """A wrapper may take them away between calls."""
        found = {name: getattr(*place, None) for name, place in self._untrained.items()}
        return {name: t for name, t in found.items() if isinstance(t, Tensor) and is_readable(t)}

    def state(self) -> State:
        buffers = {name: array_of(buffer) for name, buffer in self._buffer_tensors().items()}
        for name, tensor in self._untrained_tensors().items():
            values, first = array_of(tensor), self._log.first.buffers.get(name)
            is_same = first is not None and np.array_equal(values, first)
            buffers[name] = self._log.first.buffers[name] if is_same else values  # kept once
        return State({name: array_of(stored(p)) for name, p in self.parameters.items()}, buffers)

    def awaited(self, before: State, after: State) -> list[str]:
        """The weights whose update may be yet to come, from a master or from another rank."""
        if self.masters:
            return list(self.parameters)
        updated = self._updated()

        def has_come(name: str) -> bool:
            values = after.parameters[name]  # they read as NaN while they are in flight
            return not (np.isnan(values).any() or np.array_equal(values, before.parameters[name]))

        return [
            name
            for name, p in self.parameters.items()
            if p.requires_grad and id(p) not in updated and not has_come(name)
        ]

    def count_elements(self) -> int:
        weights = (p for p in self.parameters.values() if id(p) not in self._unreached)
        return sum(local_part(stored(weight)).numel() for weight in weights)

    def gradients(self, among: Container[int] | None = None) -> dict[str, Array]:
        return {
            name: array_of(p.grad)
            for name, p in self.parameters.items()
            if p.grad is not None and (among is None or id(p) in among)
        }

    def note_masters(self, updated: dict[int, Tensor], first_values: list[Array]) -> None:
        """At an update, since an optimizer may be given them only for that."""
        self._forget_unreached(updated)
        known = set(map(id, [*self.parameters.values(), *self.masters]))
        for master in (tensor for key, tensor in updated.items() if key not in known):
            for given in first_values[len(self.masters) :][:1]:
                given = given.reshape(master.shape)
                overwrite(master, np.where(np.isnan(given), array_of(master), given))
            self.masters.append(master)

    def set_first_weights(self, plan: Plan, rank: int) -> None:
        weights = {name: stored(parameter) for name, parameter in self.parameters.items()}
        for name, tensor in (weights | self._buffer_tensors() | self._untrained_tensors()).items():
            if plan.values and name in plan.values[rank]:
                overwrite(tensor, plan.values[rank][name])
        for name, tensor in weights.items():
            if plan.move:
                seed, distance = plan.move
                values = array_of(tensor)
                overwrite(tensor, values + distance * direction(values, seed))
            elif plan.made_up and name in plan.made_up[rank]:
                overwrite(tensor, _made_up(*plan.made_up[rank][name], local_part(tensor).shape))


def _made_up(seed: str, constant_along: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    drawn = [1 if dim in constant_along else size for dim, size in enumerate(shape)]
    return np.broadcast_to(
        np.random.default_rng(zlib.crc32(seed.encode())).normal(0, 0.3, drawn), shape
    )
