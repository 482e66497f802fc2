"""Noting calls of torch.distributed: what they order, and what they show of the ranks' roles."""

from __future__ import annotations

import collections
import time
import weakref
import zlib
from typing import TYPE_CHECKING, Any

from ..internals import frames
from ..messages import Message
from ..rank.sources import callers, is_in_model
from .events import IN_MODEL, MESSAGES, SHARDED_DATA, TAKES, Flow, Ranks, Tie
from .log import Writer

if TYPE_CHECKING:
    from ..group.group import Group
    from ..group.work import Work

_FROM_ROOT, _TO_ROOT = ("broadcast", "scatter"), ("reduce", "gather")
_CHANGES = ("set", "add", "append", "compare_set", "delete")
_LOOKS = ("get", "add", "compare_set", "wait", "check", "keys")


class Traffic:
    def __init__(self, log: Writer):
        self._log = log
        self._names: dict[int, int] = {}  # of groups, the same on all members
        self._messages: collections.Counter[tuple[str, tuple[int, ...]]] = collections.Counter()
        self._awaited: weakref.WeakKeyDictionary[Work, list[Any]] = weakref.WeakKeyDictionary()
        self._ties: set[Tie] = set()
        self._before_backward: set[Ranks] = set()

    def _name(self, group: Group) -> int:
        if group.number not in self._names:
            self._names[group.number] = zlib.crc32(group.identity.encode(errors="replace"))
        return self._names[group.number]

    def _flow(self, key: tuple[Any, ...], takers: int) -> None:
        self._log.write(Flow(time.monotonic_ns(), key, takers))

    def note_call(self, work: Work, kind: str, fields: Message) -> None:
        group = work.group
        own, size = group.rank(), group.size()
        if kind in ("send", "recv"):
            peer = _peer(work, fields)
            ends = (own, peer) if kind == "send" else (peer, own)
            channel = (self._name(group), *ends, fields.get("tag", 0))
            self._messages[kind, channel] += 1
            key: tuple[int, ...] = (*channel, self._messages[kind, channel])
            gives, takes, takers = kind == "send", kind == "recv", 1
        else:
            key, is_root = (self._name(group), group.collectives), fields.get("root") == own
            gives, takes = is_root or kind not in _FROM_ROOT, is_root or kind not in _TO_ROOT
            takers = 1 if kind in _TO_ROOT else size
        if gives:
            self._flow(key, takers)
        if takes:
            self._awaited.setdefault(work, []).append(key)

    def note_delivery(self, work: Work) -> None:
        for key in self._awaited.pop(work, ()):
            self._flow(key, TAKES)

    def note_store_request(self, operation: str, keys: list[str]) -> None:
        for key in keys if operation in _CHANGES else ():
            self._flow((key,), takers=0)

    def note_store_answer(self, operation: str, keys: list[str]) -> None:
        for key in keys if operation in _LOOKS else ():
            self._flow((key,), TAKES)

    # ---- Roles ----

    def _tie(self, kind: int, ranks: Ranks) -> None:
        if (tie := Tie(kind, ranks)) not in self._ties:
            self._ties.add(tie)
            self._log.write(tie)

    def note_role(self, work: Work, kind: str, fields: Message, may_be_forward: bool) -> None:
        """`may_be_forward` if a script with no modules could be in its forward pass."""
        ranks = tuple(work.group.world_ranks)
        caller = frames.data_parallel_caller(callers())
        if kind in ("send", "recv") and work.kind != "monitored_barrier":
            pair = (ranks[work.group.rank()], ranks[_peer(work, fields)])
            self._tie(IN_MODEL if is_in_model() else MESSAGES, pair)
        elif caller == frames.FSDP and "reduce" in kind:
            self._tie(SHARDED_DATA, ranks)
        elif caller or all(tensor.numel() == 1 for tensor in work.inputs or work.outputs):
            return  # one number, such as a loss to be logged, is no share of a model's work
        elif is_in_model():
            self._tie(IN_MODEL, ranks)
        elif may_be_forward:
            self._before_backward.add(ranks)

    def note_backward_without_modules(self) -> None:
        while self._before_backward:
            self._tie(IN_MODEL, self._before_backward.pop())


def _peer(work: Work, fields: Message) -> int:
    """NCCL's messages name their peer in a communicator of their own."""
    return int(work.peer if work.peer >= 0 else fields["root"])
