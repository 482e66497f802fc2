"""PyTorch scripts under `ranksim torchrun`, beside the real torchrun on the same cores."""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
JOB = str(Path(__file__).with_name("ddp_job.py"))
TRIES = 3
MIB = 1 << 20


class Script(NamedTuple):
    name: str
    ranks: int
    arguments: list[str]
    target: float  # times the real torchrun's speed


SCRIPTS = [
    Script("script: DDP transformer step, 4 ranks", 4, [JOB, "heavy", "4"], 0.95),
    Script("script: all-reduce of one float, 4 ranks", 4, [JOB, "all-reduce", "1000"], 2),
    Script(
        "script: all of ddp.py, 8 ranks", 8, [f"{ROOT}/tests/scenarios/torch/scripts/ddp.py"], 4
    ),
]


class Launch(NamedTuple):
    pid: int
    folder: Path
    step_seconds: Iterator[float]  # as the script prints them


def simulated(build: Path) -> list[str]:
    return [str(build / "ranksim"), "torchrun", "--db=db"]


def real() -> list[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return [
            sys.executable,
            "-m",
            "torch.distributed.run",
            f"--master-port={probe.getsockname()[1]}",
        ]


@contextmanager
def launched(launcher: list[str], ranks: int, arguments: list[str]) -> Iterator[Launch]:
    command = [*launcher, f"--nproc-per-node={ranks}", *arguments]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": f"{ROOT}/scenarios/torch"}
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/errors", "w") as errors:
        with subprocess.Popen(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as child:
            assert child.stdout
            times = (float(line.split()[1]) for line in child.stdout if line.startswith("seconds "))
            try:
                yield Launch(child.pid, Path(folder), times)
            except BaseException:
                child.terminate()
                raise
        if child.returncode:
            sys.exit(Path(errors.name).read_text())


def seconds(launcher: list[str], script: Script) -> float:
    """Of a step, or of the whole command if the script times none."""
    began = time.perf_counter()
    with launched(launcher, script.ranks, script.arguments) as launch:
        steps = list(launch.step_seconds)
    return steps[0] if steps else time.perf_counter() - began


def best_seconds(build: Path, script: Script) -> tuple[float, float]:
    """Ours and the real torchrun's. They alternate, so that other load falls on both."""
    tries = [(seconds(simulated(build), script), seconds(real(), script)) for _ in range(TRIES)]
    return min(ours for ours, _ in tries), min(theirs for _, theirs in tries)


def report_checks(build: Path) -> None:
    without = ["env", "RANKSIM_BENCH_WITHOUT_CHECKS=1", *simulated(build)]
    for size, steps, target in ("small", 500, 15), ("heavy", 6, 5):
        script = Script(size, 4, [JOB, size, str(steps)], 0)
        tries = [
            (seconds(simulated(build), script), seconds(without, script)) for _ in range(TRIES)
        ]
        watched, bare = map(min, zip(*tries, strict=True))
        print(
            f"The everyday checks add {watched / bare - 1:.0%} to a {size} DDP step of",
            f"{1000 * bare:.3g} ms on 4 ranks (target: {target}%)",
            flush=True,
        )


def report_gpu(build: Path) -> None:
    def both(script: Script) -> list[float]:
        launchers = [[*simulated(build), f"--device={device}"] for device in ("cuda", "cpu")]
        tries = [[seconds(launcher, script) for launcher in launchers] for _ in range(TRIES)]
        return list(map(min, zip(*tries, strict=True)))

    gpu, cpu = both(Script("mlp", 1, [JOB, "mlp", "2000"], 0))
    print(f"A small MLP's step on a virtual GPU takes {gpu / cpu:.2f} times the CPU's", end=" ")
    print(f"{1000 * cpu:.2g} ms (target: 1.3)")
    gpu, cpu = both(Script("start", 4, [JOB, "mlp", "0"], 0))
    print(f"--device cuda adds {gpu - cpu:.2f} s to a run on 4 ranks (target: 1)", flush=True)


PYTEST_FILE = """\
import pytest, torch, torch.distributed as dist

@pytest.mark.ranks(4)
@pytest.mark.parametrize("index", range(21))
def test_sum(index):
    x = torch.ones(8)
    dist.all_reduce(x)
    assert x.sum() == 32
"""


def report_pytest(build: Path) -> None:
    library = next(filter(Path.is_file, build.glob("scenarios/torch/libranksim-core.*")))
    variables = {"RANKSIM_LIBRARY": str(library.resolve()), "PYTHONPATH": f"{ROOT}/scenarios/torch"}
    command = [sys.executable, "-m", "pytest", "-p", "ranksim.pytest_plugin", "--junitxml=out.xml"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_small.py").write_text(PYTEST_FILE)
        subprocess.check_output(command, cwd=folder, env=os.environ | variables)
        cases = ElementTree.parse(Path(folder, "out.xml")).iter("testcase")
        first, *later = (float(case.attrib["time"]) for case in cases)
    print(f"A small test on 4 ranks takes {first:.1f} s at first, and then", end=" ")
    print(
        f"{statistics.median(later):.2f} s, or {max(later):.2f} at most (target: 0.5)", flush=True
    )


def proportional_bytes(pid: int) -> int:
    """PSS, which counts a shared page once, of a process and all its descendants."""
    listing = subprocess.check_output(["ps", "-eo", "pid=,ppid="], text=True)
    parents = [tuple(map(int, line.split())) for line in listing.splitlines()]
    family = [pid]
    for member in family:
        family += [child for child, parent in parents if parent == member]
    rollups = [Path(f"/proc/{member}/smaps_rollup").read_text() for member in family]
    return 1024 * sum(int(text.split("Pss:")[1].split()[0]) for text in rollups)


def report_memory(build: Path) -> None:
    for ranks, steps, target in (2, 5000, "flat"), (64, 10, "under 2,048 MiB"), (256, 2, "it runs"):
        sizes = []
        with launched(simulated(build), ranks, [JOB, "small", str(steps), "pause"]) as launch:
            for _ in launch.step_seconds:
                sizes.append(f"{proportional_bytes(launch.pid) / MIB:,.0f}")
                (launch.folder / "go").touch()
        print(
            f"A small DDP model on {ranks} ranks, steps {steps // 10 + 1} to {steps + 1}:",
            f"{' to '.join(sizes)} MiB in all (target: {target})",
            flush=True,
        )
