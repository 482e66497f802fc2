"""The memory that a rank shares with its thread on the bus, handed out in blocks."""

import collections
import ctypes
import mmap
import os
import threading
from typing import NamedTuple

from .link import Link

_SMALLEST_BLOCK = 64
_SMALLEST_WINDOW = 1 << 20
_LARGEST_KEPT_BLOCK = 32 << 20  # fresh pages are slow, and DDP's buckets must stay below this


class Block(NamedTuple):
    offset: int  # by which the bus knows it
    address: int
    size: int  # a power of two; pages that are never touched cost nothing


class SharedMemory:
    def __init__(self, descriptor: int, link: Link):
        self._descriptor = descriptor
        self._link = link
        self._lock = threading.Lock()
        self._free: dict[int, list[Block]] = collections.defaultdict(list)  # by size
        self._windows: dict[int, mmap.mmap] = {}  # by offset
        self._length = 0
        self._rest = Block(0, 0, 0)  # of the window that small blocks are cut from

    def take(self, count: int) -> Block:
        size = max(_SMALLEST_BLOCK, 1 << (count - 1).bit_length())
        with self._lock:
            if free := self._free[size]:
                return free.pop()
            if size >= _SMALLEST_WINDOW:
                return self._new_window(size)
            if self._rest.size < size:
                self._rest = self._new_window(_SMALLEST_WINDOW)
            offset, address, left = self._rest
            self._rest = Block(offset + size, address + size, left - size)
            return Block(offset, address, size)

    def give_back(self, block: Block) -> None:
        if block.size > _LARGEST_KEPT_BLOCK:
            self._windows[block.offset].madvise(mmap.MADV_REMOVE)
        self._free[block.size].append(block)

    def _new_window(self, size: int) -> Block:
        offset = self._length
        try:
            os.ftruncate(self._descriptor, offset + size)
            window = mmap.mmap(self._descriptor, size, offset=offset)
        except OSError as error:
            raise MemoryError(f"cannot share {size} bytes with the bus") from error
        self._windows[offset] = window
        self._length += size
        self._link.ask({"do": "map", "offset": offset, "bytes": size})
        return Block(offset, ctypes.addressof(ctypes.c_char.from_buffer(window)), size)
