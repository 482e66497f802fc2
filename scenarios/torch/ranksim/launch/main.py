"""From `ranksim torchrun` or `ranksim exec` to the exit status.

This process never imports PyTorch. It holds the bus, on which a thread stands in for each rank:

    ranksim --- keeper --- rank 0, rank 1, ...      forks, for torchrun
                       `-- a command --- ...        whose processes join through the lobby
"""

import ctypes
import os
import resource
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .. import library, settings
from ..library import EXIT_INTERRUPTED, EXIT_SYSTEM, EXIT_USAGE, BadInput
from ..messages import Message
from ..restart.trial import Trial
from . import environment
from .commands import Commands
from .forked_world import ForkedWorld
from .keeper import Keeper, KeeperLost, Start
from .lobby import Lobby
from .outputs import Outputs
from .request import PROGRAM, Request, read_request, read_script
from .world import Launch, Reports

Body = Callable[[Message], None]  # what a rank runs in place of a script, given its task

_LOOK_SECONDS = 0.05
_LONGEST_FOLDER = 70  # the path of a socket has room for about 100 bytes


def _prepare_keeper(request: Request, source: bytes | None, body: Body | None) -> Start | None:
    if not request.forks_ranks:
        return None
    from ..rank import script

    return script.start_of(body) if body else script.prepare(request.argv, source)


def _run_once(launch: Launch, outputs: Outputs | None) -> int:
    request, lobby = launch.request, Lobby(launch)
    forked = commands = None

    def is_over() -> bool:
        if forked:
            return forked.await_end(_LOOK_SECONDS)
        return bool(commands and commands.have_ended() and not lobby.is_gathering)

    try:
        if outputs and request.forks_ranks:
            task = {"argv": request.argv, "variables": {}}
            forked = ForkedWorld(launch, outputs, request.options["ranks"], task)
            forked.start()
        else:
            commands = Commands(launch, outputs)
        while not is_over() and not launch.is_interrupted:
            lobby.serve(0 if forked else _LOOK_SECONDS)
    finally:
        lobby.close()
        worlds = [forked, *lobby.worlds] if forked else lobby.worlds
        for world in worlds:
            while not world.await_end(_LOOK_SECONDS):
                pass
    if launch.is_interrupted:
        return EXIT_INTERRUPTED
    statuses = [world.status for world in worlds]
    return max([*statuses, commands.conclude(statuses)] if commands else statuses)


def _play(launch: Launch, outputs: Outputs | None) -> int:
    if launch.request.options["verify"]:
        from ..verify.ladder import Ladder  # which needs NumPy

        status = Ladder(launch, outputs).climb()
    elif launch.request.options["restart-at"]:
        status = Trial(launch, outputs).run()
    else:
        return _run_once(launch, outputs)
    return EXIT_INTERRUPTED if launch.is_interrupted else status


def _values_by_rank() -> dict[int, bytes]:
    files = settings.launch_folder().glob(settings.value_file("*").name)
    return {int(file.name.rpartition("-")[2]): file.read_bytes() for file in files}


def _launch(request: Request, reports: Reports | None, body: Body | None) -> int:
    core = library.load(request.library)
    source = read_script(request.script) if request.script else None
    outputs = None if request.is_exec else Outputs(request)
    near = tempfile.gettempdir()
    folder = Path(
        tempfile.mkdtemp(prefix="ranksim-", dir=near if len(near) < _LONGEST_FOLDER else "/tmp")
    )
    environment.prepare(request, folder)
    keeper = Keeper(folder, lambda: _prepare_keeper(request, source, body))
    try:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each rank takes a few
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        keeper.await_imports()
        words = (ctypes.c_char_p * len(request.words))(*map(os.fsencode, request.words))
        status = ctypes.c_int()
        session = core.rsi_torch_open(words, ctypes.byref(status))
        if not session:
            return status.value
        played = _play(Launch(request, folder, keeper, session, reports), outputs)
        if reports:
            reports.values = _values_by_rank()
        return int(core.rsi_torch_close(session, played))
    finally:
        keeper.close()


def complain(program: str, error: Exception) -> int:
    print(f"{program}: {error}", file=sys.stderr)
    return EXIT_USAGE if isinstance(error, BadInput) else EXIT_SYSTEM


def carry_out(request: Request, reports: Reports | None = None, body: Body | None = None) -> int:
    if request.options["junit"]:
        reports = reports or Reports()
    try:
        status = _launch(request, reports, body)
    except (BadInput, KeeperLost, OSError) as error:
        status = complain(request.program, error)
        if reports:
            reports.remarks.append(str(error))
    if reports and request.options["junit"]:
        from . import junit

        try:
            junit.write(request, reports, status)
        except OSError as error:
            cause = f"cannot write {request.options['junit']}: {error.strerror}"
            return complain(request.program, OSError(cause))
    return status


def exit_when_interrupted() -> None:
    """Until the run takes Ctrl-C over there is nothing to save, and the keeper tidies up."""
    signal.signal(signal.SIGINT, lambda *_: os._exit(EXIT_INTERRUPTED))


def main() -> int:
    exit_when_interrupted()
    try:
        request = read_request(sys.argv[1:])
    except (BadInput, OSError) as error:
        return complain(sys.argv[2 + PROGRAM], error)
    return carry_out(request)
