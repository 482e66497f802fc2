"""A process group whose calls go to the bus. PyTorch finds its methods by their names."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from ._core import encode
from ._rank import Rank
from ._work import Work

BACKEND = "ranksim"

Tensors = Sequence[Tensor]


def _count(*tensors: Tensor) -> int:
    return sum(tensor.numel() * (2 if tensor.is_complex() else 1) for tensor in tensors)


def _counts(counts: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(counts))(*counts)


def _op_of(options: Any) -> Any:
    """Code that calls a group directly may give no options, or an operator in their place."""
    op = getattr(options, "reduceOp", dist.ReduceOp.SUM if options is None else options)
    return op if isinstance(op, dist.ReduceOp.RedOpType) else op.op


def _listed(tensors: Tensor | Tensors) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


class Group(dist.ProcessGroup):
    def __init__(self, index: int, size: int):
        super().__init__(index, size)  # type: ignore[call-arg, arg-type]
        self._name = self._description = ""

    def join(self, rank: Rank, members: list[int]) -> None:
        """`members` is empty for the default group."""
        self._rank = rank
        rank.groups.append(self)
        if not members:
            self._handle = rank.call("rs_world_group", rank.handle)
            return
        # Members meet by PyTorch's name for the group, as they do in a cluster.
        name = self._name[:8]
        if self._description != "undefined":
            name += f" ({self._description})"
        listed = (ctypes.c_int * len(members))(*members)
        self._handle = rank.call(
            "rs_group_new", rank.handle, encode(name)[:63], listed, len(members)
        )

    # ---- What PyTorch otherwise keeps in a C++ backend ----

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    # ---- Helpers ----

    def _work(self, kind: str, options: Any = None) -> Work:
        return Work(self._rank, kind, getattr(options, "asyncOp", True))

    def _check_blocks(self, kind: str, blocks: Tensors, own: Tensor, even: bool) -> list[int]:
        counts = [_count(block) for block in blocks]
        if len(counts) != self.size():
            raise ValueError(f"{kind}: {len(counts)} tensors for a group of {self.size()}")
        if any(count != _count(own) for count in (counts if even else [counts[self.rank()]])):
            raise ValueError(f"{kind}: a tensor of {_count(own)} elements and blocks of {counts}")
        return counts

    def _check_whole(self, kind: str, whole: Tensor, block: Tensor) -> None:
        if _count(whole) != self.size() * _count(block):
            raise ValueError(
                f"{kind}: {list(whole.shape)} is not {self.size()} times {list(block.shape)}"
            )

    def _split_counts(self, tensor: Tensor, rows: Sequence[int]) -> list[int]:
        rows = rows or [len(tensor) // self.size()] * self.size()
        if len(rows) != self.size() or sum(rows) != len(tensor):
            raise ValueError(
                f"all_to_all: {len(tensor)} rows cannot go to {self.size()} ranks as {list(rows)}"
            )
        width = math.prod(tensor.shape[1:]) * (2 if tensor.is_complex() else 1)
        return [width * count for count in rows]

    # ---- Collectives ----

    def barrier(self, opts: Any = None) -> Work:
        return self._work("barrier", opts).post("rs_bus_barrier", self._handle)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        self.barrier().wait()

    def broadcast(self, tensors: Tensor | Tensors, opts: Any = 0) -> Work:
        work, tensors = self._work("broadcast", opts), _listed(tensors)
        root = getattr(opts, "rootRank", opts)
        data = work.read(tensors) if root == self.rank() else work.write(tensors)
        return work.post("rs_bus_broadcast", self._handle, data, _count(*tensors), work.dtype, root)

    def allreduce(self, tensors: Tensor | Tensors, opts: Any = None) -> Work:
        return self._all_reduce(self._work("all_reduce", opts), _listed(tensors), opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._all_reduce(self._work("all_reduce_coalesced", opts), tensors, opts)

    def _all_reduce(self, work: Work, tensors: Tensors, opts: Any) -> Work:
        data = work.write(tensors)
        values = (data, data, _count(*tensors), work.dtype, work.op(_op_of(opts)))
        return work.post("rs_bus_all_reduce", self._handle, *values)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        work = self._work("reduce", opts)
        data = work.write(tensors) if opts.rootRank == self.rank() else work.read(tensors)
        values = (data, data, _count(*tensors), work.dtype, work.op(_op_of(opts)))
        return work.post("rs_bus_reduce", self._handle, *values, opts.rootRank)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        work = self._work("all_gather", opts)
        for blocks, own in zip(outputs, inputs, strict=True):
            counts = self._check_blocks(work.kind, blocks, own, even=False)
            buffers = (self._handle, work.read([own]), work.write(blocks))
            if len(set(counts)) == 1:
                work.post("rs_bus_all_gather", *buffers, counts[0], work.dtype)
            else:
                work.post("rs_bus_all_gather_v", *buffers, _counts(counts), 1, work.dtype)
        return work

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        return self.allgather(list(zip(*outputs, strict=True)), inputs, opts)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [own], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        work = self._work("all_gather", opts)
        for whole, own in zip(outputs, inputs, strict=True):
            self._check_whole(work.kind, whole, own)
            buffers = (work.read([own]), work.write([whole]))
            work.post("rs_bus_all_gather", self._handle, *buffers, _count(own), work.dtype)
        return work

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        work, own, blocks = self._work("gather", opts), inputs[0], outputs[0] if outputs else []
        if opts.rootRank == self.rank():
            self._check_blocks(work.kind, blocks, own, even=True)
        values = (work.read([own]), work.write(blocks), _count(own), work.dtype)
        return work.post("rs_bus_gather", self._handle, *values, opts.rootRank)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work:
        work, own, blocks = self._work("scatter", opts), outputs[0], inputs[0] if inputs else []
        if opts.rootRank == self.rank():
            self._check_blocks(work.kind, blocks, own, even=True)
        values = (work.read(blocks), work.write([own]), _count(own), work.dtype)
        return work.post("rs_bus_scatter", self._handle, *values, opts.rootRank)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Work:
        work = self._work("reduce_scatter", opts)
        for own, blocks in zip(outputs, inputs, strict=True):
            counts = self._check_blocks(work.kind, blocks, own, even=False)
            buffers = (self._handle, work.read(blocks), work.write([own]))
            reduction = (work.dtype, work.op(_op_of(opts)))
            if len(set(counts)) == 1:
                work.post("rs_bus_reduce_scatter", *buffers, counts[0], *reduction)
            else:
                work.post("rs_bus_reduce_scatter_v", *buffers, _counts(counts), *reduction)
        return work

    def reduce_scatter_single(self, own: Tensor, whole: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([own], [whole], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        work = self._work("reduce_scatter", opts)
        for own, whole in zip(outputs, inputs, strict=True):
            self._check_whole(work.kind, whole, own)
            values = (work.read([whole]), work.write([own]), _count(own), work.dtype)
            work.post("rs_bus_reduce_scatter", self._handle, *values, work.op(_op_of(opts)))
        return work

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        if not len(outputs) == len(inputs) == self.size():
            raise ValueError(f"all_to_all: each list needs {self.size()} tensors")
        sent, received = [_count(t) for t in inputs], [_count(t) for t in outputs]
        return self._exchange(self._work("all_to_all", opts), outputs, inputs, received, sent)

    def all_to_all_single(
        self,
        output: Tensor,
        given: Tensor,
        output_rows: Sequence[int],
        given_rows: Sequence[int],
        opts: Any = None,
    ) -> Work:
        received = self._split_counts(output, output_rows)
        sent = self._split_counts(given, given_rows)
        work = self._work("all_to_all_single", opts)
        return self._exchange(work, [output], [given], received, sent)

    def _exchange(
        self, work: Work, outputs: Tensors, inputs: Tensors, received: list[int], sent: list[int]
    ) -> Work:
        values = (work.read(inputs), work.write(outputs), _counts(sent), _counts(received))
        return work.post("rs_bus_all_to_all_v", self._handle, *values, work.dtype)

    # The older names, which libraries still call.
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # ---- Messages ----

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        work = self._work("send")
        values = (work.read(tensors), _count(*tensors), work.dtype)
        return work.post("rs_bus_send", self._handle, *values, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        work = self._work("recv")
        work.peer = peer
        values = (work.write(tensors), _count(*tensors), work.dtype)
        return work.post("rs_bus_recv", self._handle, *values, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> NoReturn:
        self._rank.refuse("recv without src, whose result depends on the schedule,")
