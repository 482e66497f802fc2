"""Ranks that crash or fail unseen, and what is left when ranksim is stopped."""

import importlib.util
import os
import signal
import time
import unittest
from pathlib import Path

from harness import PROGRAM, Case


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


class Endings(Case):
    def test_an_exit_status_fails_the_run_with_the_ranks_last_words(self):
        body = """
            if rank == 1:
                print("no data", file=sys.stderr)
                os._exit(5)
            dist.barrier()
        """
        self.assertEqual(self.finding(body), ("check", "rank 1: job.py:6: exit(5)\n  no data"))

    def test_a_crash_ends_the_run_whatever_the_others_do(self):
        body = """
            import ctypes, faulthandler, time; faulthandler.enable()
            def fault():
                ctypes.string_at(0)
            fault() if rank == 1 else time.sleep(1000)
        """
        _, message = self.finding(body)
        self.assertRegex(
            message, r"^rank 1: .* signal 11 .*\n  at job.py:6 in fault\n  at job.py:7"
        )
        self.assertEqual(self.query("SELECT verdict FROM runs"), [("fail",)])

    def test_a_killed_rank_is_noticed_though_its_children_live(self):
        body = """
            import multiprocessing
            manager = multiprocessing.Manager()
            if rank == 1:
                os.kill(os.getpid(), 9)
            dist.barrier()
        """
        self.assertRegex(self.finding(body)[1], "^rank 1: .*SIGKILL.*out of memory")

    def test_a_rank_that_runs_out_of_memory_is_named_and_the_run_is_stored(self):
        job = self.script("bytearray(rank << 60); dist.barrier()")
        error = self.simulate("--ranks=2", job, status=3).stderr
        self.assertRegex(error, r"\[rank1\]: Traceback[\s\S]*rank 1: job.py:4: out of memory")
        self.assertEqual(self.query("SELECT verdict FROM runs"), [("error",)])

    def test_a_rank_that_closes_its_link_only_fails(self):
        _, message = self.finding("rank and os.closerange(3, 1000); dist.barrier()")
        self.assertRegex(message, "^rank 1: its process ended with status 1")

    def test_a_signal_handler_that_interrupts_a_wait_does_not_hang(self):
        for action, text in ("os._exit(3)", "status 3"), ("dist.barrier()", "a signal handler"):
            body = f"""
                import signal, time
                signal.signal(signal.SIGALRM, lambda *_: {action})
                time.sleep(2) if rank else signal.setitimer(signal.ITIMER_REAL, 0.5)
                dist.barrier()
            """
            self.assertIn(text, self.finding(body)[1])

    def test_exceptions_that_end_no_process_are_shown_for_a_hidden_rank(self):
        job = self.script("""
            import atexit, threading
            threading.Thread(target=lambda: 1 / (1 - rank)).start()
            atexit.register(lambda: [0][rank])
        """)
        error = self.simulate("--ranks=2", job).stderr
        self.assertIn("[rank1]: ZeroDivisionError", error)
        self.assertIn("[rank1]: IndexError", error)

    @unittest.skipUnless(importlib.util.find_spec("pytest"), "needs pytest")
    def test_a_hidden_ranks_failed_test_is_shown_even_if_the_next_one_hangs(self):
        job = self.script("""
            def test_first():
                assert rank == 0, "the reason"
                dist.barrier()
            def test_second():
                dist.all_reduce(torch.ones(1))
        """)
        error = self.simulate("--ranks=2", "-m", "pytest", "-q", job, status=1).stderr
        self.assertRegex(
            error, r"\[rank1\]: FAILED job.py::test_first[\s\S]*the reason[\s\S]*mismatch"
        )

    def test_a_stopped_ranksim_leaves_nothing_behind(self):
        job = self.script("""
            import multiprocessing, subprocess
            daemon = subprocess.Popen(["sleep", "1000"], start_new_session=True)
            pids = [None] * ranks
            dist.all_gather_object(pids, f"{os.getpid()} {os.getppid()} {daemon.pid}")
            print(*pids)
            while True:
                dist.barrier() if rank else torch.ones(9).sum()
        """)
        (scratch := self.folder / "scratch").mkdir()
        for number, status in (signal.SIGINT, 130), (signal.SIGKILL, -9):
            process = self.start(PROGRAM, "torchrun", "--ranks=2", job, TMPDIR=str(scratch))
            pids = process.stdout.readline().split()
            (private,) = scratch.glob("ranksim-*")
            self.assertEqual(private.stat().st_mode & 0o777, 0o700)
            self.assertEqual(self.network_sockets([process.pid, *pids]), [])
            process.send_signal(number)
            self.assertNotIn("Traceback", self.finish(process, status).stderr)
            deadline = time.monotonic() + 30
            while any(map(is_alive, pids)) and time.monotonic() < deadline:
                time.sleep(0.01)
            self.assertEqual([pid for pid in pids if is_alive(pid)], [])
            self.assertFalse(private.exists())
        self.assertEqual(self.query("SELECT verdict FROM runs WHERE id = 1"), [("interrupted",)])

    def network_sockets(self, pids):
        local = Path("/proc/net/unix").read_text().split()
        held = [os.readlink(fd) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()]
        sockets = [name[8:-1] for name in held if name.startswith("socket:")]
        self.assertTrue(sockets)
        return [inode for inode in sockets if inode not in local]
