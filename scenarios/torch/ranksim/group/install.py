"""Puts torch.distributed on the bus."""

from collections.abc import Callable
from typing import NoReturn

from ..device.native import has_gpus
from ..internals import c10d, cuda
from ..rank.rank import Rank
from . import connecting, nccl
from .group import Group
from .store import TCPStore
from .work import Batch, Work


def _in_one_batch(post: Callable[[], list[Work]]) -> list[Work]:
    if not (rank := Rank.current):
        return post()
    rank.begin_batch()
    try:
        works = post()
    finally:
        rank.end_batch()
    return (
        [Batch(works[0].group, works)] if works and isinstance(works[0], nccl.NcclWork) else works
    )


def _leave_if_joined() -> None:
    if Rank.current and not Rank.current.welcome.is_forked:
        Rank.current.finish()


def _refuse(what: str) -> NoReturn:
    if Rank.current:
        Rank.current.refuse(what)
    raise NotImplementedError(f"ranksim does not support {what}")


def install() -> None:
    if has_gpus():
        c10d.offer_nccl()
        cuda.before_device_synchronize.append(nccl.complete_all)
    c10d.take_over_groups(Group, connecting.connect, has_gpus())
    c10d.take_over_rendezvous(connecting.rendezvous)
    c10d.take_over_tcp_store(TCPStore)
    c10d.after_default_group(_leave_if_joined)
    c10d.around_message_batches(_in_one_batch)
    c10d.split_by_new_groups()
    c10d.refuse_what_needs_a_backend(_refuse)
