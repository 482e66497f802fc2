"""Processes that some other launcher starts."""

import sys

from harness import Case

WORKERS = """
import os, sys, datetime, torch, torch.distributed as dist, ranksim
from torch.multiprocessing.spawn import ProcessException, start_processes
os.environ.update(MASTER_ADDR="far.example", MASTER_PORT="1")

def join(rank, size=2, **how):
    dist.init_process_group("nccl", rank=rank, world_size=size, **how)

def right(rank):
    ranksim.record("early", 1.0)
    for how in {}, {"init_method": "file:///nowhere"}:
        join(rank, **how)
        dist.all_reduce(x := torch.tensor(rank + 1.0))
        assert x == 3
        dist.destroy_process_group()

def own_store(rank):
    join(rank, store=dist.TCPStore("far.example", 2, 2, is_master=rank == 0))
    dist.barrier()

def skipped(rank):
    join(rank)
    rank or dist.barrier()

def raised(rank):
    join(rank)
    dist.barrier() if rank == 0 else {}["the key"]

def absent(rank):
    rank or join(rank, timeout=datetime.timedelta(seconds=0.5))

def both_first(rank):
    join(0)

if __name__ == "__main__":
    for name in sys.argv[2:]:
        try:
            start_processes(globals()[name], nprocs=2, start_method=sys.argv[1])
        except ProcessException:  # of whichever worker ends first
            pass
"""


class Exec(Case):
    def execute(self, *command, status=0):
        return self.ranksim("exec", "--", *command, status=status)

    def test_each_world_is_a_run_with_its_own_verdict(self):
        names = ["right", "own_store", "skipped", "raised", "absent", "both_first"]
        job = self.write("job.py", WORKERS)
        error = self.execute(sys.executable, job, "fork", *names, status=1).stderr
        self.assertIn("3 of 7 runs passed", error)
        self.assertEqual(self.query("SELECT value FROM scalars"), [(1,)])
        findings = self.query("SELECT class, message FROM findings ORDER BY run")
        self.assertEqual([kind for kind, _ in findings], ["hang", "check", "hang", "mismatch"])
        texts = ["waiting for rank 1", "rank 1: ", "rank 1: no process", "both claim rank 0"]
        for (_, message), text in zip(findings, texts, strict=True):
            self.assertIn(text, message)

    def test_an_exception_in_a_spawned_worker_is_the_finding(self):
        job = self.write("job.py", WORKERS)
        self.execute(sys.executable, job, "spawn", "raised", status=1)
        ((message,),) = self.query("SELECT message FROM findings")
        self.assertRegex(message, r"^rank 1: KeyError: 'the key'\n  at job.py:\d+ in raised")

    def test_a_shell_script_may_call_torchrun_and_set_its_own_path(self):
        job = self.script("dist.all_reduce(x := torch.ones(())); print(x.item())")
        line = f"PYTHONPATH=. torchrun --nproc-per-node 2 --master-addr far.example {job}"
        self.assertEqual(self.execute("sh", "-c", line).stdout.count("2.0"), 2)
        self.assertEqual(self.query("SELECT mode, verdict FROM runs"), [("exec", "pass")])

    def test_workers_that_a_torchrun_script_starts_are_on_the_bus_too(self):
        self.simulate("--ranks=1", self.write("job.py", WORKERS), "fork", "skipped", status=1)
        self.assertEqual(self.query("SELECT class FROM findings"), [("hang",)])

    def test_the_commands_own_outcome_counts(self):
        self.assertIn("nothing was checked", self.execute("true").stderr)
        self.assertIn("ended with status 7", self.execute("sh", "-c", "exit 7", status=1).stderr)
        self.assert_refused(self.execute("absent", status=2), "cannot run absent")
        self.assert_refused(self.ranksim("exec", "--ranks=2", "true", status=2), "no --ranks")
