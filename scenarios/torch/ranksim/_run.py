"""The run as a whole: the C run calls back here, on a thread for each rank."""

import ctypes
import os
import re
import runpy
import sys
import threading
import time
import traceback
import types

from torch.distributed import DistStoreError

import ranksim

from . import _core, _patches
from ._core import Status
from ._launch import BadInput, Request
from ._process import Interpreter, seed_generators
from ._races import RaceDetector
from ._rank import Rank, Stopped, running_rank
from ._records import Recorder, Shelf
from ._sources import OWN_FOLDER, TORCH_FOLDER, is_users_frame, place
from ._watch import Watcher

_NEEDS_GPU = re.compile(r"not compiled with CUDA|'CUDA' backend|No CUDA GPUs|NVIDIA driver")
_BYPASSES_GROUP = re.compile(r"No backend type associated with device type")
_FRAMES_IN_A_FINDING = 4
_LONGEST_EXCEPTION = 300


def torchrun_environment(rank: int, ranks: int) -> dict[str, str]:
    return {
        **dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(rank)),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], str(ranks)),
        **dict.fromkeys(["GROUP_RANK", "TORCHELASTIC_RESTART_COUNT"], "0"),
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_RUN_ID": "none",
    }


class Run:
    def __init__(self, request: Request):
        try:
            self._core = _core.load(request.library)
        except OSError as error:
            raise BadInput(f"cannot load {error}") from None
        self._request = request
        self._shelf = Shelf()
        self._tracebacks: dict[tuple[int, int, int], str] = {}  # by step, variant and rank
        script_folder = os.path.dirname(os.path.realpath(request.argv[0]))
        sys.path.insert(0, script_folder if request.code else os.getcwd())
        _patches.install()
        ranksim._rank_now = running_rank
        self._interpreter = Interpreter(request.private_packages, stdout_is_taken=request.json)

    def execute(self) -> int:
        hooks = _core.Hooks(
            _core.RunRank(self._run_rank),
            _core.AllEnded(self._all_ended),
            _core.RecordData(self._shelf.address),
            _core.ReleaseRecord(self._shelf.release),
        )
        words = [os.fsencode(word) for word in self._request.words]
        array = (ctypes.c_char_p * len(words))(*words)
        threading.Thread(target=self._relay_interrupt, daemon=True).start()
        return int(self._core.rsi_torch_main(array, ctypes.byref(hooks)))

    def _relay_interrupt(self) -> None:
        """After Ctrl-C the bus stops a rank at its next call. This stops one that makes none."""
        stuck = None
        while True:
            time.sleep(0.25)
            rank = Rank.running if self._core.rsi_torch_interrupted() else None
            if rank and rank is stuck:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(rank.thread), ctypes.py_object(Stopped)
                )
            stuck = rank

    def _run_rank(
        self,
        run_rank: int,
        handle: int,
        variant: int,
        ranks: int,
        is_subject: bool,
        shows_updates: bool,
        follows: bool,
        finished: "ctypes._Pointer[ctypes.c_bool]",
    ) -> None:
        prints = is_subject and self._core.rs_rank_index(handle) in self._request.printing_ranks
        process = self._interpreter.new_process(prints)
        rank = Rank(self._core, handle, variant, ranks, self._interpreter, process)
        rank.races = RaceDetector(rank)
        rank.recorder = Recorder(rank, run_rank, self._shelf)
        rank.watcher = Watcher(rank, rank.recorder, shows_updates, follows)
        try:
            rank.resume()
            self._run_script(rank)
            for handler in reversed(rank.exit_handlers):
                handler()
            # PyTorch waits for a functional collective only if its result is used.
            for work in [work for work in rank.unwaited if work.is_torchs]:
                work.wait()
            rank.recorder.finish()
        except BaseException as error:
            self._report(rank, error)
        finally:
            Rank.running = None
            rank.races.close()
        finished[0] = True

    def _run_script(self, rank: Rank) -> None:
        os.environ.update(torchrun_environment(rank.index, rank.world_size))
        # Processes that set no seed draw different numbers. So do ranks, but repeatably.
        seed_generators(0x5EED0000 + rank.index)
        sys.argv = list(self._request.argv)
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        try:
            if code := self._request.code:
                main.__file__ = code.co_filename
                exec(code, vars(main))
            else:
                runpy._run_module_as_main(sys.argv[0])  # type: ignore[attr-defined]
        except SystemExit as request:
            if isinstance(request.__context__, runpy._Error):  # type: ignore[attr-defined]
                rank.fail(Status.INVALID, f"--module: {request.__context__}")
            if request.code:
                raise

    def _report(self, rank: Rank, error: BaseException) -> None:
        if rank.has_failed():
            return  # the exception only follows from that
        frames = list(traceback.walk_tb(error.__traceback__))
        own = [(f.f_code, line) for f, line in frames if is_users_frame(f)][-_FRAMES_IN_A_FINDING:]
        site = place(own[-1][0].co_filename, own[-1][1]) if own else self._request.argv[0]
        text = "".join(traceback.format_exception_only(error)).strip()[:_LONGEST_EXCEPTION]
        in_cuda = frames[-1][0].f_code.co_filename.startswith(TORCH_FOLDER + "cuda" + os.sep)

        if self._core.rsi_torch_interrupted():
            while not rank.has_failed():  # the run is about to stop the world
                time.sleep(0.01)
        elif in_cuda or _NEEDS_GPU.search(text):
            rank.set_error(Status.INVALID, f"{site}: CUDA is not supported; use the CPU")
        elif _BYPASSES_GROUP.search(text):
            message = "a call that needs the process group's C++ backend is not supported"
            rank.set_error(Status.INVALID, f"{site}: {message}")
        elif isinstance(error, DistStoreError):
            rank.set_error(Status.INVALID, f"{site}: waiting on a store is not supported")
        elif isinstance(error, MemoryError):
            rank.set_error(Status.SYSTEM, f"{site}: out of memory")
        elif isinstance(error, SystemExit):
            said = self._interpreter.last_hidden_error()
            rank.set_error(Status.CHECK, f"{site}: exit({error.code!r})\n  {said}".strip())
        else:
            lines = [f"  at {place(code.co_filename, n)} in {code.co_name}" for code, n in own]
            rank.set_error(Status.CHECK, "\n".join([text, *reversed(lines)]))
            self._tracebacks[rank.recorder.step, rank.variant, rank.index] = _traceback_of(error)

    def _all_ended(self) -> None:
        self._interpreter.close()
        ranksim._rank_now = None
        if self._tracebacks:
            first = min(self._tracebacks)
            for line in self._tracebacks[first].splitlines():
                print(f"[rank{first[2]}]: {line}", file=sys.stderr, flush=True)


def _traceback_of(error: BaseException) -> str:
    """As the script's own process would print it."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [f for f in summary.stack if not f.filename.startswith(OWN_FOLDER)]
    return "".join(summary.format())
