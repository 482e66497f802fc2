"""Corners of torch.distributed, on 3 ranks. Rank 0 prints what each rank saw."""

from datetime import timedelta

import numpy
import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

dist.init_process_group("gloo")
rank, ranks, world = dist.get_rank(), dist.get_world_size(), dist.group.WORLD
corners = []


def reduced(tensor, op=dist.ReduceOp.SUM):
    dist.all_reduce(tensor, op)
    return tensor


@corners.append
def refused_types():
    for tensor, op in [
        (torch.ones(1, dtype=torch.int16), dist.ReduceOp.SUM),
        (torch.ones(1, dtype=torch.uint32), dist.ReduceOp.SUM),
        (torch.ones(1), dist.ReduceOp.BAND),
    ]:
        yield outcome(lambda: reduced(tensor, op))  # noqa: B023
    yield outcome(lambda: dist.reduce(torch.tensor([1j]), 0, dist.ReduceOp.PRODUCT))
    yield outcome(lambda: dist.all_gather_into_tensor(torch.zeros(4), torch.zeros(1)))
    yield outcome(lambda: dist.new_group(backend="nncl"))


@corners.append
def saved_tensors():
    weight, parts = torch.ones(1, requires_grad=True), [torch.ones(1) for _ in range(ranks)]
    loss = weight * parts[0]
    dist.all_gather(parts, torch.zeros(1))
    yield outcome(loss.backward)
    yield outcome(reduced(weight.exp()).backward)


@corners.append
def direct_calls():
    x, parts = torch.tensor([rank + 1.0]), [torch.zeros(1) for _ in range(ranks)]
    world.allgather(parts, x).wait()
    world.allreduce([x], op=dist.ReduceOp.MAX).wait()
    world.reduce(x, 0).wait()
    world.broadcast(x, root=0).wait()
    yield parts, x
    c10d._set_pg_timeout(timedelta(seconds=90))
    before = world._get_sequence_number_for_group()
    dist.monitored_barrier()
    reduced(x)
    yield world.name(), dist.get_backend_config(), world._get_sequence_number_for_group() > before
    yield dist.DeviceMesh("cpu", mesh=list(range(ranks))).size()


@corners.append
def odd_tensors():
    yield reduced(torch.eye(ranks)[rank].to_sparse()).to_dense()
    images = torch.arange(24.0).view(3, 2, 2, 2).contiguous(memory_format=torch.channels_last)
    dist.all_to_all_single(received := torch.empty_like(images), images + 100 * rank)
    yield received.flatten().tolist()
    rows = list(numpy.ones(ranks, dtype=int))
    dist.all_to_all_single(
        received := torch.zeros(ranks), torch.full([ranks], rank + 0.0), rows, rows
    )
    yield received


@corners.append
def coalesced_in_place():
    wholes = [torch.arange(3.0) + rank, torch.ones(6)]
    with dist._coalescing_manager(async_ops=True) as manager:
        for whole in wholes:
            dist.reduce_scatter_tensor(whole.chunk(ranks)[rank], whole, async_op=True)
    manager.wait()
    yield [whole.chunk(ranks)[rank] for whole in wholes]


@corners.append
def messages_from_anyone():
    x = torch.tensor([10.0 * rank])
    if rank:
        dist.send(x, 0, tag=3)
    else:
        yield sorted((dist.recv(x, tag=3), x.item()) for _ in range(ranks - 1))


@corners.append
def store():
    shared = dist.PrefixStore("mine", c10d._get_default_store())
    if rank == ranks - 1:
        shared.set("key", b"\0\xff")
        shared.append("key", "é")
        shared.multi_set(["a", "b"], ["1", "2"])
    shared.wait(["a", "b"])
    yield shared.get("key"), shared.multi_get(["a", "b"]), shared.check(["a", "none"])
    own = f"of{rank}"
    yield shared.compare_set(own, "x", "y"), shared.compare_set(own, "", "7"), shared.add(own, -9)
    yield shared.compare_set(own, "7", "8"), shared.delete_key(own), shared.delete_key(own)


def outcome(action):
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return "no error"


for corner in corners:
    seen = [None] * ranks
    dist.all_gather_object(seen, str(list(corner())))
    if rank == 0:
        print(corner.__name__, *seen, sep="\n")
dist.destroy_process_group()
