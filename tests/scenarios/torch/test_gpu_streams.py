"""Each race between streams is reported with both places, and its twin is not."""

import textwrap

from gpu_harness import GpuCase

SETUP = "x, y, side = gpu(64), gpu(64), cuda.Stream(); host = torch.ones(64).pin_memory()\n"

# The statement after `fix:` is what the race lacks. The first line is job.py:6.
RACES = {
    """
    with cuda.stream(side): x.add_(1)
    fix: cuda.current_stream().wait_stream(side)
    x * 2
    """: "mul at job.py:8 on the default stream reads what add_ at job.py:6 on stream 1 writes",
    """
    with cuda.stream(side): y.copy_(x)
    fix: side.synchronize()
    x.zero_()
    """: "zero_ at job.py:8 on the default stream writes what copy_ at job.py:6 on stream 1 reads",
    """
    x = x + 1; late = cuda.Stream()
    fix: x.sum().item()
    with cuda.stream(late): x.sum()
    """: "sum at job.py:8 on stream 2 reads what add at job.py:6 on the default stream writes",
    """
    done = cuda.Event(); cuda.current_stream().wait_event(done)
    with cuda.stream(side): x.add_(1); done.record()
    fix: done.wait()
    x * 2
    """: "mul at job.py:9",
    """
    with cuda.stream(side): host.copy_(x, non_blocking=True)
    fix: x.record_stream(side)
    del x
    y + 1
    """: "record_stream: add at job.py:9 .* freed at job.py:8, while copy_ at job.py:6 on stream 1",
    """
    with cuda.stream(side): x.view(8, 8)[:, :4].zero_()
    x.view(8, 8)[:, 4:].zero_()
    fix: cuda.synchronize()
    x[4:9].zero_()
    """: "zero_ at job.py:9 .* zero_ at job.py:6",
    """
    host.copy_(x, non_blocking=True)
    fix: cuda.current_stream().synchronize()
    host.sum()
    """: "host at job.py:8 uses pinned memory that copy_ at job.py:6 on the default stream writes",
    """
    view = host.numpy(); x.copy_(host, non_blocking=True); view.sum()
    fix: cuda.current_stream().record_event().synchronize()
    view[5] = 0
    """: "the host at job.py:8 writes pinned memory that copy_ at job.py:6",
    """
    host[:32].copy_(x[:32], non_blocking=True); host[32:].zero_(); x + 1
    fix: y.cpu()
    host[:4].tolist()
    """: "the host at job.py:8 uses",
    """
    late = x.to("cpu", non_blocking=True)
    fix: x.nonzero()
    late.tolist()
    """: "the host at job.py:8 uses",
    """
    chosen = x[y > 0]
    fix: side.wait_stream(cuda.current_stream())
    with cuda.stream(side): chosen.sum()
    """: "sum at job.py:8 on stream 1 reads what index at job.py:6",
    """
    x.add_(1)
    fix: side.wait_stream(cuda.current_stream())
    with cuda.stream(side): dist.all_reduce(x)
    """: "all_reduce at job.py:8 on stream 1 writes what add_ at job.py:6",
    """
    with cuda.stream(side): work = dist.all_reduce(x, async_op=True); work.wait()
    fix: work.wait()
    assert x.sum() == 128
    """: "sum at job.py:8 .* all_reduce at job.py:6 on NCCL's stream writes\n  Call wait",
    """
    work = dist.all_gather_into_tensor(gpu(128), x, async_op=True)
    fix: work.get_future().wait()
    x.zero_()
    """: "zero_ at job.py:8 on the default stream writes what all_gather at job.py:6 on NCCL",
}

OPERANDS = """\
from torch import linalg; from torch.nn.functional import ctc_loss, one_hot
mask, ids, eye, none = y > 0, gpu(2).long(), gpu(2).diag(), gpu(0)
host_mask, host_ids, leaf = mask.cpu(), ids.cpu(), gpu(64).requires_grad_()
"""

# What makes the host wait for the stream on CUDA, and what does not.
WAIT = """
    x[mask]; x[mask.byte()]; x[host_ids]; x.masked_select(mask)
    y[mask] = x; y[ids] = 1; y[host_mask] = 1; y.index_put((mask,), x)
    y.index_put_((mask,), torch.tensor(0.), accumulate=True)
    y.masked_scatter(mask, leaf).backward(x)
    torch.repeat_interleave(ids); one_hot(ids); ids.bincount(minlength=4); ids.unique()
    x.equal(y); x.allclose(y); ctc_loss(eye[:, None], ids[None, :1], [2], [1], reduction="sum")
    linalg.inv(eye); linalg.inv_ex(eye, check_errors=True); linalg.lstsq(eye, eye)
    linalg.eigh(eye); linalg.eigvals(eye); linalg.svd(eye); linalg.pinv(eye)
"""
DO_NOT_WAIT = """
    x[ids]; x[host_mask]; x[host_ids[:0]]; y[mask] = 1; y[host_mask] = x; y[ids] = x[:2]
    mask.index_put((ids,), mask[:2]); y.masked_scatter(mask, x); x.multinomial(1)
    torch.repeat_interleave(ids, output_size=2); one_hot(ids, 2); x.nonzero_static(size=2)
    x.equal(x); x.equal(eye); linalg.inv_ex(eye)
    none.cpu(); torch.ones(0).cuda(); none.unique(); none.long().bincount()
"""


class Streams(GpuCase):
    def test_each_race_is_reported_and_its_twin_is_not(self):
        for lines, pattern in RACES.items():
            body = SETUP + "cuda.synchronize()" + textwrap.dedent(lines)
            with self.subTest(lines):
                kind, message = self.finding(body.replace("fix: ", "# "))
                self.assertEqual(kind, "race")
                self.assertRegex(message, "^ranks 0-1: .*" + pattern)
                self.passes(body.replace("fix: ", ""))

    def test_the_host_waits_in_these_operators(self):
        calls = [call for line in WAIT.strip().splitlines() for call in line.strip().split("; ")]
        steps = (f"host.copy_(x, non_blocking=True); {call}; host.sum()\n" for call in calls)
        self.passes(SETUP + OPERANDS + "".join(steps))

    def test_the_host_waits_in_none_of_these(self):
        copy = "host.copy_(x, non_blocking=True)"
        body = SETUP + OPERANDS + copy + textwrap.dedent(DO_NOT_WAIT) + "host.sum()"
        self.assertRegex(self.finding(body)[1], "the host at job.py:14 uses pinned memory")

    def test_the_waits_that_autograd_and_the_wrappers_make_are_seen(self):
        self.passes("""
            from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
            from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
            side = cuda.Stream()
            def with_hook(model):
                model = nn.parallel.DistributedDataParallel(model)
                model.register_comm_hook(None, bf16_compress_hook)
                return model
            def sharded(model):
                fully_shard(model[0]), fully_shard(model[1])
                return fully_shard(model)
            wrappers = nn.parallel.DistributedDataParallel, FullyShardedDataParallel
            for wrap in *wrappers, with_hook, sharded:
                model = wrap(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).cuda())
                optimizer = torch.optim.AdamW(model.parameters())
                for batch in torch.utils.data.DataLoader(torch.ones(6, 4), 2, pin_memory=True):
                    y = model(batch.cuda(non_blocking=True))
                    side.wait_stream(cuda.current_stream())
                    with cuda.stream(side):
                        loss = y.square().sum()
                    cuda.current_stream().wait_stream(side)
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()
        """)

    def test_ddp_may_be_made_on_a_side_stream(self):
        self.passes("""
            net = nn.Linear(4, 4).cuda()
            cuda.synchronize()
            with cuda.stream(cuda.Stream()):
                model = nn.parallel.DistributedDataParallel(net)
            model(gpu(2, 4)).sum().backward()
        """)

    def test_fsdp_without_its_waits_is_a_race(self):
        kind, _ = self.finding("""
            from torch.distributed.fsdp import fully_shard
            cuda.Stream.wait_event = lambda stream, event: None
            fully_shard(nn.Linear(4, 4).cuda())(gpu(4)).sum().backward()
        """)
        self.assertEqual(kind, "race")

    def test_a_real_fault_is_still_a_crash(self):
        body = "gpu(2).to('cpu', non_blocking=True); import ctypes; ctypes.string_at(0)"
        self.assertRegex(self.finding(body)[1], "signal 11.*\n  at job.py:4")
