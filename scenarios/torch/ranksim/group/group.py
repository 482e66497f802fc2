"""A process group whose calls go to the bus. PyTorch finds its methods by their names, and code
that calls them directly may give an operator or a root in the place of the options."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..internals import c10d
from ..rank.rank import Rank
from . import composites, nccl, races
from .gpu_work import GpuWork
from .work import Batch, ReceiveFromAnyone, Work

Tensors = Sequence[Tensor]


def _listed(tensors: Tensor | Tensors) -> Tensors:
    return [tensors] if isinstance(tensors, Tensor) else tensors


def _nested(tensors: Tensors | Sequence[Tensors]) -> Sequence[Tensors]:
    return [tensors] if tensors and isinstance(tensors[0], Tensor) else tensors  # type: ignore[list-item, return-value]


def _root_of(options: Any, root: int) -> int:
    return int(getattr(options, "rootRank", root if options is None else options))


class Reduction:
    def __init__(self, work: Work, options: Any, op: Any, dtype: torch.dtype):
        op = getattr(options, "reduceOp", options) or op or dist.ReduceOp.SUM
        name = (op if isinstance(op, dist.ReduceOp.RedOpType) else op.op).name
        self.op = work.bus_op(name, dtype)
        self._factor = c10d.premultiplier(op) if name == "PREMUL_SUM" else None
        self._work = work

    def read(self, tensors: Tensors, is_listed: bool = False) -> int:
        if self._factor is not None:
            tensors = [(tensor.detach() * self._factor).to(tensor.dtype) for tensor in tensors]
        return self._work.read(tensors, is_listed)

    def in_place(self, tensors: Tensors) -> dict[str, Any]:
        if self._factor is not None:
            return {"source": self.read(tensors), "target": self._work.write(tensors)}
        both = self._work.write(tensors, reads=True)
        return {"source": both, "target": both}


class Group(c10d.GroupBase):
    # Set when it is connected.
    owner: Rank
    number: int
    world_ranks: list[int]
    bus_name: str
    identity: str  # the same on all members, and on no other group's
    asked_for_gloo: bool
    clash = ""  # of its name with another group's, which matters once it connects
    communicators: dict[tuple[int, int | None], nccl.Communicator]  # by device and peer

    _batch: list[Work] | None = None

    def _work(self, kind: str, options: Any, device: torch.device, peer: int | None = None) -> Work:
        is_async = self._batch is not None or getattr(options, "asyncOp", True)
        if not self.is_as_asked or device.type == "meta":
            return Work(self, kind, is_async)
        if self.backend_for(device) == "nccl":
            return nccl.NcclWork(self, kind, is_async, device.index, peer)
        if device.type == "cuda":
            return GpuWork(self, kind, is_async, device.index)
        return Work(self, kind, is_async)

    def _refuse_on_nccl(self, tensor: Tensor, what: str) -> None:
        if self.is_as_asked and self.backend_for(tensor.device) == "nccl":
            raise RuntimeError(f"ProcessGroupNCCL does not support {what}")

    def begin_batch(self) -> None:
        Work(self, "_coalescing_manager", is_async=True).note_if_gloo("a device")
        self.owner.begin_batch()
        self._batch = []

    def add_to_batch(self, work: Work) -> None:
        if self._batch is not None:
            self._batch.append(work)

    def end_batch(self) -> Work:
        self.owner.end_batch()
        works, self._batch = self._batch or [], None
        return Batch(self, works)

    # ---- Checks of sizes ----

    def _check_blocks(self, work: Work, blocks: Tensors, own: Tensor, even: bool) -> None:
        counts = [block.numel() for block in blocks]
        if len(counts) != self.size():
            raise RuntimeError(f"{work.kind}: {len(counts)} tensors for a group of {self.size()}")
        if any(count != own.numel() for count in (counts if even else [counts[self.rank()]])):
            raise RuntimeError(
                f"{work.kind}: a tensor of {own.numel()} elements and blocks of {counts}"
            )

    def _check_whole(self, work: Work, whole: Tensor, block: Tensor) -> None:
        if whole.numel() != self.size() * block.numel():
            raise RuntimeError(
                f"{work.kind}: {list(whole.shape)} is not {self.size()} times {list(block.shape)}"
            )

    def _blocks(self, work: Work, blocks: Tensors) -> dict[str, Any]:
        counts = [work.count(block) for block in blocks]
        return {"count": counts[0]} if len(set(counts)) == 1 else {"counts": counts}

    def _split_counts(self, tensor: Tensor, splits: Sequence[int]) -> list[int]:
        rows = [int(count) for count in splits] or [len(tensor) // self.size()] * self.size()
        if len(rows) != self.size() or sum(rows) != len(tensor) or min(rows) < 0:
            raise RuntimeError(
                f"all_to_all: {len(tensor)} rows cannot go to {self.size()} ranks as {rows}"
            )
        width = math.prod(tensor.shape[1:]) * (2 if tensor.is_complex() else 1)
        return [width * count for count in rows]

    # ---- Collectives ----

    def barrier(self, opts: Any = None, timeout: Any = None) -> Work:
        device = torch.device("cpu")
        asked = getattr(opts, "device", device)
        if "nccl" in self.backends.values() and (
            asked.type == "cuda" or "cpu" not in self.backends
        ):
            device = torch.device("cuda", nccl.device_of_barrier(self, opts))
        return self._work("barrier", opts, device).post("barrier").launch()

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        composites.monitored_barrier(self, timeout, wait_all_ranks)

    def broadcast(
        self, tensors: Tensor | Tensors, opts: Any = None, timeout: Any = None, root: int = 0
    ) -> Work:
        tensors, root = _listed(tensors), _root_of(opts, root)
        work = self._work("broadcast", opts, tensors[0].device)
        if tensors[0].is_meta:
            return work
        if root == self.rank():
            data = {"source": work.read(tensors)}
        else:
            data = {"target": work.write(tensors)}
        return work.post("broadcast", **data, count=work.count(*tensors), root=root).launch()

    def allreduce(
        self, tensors: Tensor | Tensors, opts: Any = None, timeout: Any = None, op: Any = None
    ) -> Work:
        return self._all_reduce("all_reduce", _listed(tensors), opts, op)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._all_reduce("all_reduce_coalesced", tensors, opts, None)

    def _all_reduce(self, kind: str, tensors: Tensors, opts: Any, op: Any) -> Work:
        work = self._work(kind, opts, tensors[0].device)
        reduction = Reduction(work, opts, op, tensors[0].dtype)
        if tensors[0].is_meta:
            return work
        if tensors[0].is_sparse:
            return composites.sparse_all_reduce(work, tensors[0], reduction.op)
        data = reduction.in_place(tensors)
        return work.post("all_reduce", **data, count=work.count(*tensors), op=reduction.op).launch()

    def reduce(
        self,
        tensors: Tensor | Tensors,
        opts: Any = None,
        op: Any = None,
        timeout: Any = None,
        root: int = 0,
    ) -> Work:
        tensors, root = _listed(tensors), _root_of(opts, root)
        work = self._work("reduce", opts, tensors[0].device)
        reduction = Reduction(work, None if isinstance(opts, int) else opts, op, tensors[0].dtype)
        is_root = root == self.rank()
        data = reduction.in_place(tensors) if is_root else {"source": reduction.read(tensors)}
        count = work.count(*tensors)
        return work.post("reduce", **data, count=count, op=reduction.op, root=root).launch()

    def allgather(
        self, outputs: Tensors | Sequence[Tensors], inputs: Tensor | Tensors, opts: Any = None
    ) -> Work:
        work = self._work("all_gather", opts, _listed(inputs)[0].device)
        for blocks, own in zip(_nested(outputs), _listed(inputs), strict=True):
            self._check_blocks(work, blocks, own, even=False)
            if any(block.shape != own.shape for block in blocks):
                work.note_if_gloo("blocks of different shapes")
            source, target = work.read([own]), work.write(blocks, is_listed=True)
            work.post("all_gather", source=source, target=target, **self._blocks(work, blocks))
        return work.launch()

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        self._refuse_on_nccl(inputs[0], "allgather_coalesced")
        return self.allgather(list(zip(*outputs, strict=True)), inputs, opts)

    def all_gather_single(self, output: Tensor, own: Tensor, opts: Any = None) -> Work:
        return self._all_gather(self._work("all_gather", opts, own.device), [output], [own])

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        work = self._work("all_gather", opts, inputs[0].device)
        work.is_coalesced = True
        return self._all_gather(work, outputs, inputs)

    def _all_gather(self, work: Work, outputs: Tensors, inputs: Tensors) -> Work:
        for whole, own in zip(outputs, inputs, strict=True):
            self._check_whole(work, whole, own)
            if whole.ndim != own.ndim or whole.shape[1:] != own.shape[1:]:
                work.note_if_gloo("an output that is not its inputs joined by rows")
            source, target = work.read([own]), work.write([whole])
            work.post("all_gather", source=source, target=target, count=work.count(own))
        return work.launch()

    def gather(
        self, outputs: Any, inputs: Tensor | Tensors, opts: Any = None, root: int = 0
    ) -> Work:
        own, root = _listed(inputs)[0], _root_of(opts, root)
        work = self._work("gather", opts, own.device)
        blocks = _nested(outputs)[0] if root == self.rank() else []
        if root == self.rank():
            self._check_blocks(work, blocks, own, even=True)
        data = {"source": work.read([own]), "target": work.write(blocks)}
        return work.post("gather", **data, count=work.count(own), root=root).launch()

    def scatter(
        self, outputs: Tensor | Tensors, inputs: Any, opts: Any = None, root: int = 0
    ) -> Work:
        own, root = _listed(outputs)[0], _root_of(opts, root)
        work = self._work("scatter", opts, own.device)
        blocks = _nested(inputs)[0] if root == self.rank() else []
        if root == self.rank():
            self._check_blocks(work, blocks, own, even=True)
        data = {"source": work.read(blocks), "target": work.write([own])}
        return work.post("scatter", **data, count=work.count(own), root=root).launch()

    def reduce_scatter(
        self, outputs: Tensor | Tensors, inputs: Any, opts: Any = None, op: Any = None
    ) -> Work:
        work = self._work("reduce_scatter", opts, _listed(outputs)[0].device)
        for own, blocks in zip(_listed(outputs), _nested(inputs), strict=True):
            self._check_blocks(work, blocks, own, even=False)
            reduction = Reduction(work, opts, op, own.dtype)
            data = {"source": reduction.read(blocks, is_listed=True), "target": work.write([own])}
            work.post("reduce_scatter", **data, **self._blocks(work, blocks), op=reduction.op)
        return work.launch()

    def reduce_scatter_single(self, own: Tensor, whole: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([own], [whole], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        work = self._work("reduce_scatter", opts, outputs[0].device)
        for own, whole in zip(outputs, inputs, strict=True):
            self._check_whole(work, whole, own)
            reduction = Reduction(work, opts, None, own.dtype)
            data = {"source": reduction.read([whole]), "target": work.write([own])}
            work.post("reduce_scatter", **data, count=work.count(own), op=reduction.op)
        return work.launch()

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        if not len(outputs) == len(inputs) == self.size():
            raise RuntimeError(f"all_to_all: each list needs {self.size()} tensors")
        work = self._work("all_to_all", opts, inputs[0].device)
        if len({tensor.shape for tensor in (*outputs, *inputs)}) > 1:
            work.note_if_gloo("blocks of different shapes")
        data = {"source": work.read(inputs), "target": work.write(outputs)}
        sent, received = ([work.count(t) for t in tensors] for tensors in (inputs, outputs))
        return work.post("all_to_all", **data, counts=sent, receive_counts=received).launch()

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
        work = self._work("all_to_all_single", opts, given.device)
        data = {"source": work.read([given]), "target": work.write([output])}
        if self.size() > 1 and races.overlap(*work.inputs, *work.outputs):
            self.owner.fail(
                "race",
                f"all_to_all_single at {work.site} writes over its own input, parts of which may "
                "not have been sent by then; give it another tensor for its output",
            )
        return work.post("all_to_all", **data, counts=sent, receive_counts=received).launch()

    # The older names, which libraries and older versions of PyTorch call.
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    # ---- Messages ----

    def _message(self, kind: str, tensors: Tensors, peer: int, tag: int) -> Work:
        work = self._work(kind, None, tensors[0].device, int(peer))
        work.peer = peer
        if tag < 0 and not isinstance(work, nccl.NcclWork):
            raise RuntimeError("Tag must be nonnegative")
        if peer == self.rank():
            work.note_if_gloo("its own rank as its peer")
        return work

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        work = self._message("send", tensors, peer, tag)
        source = work.read(tensors)
        return work.post(
            "send", source=source, count=work.count(*tensors), root=int(peer), tag=int(tag)
        ).launch()

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        work = self._message("recv", tensors, peer, tag)
        target = work.write(tensors)
        return work.post(
            "recv", target=target, count=work.count(*tensors), root=int(peer), tag=int(tag)
        ).launch()

    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        self._refuse_on_nccl(tensors[0], "recvAnysource")
        return ReceiveFromAnyone(self, tensors, tag)
