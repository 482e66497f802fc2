"""Making groups, the store, polling and timeouts: what a cluster would not survive, and would."""

from harness import Case


class Groups(Case):
    def test_groups_that_are_made_out_of_step_fail_as_in_a_cluster(self):
        for body, kind in [
            ("dist.new_group([rank // 2 * 2, rank // 2 * 2 + 1])", "mismatch"),
            (
                "for members in [[0, 1], [0, 1, 2]][:: 1 if rank else -1]: dist.new_group(members)",
                "mismatch",
            ),
            ("rank == 1 or dist.new_group([0, 1])", "hang"),
        ]:
            with self.subTest(body):
                found, message = self.finding(body, "--ranks=4")
                self.assertEqual(found, kind)
                self.assertRegex(message, r"new_group\(.*\) at job.py:4.* in one order")

    def test_a_rank_that_never_initialises_is_a_hang(self):
        script = """import os, torch.distributed as dist
if os.environ["RANK"] == "0":
            dist.init_process_group()"""
        job = self.write("job.py", script)
        (finding,) = self.summary("--ranks=2", job, status=1)["findings"]
        self.assertIn("rank 0: in init_process_group at job.py:3", finding["message"])

    def test_the_default_group_can_be_made_again_with_other_members(self):
        job = self.script("""
            dist.destroy_process_group()
            if rank:
                dist.init_process_group("gloo", "tcp://far.example:1", rank=2 - rank, world_size=2)
                dist.broadcast(x := torch.tensor(rank), 0, group=dist.new_group([0, 1]))
                assert x == 2
        """)
        self.simulate("--ranks=3", "--strict", job)

    def test_a_wait_for_a_key_that_never_comes_is_a_hang(self):
        body = """
            store = dist.TCPStore("far.example", 5, ranks, is_master=rank == 0)
            store.set("this", "x") if rank else store.get("this") + store.get("that")
        """
        kind, message = self.finding(body)
        self.assertEqual(kind, "hang")
        self.assertIn("rank 0: in store.get('that') at job.py:5", message)

    def test_a_timeout_raises_and_is_a_hang_unless_it_is_caught(self):
        body = """
            from datetime import timedelta
            try:
                rank or dist.{}
            except {}:
                pass
        """
        for call in (
            "monitored_barrier(timeout=timedelta(hours=1))",
            "all_reduce(torch.ones(1), async_op=True).wait(timedelta(hours=1))",
            "group.WORLD.get_group_store().wait(['key'], timedelta(hours=1))",
        ):
            with self.subTest(call):
                self.assertEqual(self.finding(body.format(call, "KeyError"))[0], "hang")
                self.assertEqual(
                    self.finding(body.format(call, "RuntimeError"), status=0)[0], "timeout"
                )

    def test_a_timeout_runs_by_the_clock_while_the_late_rank_sleeps(self):
        in_time = """
            import datetime, time
            time.sleep(1.3 * rank)
            dist.monitored_barrier(timeout=datetime.timedelta(seconds=100))
        """
        self.simulate("--ranks=2", "--strict", self.script(in_time))
        body = """
            import time
            from datetime import timedelta
            while rank and not os.path.exists("go"):
                time.sleep(0.01)
            try:
                rank or dist.monitored_barrier(timeout=timedelta(seconds=0.1))
            except RuntimeError as error:
                open("go", "w").write(str(error))
        """
        self.assertEqual(self.finding(body, status=0)[0], "timeout")
        self.assertIn("Rank 1 failed to pass", (self.folder / "go").read_text())

    def test_the_profiler_sees_calls_as_it_sees_gloos(self):
        job = self.script("""
            with torch.profiler.profile(record_shapes=True) as profile:
                dist.all_reduce(torch.ones(2, 3))
                dist.send(torch.ones(4), 0) if rank else dist.recv(torch.ones(4))
            for event in profile.events():
                "gloo" in event.name and print(event.name, event.is_async, event.input_shapes)
        """)
        self.assertEqual(
            self.simulate("--ranks=2", job).stdout.splitlines(),
            ["gloo:all_reduce True [[2, 3]]", "gloo:recvAnySource True [[4]]"],
        )

    def test_a_poll_is_false_only_while_the_call_needs_more_of_this_rank(self):
        job = self.script("""
            x, go = torch.ones(1), dist.group.WORLD.get_group_store()
            if rank:
                go.get("go")
            work = dist.all_reduce(x, async_op=True)
            assert rank or not work.is_completed()
            future = work.get_future()
            go.set("go", "")
            assert future.wait()[0] == 2 and work.is_completed()
        """)
        self.simulate("--ranks=2", "--strict", job)
        endless = """
            work = rank or dist.barrier(async_op=True)
            while not rank and not work.is_completed():
                pass
        """
        self.assertEqual(self.finding(endless)[0], "hang")

    def test_two_receives_may_share_a_tensor_that_is_never_read(self):
        body = """
            x = torch.full([1], rank + 0.0)
            sources = [] if rank else [1, 2]
            works = [dist.irecv(x, source) for source in sources] or [dist.isend(x, 0)]
            for work in works:
                work.wait()
        """
        self.simulate("--ranks=3", "--strict", self.script(body))
        kind, message = self.finding(body + "    x + 1", "--ranks=3")
        self.assertEqual(kind, "race")
        self.assertIn("two receives", message)

    def test_a_write_through_numpy_before_the_wait_is_a_race(self):
        body = """
            view = (x := torch.ones(2)).numpy()
            work = dist.all_reduce(x, async_op=True)
            assert view[0] != view[0]
            view[0] = 1
            work.wait()
        """
        self.assertIn("changed while the call was in flight", self.finding(body)[1])

    def test_one_rank_may_build_while_the_others_wait_in_a_barrier(self):
        self.simulate("--strict", self.script("rank and dist.barrier()\nrank or dist.barrier()"))

    def test_what_only_nccl_accepts_works_with_a_note(self):
        body = """
            x, y = torch.ones(1), torch.ones(2)
            with dist._coalescing_manager(device=x.device):
                dist.broadcast(y.mul_(rank), 1)
            dist.all_reduce(x, dist._make_nccl_premul_sum(0.25))
            assert x == 0.5 and y.sum() == 2
        """
        kind, message = self.finding(body, "--strict", status=0)
        self.assertEqual((kind, self.query("SELECT severity FROM findings")), ("gloo", [("note",)]))
        self.assertIn("job.py:5", message)

    def test_an_extreme_of_nan_gets_a_warning(self):
        self.simulate(
            "--strict", self.script("dist.all_reduce(torch.ones(1) / 0, dist.ReduceOp.MAX)")
        )
        for call in (
            "all_reduce(x, dist.ReduceOp.MAX)",
            "reduce(x, 0, dist.ReduceOp.MIN)",
            "reduce_scatter(torch.ones(1), list(x.split(1)), dist.ReduceOp.MAX)",
        ):
            body = f"x = torch.tensor([1, torch.nan if rank else 0.0]); dist.{call}"
            self.assertEqual(self.finding(body, status=0)[0], "dropped-nan")

    def test_the_fake_backend_talks_to_nobody(self):
        job = self.write(
            "job.py",
            """
            import torch.distributed as dist
            from torch.testing._internal.distributed.fake_pg import FakeStore
            dist.init_process_group("fake", store=FakeStore(), rank=5, world_size=64)
            print(dist.get_world_size(dist.new_group(range(8))))
        """,
        )
        self.assertEqual(self.simulate("--ranks=1", job).stdout, "8\n")
