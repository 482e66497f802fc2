"""Does the gradient belong to the loss that was computed? That needs no reference and no layout."""

from dataclasses import replace

import numpy as np

from ..findings import Undecided
from ..launch.reruns import Reruns
from .data import first_loss
from .layout import gradients_of, places_of_masters
from .lifted import Parallel
from .logs import digest, direction

_DISTANCE = 1e-6
_CLOSE = 1e-5  # correct code is within 3e-8, and a kink on the way can add more
_LEAVE_OUT = "Leave --gradcheck out."


def _are_close(first: float, second: float) -> bool:
    return abs(first - second) <= _CLOSE * abs(second)


def check(reruns: Reruns, run: Parallel) -> str:
    """What is wrong, or nothing. It holds the slope that the gradient claims against the one
    measured, along two directions, since one common factor may be a convention."""
    if run.why_not_lifted:
        raise Undecided(f"the gradient check needs f64\n{_LEAVE_OUT}")
    plan = replace(run.plan, is_noisy=True)
    terms = {}  # a replica counts once
    for log in reruns.run("the gradient check", plan):
        for name, gradient in gradients_of(log, log.steps[0], places_of_masters(log)).items():
            values = log.first.parameters[name]
            terms[digest(values), digest(gradient)] = (values, np.nan_to_num(gradient))

    def loss_at(seed: int, distance: float) -> float:
        moved = replace(plan, steps=1, move=(seed, distance))
        return first_loss(reruns.run("the gradient check", moved))

    def ratio(seed: int, distance: float) -> float:
        rise = loss_at(seed, distance) - loss_at(seed, -distance)
        claimed = sum(float((g * direction(values, seed)).sum()) for values, g in terms.values())
        if not rise or not np.isfinite(rise):
            raise Undecided(f"the gradient check sees no loss that the weights move\n{_LEAVE_OUT}")
        return claimed / (plan.scales or [1])[0] * 2 * distance / rise

    ratios = {seed: ratio(seed, _DISTANCE) for seed in (1, 2)}
    if _are_close(ratios[1], ratios[2]):
        return ""
    if not all(_are_close(ratios[seed], ratio(seed, _DISTANCE / 10)) for seed in ratios):
        raise Undecided(
            "the loss is not smooth at the first weights, so its gradient cannot be checked\n"
            "Try another seed."
        )
    return (
        "the gradient does not belong to the loss that was computed: along two directions it is "
        f"{ratios[1]:.6g} and {ratios[2]:.6g} times the slope\nLook for a recomputation with other "
        "random numbers, or a wrong backward. A straight-through estimator or a detached term is "
        "meant to do this: pass --accept gradcheck."
    )
