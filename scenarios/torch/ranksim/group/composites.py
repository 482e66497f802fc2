"""Calls that gloo makes of several others."""

from __future__ import annotations

import itertools
from datetime import timedelta
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..rank.link import NotYet
from .work import Work, raise_timeout

if TYPE_CHECKING:
    from .group import Group

_OWN_TAG = -1  # a script's are never negative


def _signal(group: Group, kind: str, peer: int) -> Work:
    work = Work(group, "monitored_barrier", is_async=True)
    work.is_unordered = True  # NCCL has no such call
    return work.post(kind, root=peer, tag=_OWN_TAG).launch()


def _is_late(work: Work, seconds: float | None) -> bool:
    try:
        work.complete(seconds)
    except NotYet:
        return True
    return False


def monitored_barrier(group: Group, timeout: timedelta | None, wait_all_ranks: bool) -> None:
    """Rank 0 hears from every other, and then answers them all. The messages are gloo's."""
    seconds = None if timeout is None else timeout.total_seconds()
    if group.rank() != 0:
        works = [_signal(group, "send", 0), _signal(group, "recv", 0)]
        if not any(_is_late(work, None if seconds is None else 2 * seconds + 1) for work in works):
            return
        message = (
            f"Rank {group.rank()} successfully reached monitoredBarrier, but received errors while "
            "waiting for send/recv from rank 0. Please check rank 0 logs for faulty rank."
        )
    elif seconds == 0 and group.size() > 1:
        raise RuntimeError("Rank 0 timed out in monitoredBarrier after 0 ms.")
    else:
        works = [_signal(group, "recv", peer) for peer in range(1, group.size())]
        missing = (str(peer) for peer, work in enumerate(works, 1) if _is_late(work, seconds))
        late = list(itertools.islice(missing, None if wait_all_ranks else 1))
        if not late:
            for answer in [_signal(group, "send", peer) for peer in range(1, group.size())]:
                answer.wait()
            return
        who = f"Ranks {', '.join(late)}" if wait_all_ranks else f"Rank {late[0]}"
        message = (
            f"[Rank 0]: {who} failed to pass monitoredBarrier in {(seconds or 0) * 1000:.0f} ms"
        )
    for work in works:
        work.give_up()
    what = f"monitored_barrier at {works[0].site}"
    raise_timeout(group.owner, RuntimeError(message), what, lambda: [w.wait() for w in works])


def _gather_rows(group: Group, own: Tensor, counts: list[int]) -> Tensor:
    whole = own.new_empty(sum(counts), *own.shape[1:])
    work = Work(group, "all_reduce of a sparse tensor", is_async=False)
    source, target = work.read([own]), work.write([whole])
    blocks = [work.count(block) for block in whole.split(counts)]  # type: ignore[no-untyped-call]
    work.post("all_gather", source=source, target=target, counts=blocks).launch()
    return whole


def sparse_all_reduce(work: Work, tensor: Tensor, op: str) -> Work:
    """Every member gathers all entries, and adds those of one index in rank order."""
    if op != "sum":
        raise ValueError("all_reduce of a sparse tensor works only with ReduceOp.SUM")
    group, own = work.group, tensor.detach().coalesce()
    counts = _gather_rows(group, torch.tensor([len(own.values())]), [1] * group.size()).tolist()
    indices = _gather_rows(group, own.indices().t(), counts).t()
    values = _gather_rows(group, own.values(), counts)
    total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False)
    with torch.no_grad():
        tensor.copy_(total.coalesce())
    work.results = [tensor]
    return work
