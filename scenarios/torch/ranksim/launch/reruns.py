"""Running a job again and again with a probe in each rank, and leaving no trace of that.

rank/probing.py is the other end. Only the first run is seen and heard, and none is stored.
"""

import contextlib
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import journal, library
from ..findings import finding, undecided
from ..messages import Message
from ..probes import FOLDER_VARIABLE, Origin, Report
from .forked_world import ForkedWorld
from .lobby import Lobby
from .outputs import Outputs, shown_descriptors
from .world import Launch, World

_LOOK_SECONDS = 0.02
_PLACES = ("RANK", "LOCAL_RANK", "ROLE_RANK", "GROUP_RANK", "NODE_RANK")
_SIZES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE", "GROUP_WORLD_SIZE")


class Failed(Exception):
    def __init__(self, findings: list[Message], status: int):
        certain = [each for each in findings if each["severity"] == "error"]
        super().__init__(certain[0]["message"] if certain else "it could not run")
        self.findings, self.status = findings, status

    @property
    def cause(self) -> str:
        return str(self).partition("\n")[0].removeprefix("rank 0: ")


def _failure(found: Message) -> Failed:
    return Failed([found], library.EXIT_FINDING)


class Reruns:
    def __init__(self, launch: Launch, outputs: Outputs | None, probe: str):
        """`probe` names the module whose Probe gets each plan. A command has no `outputs`."""
        self.ranks: int = launch.request.options["ranks"] if outputs else 1
        self.findings: list[Message] = []  # the warnings and notes of the first run
        self._launch, self._outputs, self._probe = launch, outputs, probe
        self._origin: Origin | None = None
        self._count = 0

    def show(self, text: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)

    def run(
        self,
        what: str,
        plan: object,
        argv: list[str] | None = None,
        ranks: int | None = None,
        keeps_files: bool = False,
    ) -> list[Any]:
        """The log of each rank's probe. Raises Failed."""
        argv = argv or self._launch.request.argv
        with self._next_run(what, plan, keeps_files) as (folder, variables):
            if self._outputs:
                worlds = self._fork(self._outputs, argv, ranks or self.ranks, variables)
            else:
                worlds = self._spawn(argv, variables, folder)
            return self._logs(worlds, folder)

    def run_alone(self, what: str, plan: object, arguments: list[str] | None) -> Any:
        """On one rank, with other `arguments` for the script if there are any. A launcher has its
        own ways to say how many ranks there are, so what it started for rank 0 is run directly."""
        if self._outputs:
            argv = None if arguments is None else [self._launch.request.argv[0], *arguments]
            return self.run(what, plan, argv, ranks=1)[0]
        assert self._origin
        python, own_arguments, cwd, environment = self._origin
        argv = [*python, *(own_arguments if arguments is None else arguments)]
        alone = dict.fromkeys(_PLACES, "0") | dict.fromkeys(_SIZES, "1")
        environment = {name: alone.get(name, value) for name, value in environment.items()}
        if self._launch.request.has_gpus:
            environment["CUDA_VISIBLE_DEVICES"] = "0"
        with self._next_run(what, plan, keeps_files=False) as (folder, variables):
            command = ["sh", "-c", 'cd "$0" && exec "$@"', cwd, *argv]
            logs = self._logs(self._spawn(command, environment | variables, folder), folder)
        if len(logs) > 1:
            raise _failure(finding("check", f"it still starts {len(logs)} ranks"))
        return logs[0]

    @contextlib.contextmanager
    def _next_run(
        self, what: str, plan: object, keeps_files: bool
    ) -> Iterator[tuple[Path, dict[str, str]]]:
        """Its folder, and the variables that put the probe into a process."""
        self._count += 1
        if self._count > 1:
            self.show(f"Run {self._count}: {what}")
        folder = Path(tempfile.mkdtemp(dir=self._launch.folder))
        (folder / "plan").write_bytes(pickle.dumps((self._probe, plan)))
        changes = journal.folder_in(self._launch.folder)
        try:
            yield folder, {FOLDER_VARIABLE: str(folder), journal.VARIABLE: str(changes)}
        finally:
            if not keeps_files:
                self.undo_changes()
            shutil.rmtree(folder)

    def undo_changes(self) -> None:
        journal.undo(journal.folder_in(self._launch.folder))

    def _as_rerun(self, world: World) -> None:
        world.is_heard = self._count == 1
        world.scratch = self._launch.folder / "reruns.db"

    def _fork(
        self, outputs: Outputs, argv: list[str], ranks: int, variables: dict[str, str]
    ) -> list[World]:
        world = ForkedWorld(self._launch, outputs, ranks, {"argv": argv, "variables": variables})
        self._as_rerun(world)
        world.run()
        return [world]

    def _spawn(self, argv: list[str], variables: dict[str, str], folder: Path) -> list[World]:
        keeper, request = self._launch.keeper, self._launch.request
        lobby = Lobby(self._launch, self._as_rerun)
        with contextlib.closing(lobby), open(folder / "output", "wb") as unheard:
            outputs = shown_descriptors(request) if self._count == 1 else [unheard.fileno()] * 2
            pid = keeper.spawn(argv, variables, outputs)
            while keeper.statuses([pid]) == [None] or lobby.is_gathering:
                if self._launch.is_interrupted:
                    break
                lobby.serve(_LOOK_SECONDS)
        for world in lobby.worlds:
            while not world.await_end(_LOOK_SECONDS):
                pass
        # What a command does after its ranks were cut short may well fail.
        if not lobby.worlds and (status := keeper.statuses([pid])[0]):
            said = (folder / "output").read_text(errors="replace").strip().rpartition("\n")[2]
            why = said or f"{os.path.basename(argv[0])} ended with status {status}"
            raise _failure(finding("check", why))
        return lobby.worlds

    def _logs(self, worlds: list[World], folder: Path) -> list[Any]:
        if self._launch.is_interrupted:
            raise Failed([], library.EXIT_INTERRUPTED)
        if self._count == 1 and worlds:
            self.ranks = max(world.ranks for world in worlds)
            self.findings = [each for world in worlds for each in world.findings]
        for world in worlds:
            is_certain = any(each["severity"] == "error" for each in world.findings)
            if world.status > library.EXIT_FINDING or is_certain:
                raise Failed(world.findings, world.status)

        reports: list[Report] = [pickle.loads(path.read_bytes()) for path in folder.glob("log-*")]
        reports = [report for report in reports if report.has_joined] or reports
        reports.sort(key=lambda report: report.rank)
        if len(worlds) > 1 or (len(reports) > 1 and not worlds):
            raise _failure(undecided("the command runs several jobs\nGive ranksim one at a time."))
        if len(reports) != (worlds[0].ranks if worlds else 1):
            raise _failure(undecided("no process of the command ran a model"))
        self._origin = self._origin or reports[0].origin
        return [report.log for report in reports]
