"""Rungs 2 and 3: one rank, made to start from the parallel run's weights and to be fed its data."""

from dataclasses import replace

import numpy as np

from ..findings import Undecided
from ..launch.reruns import Failed, Reruns
from ..library import EXIT_INTERRUPTED
from . import data, guessing, layout
from .buffers import Buffers
from .guessing import Sections
from .layout import Layout
from .lifted import Parallel
from .logs import Array, Log, MadeUp, Plan, family

_USUAL_SECTIONS = [(1, 1), (1, 1, 1)]  # fused gate and up; fused Q, K and V
_NUDGES = {"f64": 2**-50, "f32": 2**-23, "f16": 2**-10, "bf16": 2**-7}
_NUDGE_SEEDS = (1, 2)


class Reference:
    def __init__(self, reruns: Reruns, run: Parallel, arguments: list[str] | None):
        self.parallel, self.closeness = run.logs, run.closeness
        self._reruns, self._run, self._arguments = reruns, run, arguments
        self.alone = self._on_one_rank(
            run.plan,
            "the script does not run on one rank: {}\n"
            "If its arguments fix the world size, give those for one rank with --reference-args.",
        )
        self.layout = guessing.guess(self.parallel, self.alone, {})  # or say early that it cannot
        plan = replace(run.plan, rates=[self._rates_for(i) for i in range(run.plan.steps)])
        self.how_fed, self.plan = data.replay_of(self.parallel, self.alone, plan, self._try)
        self.buffers = Buffers(self.parallel, self.alone, self.layout)
        self._fit_layout()

    def _on_one_rank(self, plan: Plan, failure_text: str, what: str = "") -> Log:
        try:
            log: Log = self._reruns.run_alone(f"on one rank{what}", plan, self._arguments)
        except Failed as failure:
            if failure.status == EXIT_INTERRUPTED:
                raise
            raise Undecided(failure_text.replace("{}", failure.cause)) from None
        if len(log.steps) < plan.steps:
            raise Undecided(
                f"the script makes {len(log.steps)} updates on one rank{what}, and {plan.steps} in "
                "parallel\nGive it as many with --reference-args, or lower --max-steps."
            )
        return log

    def _try(self, plan: Plan) -> Log | None:
        try:
            return self._on_one_rank(plan, "", ", with the ranks' data")
        except Undecided:
            return None

    def _rates_for(self, step: int) -> list[float]:
        """Schedules follow the length of the data, which is another on one rank. Rates on which
        the ranks disagree are left alone."""
        count = len(self.alone.steps[step].rates)
        each = [log.steps[step].rates for log in self.parallel]
        if len({rate for rates in each for rate in rates}) == 1:
            return max(each)[:1] * count
        return each[0] if len(each[0]) == count and len(set(map(tuple, each))) == 1 else []

    def _from_weights(self, placed: Layout, nudge_seed: int = 0, steps: int = 0) -> Log:
        wholes = layout.assemble(placed, [log.first.parameters for log in self.parallel])
        if gaps := [name for name, values in wholes.items() if np.isnan(values).any()]:
            raise Undecided(f"no rank seems to hold all of {gaps[0]}\nMake its shards DTensors.")
        draw = np.random.default_rng(nudge_seed)
        for values in wholes.values() if nudge_seed else ():
            values += values * draw.uniform(-1, 1, values.shape) * _NUDGES[self._run.dtype]
        flat = np.append(layout.flattened(wholes), np.nan)
        masters = [flat[places] for places in layout.places_of_masters(self.alone)]
        steps = steps or self.plan.steps
        return self._on_one_rank(
            replace(self.plan, values=[wholes | self.buffers.first], masters=masters, steps=steps),
            f"one rank cannot take {self.how_fed}: {{}}\n"
            "Have the script split one global batch, or load it through a DataLoader.",
            ", from the ranks' weights",
        )

    def nudged_twins(self) -> list[Log]:
        return [self._from_weights(self.layout, seed) for seed in _NUDGE_SEEDS]

    def _fit_layout(self) -> None:
        """Where the cuts of a fused layer were not seen, the usual ones are tried in turn."""
        best = seen = {
            f"{module}.{leaf}": sizes
            for log in self.parallel
            for module, sizes in log.sections.items()
            for leaf in ("weight", "bias")
        }
        self.layout = guessing.guess(self.parallel, self.alone, seen)
        self.log = self._from_weights(self.layout)
        self.agreement = data.agreement(self.parallel, self.log, self.closeness)
        tried = set(map(family, seen))
        while not self.has_same_forward and (kin := self._suspect(tried)):
            tried.add(kin)
            for sections in _USUAL_SECTIONS:
                trial: Sections = {**best, kin: sections, kin.replace("weight", "bias"): sections}
                placed = guessing.guess(self.parallel, self.alone, trial)
                log = self._from_weights(placed, steps=1)
                found = data.agreement(self.parallel, log, self.closeness)
                if sum(agrees for _, agrees in found) > sum(agrees for _, agrees in self.agreement):
                    best, self.layout, self.agreement, self.log = trial, placed, found, log
                    break
        if best is not seen:
            self.log = self._from_weights(self.layout)

    def _suspect(self, tried: set[str]) -> str | None:
        """A weight that is split by rows; first one near to where the outputs part."""
        last_agreeing = max((i for i, (_, same) in enumerate(self.agreement) if same), default=-1)
        split = [n for n, dims in self.layout.guessed.items() if dims == (0,)]
        weights = [n for n in split if n.endswith("weight") and family(n) not in tried]
        outputs = [name for name, _ in self.agreement]
        near = [n for n in weights if n.rpartition(".")[0] not in outputs[: max(last_agreeing, 0)]]
        return family((near or weights)[0]) if weights else None

    @property
    def outputs_agree(self) -> bool:
        return bool(self.agreement) and self.agreement[-1][1]

    @property
    def has_same_loss(self) -> bool:
        return data.have_same_loss(self.parallel, self.log, self.closeness)

    @property
    def has_same_forward(self) -> bool:
        return self.outputs_agree or self.has_same_loss  # the last output may be a shard

    @property
    def hides_its_updates(self) -> bool:
        """Its gradients are those of masters that equal no weight, and no weight has moved."""
        log, places = self.log, layout.places_of_masters(self.log)
        if not places or any(layout.gradients_of(log, step, places) for step in log.steps):
            return False
        first, last = log.first.parameters, log.steps[-1].after.parameters
        return all(np.array_equal(values, last[name]) for name, values in first.items())

    def common_factor(self) -> float | None:
        """By which every gradient of the first step is the reference's, if that is not 1."""

        def first_of(log: Log) -> dict[str, Array]:
            return layout.gradients_of(log, log.steps[0], layout.places_of_masters(log))

        found = layout.assemble(self.layout, list(map(first_of, self.parallel)))
        expected = first_of(self.log)
        ours, theirs = layout.flattened({n: found[n] for n in expected}), layout.flattened(expected)
        is_known = ~np.isnan(ours + theirs)
        ours, theirs, close = ours[is_known], theirs[is_known], self.closeness**0.8
        if not theirs.any():
            return None
        factor = float(ours @ theirs / (theirs @ theirs))
        fits = np.linalg.norm(ours - factor * theirs) <= close * np.linalg.norm(ours)
        return factor if fits and factor and abs(factor - 1) > close else None

    def scale_loss(self, factor: float) -> None:
        scales = self.plan.scales or (1.0,) * self.plan.steps
        self.plan = replace(self.plan, scales=tuple(factor * scale for scale in scales))
        self.log = self._from_weights(self.layout)

    def agrees_without_layout(self) -> bool:
        """Whether the forward passes agree on weights that are constant along each split."""
        wholes = {
            name: MadeUp(family(name), self.layout.guessed.get(name, ()))
            for name in self.alone.first.parameters
        }
        made_up = [
            {name: wholes[part.whole] for name, part in self.layout.of_rank(rank).items()}
            for rank in range(len(self.parallel))
        ]
        plan = replace(self._run.plan, steps=1, made_up=made_up)
        parallel = self._reruns.run("with weights that fit any layout", plan)
        plan = replace(self.plan, steps=1, made_up=[wholes], values=[self.buffers.first])
        single = self._on_one_rank(plan, "a further run failed: {}", ", with the same")
        found = data.agreement(parallel, single, self.closeness)
        return (bool(found) and found[-1][1]) or data.have_same_loss(
            parallel, single, self.closeness
        )
