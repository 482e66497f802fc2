"""How the members of a new group find each other.

In a cluster they meet under the group's name, which PyTorch takes from a count of the calls of
`new_group`. So ranks that make their groups in different orders hang or pair up wrongly, and they
are made to do so here.
"""

import os
from datetime import timedelta
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

from ..internals.c10d import NewGroup
from ..library import MOST_RANKS
from ..messages import printable
from ..rank import joining
from ..rank.rank import Rank
from ..rank.sources import call_site
from . import nccl
from .group import Group
from .store import BusStore, address_of_port

_LONGEST_NAME = 63
_RULE = "every rank must call new_group for every group, also for others', and in one order"

# By owner, name and members. C++ holds them too, but not their Python halves.
_groups: dict[tuple[Rank, str, tuple[int, ...]], list[Group]] = {}


def _rank_for(address: str, index: int, size: int, timeout: timedelta) -> Rank:
    if not 0 <= index < size <= MOST_RANKS:
        raise ValueError(f"init_process_group: there is no rank {index} in a world of {size}")
    rank = Rank.current or joining.join(address, index, size, timeout.total_seconds())
    if not rank.initialisations and (index, size) != (rank.index, rank.world_size):
        rank.reject(
            f"init_process_group asks for rank {index} of {size}, but this is rank "
            f"{rank.index} of {rank.world_size}"
        )
    return rank


def rendezvous(
    url: str, index: int, size: int, timeout: timedelta
) -> tuple[BusStore, int, int] | None:
    """None where PyTorch will complain, or knows better."""
    parts = urlparse(url)
    said = dict(parse_qsl(parts.query))
    if parts.scheme == "env" or Rank.current:
        said = {name: os.environ.get(name.upper(), "") for name in ("rank", "world_size")} | said
    index = index if index >= 0 else int(said.get("rank") or -1)
    size = size if size >= 0 else int(said.get("world_size") or -1)
    port = parts.port if parts.scheme == "tcp" else os.environ.get("MASTER_PORT")
    is_known = (
        parts.path
        if parts.scheme == "file"
        else parts.scheme in ("env", "tcp") and port is not None
    )
    if not is_known or index < 0 or size < 0:
        return None
    address = parts.path if parts.scheme == "file" else address_of_port(str(port))
    return BusStore(_rank_for(address, index, size, timeout), address), index, size


def _address_of(store: dist.Store) -> str:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if isinstance(store, dist.HashStore):
        return f"process {os.getpid()}"
    port = getattr(store, "port", None)
    return address_of_port(port) if port else str(getattr(store, "path", type(store).__name__))


def _meet(rank: Rank, store: BusStore, group: NewGroup) -> list[int]:
    """The world ranks of a default group's members, once all have come."""
    met = store.exchange(f"{group.index}:{rank.index}", group.size, "init_process_group")
    return [world_rank for _, world_rank in sorted(tuple(map(int, m.split(":"))) for m in met)]


def _connect_default(group: Group, asked: NewGroup) -> None:
    if asked.size < 0 and Rank.current:  # MPI would have said
        Rank.current.refuse('the backend "mpi"')
    rank = group.owner = _rank_for(_address_of(asked.store), asked.index, asked.size, asked.timeout)
    rank.initialisations += 1
    group.number, group.asked_for_gloo = next(rank.group_numbers), asked.backend == "gloo"
    group.world_ranks, group.bus_name = [rank.index], "world"
    if asked.size > 1:
        store = BusStore(rank, f"default group {rank.initialisations} of {asked.size}")
        group.world_ranks = _meet(rank, store, asked)
    request = {"do": "group", "group": group.number}
    if group.world_ranks != list(range(rank.world_size)):
        group.bus_name = "default"
        request |= {"name": group.bus_name, "members": group.world_ranks}
    rank.link.ask(request)


def _connect_subgroup(group: Group, asked: NewGroup, default: Group) -> None:
    rank = group.owner = default.owner
    group.number = next(rank.group_numbers)
    # Without GPUs, a group that names no backend seems to ask for gloo, whatever the default did.
    group.asked_for_gloo = asked.backend == "gloo" and (default.asked_for_gloo or group.is_as_asked)
    group.world_ranks = [default.world_ranks[member] for member in asked.members]
    name = asked.name[:8] + (f" ({asked.description})" if asked.description else "")
    name = group.bus_name = printable(name).encode()[:_LONGEST_NAME].decode(errors="ignore")
    rank.link.ask(
        {"do": "group", "group": group.number, "name": name, "members": group.world_ranks}
    )
    if asked.size == 1:
        return

    own = str([int(member) for member in asked.members])
    names = BusStore(rank, f"groups {rank.initialisations} of {default.world_ranks[0]}")
    if (first := names.compare_set(asked.name, "", own).decode()) != own:
        group.clash = (
            f"new_group({own[:100]}) at {call_site()} gets the name {asked.name[:8]}, which others "
            f"give to {first[:100]}; {_RULE}"
        )
    if "gloo" not in group.backends.values() and not asked.device:
        return  # NCCL connects at the first call
    if group.clash:
        rank.fail("mismatch", group.clash)
    what = f"new_group({own[:100]}) at {call_site()}, its group {asked.name[:8]}; {_RULE}"
    rank.until({"do": "members", "group": group.number, "what": what})


def connect(group: Group, asked: NewGroup) -> None:
    default = dist.group.WORLD
    if not asked.members:
        _connect_default(group, asked)
    elif isinstance(default, Group):
        _connect_subgroup(group, asked, default)
    else:
        raise RuntimeError(f'a group of "{asked.backend}" needs a default group that is not fake')
    # A name that comes from the members is used again once its group has been destroyed.
    namesakes = _groups.setdefault((group.owner, asked.name, tuple(group.world_ranks)), [])
    group.identity = f"{asked.name} {len(namesakes)} {group.world_ranks}"
    namesakes.append(group)
    group.communicators = {}
    if asked.device and "nccl" in group.backends.values():
        nccl.communicator_of(group, asked.device.index, None, "a group with a device_id")
