"""A world of ranks: the core library runs it, and asks here for their processes."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import tempfile
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

from .. import library, processes, settings
from ..checks.record import Record
from ..checks.review import review
from ..messages import Message, printable
from ..source_lines import name_file, with_sources
from .keeper import Keeper, KeeperLost
from .request import Request

_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_OWN_FOLDER = str(Path(__file__).parents[1])
_FRAMES_IN_A_FINDING = 4


@dataclass
class Reports:
    """What a launch has come to, for --junit or for a caller in Python."""

    are_printed: bool = True
    runs: list[Message] = field(default_factory=list)  # each has a "summary", and that as "text"
    losses: list[float] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what was said beside those
    values: dict[int, bytes] = field(default_factory=dict)  # a function's, by rank


@dataclass
class Launch:
    """What the worlds of one command share."""

    request: Request
    folder: Path  # private to this user, and removed at the end
    keeper: Keeper
    session: int
    reports: Reports | None

    @property
    def is_interrupted(self) -> bool:
        return bool(library.load(self.request.library).rsi_torch_interrupted())


class World(ABC):
    def __init__(self, launch: Launch, ranks: int):
        self.launch = launch
        self.ranks = ranks
        self.status = library.EXIT_SYSTEM
        self.findings: list[Message] = []
        self.scratch: Path | None = None  # a rerun is stored there, and has no summary
        self.is_heard = True
        self._closing = contextlib.ExitStack()
        self._activity_folder: Path | None = None
        self._lock = threading.Lock()  # each rank's thread asks for itself
        self._stacks: dict[tuple[int, int], Path] = {}  # by variant and rank; written at a crash
        self._thread = threading.Thread(target=self.run)

    def start(self) -> None:
        self._thread.start()

    def await_end(self, seconds: float) -> bool:
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def run(self) -> None:
        core = library.load(self.launch.request.library)

        def ask(text: bytes, slot: int) -> None:
            core.rsi_torch_answer(slot, json.dumps(self._answer(json.loads(text))).encode())

        with self._closing:
            rerun = {"scratch": str(self.scratch), "is_silent": not self.is_heard}
            world = self._describe() | (rerun if self.scratch else {})
            if reports := self.launch.reports:
                world |= {"is_reported": True, "is_unprinted": not reports.are_printed}
            described = json.dumps(world).encode()
            self.status = core.rsi_torch_run(self.launch.session, described, library.Ask(ask))

    def _take_report(self, report: Message) -> bool:
        reports = self.launch.reports
        assert reports
        if "problem" in report:
            reports.remarks.append(report["problem"])
        if "summary" in report and not self.scratch:
            reports.runs.append(report)
        if self.is_heard and not reports.losses:  # a verdict's run follows the one as written
            reports.losses = [float(row["loss"]) for row in report.get("losses", ())]
        return True

    def _answer(self, question: Message) -> Message | bool:
        try:
            if question["ask"] == "report":
                return self._take_report(question)
            if question["ask"] == "ended":
                return self._have_ended()
            if question["ask"] == "conclude":
                last_word = question | self._conclude(question["findings"])
                findings = with_sources(last_word["findings"], self.launch.folder)
                return {"findings": findings, "note": last_word.get("note")}
            return self._start(question) if question["ask"] == "start" else self._lost(question)
        except (OSError, KeeperLost) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            return {"status": "system", "message": f"cannot keep a process for each rank: {cause}"}

    def _describe(self) -> Message:
        return {"ranks": self.ranks}

    @abstractmethod
    def _start(self, rank: Message) -> Message: ...

    def _conclude(self, findings: list[Message]) -> Message:
        """It may give other "findings" in their place, and a "note"."""
        self.findings, note = findings, ""
        if self._activity_folder and not self.launch.is_interrupted:
            record = Record(self._activity_folder, self.ranks)
            self.findings, note = review(record, self.launch.request.accepted, findings)
        return {"findings": self.findings, "note": note}

    def _folder_for_activity(self, rank: Message) -> str | None:
        if not (rank["is_subject"] and self.is_heard and settings.current().observes):
            return None
        with self._lock:
            if not self._activity_folder:
                folder = tempfile.mkdtemp(prefix="activity-", dir=self.launch.folder)
                self._closing.callback(shutil.rmtree, folder, ignore_errors=True)
                self._activity_folder = Path(folder)
        return str(self._activity_folder)

    def _have_ended(self) -> bool:
        return True

    def _exit_status(self, rank: Message) -> int | None:
        return None

    def _welcome(self, rank: Message, is_hidden: bool, is_forked: bool) -> Message:
        """The fields of rank.Welcome."""
        descriptor, path = tempfile.mkstemp(prefix="stack-", dir=self.launch.folder)
        os.close(descriptor)
        self._closing.callback(os.unlink, path)
        self._stacks[rank["variant"], rank["rank"]] = Path(path)
        options = self.launch.request.options
        return {
            **{name: rank[name] for name in ("rank", "ranks", "shows_updates", "follows")},
            "check_every": options["check-every"],
            "max_steps": None if self.scratch else options["max-steps"],  # or the probe decides
            "stack_file": path,
            "activity_folder": self._folder_for_activity(rank),
            "is_hidden": is_hidden,
            "is_forked": is_forked,
        }

    def _new_memory(self) -> int:
        memory = processes.shared_memory_file()
        self._closing.callback(os.close, memory)
        return memory

    def _link(self, connection: socket.socket, memory: int, pid: int) -> Message:
        return {"socket": connection.fileno(), "memory": memory, "pid": pid, "streams": []}

    def _lost(self, rank: Message) -> Message:
        dump = self._stacks[rank["variant"], rank["rank"]].read_text(errors="replace")
        dump, _, _keepers_frames = dump.partition(f'  File "{_OWN_FOLDER}/rank/script.py"')
        lines = [line for line in dump.splitlines() if _OWN_FOLDER not in line]
        lines = [line for line in lines if line and not line.startswith("Extension modules")]
        frames = [found.groups() for found in map(_FRAME.match, lines) if found]
        own = [frame for frame in frames if not re.search(r"/lib/python|-packages/|^<", frame[0])]
        places = [
            f"  at {name_file(path)}:{line} in {function}"
            for path, line, function in (own or frames)[:_FRAMES_IN_A_FINDING]
        ]
        how = _how_it_ended(self._exit_status(rank), lines[0] if lines else "")
        return {
            "status": "check",
            "message": printable("\n".join([f"its process {how}", *places])),
            "details": printable("\n".join(lines)),
            "unexplained": True,
        }


def _how_it_ended(status: int | None, fatal_error: str) -> str:
    if status is None:
        cause = fatal_error.removeprefix("Fatal Python error: ")
        return f"died: {cause}" if cause else "was killed, or ended without a word"
    if status >= 0:
        return f"ended with status {status} and without a word"
    if -status == signal.SIGKILL:
        return "was killed (SIGKILL), as happens when the machine runs out of memory"
    return f"died of signal {-status} ({signal.strsignal(-status)})"
