"""The `ranksim` command that pip installs, and `python -m ranksim`. The core library has it all."""

import ctypes
import os
import signal
import sys
from pathlib import Path

from . import library
from .library import EXIT_USAGE, BadInput

PACKAGES = str(Path(__file__).parents[1])

_FOR_SCENARIOS = ("list", "run", "verify", "suite", "sweep", "fuzz")


def read(arguments: list[str]) -> tuple[int, list[str]]:
    """Carries out a command, and gives its status. Of torchrun and exec it only reads the options,
    and also gives the words for Python: `-c`, its code, the package's folder, and the request."""
    path, words = library.find(), list[str]()

    def hand_over(address: int, size: int) -> None:
        words.extend(os.fsdecode(ctypes.string_at(address, size)).split("\0")[:-1])

    buffers = [ctypes.create_string_buffer(os.fsencode(word)) for word in ["ranksim", *arguments]]
    argv = (ctypes.c_void_p * (len(buffers) + 1))(*map(ctypes.addressof, buffers))
    status = library.load(path).rsi_torch_main(len(buffers), argv, library.HandOver(hand_over))
    return status, [*words[1:3], PACKAGES, path, *words[5:]] if words else []


def main() -> int:
    python = os.environ.get("PYTHON_EXEC") or sys.executable
    try:
        library.find()  # which is all that is wrong on a system that has no such signals
        for number in (signal.SIGINT, signal.SIGPIPE):
            signal.signal(number, signal.SIG_DFL)  # as in a C program
        if sys.argv[1:] and sys.argv[1] in _FOR_SCENARIOS:
            raise BadInput(
                f"{sys.argv[1]} is for C scenarios, which need the program that `./dev build` "
                "makes; a script's commands are torchrun and exec"
            )
        status, words = read(sys.argv[1:])
        if words:
            os.execvpe(python, [python, *words], {"PYTHONHASHSEED": "0", **os.environ})
        return status
    except BadInput as error:
        print(f"ranksim: {error}", file=sys.stderr)
    except OSError as error:
        print(f"ranksim: cannot run {python}: {error.strerror}", file=sys.stderr)
    return EXIT_USAGE
