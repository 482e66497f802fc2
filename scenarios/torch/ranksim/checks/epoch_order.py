"""A shuffled epoch has an order of its own."""

import collections
import math
from collections.abc import Iterator

from ..activity.events import Epoch
from .record import Found, Record, at, ranks_text

_PAST_CHANCE = math.log(1e9)
_ADVICE = (
    "Every epoch then has the same batches, and each rank the same share. Call "
    "sampler.set_epoch(epoch) before each epoch, or seed the shuffle by the epoch."
)


def _first_repeat(epochs: Iterator[Epoch]) -> Epoch | None:
    latest: dict[tuple[str, int], Epoch] = {}
    surprise: dict[tuple[str, int], float] = collections.defaultdict(float)
    for epoch in epochs:
        key = (epoch.site, epoch.data_set)
        earlier, latest[key] = latest.get(key), epoch
        if not earlier or earlier.step == epoch.step:
            continue
        order = epoch.order[: len(earlier.order)]
        is_repeat = len(order) > 1 and order == earlier.order[: len(order)]
        surprise[key] = surprise[key] + math.lgamma(len(set(order)) + 1) if is_repeat else 0
        stands_still = (
            epoch.sampler_epoch is not None and epoch.sampler_epoch == earlier.sampler_epoch
        )
        is_past_chance = surprise[key] > _PAST_CHANCE and order != sorted(order)
        if is_repeat and epoch.is_shuffled + stands_still + is_past_chance >= 2:
            return epoch
    return None


def check(record: Record) -> Iterator[Found]:
    repeats = {rank: _first_repeat(epochs) for rank, epochs in record.of_ranks(Epoch).items()}
    if ranks := [rank for rank, epoch in repeats.items() if epoch]:
        epoch = next(filter(None, repeats.values()))
        what = f"the shuffled DataLoader{at(epoch.site)} repeats the order of its last epoch"
        yield Found("same-order", "warning", f"{what}, on {ranks_text(ranks)}", _ADVICE, epoch.step)
