"""The record that the checks read. A print is a hash of a tensor's bits; see prints.py."""

from typing import Any, NamedTuple

Ranks = tuple[int, ...]
Line = tuple[str, int]  # a source file's whole path, and a line of it

FIRST_STEPS = 8  # which are followed more closely

UNSEEN = 0  # in the place of a print
NOT_FINITE = 1  # a bit of a print

# ---- Models ----

PARAMETER, BUFFER, RATE, SCALE = "parameter", "buffer", "learning rate", "loss scale"


class Entry(NamedTuple):
    """Something of a model's that replicas have in common."""

    name: str
    kind: str
    shape: tuple[int, ...]
    site: str  # that made its module
    first: int | float  # its print or value before training
    is_constant: bool = False  # then, all its elements were the same
    has_module: bool = False
    is_norm: bool = False  # of a LayerNorm or RMSNorm, which are never sharded
    is_updated: bool = False  # by an optimizer of this rank, and not by a copy from its owner
    is_declared: bool = False  # so that no guess is wanted
    replicas: Ranks = ()
    declarer: str = ""
    gradient: int = UNSEEN  # its print at the first update, unless it is constant


class State(NamedTuple):
    """A model's entries as an update left them, and as the next step found them."""

    number: int  # of the model's updates
    step: int
    site: str
    new_entries: list[Any]  # the fields of each; they follow the earlier ones
    after: list[int | float]
    settled: list[int | float]
    optimizer_state: dict[tuple[int, str], int]  # by entry and key; at a few steps only


# ---- Steps and their data ----


class Draw(NamedTuple):
    site: str
    function: str
    shape: tuple[int, ...]
    values: int
    is_in_model: bool


class Step(NamedTuple):
    number: int
    site: str  # of its first training forward pass, or else of its update
    rows: bytes  # a print for each row of the models' inputs
    inputs: int  # of all else that tells one batch from another
    loss: int
    epoch: int  # the number of the Epoch that fed it, or 0
    has_reduced: bool  # gradients
    rate: float  # the highest
    # Of the first steps only.
    random_state: int
    has_dropout: bool
    shapes: list[tuple[int, ...]]  # of the inputs
    draws: list[Any]  # the fields of each


class Epoch(NamedTuple):
    """A pass over a DataLoader that fed training."""

    number: int
    step: int
    site: str
    data_set: int
    is_shuffled: bool
    sampler_epoch: int | None  # as set_epoch has left it
    order: list[int]  # its beginning: indices, or else prints of rows


class Evaluation(NamedTuple):
    """A whole pass that fed no training, and what was done until the next pass or training."""

    number: tuple[int, int]  # the step, and which of that step's it is
    site: str
    size: int  # of the data set
    batch: int
    indices: list[int]
    skips_batches: bool
    pools: set[str]  # "reduce", "gather", "indices", and "unseen" where values went out of sight
    totals: set[float]  # the small results of pooling
    cuts: set[int]  # how many rows were cut from the end of some tensor
    lines: set[Line]  # of the callers of each gather


# ---- Communication ----

MESSAGES, IN_MODEL, SHARDED_DATA, REPLICATED_DATA, LATER_STAGE = range(5)


class Tie(NamedTuple):
    """How some ranks work together."""

    kind: int
    ranks: Ranks


class Reduction(NamedTuple):
    """The first of a group after a backward pass."""

    number: int  # among the group's collectives
    step: int
    site: str
    loader: str
    fetched: int


class Join(NamedTuple):
    number: int
    step: int


class Flow(NamedTuple):
    """A rank gives what it knows to a call or a store's key, or takes what others have given."""

    time: int
    key: tuple[Any, ...]
    takers: int  # TAKES, or how many will take it, or 0 if that is open


TAKES = -1

# ---- Files ----

READ, WRITE, APPEND, MAKE, REMOVE = "reads", "writes", "appends to", "makes", "removes"
FOUND, MISSED, LOCK, UNLOCK = "finds", "does not find", "locks", "unlocks"


class FileUse(NamedTuple):
    time: int
    step: int
    use: str
    path: str
    site: str
    lines: list[Line]  # the nearest callers outside Python and PyTorch, from the inside out
    is_tolerant: bool  # as with exist_ok


# ---- DTensors ----


class Contradiction(NamedTuple):
    step: int
    site: str
    operator: str
    placements: str
    shape: tuple[int, ...]
    local: tuple[int, ...]
    expected: tuple[int, ...]
