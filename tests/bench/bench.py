"""Time ranksim beside PyTorch over gloo and beside the machine's limits: bench.py BUILD [FILTER].

A step's time is the difference between a long and a short run, best of three. The peer is left out
if this Python has no torch.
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
    target: float  # times the peer's speed, or without a peer, the share of the limit
    flops: float = 0  # in a step
    traffic: float = 0  # the bytes that a step must read or write


WORKLOADS = [
    # Each rank writes a whole input gradient, and the input is read forward and backward.
    Workload(
        "conv3d, 4 ranks",
        "conv3d --ranks 4 --dtype bf16 --shape 1x8x128x128x128 --channels 4x2x1 --kernel 3"
        " --stride 4 --lr 1e-5 --async",
        50,
        "conv3d --ranks 4 --steps 5",
        10,
        traffic=(4 * 32 + 2 * 18) * MIB,
    ),
    # Written and read: two gradients, their mean and AdamW's state. Written: two models.
    Workload(
        "distributed optimizer, 8 ranks, tp 4",
        f"optimizer --ranks 8 --tp 4 --distributed-optimizer {GPT}"
        " --lr 1e-4 --weight-decay 0.01 --clip 1",
        15,
        "optimizer --steps 5",
        4,
        traffic=(16 + 8 + 24 + 4) * PARAMETERS,
    ),
    Workload(
        "row-parallel linear, 8 ranks",
        "linear --ranks 8 --dtype bf16 --style row --sequence-parallel --seq 4096 --batch 1"
        " --in 2048 --out 4096",
        3,
        "linear --steps 2",
        1.6,
        flops=6 * 4096 * 2048 * 4096,
    ),
    Workload(
        "matmul and reduce-scatter, 8 ranks",
        "matmul --ranks 8 --dtype bf16 --op reduce-scatter --seq 4096 --in 1024 --out 4096",
        3,
        "matmul --steps 2",
        1.4,
        flops=8 * 2 * 4096 * 1024 * 4096,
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
        3,
        "",
        0.5,
        flops=6 * GPT_WEIGHTS * 16 * 64,
    ),
    Workload(
        "26M-parameter Llama, 2x2x2, batch 16",
        f"llama --ranks 8 --tp 2 --pp 2 --batch 16 --micro-batch 4 {LLAMA}",
        3,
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
    """The faster of the peer's two ways to multiply; the native one is stopped once it has lost."""
    runs = [run_peer(arguments.split(), None)]
    if runs[0] and arguments.split()[0] in ("conv3d", "linear", "matmul"):
        runs.append(run_peer([*arguments.split(), "--native-bf16"], runs[0]["wall_s"] + 1))
    return min(figures["step_s"] for figures in runs if figures)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def report(build: Path, load: Workload, limits: dict[str, float], with_peer: bool) -> None:
    ours = step_seconds(build, load.arguments, load.steps)
    floor = max(load.flops / limits["flops"], load.traffic / limits["bytes"])
    theirs = peer_seconds(load.peer) if load.peer and with_peer else 0
    achieved = theirs / ours if load.peer else floor / ours
    target = f"{load.target:g}x" if load.peer else f"{load.target:.0%} of the limit"
    cells = [
        load.name,
        milliseconds(ours),
        milliseconds(theirs) if theirs else "",
        f"{theirs / ours:.3g}x" if theirs else "",
        f"{floor / ours:.0%}" if floor else "",
        target + (": missed" if 0 < achieved < load.target else ""),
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
        ("ranks (400 to 4,000)", "--ranks 400 --count 16", "--ranks 4000 --count 16", 300),
    ]:
        before = step_seconds(build, f"collective {small}", steps)
        after = step_seconds(build, f"collective {large}", steps // 5)
        print(f"Ten times the {what}: {after / before:.1f} times the time", flush=True)


def main(build: Path, only: str) -> None:
    limits = json.loads(subprocess.check_output([build / "tests/bench/limits"]))
    print(f"{limits['cores']} cores: sgemm {limits['flops'] / 1e9:.0f} GFLOP/s,", end=" ")
    print(f"memcpy {limits['bytes'] / 1e9:.1f} GB/s read plus written\n")
    with_peer = importlib.util.find_spec("torch") is not None
    if not with_peer:
        print("This Python has no torch, so the peer is left out.\n")
    print(
        "| Workload | ranksim | PyTorch + gloo | Speed-up | Of the limit | Target |\n"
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
