"""A process that some command has started. It is a rank from `init_process_group` until it
destroys that group or exits."""

import multiprocessing
import os
import socket
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from .. import messages, settings
from ..internals import versions
from ..launch.lobby import SOCKET_NAME
from ..library import BadInput
from .link import Stopped

if TYPE_CHECKING:
    from .rank import Rank


def prepare(refuse: Callable[[Exception], object]) -> None:
    """As soon as the process has imported PyTorch."""
    try:
        versions.import_torch()
    except BadInput as error:
        refuse(error)
    from . import exit_status, probing, setup

    setup.install()
    exit_status.watch()
    # Its rank is not known yet, but it may well draw its first weights before it joins.
    place = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or "0"
    name = multiprocessing.current_process().name
    is_launched = name == "MainProcess" and place.isdecimal()
    setup.seed_generators(int(place) if is_launched else zlib.crc32(f"{place} {name}".encode()))
    probing.attach_if_asked(setup.on_rank)


def join(address: str, index: int, size: int, timeout: float) -> "Rank":
    from . import exit_status, setup
    from .rank import Rank, Welcome

    connection = socket.socket(socket.AF_UNIX)
    hello = {"address": address, "rank": index, "ranks": size, "timeout": timeout}
    try:
        connection.connect(str(settings.launch_folder() / SOCKET_NAME))
        messages.send(connection, {**hello, "pid": os.getpid()})
        welcome, (memory,) = messages.receive(connection)
    except (EOFError, ConnectionError, FileNotFoundError):
        raise Stopped from None
    exit_status.watch()
    core = settings.current().library
    rank = Rank(Welcome(**welcome), connection, memory, core)
    setup.catch_up(rank)
    return rank
