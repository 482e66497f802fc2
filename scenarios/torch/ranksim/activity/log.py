"""Events on disk: a file for each kind, stream and rank. They are written through a mapping, so a
rank that hangs or is killed loses none, and memory does not grow with them."""

import heapq
import itertools
import marshal
import mmap
import os
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

Event = TypeVar("Event", bound=tuple[Any, ...])

MOST_STREAMS = 256  # of a rank; later ones are not noted
_WINDOW = 1 << 16
_FORMAT = 4  # of marshal, which the Pythons under `exec` must share


class _File:
    def __init__(self, path: Path):
        self._path = path
        self._window: mmap.mmap | None = None
        self._end = self._room = 0

    def append(self, data: bytes) -> None:
        if len(data) > self._room or not self._window:
            self._window = self._map(len(data))
        self._window.write(data)
        self._end += len(data)
        self._room -= len(data)

    def _map(self, needed: int) -> mmap.mmap:
        start = self._end - self._end % _WINDOW
        self._room = needed + _WINDOW
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.pwrite(descriptor, bytes(self._room), self._end)  # a full disk would be a SIGBUS
            window = mmap.mmap(descriptor, self._end + self._room - start, offset=start)
        finally:
            os.close(descriptor)
        window.seek(self._end - start)
        return window


class Writer:
    def __init__(self, folder: str, rank: int):
        self._folder, self._rank = Path(folder), rank
        self._files: dict[tuple[type, str], _File] = {}
        self._lock = threading.RLock()

    def write(self, event: tuple[Any, ...], stream: str = "") -> None:
        data = marshal.dumps(tuple(event), _FORMAT)
        with self._lock:
            if not (file := self._files.get((type(event), stream))):
                if stream and len(self._files) >= MOST_STREAMS:
                    return
                number = zlib.crc32(stream.encode(errors="replace"))
                path = self._folder / f"{type(event).__name__}.{number}.{self._rank}"
                file = self._files[type(event), stream] = _File(path)
            file.append(len(data).to_bytes(4, "little") + data)


def _read(path: Path, kind: type[Event]) -> Iterator[Event]:
    with open(path, "rb") as file:
        while size := int.from_bytes(file.read(4), "little"):
            yield tuple.__new__(kind, marshal.loads(file.read(size)))


class Reader:
    def __init__(self, folder: Path):
        self._files: dict[str, dict[str, dict[int, Path]]] = {}
        for kind, stream, rank in sorted(path.name.split(".") for path in folder.iterdir()):
            streams = self._files.setdefault(kind, {})
            streams.setdefault(stream, {})[int(rank)] = folder / f"{kind}.{stream}.{rank}"

    def streams(self, kind: type[Event]) -> Iterator[dict[int, Iterator[Event]]]:
        """Each has every rank's events, in order."""
        for files in self._files.get(kind.__name__, {}).values():
            yield {rank: _read(files[rank], kind) for rank in sorted(files)}

    def of_ranks(self, kind: type[Event]) -> dict[int, Iterator[Event]]:
        """For a kind that has one stream."""
        return next(self.streams(kind), {})


def merged(*streams: dict[int, Iterator[Any]]) -> Iterator[tuple[Any, int, Any]]:
    """Each event after its first field and its rank, in the order of those."""

    def labelled(rank: int, events: Iterator[Any]) -> Iterator[tuple[Any, int, Any]]:
        return ((event[0], rank, event) for event in events)

    all_events = (labelled(*item) for stream in streams for item in stream.items())
    return heapq.merge(*all_events, key=lambda item: item[0])


def side_by_side(stream: dict[int, Iterator[Event]]) -> Iterator[dict[int, Event]]:
    """The events that have one number, by rank."""
    for _, same in itertools.groupby(merged(stream), lambda item: item[0]):
        yield {rank: event for _, rank, event in same}
