"""What NCCL would get wrong, hang on or refuse does so here, and what it allows raises no alarm."""

import json
import textwrap

from gpu_harness import GpuCase

MESSAGES = """
P, peer, x, y = dist.P2POp, 1 - rank, gpu(1) * (rank + 1), gpu(1)
def wait(works): [work.wait() for work in works]
"""


def with_messages(body):
    return MESSAGES + textwrap.dedent(body)


class Nccl(GpuCase):
    def test_groups_that_share_a_name_clash_only_when_they_connect(self):
        made = "own = dist.new_group([rank % 2, rank % 2 + 2])\n"
        self.passes(made, "--ranks=4")
        used = self.script(made + "dist.all_reduce(gpu(1), group=own)")
        self.assertIn("which others give to", self.simulate("--ranks=4", used, status=1).stderr)

    def test_async_calls_may_be_chained_and_left_to_a_later_wait(self):
        self.passes("""
            x, y, z, whole = gpu(1), gpu(1), gpu(1), gpu(2)
            dist.all_reduce(x, async_op=True)
            dist.all_reduce(y, async_op=True).wait()
            assert x == y == 2
            dist.reduce_scatter_tensor(x, gpu(2) * 3, async_op=True)
            dist.all_gather_into_tensor(whole, x, async_op=True)
            dist.barrier()
            assert whole.tolist() == [6, 6]
            dist.all_reduce(z, async_op=True)
            cuda.synchronize()
            assert z == 2
            for _ in range(300):
                dist.isend(gpu(1), 1) if rank == 0 else dist.recv(z, 0)
        """)

    def test_messages_pair_in_order_whatever_their_tags(self):
        body = """
            got = {tag: gpu(1) * tag for tag in ([1, 2] if rank else [2, 1])}
            wait([(dist.isend if rank else dist.irecv)(t, peer, tag=tag) for tag, t in got.items()])
            assert rank or (got[2], got[1]) == (1, 2)
        """
        kind, message = self.finding(with_messages(body), status=0)
        self.assertEqual(kind, "tag")
        self.assertRegex(message, r"tag 2\)[\s\S]*tag 1\)")

    def test_a_trace_has_a_lane_for_each_stream(self):
        body = """
            dist.all_reduce(gpu(1))
            with cuda.stream(cuda.Stream()):
                dist.broadcast(gpu(1), 0)
            (dist.irecv if rank else dist.isend)(gpu(1), 1 - rank).wait()
        """
        self.passes(body, "--trace")
        events = json.loads(self.ranksim("trace", "-o", "-").stdout)["traceEvents"]
        lanes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
        drawn = [f"{lanes[e['tid']]}: {e['name']}" for e in events if e["ph"] == "X"]
        self.assertRegex(
            "\n".join(line for line in drawn if line.startswith("rank 0")),
            r"0 default stream: all_reduce\nrank 0 stream \d+: broadcast\n"
            r"rank 0 NCCL stream \d: send to rank 1\nrank 0: wait for send to rank 1",
        )

    def test_a_batch_is_one_work(self):
        body = """
            (work,) = dist.batch_isend_irecv([P(dist.isend, x, peer), P(dist.irecv, y, peer)])
            work.wait()
            assert y == peer + 1
        """
        self.passes(with_messages(body))

    def test_what_would_hang_does(self):
        for line, ranks, text in [
            ("wait([dist.isend(x, peer), dist.irecv(y, peer)])", 2, "send #1"),
            (
                "dist.recv(y, 0) if rank else dist.batch_isend_irecv([P(dist.isend, x, 1)])",
                2,
                "plain",
            ),
            (
                "rank > 1 or dist.batch_isend_irecv([P([dist.isend, dist.irecv][rank], x, peer)])",
                3,
                "all members",
            ),
        ]:
            with self.subTest(line):
                kind, message = self.finding(with_messages(line), f"--ranks={ranks}")
                self.assertEqual(kind, "hang")
                self.assertIn(text, message)

    def test_a_group_that_is_bound_to_its_gpu_has_one_communicator(self):
        body = """
            dist.destroy_process_group()
            dist.init_process_group("nccl", device_id=torch.device("cuda", rank))
            dist.recv(y, 0) if rank else wait(dist.batch_isend_irecv([P(dist.isend, x * 7, 1)]))
            mesh = dist.init_device_mesh("cuda", (1, 2))
            dist.all_reduce(y, group=mesh.get_group(1))
            assert y == 8
        """
        self.passes(with_messages(body))

    def test_what_would_raise_does(self):
        self.passes("""
            def raises(call, *arguments, kind=RuntimeError):
                try:
                    call(*arguments)
                except kind:
                    return
                sys.exit(f"{call} took {arguments}")
            raises(dist.all_reduce, torch.ones(1))
            raises(dist.all_reduce, gpu(2, 3).t(), kind=ValueError)
            raises(dist.all_gather_into_tensor, gpu(4), gpu(2, 2)[:, 0], kind=ValueError)
            raises(dist.all_reduce, gpu(1).short(), kind=TypeError)
            raises(dist.all_reduce, gpu(1).int(), dist.ReduceOp.BOR, kind=ValueError)
            raises(dist.monitored_barrier, kind=ValueError)
            raises(dist.all_gather_coalesced, [[gpu(1)], [gpu(1)]], [gpu(1)])
            raises(dist.recv, gpu(1))
            raises(cuda.set_device, 2)
            both = dist.new_group(backend="cpu:gloo,cuda:nccl")
            for x, group in (torch.ones(1), both), (gpu(1), dist.new_group(backend="gloo")):
                dist.all_reduce(x, group=group)
                assert x == 2
        """)

    def test_min_and_max_drop_nan(self):
        self.passes("""
            for op in dist.ReduceOp.MIN, dist.ReduceOp.MAX:
                x = gpu(3)
                x[rank] = x[2] = torch.nan
                dist.all_reduce(x, op)
                assert x.nan_to_num(9).tolist() == [1, 1, 9]
        """)

    def test_a_strided_reduce_scatter_is_a_finding(self):
        kind, message = self.finding("dist.reduce_scatter_tensor(gpu(2, 2), gpu(2, 4).t())")
        self.assertEqual(kind, "check")
        self.assertIn("NCCL would take its memory as it lies", message)

    def test_two_ranks_on_one_gpu_are_an_error(self):
        message = self.finding("dist.all_reduce(torch.ones(1, device='cuda:0'))")[1]
        self.assertIn("rank 0 and rank 1 are both on GPU 0 of node 0", message)
        self.passes("dist.all_reduce(torch.ones(1, device='cuda:0'))", "--nnodes=2")
