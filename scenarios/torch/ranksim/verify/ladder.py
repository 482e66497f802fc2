"""The ladder.

    0  as written, in parallel           the bus's findings; which casts copy
    1  in parallel, in f64, no dropout   what is judged                                lifted.py
    2  on one rank                       names and whole shapes, and so the layout     guessing.py
    3  on one rank, with rung 1's weights, data and learning rates; twice more, nudged reference.py
    4  no run                            rung 0's replicas stay equal
    5  --gradcheck, or if undecided      the gradient belongs to the loss              gradcheck.py

playback.py then plays rungs 1 and 3 to the judge, and weighing.py doubts what that finds.
"""

import collections
from dataclasses import replace

import numpy as np

from ..findings import Undecided, finding, undecided
from ..launch.outputs import Outputs
from ..launch.reruns import Failed, Reruns
from ..launch.world import Launch
from ..library import EXIT_FINDING
from ..messages import Message, printable
from . import data, gradcheck, results, weighing
from .lifted import Parallel, run_parallel
from .logs import digest
from .playback import PlayedWorld, Script, script_of
from .reference import Reference


class Ladder:
    def __init__(self, launch: Launch, outputs: Outputs | None):
        self._launch, self._request = launch, launch.request
        self._accepted = launch.request.accepted
        self._reruns = Reruns(launch, outputs, "ranksim.verify.probe.probe")
        self._findings: list[Message] = []
        self._run: Parallel | None = None
        self._reference: Reference | None = None
        self._results: results.Results | None = None

    def climb(self) -> int:
        script = None
        try:
            script = self._prepare()
        except Failed as failure:
            if failure.status > EXIT_FINDING:
                return failure.status  # that run has said why
            further = [undecided(f"a further run failed: {failure}")]
            self._findings = further if self._run else failure.findings
        except Undecided as why:
            self._findings.append(undecided(why))
        self._reruns.show("")
        has_run = all(each["kind"] != "check" for each in self._findings)
        world = PlayedWorld(self._launch, self._reruns.ranks, script, self._conclude, has_run)
        world.run()
        return world.status

    # ---- Rungs 0 to 3 ----

    def _prepare(self) -> Script:
        run = self._run = run_parallel(self._reruns, self._request.options["max-steps"])
        reference = Reference(self._reruns, run, self._request.words_of("reference-args"))
        if np.isnan(data.first_loss(run.logs)) != np.isnan(data.first_loss([reference.log])):
            raise Undecided(
                "backward begins from a loss in only one of the runs\nCall loss.backward() in both."
            )
        self._accept_factor(reference)
        self._check_order_of_weights(reference)
        singles = (
            [] if self._accept_split(reference) else [reference.log, *reference.nudged_twins()]
        )
        if singles and not run.plan.has_optimizer:
            has_stages = reference.layout.has_stages(len(run.logs))
            self._results = results.pair(
                run.logs, singles, has_stages, run.closeness, self._accepted
            )
        buffers = reference.buffers.layout
        parts = {
            key: part
            for key, part in buffers.parts.items()
            if not self._accepted.covers("drift", part.whole)
        }
        self._reference = reference
        return script_of(
            run, reference.layout, singles, replace(buffers, parts=parts), self._results
        )

    def _accepts(self, kind: str, reference: Reference) -> bool:
        return self._accepted.covers(kind, *reference.alone.aliases)

    def _accept_split(self, reference: Reference) -> bool:
        if not (self._accepts("split", reference) and weighing.depends_on_split(reference)):
            return False
        message = (
            "the outputs agree with one rank's and the loss depends on the split, as accepted; so "
            "no gradient or update was compared with one rank's"
        )
        self._findings.append(finding("split", message, "note"))
        return True

    def _accept_factor(self, reference: Reference) -> None:
        if self._accepts("factor", reference) and (factor := reference.common_factor()):
            reference.scale_loss(float(data.simple_fraction(factor, reference.closeness) or factor))
            message = (
                f"every gradient is {factor:.6g} times one rank's, as accepted; one rank's loss "
                "was scaled to match"
            )
            self._findings.append(finding("factor", message, "note"))

    def _check_order_of_weights(self, reference: Reference) -> None:
        """To copy the ranks' weights would hide shards that were cut from the wrong place."""
        declared = {
            part.whole
            for (rank, name), part in reference.layout.parts.items()
            if name in reference.parallel[rank].declared
        }
        for name, own in reference.alone.first.parameters.items():
            found = reference.log.first.parameters[name]
            if name not in declared or np.array_equal(found, own):
                continue
            is_unique = len(np.unique(own)) == own.size
            is_moved = np.isin(found, own) & (found != own)
            if is_unique and is_moved.sum() >= max(own.size // len(reference.parallel), 2):
                message = (
                    f"{name} begins with one rank's values in other places: its shards are not "
                    "where its placements say"
                )
                wrong = finding("wrong", message, tensor=name)
                self._findings.append(weighing.with_cause(reference, wrong))
                return

    # ---- The verdict ----

    def _conclude(self, judged: list[Message]) -> Message:
        certain = [each for each in judged if each["severity"] == "error"]
        try:
            if self._reference:
                self._decide(self._reference, certain)
        except Undecided as why:
            self._findings.insert(0, undecided(why))
        except Failed as failure:
            self._findings.insert(0, undecided(f"a further run failed: {failure}"))
        self._check_gradient()
        self._reruns.show("")
        as_written = [each for each in self._reruns.findings if each not in self._findings]
        findings = sorted(self._findings + as_written, key=lambda each: each["kind"] == "undecided")
        return {"findings": findings, "note": self._what_was_changed()}

    def _decide(self, reference: Reference, certain: list[Message]) -> None:
        if certain and (certain[0]["kind"] != "empty" or not self._results):
            self._findings.insert(0, weighing.weigh(reference, certain[0]))
            return
        self._check_as_written(reference)
        if reference.hides_its_updates:
            raise Undecided(
                "no update of the master copies reaches the weights, so neither it nor a gradient "
                "can be compared\nCopy them back, or let the script make another update."
            )
        if self._results and (place := self._results.doubt):
            raise Undecided(
                f"the last number that the script reads, at {place}, is not one rank's\n"
                f"If it is local to a rank, pass --accept number:{place.split()[-1]}; or else "
                "reduce it first."
            )
        has_gradients = any(step.gradients for step in reference.log.steps)
        if certain or (self._results and not any(self._results.of_ranks) and not has_gradients):
            raise Undecided(
                "the script has no optimizer, and no output, gradient or number of it can be "
                "compared\nHave it gather its result and print that, or use ranksim.record."
            )

    def _check_as_written(self, reference: Reference) -> None:
        assert self._run
        logs = self._run.as_written
        for index in range(min(len(log.steps) for log in logs)):
            copies: dict[object, dict[bytes, int]] = collections.defaultdict(dict)
            for (rank, name), part in reference.layout.parts.items():
                values = logs[rank].steps[index].after.parameters.get(name)
                if values is None or self._accepted.covers("drift", part.whole):
                    continue
                ranks = copies[part.key()]
                ranks.setdefault(digest(part.without_padding(values)), rank)
                if len(ranks) > 1:
                    message = (
                        f"replica drift: {part.whole} differs between ranks {min(ranks.values())} "
                        f"and {rank} as written, though not in f64 without dropout\n"
                        "Ranks that share a batch must share their dropout masks."
                    )
                    drift = finding("drift", message, tensor=part.whole, step=index + 1)
                    self._findings.insert(0, weighing.with_cause(reference, drift))
                    return

    def _check_gradient(self) -> None:
        kinds = {each["kind"] for each in self._findings if each["severity"] == "error"}
        is_asked = self._request.options["gradcheck"]
        if not self._run or kinds - {"undecided"} or not (is_asked or kinds):
            return
        try:
            message = gradcheck.check(self._reruns, self._run)
        except (Undecided, Failed) as why:
            self._findings += [undecided(why)] * is_asked
            return
        if message:
            # Unasked, it must not call a straight-through estimator wrong.
            is_meant = self._accepted.covers("gradcheck", message)
            severity = "note" if is_meant else "error" if is_asked else "warning"
            self._findings.append(finding("gradcheck", message, severity))

    def _what_was_changed(self) -> str:
        if not (self._run and (reference := self._reference)):
            return ""
        run, steps = self._run, reference.log.steps
        off = " or ".join(sorted(set().union(*(log.switched_off for log in run.logs))))
        weights = "the ranks' first weights, and " * bool(reference.log.aliases)
        lines = [
            f"Judged in {run.dtype}{', without ' * bool(off)}{off}. "
            f"One rank got {weights}{reference.how_fed}."
        ]
        if run.why_not_lifted and run.dtype != "f64":
            lines.append(f"It cannot be lifted to f64: {run.why_not_lifted}.")
        if run.refuses_large_gradients:
            lines.append("It skips or raises at a large gradient, so no clipping was forced on.")
        if [step.rates for step in reference.alone.steps] != [step.rates for step in steps]:
            lines.append("Its learning rates were others, and were replaced by the ranks'.")
        first, last = reference.log.first.parameters, steps[-1].after.parameters
        moved = {name for step in steps for name, values in step.gradients.items() if values.any()}
        if reference.log.masters:
            moved |= {name for name in first if not np.array_equal(first[name], last[name])}
        if moved and (idle := [name for name in first if name not in moved]):
            lines.append(
                f"{len(idle)} of {len(first)} parameters never had a gradient, as {idle[0]}."
            )
        if left_out := reference.buffers.left_out:
            lines.append(
                f"Not compared, though it changes: {left_out[0]}"
                + f", and {len(left_out) - 1} more" * (len(left_out) > 1)
                + ". It is no DTensor, and does not begin whole and equal on the ranks."
            )
        if self._results and (local := self._results.local):
            lines.append(
                f"Not compared, as they may be local to a rank: the numbers read at {local[0]}"
                + f" and {len(local) - 1} more places" * (len(local) > 1)
                + "."
            )
        return printable("\n".join(lines))
