"""Runs from the same files: unbroken, killed, and started again in what that one left."""

from ..findings import Undecided, finding, undecided
from ..launch.outputs import Outputs
from ..launch.reruns import Failed, Reruns
from ..launch.stand_ins import StandInWorld
from ..launch.world import Launch
from ..library import EXIT_FINDING
from ..messages import Message
from . import comparing
from .comparing import Comparison, Fault, at, fault_of, updates_in
from .logs import BATCH, COMPANION, SCALE, STATE, WEIGHT, Log, Plan

_UPDATES_AFTER_THE_KILL = 200
_UNKNOWN_WEIGHTS = (
    "the second start begins from weights that the unbroken run never had\n"
    "Save and load all of the model's state, in its own dtype."
)


class Trial:
    def __init__(self, launch: Launch, outputs: Outputs | None):
        self._launch, self._request = launch, launch.request
        self._reruns = Reruns(launch, outputs, "ranksim.restart.probe")
        options = launch.request.options
        self._kill: int = options["restart-at"]
        self._last: int = options["max-steps"] or self._kill + _UPDATES_AFTER_THE_KILL
        self._other_ranks: int | None = options.get("restart-ranks")
        if self._other_ranks == options["ranks"]:
            self._other_ranks = None
        self._note = ""

    def run(self) -> int:
        try:
            findings = self._try()
        except Failed as failure:
            if failure.status > EXIT_FINDING:
                return failure.status  # that run has said why
            findings = failure.findings
        except Undecided as why:
            findings = [undecided(why)]
        finally:
            self._reruns.undo_changes()
            self._reruns.show("")
        findings += [each for each in self._reruns.findings if each not in findings]
        verdict = {"findings": findings, "note": self._note}
        world = StandInWorld(self._launch, self._reruns.ranks, lambda _: verdict)
        world.run()
        return world.status

    def _try(self) -> list[Message]:
        shards_until = self._kill if self._other_ranks else 0
        unbroken = self._reruns.run("unbroken", Plan(self._last, None, shards_until))
        if (count := updates_in(unbroken)) < self._kill:
            raise Undecided(
                f"the script makes {count} updates with torch.optim, so it never comes to update "
                f"{self._kill}\nChoose an update after a checkpoint is saved, and before the end."
            )
        fault = self._kill_and_restart(unbroken, has_other_seeds=True)
        if fault and fault.message == _UNKNOWN_WEIGHTS:  # as a fresh start's are, if unseeded
            fault = self._kill_and_restart(unbroken, has_other_seeds=False) or fault
        return [self._worded(fault)] if fault else []

    def _kill_and_restart(self, unbroken: list[Log], has_other_seeds: bool) -> Fault | None:
        plan = Plan(self._last, self._kill)
        self._check_repeatable(unbroken, self._reruns.run("killed", plan, keeps_files=True))
        argv = [*self._request.argv, *(self._request.words_of("restart-args") or ())]
        plan = Plan(self._last, None, bool(self._other_ranks), has_other_seeds)
        try:
            restarted = self._reruns.run("started again", plan, argv, self._other_ranks)
        except Failed as failure:
            if failure.status > EXIT_FINDING:
                raise
            return Fault(f"the second start fails: {failure}", self._kill)
        return self._compare(unbroken, restarted)

    def _check_repeatable(self, unbroken: list[Log], killed: list[Log]) -> None:
        for step in range(1, self._kill + 1):
            kinds = (WEIGHT, SCALE, COMPANION, BATCH, *[STATE] * (step < self._kill))
            for each in comparing.differences(step, at(unbroken, step), at(killed, step), kinds):
                raise Undecided(
                    f"two runs from the same files differ in {comparing.subject(each.key)} at "
                    f"update {step}\nLook for a seed from the clock, or for a file that a shell "
                    "command has left."
                )

    def _compare(self, unbroken: list[Log], restarted: list[Log]) -> Fault | None:
        if not updates_in(restarted):
            return Fault(
                "the second start makes no update\nSee where its count of steps begins.", self._kill
            )
        if self._other_ranks:
            from . import resharding  # which needs NumPy

            resumed = resharding.find_resumed_step(unbroken, restarted, self._kill)
        else:
            resumed = comparing.find_resumed_step(unbroken, restarted, self._kill)
        if not resumed:
            return Fault(_UNKNOWN_WEIGHTS, self._kill)
        self._note = f"Killed before update {self._kill}, it resumed at update {resumed}"
        if self._other_ranks:
            self._note += f" in a world of {self._other_ranks}. No later update was compared."
            difference = resharding.first_difference(unbroken, restarted, resumed)
            return fault_of(difference, resumed) if difference else None
        comparison = Comparison(unbroken, restarted, resumed)
        fault = comparison.first_fault()
        agreed = (
            f", and its modules and optimizers agree bit for bit up to update {comparison.last}"
        )
        self._note += agreed * (not fault) + "."
        return fault

    def _worded(self, fault: Fault) -> Message:
        what = fault.message.partition("\n")[0]
        where = {"step": fault.step, "tensor": fault.tensor}
        if self._request.accepted.covers("restart", what):
            return finding("restart", f"{what}\nIt is accepted.", "note", **where)
        return finding("restart", fault.message, fault.severity, **where)
