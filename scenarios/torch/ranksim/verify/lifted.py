"""Rungs 0 and 1: the parallel run as written, and then in the form that is judged."""

from dataclasses import dataclass, replace

import numpy as np

from ..findings import Undecided
from ..launch.reruns import Failed, Reruns
from ..library import EXIT_INTERRUPTED
from .data import first_loss
from .logs import MOST_CALLS_IN_A_STEP, MOST_ELEMENTS, Log, Plan

_STEPS = 4
# Two computations of one value in a dtype are so close, and a mistake is seldom closer.
_CLOSENESS = {"f64": 1e-10, "f32": 1e-4, "f16": 1e-2, "bf16": 5e-2}


@dataclass
class Parallel:
    as_written: list[Log]
    logs: list[Log]
    plan: Plan
    dtype: str = "f64"
    why_not_lifted: str = ""
    refuses_large_gradients: bool = False

    @property
    def closeness(self) -> float:
        return _CLOSENESS[self.dtype]


def _scales(steps: int) -> tuple[float, ...]:
    """On the loss: any clipping is then off in the first step, and on in the last."""
    return (2**-20, *[1.0] * (steps - 2), 2**20) if steps > 1 else ()


def _check(logs: list[Log], plan: Plan) -> None:
    elements = sum(log.too_many_elements for log in logs) or sum(
        values.size for log in logs for values in log.first.parameters.values()
    )
    if elements > MOST_ELEMENTS:
        raise Undecided(
            f"the ranks hold {elements:,} parameters, and at most {MOST_ELEMENTS:,} can be repeated"
            "\nA small model has the same bugs: lower its width and depth."
        )
    idle = [rank for rank, log in enumerate(logs) if not log.steps]
    if any(log.is_endless for log in logs) and (plan.has_optimizer or idle):
        raise Undecided(
            f"the script calls its model {MOST_CALLS_IN_A_STEP:,} times without an update\n"
            "Give it less data, or less accumulation."
        )
    if idle:
        raise Undecided(
            f"rank {idle[0]} never calls a module and then updates it, though the script makes an "
            "optimizer\nSee that it reaches optimizer.step(), and that what it trains is in a "
            "module which it calls as model(x)."
        )


def _coarsest(logs: list[Log]) -> str:
    seen = set().union(*(log.dtypes for log in logs))
    return max(seen & _CLOSENESS.keys(), key=_CLOSENESS.__getitem__, default="f32")


def _computes_the_same(reruns: Reruns, run: Parallel) -> bool:
    """Bytes that are read as floats, and memory shared with NumPy, go wrong in silence."""
    lifted = first_loss(run.logs)

    def agree(logs: list[Log]) -> bool:
        mantissas = np.log2(np.abs(first_loss(logs) / lifted))  # a loss scale is a power of two
        return bool(abs(mantissas - np.rint(mantissas)) <= 10 * _CLOSENESS[_coarsest(logs)])

    if not np.isfinite(lifted) or not lifted or agree(run.as_written):
        return True
    if any(log.steps[0].drew for log in run.logs):
        return True  # each dtype draws other numbers
    values = [log.first.parameters | log.first.buffers for log in run.logs]
    native = Plan(1, run.plan.has_optimizer, is_lifted=False, values=values)
    logs = reruns.run("in its own dtype, without dropout", native)
    return not all(log.steps for log in logs) or agree(logs)


def _lift(reruns: Reruns, run: Parallel) -> str:
    """Why it cannot be done, or nothing."""
    for aliases in (False, True):  # it ran as written, so perhaps it asserts a dtype
        try:
            run.plan = replace(run.plan, aliases_float32=aliases)
            run.logs = reruns.run("in f64" + ", under float32's name" * aliases, run.plan)
            break
        except Failed as failure:
            if failure.status == EXIT_INTERRUPTED:
                raise
            if aliases:
                return f"it then fails with {failure.cause}"
    if narrow := next(filter(None, (log.narrow_operator for log in run.logs)), ""):
        return f"{narrow} stays narrow"
    if not all(log.steps for log in run.logs):
        return "it then makes no update"
    return "" if _computes_the_same(reruns, run) else "its first loss is then another"


def _has_raised(failure: Failed) -> bool:
    """Any other finding, such as drift under clipping, is what the scales are there to show."""
    return {each["kind"] for each in failure.findings if each["severity"] == "error"} == {"check"}


def _run_for_judge(reruns: Reruns, logs: list[Log], plan: Plan) -> Parallel:
    steps, scales = plan.steps, plan.scales
    run = Parallel(logs, [], plan)
    if why := _lift(reruns, run):
        run.dtype, run.why_not_lifted = _coarsest(logs), why
        if run.dtype != "f32" and any(log.masters for log in logs):
            raise Undecided(
                f"the script cannot be lifted to f64, since {why}; and its master copies cannot be "
                f"placed in {run.dtype}\nRun it in f32."
            )
        run.plan = Plan(steps, plan.has_optimizer, False, scales=scales * (run.dtype != "f16"))
        run.logs = reruns.run("in its own dtype, without dropout", run.plan)
    _check(run.logs, run.plan)
    if (fewest := min(len(log.steps) for log in run.logs)) < steps:
        raise Undecided(
            f"the script makes {steps} updates as written and {fewest} when its loss is scaled\n"
            f"Pass --max-steps {fewest}."
        )
    return run


def run_parallel(reruns: Reruns, most_steps: int | None) -> Parallel:
    plan = Plan(most_steps or _STEPS, is_lifted=False, is_noisy=True)
    logs = reruns.run("as written", plan)
    if not any(log.has_optimizer for log in logs):
        plan = replace(plan, has_optimizer=False)
        logs = reruns.run("as written, with no optimizer to wait for", plan)
    _check(logs, plan)

    steps = min(len(log.steps) for log in logs)
    casts = set().union(*(log.copying_casts for log in logs))
    scales = _scales(steps) if plan.has_optimizer else ()
    plan = Plan(steps, plan.has_optimizer, copying_casts=casts, scales=scales)
    try:
        return _run_for_judge(reruns, logs, plan)
    except (Failed, Undecided) as why:
        if not scales or (isinstance(why, Failed) and not _has_raised(why)):
            raise
    # It ran as written, so it may guard against a gradient as large as the last step's.
    run = _run_for_judge(reruns, logs, replace(plan, scales=(*scales[:-1], 1.0)))
    return replace(run, refuses_large_gradients=True)
