"""Where processes that a command has started gather into worlds.

A process comes at `init_process_group`, and says at which address its group meets, which rank it
is and of how many. The socket lies in a folder that only this user can enter.
"""

import contextlib
import select
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from .. import messages, processes
from ..messages import Message, printable
from .world import Launch, World

SOCKET_NAME = "lobby"

# Nothing says which process was meant to be a missing rank. So a world gives up on it only when no
# process is left that could become it, and those that could start one have been still for so long.
_STILL_SECONDS = 10
_STILL_SHARE_OF_A_CORE = 0.1


class Member(NamedTuple):
    connection: socket.socket
    pid: int


class JoinedWorld(World):
    def __init__(self, launch: Launch, address: str, ranks: int, timeout: float):
        super().__init__(launch, ranks)
        self.members: dict[int, Member] = {}
        self.deadline = time.monotonic() + timeout
        self._address = printable(address)
        self._conflict: Message | None = None

    @property
    def is_ready(self) -> bool:
        return len(self.members) == self.ranks or self._conflict is not None

    def admit(self, member: Member, rank: int, ranks: int) -> None:
        self._closing.enter_context(member.connection)
        if ranks != self.ranks:
            sizes = " and ".join(map(str, sorted([ranks, self.ranks])))
            self._object(f"give it the world sizes {sizes}")
        elif rank in self.members:
            self._object(f"both claim rank {rank} of {ranks}")
        else:
            self.members[rank] = member

    def _object(self, what: str) -> None:
        message = f"two processes meet at {self._address} for one group, and {what}"
        self._conflict = {"status": "mismatch", "message": message}

    def _start(self, rank: Message) -> Message:
        member = self.members.get(rank["rank"])
        if self._conflict or not member:
            message = f"no process has called init_process_group as this rank of {self.ranks}"
            return self._conflict or {"status": "hang", "message": message}
        memory = self._new_memory()
        welcome = self._welcome(rank, is_hidden=False, is_forked=False)
        with contextlib.suppress(ConnectionError):  # the run will find it lost
            messages.send(member.connection, welcome, [memory])
        return self._link(member.connection, memory, member.pid)


class Lobby:
    def __init__(self, launch: Launch, prepare: Callable[[World], object] = lambda _: None):
        self.worlds: list[World] = []  # that have started
        self._launch, self._prepare = launch, prepare
        self._gathering: dict[str, JoinedWorld] = {}  # by address
        self._still_since, self._cpu_seconds = time.monotonic(), 0.0
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(launch.folder / SOCKET_NAME))
        self._listener.listen(socket.SOMAXCONN)

    @property
    def is_gathering(self) -> bool:
        return bool(self._gathering)

    def serve(self, seconds: float) -> None:
        if select.select([self._listener], [], [], seconds)[0]:
            self._admit(self._listener.accept()[0])
        elif self._gathering:
            hopeless = self._nobody_can_come()
            for address, world in list(self._gathering.items()):
                if hopeless or time.monotonic() > world.deadline:
                    self._start(address)

    def _admit(self, connection: socket.socket) -> None:
        try:
            hello, _ = messages.receive(connection)
        except EOFError:
            connection.close()
            return
        address = hello["address"]
        if address not in self._gathering:
            self._gathering[address] = JoinedWorld(
                self._launch, address, hello["ranks"], hello["timeout"]
            )
        self._gathering[address].admit(
            Member(connection, hello["pid"]), hello["rank"], hello["ranks"]
        )
        self._still_since = time.monotonic()
        if self._gathering[address].is_ready:
            self._start(address)

    def _start(self, address: str) -> None:
        self.worlds.append(self._gathering.pop(address))
        self._prepare(self.worlds[-1])
        self.worlds[-1].start()

    def _nobody_can_come(self) -> bool:
        alive = {process.pid: process for process in processes.descendants(self._launch.keeper.pid)}
        accounted = set()  # the members, and the launchers above them
        for world in self._gathering.values():
            for _, pid in world.members.values():
                while pid in alive:
                    accounted.add(pid)
                    pid = alive[pid].parent
        others = [process for pid, process in alive.items() if pid not in accounted]
        now, cpu_seconds = time.monotonic(), sum(process.cpu_seconds for process in alive.values())
        is_busy = abs(cpu_seconds - self._cpu_seconds) > _STILL_SHARE_OF_A_CORE * _STILL_SECONDS
        if is_busy or any(b"multiprocessing.resource_tracker" not in p.command for p in others):
            self._still_since, self._cpu_seconds = now, cpu_seconds
        return not alive or now - self._still_since > _STILL_SECONDS

    def close(self) -> None:
        self._listener.close()
        (self._launch.folder / SOCKET_NAME).unlink(missing_ok=True)
