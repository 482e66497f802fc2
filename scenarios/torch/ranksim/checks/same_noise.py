"""Replicas that have different inputs add different noise to them."""

import collections
import itertools
import math
from collections.abc import Iterator

from ..activity.events import FIRST_STEPS, Draw, Step
from .record import Found, Record, at, ranks_text
from .roles import alike

_INTEGERS_PAST_CHANCE = 8
_FIX = "Once the model is made, seed each replica differently: torch.manual_seed(seed + rank)."


def _is_for_each_sample(draw: Draw, step: Step) -> bool:
    """A draw for all ranks' samples, which is then sliced, has another shape."""
    rows = min((shape[0] for shape in step.shapes if shape), default=0)
    if not draw.shape or draw.shape[0] != rows or math.prod(draw.shape) == 1:
        return False
    return draw.is_in_model or draw.shape in step.shapes or math.prod(draw.shape) == rows


def _is_mask(draw: Draw) -> bool:
    return draw.is_in_model and not draw.function.startswith(("randn", "normal"))


def _shared_draws(steps: dict[int, Step]) -> Iterator[tuple[Draw, tuple[int, ...]]]:
    drawers = collections.defaultdict(set)
    for rank, step in steps.items():
        for draw in map(Draw._make, step.draws):
            if _is_for_each_sample(draw, step):
                drawers[draw].add(rank)
    for draw, ranks in drawers.items():
        if len({steps[rank].rows for rank in ranks}) > 1:
            yield draw, tuple(sorted(ranks))


def _check_replicas(all_steps: list[dict[int, Step]]) -> Iterator[Found]:
    seen: dict[tuple[str, str, tuple[int, ...]], dict[int, Draw]] = collections.defaultdict(dict)
    for steps in all_steps:
        for draw, ranks in _shared_draws(steps):
            seen[draw.site, draw.function, ranks][steps[ranks[0]].number] = draw
    for (site, function, ranks), draws in seen.items():
        step, draw = next(iter(draws.items()))
        count = len(draws) * math.prod(draw.shape)
        is_chance = function.startswith("randint") and count < _INTEGERS_PAST_CHANCE
        if is_chance or len(draws) < max(min(len(all_steps), 2), len(all_steps) - 1):
            continue
        what = f"{ranks_text(ranks)} draw the same random numbers with {function}{at(site)}"
        what += ", for different inputs"
        if _is_mask(draw):
            yield Found(
                "same-noise", "note", what, f"Equal masks are common and mild. {_FIX}", step
            )
        else:
            advice = f"The batch then has fewer distinct draws than samples. {_FIX}"
            yield Found("same-noise", "warning", what, advice, step)

    first = {rank: step for rank, step in all_steps[0].items() if step.has_dropout}
    for same in alike(first, lambda rank: first[rank].random_state):
        if len({first[rank].rows for rank in same}) > 1:
            own = first[same[0]]
            what = f"{ranks_text(same)} share their dropout masks{at(own.site)}"
            yield Found("same-noise", "note", what, f"That is common and mild. {_FIX}", own.number)


def check(record: Record) -> Iterator[Found]:
    first_steps = list(itertools.islice(record.steps(), FIRST_STEPS))
    for ranks in record.roles.data_parallel:
        own = [
            {r: steps[r] for r in ranks if r in steps and steps[r].rows} for steps in first_steps
        ]
        if own := [steps for steps in own if len(steps) > 1]:
            yield from _check_replicas(own)
