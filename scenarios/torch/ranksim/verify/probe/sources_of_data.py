"""Noting, and replaying, the samples and the random draws that a script's data come from."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...activity.prints import random_states
from ...internals import hooks
from ...internals.modes import unseen
from ...internals.patching import Function, replace
from ...internals.tensors import leaves_of
from ...rank.sources import OWN_FOLDER, callers, is_machinery
from ..logs import Log, Plan, Site
from .arrays import array_of, overwrite, tensor_like

_DRAWS = (
    *("rand", "randn", "randint", "rand_like", "randn_like", "randint_like"),
    *("normal", "bernoulli", "multinomial"),
)
_DRAWS_OF_A_TENSOR = (
    "normal_",
    "uniform_",
    "bernoulli_",
    "exponential_",
    "bernoulli",
    "multinomial",
)
_DRAW_FOR_OTHERS = ("torch.distributions", "torch.nn.functional")


def _packed(sample: object) -> bytes:
    """A row of a data set would take the whole set with it."""
    leaves, rebuild = leaves_of(sample)
    with unseen():
        return pickle.dumps(
            rebuild([_Row(x) if isinstance(x, torch.Tensor) else x for x in leaves])
        )


def _unpacked_row(values: Any, dtype: torch.dtype, device: str) -> torch.Tensor:
    with unseen():
        return torch.from_numpy(values).to(device, dtype)


class _Row:
    """It pickles as a tensor, with the same bytes for the same values."""

    def __init__(self, tensor: torch.Tensor):
        self._described = (array_of(tensor), tensor.dtype, tensor.device.type)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked_row, self._described


def watch_samples(plan: Plan, log: Log) -> None:
    def fetched(samples: Any) -> Any:
        if not isinstance(samples, list):
            return samples
        trains = torch.is_grad_enabled()  # an evaluation may run on some ranks only
        made, given = log.samples.get(trains, []), plan.samples.get(trains, [])
        if len(made) < len(given):
            samples = [pickle.loads(sample) for sample in given[len(made)]]
        try:
            packed = [_packed(sample) for sample in samples]
            log.samples.setdefault(trains, []).append(packed)
        except (pickle.PicklingError, AttributeError, TypeError):
            pass  # they are then replayed where they enter the model
        return samples

    hooks.before_collating(fetched)


def watch_seeds(log: Log) -> None:
    """Of the generators that a script makes for itself, whose draws are not seen."""

    def seeded(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        log.seeds.update(repr(seed) for seed in given if not isinstance(seed, random.Random))
        return original(*args, **kwargs)

    replace("default_rng", np.random)(seeded)
    replace("seed", random.Random)(seeded)


def _site_of_draw() -> Site | None:
    """None for PyTorch's own draws, for first weights, and for what is replayed as samples."""
    frames = [frame for frame in callers() if not frame.f_code.co_filename.startswith(OWN_FOLDER)]
    drawing = (
        f for f in frames if not f.f_globals.get("__name__", "").startswith(_DRAW_FOR_OTHERS)
    )
    code = (caller := next(drawing)).f_code
    is_sample = any(
        frame.f_code.co_name == "fetch"
        for frame in frames
        if is_machinery(frame.f_code.co_filename)
    )
    if is_machinery(code.co_filename) or code.co_name == "__init__" or is_sample:
        return None
    return code.co_filename, caller.f_lineno, caller.f_lasti


class Draws:
    """Before training begins, draws are first weights or the data set."""

    def __init__(self, plan: Plan, log: Log, is_training: Callable[[], bool]):
        self._plan, self._log, self._is_training = plan, log, is_training
        self._states: dict[str, int] = {}
        self._has_missed = False

    def install(self) -> None:
        for name in _DRAWS:
            replace(name, torch)(self._draw)
        for name in _DRAWS_OF_A_TENSOR:
            replace(name, torch.Tensor)(self._draw)

    def have_others_been_made(self) -> bool:
        """Draws that cannot be replayed, since this was last asked."""
        before, self._states = self._states, random_states()
        has_missed, self._has_missed = self._has_missed, False
        return has_missed or before != self._states

    def _draw(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_training() or not (site := _site_of_draw()):
            return original(*args, **kwargs)
        has_missed = self.have_others_been_made()
        result = original(*args, **kwargs)
        if not result.ndim or result.is_meta or result.grad_fn:
            self._has_missed = has_missed
            return result
        self._states, self._has_missed = random_states(), has_missed
        made, given = self._log.draws.setdefault(site, []), self._plan.draws.get(site, [])
        if len(made) < len(given) and given[len(made)].shape == result.shape:
            overwrite(result, given[len(made)])
        elif len(made) < len(given):
            result = tensor_like(result, given[len(made)]).requires_grad_(result.requires_grad)
        made.append(array_of(result))
        return result
