"""Running scripts under ranksim and under the real torchrun."""

import contextlib
import json
import os
import re
import socket
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

import warm_start
from warm_start import PATIENCE

ROOT = Path(__file__).resolve().parents[3]
SCRIPTS = ROOT / "tests/scenarios/torch/scripts"
PROGRAM = os.environ.get("RANKSIM_PROGRAM", str(ROOT / "build/ranksim"))

PRELUDE = """\
import os, sys, ranksim, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
"""

FORKING_TORCHRUN = """\
import os, sys, torch.distributed.run as torchrun
sys.path.insert(0, os.environ["PYTHONPATH"])
torchrun.main(["--start-method=fork", "--run-path", *sys.argv[1:]])
sys.exit(0)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.environment = {**os.environ, "RANKSIM_DB": "runs.db"}

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return name

    def script(self, body):
        """Its first line is line 4 of job.py."""
        return self.write("job.py", PRELUDE + textwrap.dedent(body).lstrip("\n"))

    def start(self, *command, **environment):
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env={**self.environment, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status):
        with process:
            try:
                out, error = process.communicate(timeout=PATIENCE)
            finally:
                process.kill()
        self.assertEqual(process.returncode, status, out[-2000:] + error)
        return subprocess.CompletedProcess(process.args, status, out, error)

    def ranksim(self, *arguments, status=0, **environment):
        if environment:  # which Python may read as it starts
            return self.finish(self.start(PROGRAM, *arguments, **environment), status)
        result = warm_start.run([PROGRAM, *map(str, arguments)], self.folder, self.environment)
        self.assertEqual(result.returncode, status, result.stdout[-2000:] + result.stderr)
        return result

    def finding(self, body, *options, status=1):
        """The only one, as its class and message."""
        summary = self.summary("--ranks=2", *options, self.script(body), status=status)
        self.assertEqual(len(summary["findings"]), 1, summary["findings"])
        return summary["findings"][0]["class"], summary["findings"][0]["message"]

    def simulate(self, *arguments, status=0, **environment):
        return self.ranksim("torchrun", *arguments, status=status, **environment)

    def summary(self, *arguments, status=0):
        return json.loads(self.simulate("--json", *arguments, status=status).stdout)

    def real_torchrun(self, ranks, *arguments, forked=False):
        """What rank 0 prints, without gloo's own remarks. Forked ranks need not import PyTorch."""
        logs = Path(tempfile.mkdtemp(dir=self.folder))
        words = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
        words += [f"--master-port={free_port()}", "--redirects=1", f"--log-dir={logs}"]
        words += map(str, arguments)
        environment = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT / "scenarios/torch")}
        if forked:
            status, _, error = warm_start.python(
                ["-c", FORKING_TORCHRUN, *words], self.folder, self.environment | environment
            )
            self.assertEqual(status, 0, error)
        else:
            command = sys.executable, "-m", "torch.distributed.run"
            self.finish(self.start(*command, *words, **environment), 0)
        (log,) = logs.glob("**/0/stdout.log")
        return re.sub(r"(?m)^\[Gloo\] .*\n", "", log.read_text())

    def query(self, sql):
        with contextlib.closing(sqlite3.connect(self.folder / "runs.db")) as db:
            return db.execute(sql).fetchall()

    def assert_refused(self, result, text):
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
        self.assertIn(text, result.stderr)
