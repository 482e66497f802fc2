"""What a rung tells its ranks to do, and what each has seen. Both cross as pickles."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
Site = tuple[str, int, int]  # a file, a line and an instruction
Samples = dict[bool, list[list[bytes]]]  # of each fetch, by whether gradients were on
Feeds = dict[str, list[list[Array]]]  # for "model" and "loss", the data of each call

MOST_ELEMENTS = 50_000_000  # of parameters; each is kept in f64, at every step of several runs
MOST_CALLS_IN_A_STEP = 2000  # of outermost modules; past it, a script is taken never to update


class MadeUp(NamedTuple):
    """Weights that every layout which splits only `dims` assembles to the same model."""

    seed: str
    dims: tuple[int, ...]


@dataclass
class Plan:
    steps: int
    has_optimizer: bool = True
    is_lifted: bool = True
    aliases_float32: bool = False  # for a script that asserts a dtype
    copying_casts: set[Site] = field(default_factory=set)
    is_noisy: bool = False  # dropout and batch statistics are left on
    scales: tuple[float, ...] = ()  # on the loss, by step

    # The first weights
    values: list[dict[str, Array]] = field(default_factory=list)  # by rank; buffers too
    masters: list[Array] = field(default_factory=list)  # NaN keeps a value
    made_up: list[dict[str, MadeUp]] = field(default_factory=list)  # by rank
    move: tuple[int, float] | None = None  # along a direction, by so much

    # What is replayed
    samples: Samples = field(default_factory=dict)
    draws: dict[Site, list[Array]] = field(default_factory=dict)
    feeds: list[Feeds] = field(default_factory=list)  # by step
    rates: list[list[float]] = field(default_factory=list)


@dataclass
class State:
    parameters: dict[str, Array] = field(default_factory=dict)
    buffers: dict[str, Array] = field(default_factory=dict)  # untrained weights too


@dataclass
class Step:
    after: State = field(default_factory=State)
    gradients: dict[str, Array] = field(default_factory=dict)
    master_gradients: dict[int, Array] = field(default_factory=dict)
    rates: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # that backward began from
    feeds: Feeds = field(default_factory=dict)
    outputs: list[tuple[str, Array]] = field(default_factory=list)  # a mark for each vector
    drew: bool = False  # random numbers that were not replayed


class Call(NamedTuple):
    module: str
    inputs: list[Array]
    output: Array


class Number(NamedTuple):
    """What a script has read from a tensor."""

    values: Array
    is_pooled: bool  # it comes of nothing but collectives of the whole world


@dataclass
class Log:
    first: State = field(default_factory=State)
    steps: list[Step] = field(default_factory=list)  # that are complete
    masters: list[Array] = field(default_factory=list)  # what only optimizers have, at the end
    awaited: list[str] = field(default_factory=list)  # weights that the last step may yet change
    aliases: dict[str, str] = field(default_factory=dict)  # from each name to the first
    untrained: set[str] = field(default_factory=set)  # buffers that count only if they change
    declared: dict[str, tuple[tuple[int, ...], list[Array]]] = field(default_factory=dict)
    sections: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of a module's output
    sites: dict[str, str] = field(default_factory=dict)  # where each module was made
    frozen: set[bytes] = field(default_factory=set)  # digests of tensors that are not copied
    samples: Samples = field(default_factory=dict)
    draws: dict[Site, list[Array]] = field(default_factory=dict)
    host_draws: dict[str, int] | None = None  # Python's and NumPy's states, if training moved them
    seeds: set[str] = field(default_factory=set)  # of the script's own generators on the host
    copying_casts: set[Site] = field(default_factory=set)
    dtypes: set[str] = field(default_factory=set)  # that modules have computed in
    narrow_operator: str = ""  # the first that the lift missed
    switched_off: set[str] = field(default_factory=set)
    begins_late: bool = False  # the first module that ran got something made from weights
    has_optimizer: bool = False
    is_endless: bool = False  # it was stopped after MOST_CALLS_IN_A_STEP
    too_many_elements: int = 0

    # Only without an optimizer
    calls: list[Call] = field(default_factory=list)
    numbers: dict[str, list[Number]] = field(default_factory=dict)  # by place; the latest last
    delivered: list[float] = field(default_factory=list)  # the norm of each collective's result


def digest(values: Array) -> bytes:
    return hashlib.blake2b(np.ascontiguousarray(values).data, digest_size=12).digest()


def family(name: str) -> str:
    """Each rank may number its layers or experts from 0."""
    return re.sub(r"\d+", "#", name)


def direction(values: Array, seed: int) -> Array:
    """A number in [-1, 1) for each element that depends only on its bits, so copies move alike."""
    offset = np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    bits = np.array(values, np.float64, ndmin=1).view(np.uint64) + offset
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((bits >> np.uint64(11)) / 2**52 - 1).reshape(values.shape)
