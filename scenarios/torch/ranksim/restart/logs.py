"""What the probe is asked, and what it notes of each step."""

from typing import NamedTuple

# What a checkpoint must bring back, as each update finds it.
WEIGHT, STATE, SCALE, COMPANION = "weight", "optimizer state", "loss scale", "companion"
# What matters only if it changes the update, and that update.
SETTING, BATCH, RANDOM, UPDATED = "setting", "batch", "random state", "updated"


class Plan(NamedTuple):
    last: int  # the run ends after this update
    killed_before: int | None = None
    shards_until: int = 0  # the last update whose tensors are also noted as Shards
    has_other_seeds: bool = False  # for the generators that the script leaves unseeded


class Key(NamedTuple):
    kind: str
    name: str
    field: str = ""  # such as exp_avg or lr; or which of the companions


Value = int | float  # a tensor's print, or a number
Moment = dict[Key, Value]


class Shard(NamedTuple):
    """A rank's part of a tensor, in sums that can be added to other parts'. See sums.py."""

    shape: tuple[int, ...]
    values: int
    placed: int
    region: int | None  # tells a DTensor's parts apart; their `placed` is by the global indices


class Log(NamedTuple):
    moments: list[Moment]
    shards: list[dict[Key, Shard]]
    is_cut: bool  # by the plan
