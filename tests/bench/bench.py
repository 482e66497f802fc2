"""Time ranksim beside PyTorch over gloo and beside the machine's limits: bench.py BUILD [FILTER].

A step's time is the difference between a long and a short run, best of three, and the peer's is
its best of three too. The peer is left out if this Python has no torch.
"""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import scripts

MIB = 1 << 20
GPT = "--dtype bf16 --layers 8 --hidden 512 --heads 32 --vocab 1024 --seq 64"
GPT_WEIGHTS = 8 * 12 * 512**2 + 1024 * 512  # those that multiply
LLAMA = "--dtype bf16 --layers 8 --hidden 512 --heads 8 --ffn 1376 --vocab 1024 --seq 64"
LLAMA_WEIGHTS = 8 * (4 * 512**2 + 3 * 512 * 1376) + 1024 * 512
PARAMETERS = 26_301_440


class Workload(NamedTuple):
    name: str
    arguments: str
    steps: int  # of the long run; the short one has a fifth of them
    peer: str
    target: float  # times the peer's speed, or without a peer, the share of sgemm's rate
    flops: float = 0  # in a step
    traffic: float = 0  # the bytes that a step must read or write
    bf16_target: float = 0  # in place of the other, where products use bf16 instructions


WORKLOADS = [
    # Each rank writes a whole input gradient, and the input is read forward and backward.
    Workload(
        "conv3d, 4 ranks",
        "conv3d --ranks 4 --dtype bf16 --shape 1x8x128x128x128 --channels 4x2x1 --kernel 3"
        " --stride 4 --lr 1e-5 --async",
        150,
        "conv3d --ranks 4 --steps 5",
        25,
        traffic=(4 * 32 + 2 * 18) * MIB,
    ),
    # Written and read: two gradients, their mean and AdamW's state. Written: two models.
    Workload(
        "distributed optimizer, 8 ranks, tp 4",
        f"optimizer --ranks 8 --tp 4 --distributed-optimizer {GPT}"
        " --lr 1e-4 --weight-decay 0.01 --clip 1",
        25,
        "optimizer --steps 5",
        8,
        traffic=(16 + 8 + 24 + 4) * PARAMETERS,
    ),
    Workload(
        "row-parallel linear, 8 ranks",
        "linear --ranks 8 --dtype bf16 --style row --sequence-parallel --seq 4096 --batch 1"
        " --in 2048 --out 4096",
        6,
        "linear --steps 2",
        1.6,
        flops=6 * 4096 * 2048 * 4096,
        bf16_target=1.3,
    ),
    Workload(
        "matmul and reduce-scatter, 8 ranks",
        "matmul --ranks 8 --dtype bf16 --op reduce-scatter --seq 4096 --in 1024 --out 4096",
        6,
        "matmul --steps 2",
        1.4,
        flops=8 * 2 * 4096 * 1024 * 4096,
        bf16_target=1.3,
    ),
    Workload(
        "all-reduce of one float, 8 ranks",
        "collective --ranks 8 --count 1",
        20_000,
        "all-reduce-small --steps 300",
        40,
    ),
    Workload(
        "all-reduce of one float, 64 ranks",
        "collective --ranks 64 --count 1",
        2_500,
        "all-reduce-small --ranks 64 --steps 30",
        40,
    ),
    Workload(
        "all-reduce of 16 MiB, 8 ranks",
        "collective --ranks 8 --count 4194304",
        50,
        "all-reduce-large --steps 10",
        4,
        traffic=8 * 2 * 16 * MIB,
    ),
    Workload(
        "26M-parameter GPT, 2x2x2, batch 16",
        f"gpt --ranks 8 --tp 2 --pp 2 --batch 16 --micro-batch 4 {GPT}",
        6,
        "",
        0.85,
        flops=6 * GPT_WEIGHTS * 16 * 64,
        bf16_target=1,
    ),
    Workload(
        "26M-parameter Llama, 2x2x2, batch 16",
        f"llama --ranks 8 --tp 2 --pp 2 --batch 16 --micro-batch 4 {LLAMA}",
        6,
        "",
        0.6,
        flops=6 * LLAMA_WEIGHTS * 16 * 64,
    ),
]


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def run(build: Path, arguments: str, steps: int) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        options = f"--steps {steps} --no-reference --check-every 0".split()
        command = [
            str(build / "ranksim"),
            "run",
            *arguments.split(),
            *options,
            "--db",
            f"{scratch}/db",
        ]
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        return Cost(time.perf_counter() - began, usage.ru_maxrss * 1024)


def step_seconds(build: Path, arguments: str, steps: int) -> float:
    few = max(steps // 5, 1)
    tries = [[run(build, arguments, count).seconds for count in (few, steps)] for _ in range(3)]
    short, long = (min(pair[which] for pair in tries) for which in (0, 1))
    return (long - short) / (steps - few)


def run_peer(arguments: list[str], timeout: float | None) -> dict[str, float] | None:
    command = [sys.executable, str(Path(__file__).with_name("peer.py")), *arguments]
    quiet = os.environ | {"PYTHONWARNINGS": "ignore"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=quiet, start_new_session=True
    ) as peer:
        try:
            figures: dict[str, float] = json.loads(
                peer.communicate(timeout=timeout)[0].splitlines()[-1]
            )
            return figures
        except subprocess.TimeoutExpired:
            return None
        finally:
            if peer.poll() is None:
                os.killpg(peer.pid, signal.SIGKILL)


def peer_seconds(arguments: str) -> float:
    """In the faster of its two ways to multiply; the native one is stopped once it has lost."""
    words = arguments.split()
    widened = run_peer(words, None)
    assert widened
    best = widened["step_s"]
    if words[0] in ("conv3d", "linear", "matmul"):
        native = run_peer([*words, "--native-bf16"], widened["wall_s"] + 1)
        if native and native["step_s"] < best:
            best, words = native["step_s"], [*words, "--native-bf16"]
    again = [run_peer(words, None) for _ in range(2)]
    return min(best, *(figures["step_s"] for figures in again if figures))


def measure_limits(build: Path, earlier: dict[str, float]) -> dict[str, float]:
    """The best yet, since a shared machine's speed drifts."""
    now = json.loads(subprocess.check_output([build / "tests/bench/limits"]))
    return {name: max(value, earlier.get(name, 0)) for name, value in now.items()}


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def report(build: Path, load: Workload, limits: dict[str, float], with_peer: bool) -> None:
    ours = step_seconds(build, load.arguments, load.steps)
    limits = measure_limits(build, limits)
    rate = limits["bf16_flops"] or limits["flops"]
    floor = max(load.flops / rate, load.traffic / limits["bytes"])
    theirs = peer_seconds(load.peer) if load.peer and with_peer else 0
    target = load.bf16_target if load.bf16_target and limits["bf16_flops"] else load.target
    achieved = theirs / ours if load.peer else load.flops / limits["flops"] / ours
    form = "{:.3g}x" if load.peer else "{:.0%} of sgemm"
    cells = [
        load.name,
        milliseconds(ours),
        milliseconds(theirs) if theirs else "",
        form.format(achieved) if achieved else "",
        f"{floor / ours:.0%}" if floor else "",
        form.format(target) + (": missed" if 0 < achieved < target else ""),
    ]
    print("| " + " | ".join(cells) + " |", flush=True)


def report_script(build: Path, script: scripts.Script) -> None:
    ours, theirs = scripts.best_seconds(build, script)
    target = f"{script.target:g}x" + (": missed" if theirs / ours < script.target else "")
    cells = [script.name, milliseconds(ours), milliseconds(theirs), f"{theirs / ours:.3g}x", ""]
    print("| " + " | ".join([*cells, target]) + " |", flush=True)


def report_scaling(build: Path) -> None:
    few, many = (
        run(build, "gpt --tp 2 --pp 2 --layers 2 --seq 8", steps).peak_bytes for steps in (20, 200)
    )
    print(f"\nTen times the steps (gpt, 20 to 200): {few / MIB:.0f} to {many / MIB:.0f} MiB")
    for what, small, large, steps in [
        ("elements (8 ranks, 2M to 20M)", "--ranks 8 --count 2e6", "--ranks 8 --count 2e7", 50),
        ("ranks (400 to 4,000)", "--ranks 400 --count 16", "--ranks 4000 --count 16", 600),
    ]:
        before = step_seconds(build, f"collective {small}", steps)
        after = step_seconds(build, f"collective {large}", steps // 5)
        print(f"Ten times the {what}: {after / before:.1f} times the time", flush=True)


def main(build: Path, only: str) -> None:
    limits = measure_limits(build, measure_limits(build, {}))
    print(f"{limits['cores']} cores: sgemm {limits['flops'] / 1e9:.0f} GFLOP/s,", end=" ")
    if limits["bf16_flops"]:
        print(f"bf16 instructions {limits['bf16_flops'] / 1e9:.0f} GFLOP/s,", end=" ")
    print(f"memcpy {limits['bytes'] / 1e9:.1f} GB/s read plus written\n")
    with_peer = importlib.util.find_spec("torch") is not None
    if not with_peer:
        print("This Python has no torch, so the peer is left out.\n")
    print(
        "| Workload | ranksim | PyTorch + gloo | Speed | Of the limit | Target |\n"
        + "|---" * 6
        + "|"
    )
    for load in WORKLOADS:
        if only in load.name:
            report(build, load, limits, with_peer)
    for script in scripts.SCRIPTS if with_peer else []:
        if only in script.name:
            report_script(build, script)
    for name, measure in {
        "script checks": scripts.report_checks,
        "script gpu": scripts.report_gpu,
        "script pytest": scripts.report_pytest,
        "script memory": scripts.report_memory,
    }.items():
        if with_peer and only in name:
            measure(build)
    if only in "scaling":
        report_scaling(build)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2] if len(sys.argv) > 2 else "")
