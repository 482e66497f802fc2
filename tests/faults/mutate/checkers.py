"""The three checkers. Each stops at its first catch, and says what it was."""

import re
import sqlite3
import time
from contextlib import closing
from typing import NamedTuple

from scratch import Scratch

# The suites that test ops/, directly or through a scenario.
SUITES = ["parallel", "ops", "oracle", "builtin"]

_DATA = "data-parallel --shape 2x2x4x4 --channels 3x2 --kernel 2 --steps 5 "
_MODEL = "--layers 2 --hidden 16 --heads 2 --vocab 32 --seq 8 "
_GPT = "gpt --steps 3 --batch 8 " + _MODEL
_LLAMA = "llama --steps 2 --batch 2 --layers 1 --hidden 16 --heads 4 --ffn 6 --vocab 12 --seq 8 "
_ZERO = "--distributed-optimizer --overlap-grad-reduce --overlap-param-gather --bucket-size 500 "
_LINEAR = "linear --ranks 3 --steps 2 --seq 6 --batch 2 --in 12 --out 9 --bias "

# What verify is given for every bug: each technique once or twice, the cheapest first.
CONFIGURATIONS = [
    "view --ranks 3 --shape 7x4x5 --to 7x20 --reshard --steps 2 --partial-every 2",
    "view --ranks 2 --shape 4x6 --shard-dim 1 --to 24 --rule dtensor",
    _LINEAR + "--style column --gather-output",
    _LINEAR + "--style column --sequence-parallel --fused",
    _LINEAR + "--style row",
    _LINEAR + "--style row --sequence-parallel --fused",
    _LINEAR + "--style row --fp8 hybrid",
    "model-wrapper --wrapper ddp",
    _DATA + "--ranks 3 --bucket-bytes 64 --find-unused --unused-every 2 --momentum 0.9",
    _DATA + "--ranks 2 --wrapper separate --accumulate 2 --amp f16 --loss-scale 1024",
    _DATA + "--ranks 3 --wrapper fsdp --accumulate 2 --clip 0.1",
    _DATA + "--ranks 4 --wrapper fsdp --sharding hybrid --optimizer adamw --weight-decay 0.1",
    "conv3d --ranks 3 --shape 1x2x12x5x5 --channels 2x2 --steps 2 --async",
    _GPT + _ZERO + "--ranks 8 --tp 2 --pp 2 --tie-embeddings --weight-decay 0.1 --clip 0.1",
    _GPT + "--ranks 2 --tp 2 --sequence-parallel --micro-batch 8 --dtype bf16",
    _LLAMA + "--ranks 4 --cp 2 --experts 4 --ep 2 --clip 0.1 --recompute",
    _LLAMA + "--ranks 4 --cp 4 --cp-style ulysses --kv-heads 2",
    "optimizer --ranks 2 --dtype bf16 --steps 20 --lr 1e-5 --preset-moments " + _MODEL,
    # A real vocabulary has more words than f16 can count.
    "gpt --steps 1 --batch 1 --seq 2 --layers 1 --hidden 2 --heads 2 --vocab 100000 --ranks 2"
    " --tp 2 --dtype f16",
]

_LAST_FINDING = "SELECT finding FROM runs ORDER BY id DESC LIMIT 1"
_VALUES = """
    SELECT under_test, run, variant, step, tensor, hash
    FROM tensors JOIN variants USING (run, variant)
    UNION SELECT under_test, run, variant, step, name, value
    FROM scalars JOIN variants USING (run, variant)"""


class Verdict(NamedTuple):
    catch: str | None = None
    obstacle: str | None = None  # a run that gave no answer
    # If every run passed: what their digests are made of, by side.
    reference: frozenset[object] = frozenset()
    parallel: frozenset[object] = frozenset()


class Checkers:
    """The first use of each command must be without a bug, since it sets the time allowed."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._database = scratch.build / "mutate.db"
        self._allowed: dict[str, float] = {}

    def _run(self, target: str, *arguments: str) -> int | None:
        command, started = " ".join([target, *arguments]), time.monotonic()
        status = self._scratch.run(target, list(arguments), self._allowed.get(command))
        self._allowed.setdefault(command, 60 + 10 * (time.monotonic() - started))
        return status

    def _ranksim(self, arguments: str) -> int | None:
        return self._run("ranksim", *arguments.split(), "--db", self._database.name)

    def _start_afresh(self) -> None:
        self._scratch.compile("ranksim")
        for path in self._database.parent.glob(self._database.name + "*"):
            path.unlink()

    def _query(self, text: str) -> list[tuple[object, ...]]:
        with closing(sqlite3.connect(self._database)) as database:
            return database.execute(text).fetchall()

    def tests(self, likeliest: str) -> str | None:
        self._scratch.compile("ranksim")
        for suite in sorted(SUITES, key=lambda name: name != likeliest):
            target = f"tests/test-{suite}"
            self._scratch.compile(target)
            status = self._run(target, "--fail-fast", "--jobs=1", "--color=never")
            if status != 0:
                output = self._scratch.log.read_text(errors="replace")
                failed = re.search(r"\[FAIL\] (\w+)::", output)
                return failed[1] if failed else _ending(status)
        return None

    def verify(self) -> Verdict:
        """A catch names a cause, which a crash, a timeout and "undecided" do not."""
        self._start_afresh()
        obstacle = None
        for configuration in CONFIGURATIONS:
            status = self._ranksim("verify " + configuration)
            scenario = configuration.split()[0]
            if status == 2:  # the options were accepted without the bug, so an op has refused
                return Verdict(catch=f"{scenario}: refused")
            if status == 1:
                finding = f"{scenario}: {self._query(_LAST_FINDING)[0][0]}"
                if "undecided" not in finding:
                    return Verdict(catch=finding)
                obstacle = finding
            elif status != 0:
                obstacle = f"{scenario}: {_ending(status)}"
        if obstacle:
            return Verdict(obstacle=obstacle)
        rows = self._query(_VALUES)
        return Verdict(
            reference=frozenset(row for row in rows if not row[0]),
            parallel=frozenset(row for row in rows if row[0]),
        )

    def suite(self) -> str | None:
        self._start_afresh()
        status = self._ranksim("suite --quick")
        return None if status == 0 else "caught" if status == 1 else _ending(status)


def _ending(status: int | None) -> str:
    return "timeout" if status is None else "crash" if status < 0 else f"status {status}"
