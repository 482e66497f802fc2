"""Puts torch.distributed on the bus."""

import contextlib
from collections.abc import Iterator
from typing import NoReturn

from ..internals import c10d
from ..rank.rank import Rank
from . import connecting
from .group import Group
from .store import TCPStore


@contextlib.contextmanager
def _batch() -> Iterator[None]:
    rank = Rank.current
    if rank:
        rank.link.ask({"do": "batch", "begins": True})
    try:
        yield
    finally:
        if rank:
            rank.link.ask({"do": "batch", "begins": False})


def _leave_if_joined() -> None:
    if Rank.current and not Rank.current.welcome.is_forked:
        Rank.current.finish()


def _refuse(what: str) -> NoReturn:
    if Rank.current:
        Rank.current.refuse(what)
    raise NotImplementedError(f"ranksim does not support {what}")


def install() -> None:
    c10d.take_over_groups(Group, connecting.connect)
    c10d.take_over_rendezvous(connecting.rendezvous)
    c10d.take_over_tcp_store(TCPStore)
    c10d.after_default_group(_leave_if_joined)
    c10d.around_message_batches(_batch)
    c10d.refuse_what_needs_a_backend(_refuse)
