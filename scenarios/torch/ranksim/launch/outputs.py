"""Where each rank's standard output and error go. bridge/output.c carries them."""

import contextlib
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..library import BadInput
from ..messages import Message, printable
from .request import Request

STDOUT, STDERR = 1, 2  # as descriptors, and as bits of torchrun's --redirects and --tee
NOWHERE = -1


class Route(NamedTuple):
    target: int
    log: Path | None
    prefix: str


class Streams(NamedTuple):
    of_process: list[int]  # its descriptors 1 and 2
    of_library: list[Message]
    is_hidden: bool


def shown_descriptors(request: Request) -> list[int]:
    """Where a program's standard output and error go if they are shown."""
    return [STDERR if request.options["json"] else STDOUT, STDERR]


def _read_ranks(option: str, text: str, count: int) -> set[int]:
    if text.strip().lower() == "all":
        return set(range(count))
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and int(word) < count for word in words):
        raise BadInput(f'--{option} needs "all" or ranks from 0 to {count - 1}, not "{text}"')
    return {int(word) for word in words}


def _read_streams(option: str, text: str, on_node: int) -> list[int]:
    """By local rank."""
    text = text.replace(" ", "")
    if re.fullmatch("[0-3]", text):
        return [int(text)] * on_node
    if not re.fullmatch(r"\d+:[0-3](,\d+:[0-3])*", text):
        raise BadInput(
            f'--{option} needs 0 to 3, or local ranks with those as 0:1,1:3, not "{text}"'
        )
    given = {int(rank): int(bits) for rank, bits in re.findall(r"(\d+):(\d)", text)}
    return [given.get(rank, 0) for rank in range(on_node)]


class Outputs:
    def __init__(self, request: Request):
        options = self._options = request.options
        ranks, self._on_node = options["ranks"], options["nproc-per-node"]
        self._tee = _read_streams("tee", options["tee"], self._on_node)
        self._redirects = _read_streams("redirects", options["redirects"], self._on_node)
        self.shown = {0}
        if options["print-ranks"] is not None:
            self.shown = _read_ranks("print-ranks", options["print-ranks"], ranks)
        elif text := options["local-ranks-filter"]:
            # A published line may name ranks of a larger node, as torchrun allows.
            local = _read_ranks("local-ranks-filter", text, 1 << 14)
            self.shown = {rank for rank in range(ranks) if rank % self._on_node in local}
        self._targets = dict(zip((STDOUT, STDERR), shown_descriptors(request), strict=True))
        self._logs = self._make_log_folder()
        # One rank alone can have the terminal itself, for its progress bars and prompts.
        self._is_direct = len(self.shown) == 1 and not any(self._tee + self._redirects)
        self.merged = [] if self._is_direct else sorted(self.shown)

    def _make_log_folder(self) -> Path | None:
        folder = self._options["log-dir"]
        if not any(self._redirects) and not (folder and any(self._tee)):
            return None
        run = self._options["rdzv-id"].replace(os.sep, "_")
        try:
            if folder:
                os.makedirs(folder, exist_ok=True)
            made = Path(tempfile.mkdtemp(prefix=f"{run}_", dir=folder), "attempt_0")
        except OSError as error:
            raise BadInput(f"cannot write logs to {folder}: {error.strerror}") from None
        if not folder:
            print(f"The ranks' logs are in {made}.", file=sys.stderr)
        return made

    def _route(self, rank: int, stream: int) -> Route:
        local = rank % self._on_node
        teed, redirected = self._tee[local] & stream, self._redirects[local] & stream
        name = "stdout.log" if stream == STDOUT else "stderr.log"
        shown = rank in self.shown and (teed or not redirected)
        return Route(
            self._targets[stream] if shown else NOWHERE,
            self._logs / str(rank) / name if self._logs and (teed or redirected) else None,
            printable(f"[{self._options['role'][:60]}{local}]:") if teed else "",
        )

    def open(self, rank: int, is_subject: bool, closing: contextlib.ExitStack) -> Streams:
        """The caller closes the process's descriptors, and `closing` the library's."""
        routes = [Route(NOWHERE, None, "")] * 2
        if is_subject:
            routes = [self._route(rank, STDOUT), self._route(rank, STDERR)]
        if is_subject and rank in self.shown and self._is_direct:
            return Streams([os.dup(route.target) for route in routes], [], is_hidden=False)

        # What ends up in one place goes through one pipe, and so keeps its order.
        first, second = routes
        together = first[1:] == second[1:] and _is_one_place(first.target, second.target)
        pipes = [self._open_pipe(route, closing) for route in routes[: 1 if together else 2]]
        ends = [pipes[0][0], os.dup(pipes[0][0]) if together else pipes[1][0]]
        return Streams(ends, [stream for _, stream in pipes], is_hidden=first.target == NOWHERE)

    def _open_pipe(self, route: Route, closing: contextlib.ExitStack) -> tuple[int, Message]:
        source, end = os.pipe()
        closing.callback(os.close, source)
        os.set_blocking(source, False)
        log = NOWHERE
        if route.log:
            route.log.parent.mkdir(parents=True, exist_ok=True)
            log = closing.enter_context(open(route.log, "wb")).fileno()
        return end, {"source": source, "target": route.target, "log": log, "prefix": route.prefix}


def _is_one_place(first: int, second: int) -> bool:
    return first == second or (min(first, second) >= 0 and os.path.sameopenfile(first, second))
