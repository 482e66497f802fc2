"""Key-value stores that open no port."""

import contextlib
import itertools
import os
import tempfile
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist

from ..internals.c10d import StoreBase
from ..messages import printable
from ..rank.link import NotYet
from ..rank.rank import Rank
from ..rank.sources import call_site
from ..settings import launch_folder
from .work import raise_timeout

Value = str | bytes

_DEFAULT_TIMEOUT = timedelta(seconds=300)
_FIRST_FREE_PORT, _FREE_PORTS = 32768, 32768
_LOOK_SECONDS = 0.01

_stores: list[dist.Store] = []  # C++ holds a store without its Python half
_free_ports = itertools.count()


def _text(value: Value) -> str:
    return (value.encode() if isinstance(value, str) else bytes(value)).decode("latin-1")


class BusStore(StoreBase):
    """The keys under one address, in the store of bridge/store_requests.c."""

    def __init__(self, rank: Rank, address: str):
        super().__init__()
        self._rank = rank
        self._prefix = printable(address) + "\n"
        _stores.append(self)

    def ask(self, operation: str, what: str, timeout: float | None = None, **fields: Any) -> Any:
        if "key" in fields:
            fields["key"] = self._prefix + printable(fields["key"])
        if "keys" in fields:
            fields["keys"] = [self._prefix + printable(key) for key in fields["keys"]]
        what = printable(f"{what[:200]} at {call_site()}")
        observer, keys = self._rank.observer, fields.get("keys") or [fields.get("key", "")]
        if observer:
            observer.note_store_request(operation, keys)
        request = {"do": "store", "operation": operation, "what": what, **fields}
        answer = self._rank.until(request, timeout)
        if observer:
            observer.note_store_answer(operation, keys)
        return answer

    def exchange(self, own: str, count: int, what: str) -> list[str]:
        """Waits until so many have given a line, and returns them all."""
        self.append("lines", own + "\n")
        if self.add("count", 1) == count:
            self.set("all", self.get("lines"))
        return str(self.ask("get", what, key="all")).splitlines()

    def set(self, key: str, value: Value) -> None:
        self.ask("set", "store.set", key=key, value=_text(value))

    def get(self, key: str) -> bytes:
        return str(self.ask("get", f"store.get({key!r})", key=key)).encode("latin-1")

    def add(self, key: str, value: int) -> int:
        if (total := self.ask("add", "store.add", key=key, value=int(value))) is False:
            raise ValueError(f"store.add: {key!r} holds no number")
        return int(total)

    def compare_set(self, key: str, expected: Value, desired: Value) -> bytes:
        values = {"expected": _text(expected), "value": _text(desired)}
        held = self.ask("compare_set", "store.compare_set", None, key=key, **values)
        return str(held).encode("latin-1")

    def append(self, key: str, value: Value) -> None:
        self.ask("append", "store.append", key=key, value=_text(value))

    def delete_key(self, key: str) -> bool:
        return bool(self.ask("delete", "store.delete_key", key=key))

    def check(self, keys: Sequence[str]) -> bool:
        return bool(self.ask("check", "store.check", keys=keys))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        what = f"store.wait({list(keys)})"
        try:
            self.ask("wait", what, timeout.total_seconds() if timeout else None, keys=keys)
        except NotYet:
            error = dist.DistStoreError(f"wait timeout after {timeout}, keys: {list(keys)}")
            raise_timeout(self._rank, error, f"{what} at {call_site()}", lambda: self.wait(keys))

    def list_keys(self) -> list[str]:
        keys = self.ask("keys", "store.list_keys", key="")
        return [key.removeprefix(self._prefix) for key in keys]

    def num_keys(self) -> int:
        return len(self.list_keys())

    def multi_get(self, keys: Sequence[str]) -> list[bytes]:
        return [self.get(key) for key in keys]

    def multi_set(self, keys: Sequence[str], values: Sequence[Value]) -> None:
        for key, value in zip(keys, values, strict=True):
            self.set(key, value)

    def has_extended_api(self) -> bool:
        return True

    def clone(self) -> dist.Store:
        return self


def address_of_port(port: int | str) -> str:
    return f"port {port}"


def _file_at(port: int) -> Path | None:
    """That of the store which a living process, and no rank, serves there."""
    with contextlib.suppress(OSError):
        file = (launch_folder() / f"port-{port}").readlink()
        os.kill(int(file.name.split("-")[1]), 0)
        return file
    return None


def _serve_in_a_file(port: int) -> Path:
    descriptor, path = tempfile.mkstemp(prefix=f"store-{os.getpid()}-", dir=launch_folder())
    os.close(descriptor)
    os.symlink(path, path + ".link")
    os.replace(path + ".link", launch_folder() / f"port-{port}")
    return Path(path)


def _await_file(port: int, timeout: timedelta) -> Path:
    deadline = time.monotonic() + timeout.total_seconds()
    while not (file := _file_at(port)):
        if time.monotonic() > deadline:
            raise dist.DistNetworkError(
                f"The client socket has timed out: nobody serves port {port}"
            )
        time.sleep(_LOOK_SECONDS)
    return file


class TCPStore(StoreBase):
    """Ranks share it over the bus. A launcher, or a process that is no rank yet, uses a file."""

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = _DEFAULT_TIMEOUT,
        wait_for_workers: bool = True,
        multi_tenant: bool = False,
        master_listen_fd: int | None = None,
        use_libuv: bool = True,
    ):
        super().__init__()
        _stores.append(self)
        rank = Rank.current
        owner = rank.index if rank else os.getpid()
        self.host, self.libuvBackend = host_name, use_libuv
        self.port = int(port) or _FIRST_FREE_PORT + (owner * 16 + next(_free_ports)) % _FREE_PORTS
        file = _file_at(self.port)
        if rank and not file:
            self._backing: Any = BusStore(rank, address_of_port(self.port))
        elif is_master and not (file and (multi_tenant or rank)):
            self._backing = dist.FileStore(str(_serve_in_a_file(self.port)), -1)
        else:
            self._backing = dist.FileStore(str(_await_file(self.port, timeout)), -1)
        _stores.append(self._backing)  # a FileStore may remove its file when it goes
        self.set_timeout(timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        super().set_timeout(timeout)
        self._backing.set_timeout(timeout)

    def clone(self) -> dist.Store:
        return self


def _pass_on(name: str) -> None:
    setattr(TCPStore, name, lambda self, *args: getattr(self._backing, name)(*args))


for _name in (
    *("set", "get", "add", "compare_set", "append", "delete_key", "check", "wait"),
    *("list_keys", "num_keys", "multi_get", "multi_set", "has_extended_api"),
):
    _pass_on(_name)
