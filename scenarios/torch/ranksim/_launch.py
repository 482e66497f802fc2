"""From `ranksim torchrun` to the session: reads the request, and checks that PyTorch will do."""

import gc
import os
import shlex
import signal
import sys
from dataclasses import dataclass
from types import CodeType

# Process groups in Python rest on private parts of PyTorch, which change between versions.
SUPPORTED_TORCH = "2.13"

EXIT_USAGE = 2
EXIT_INTERRUPTED = 130
LONGEST_OPTION = 4000


class BadInput(Exception):
    pass


@dataclass
class Request:
    library: str
    session_arguments: list[str]
    argv: list[str]  # the script's
    code: CodeType | None  # None if argv[0] names a module
    private_packages: set[str]
    printing_ranks: set[int]
    json: bool


def compile_script(path: str) -> CodeType:
    try:
        with open(path, "rb") as file:
            return compile(file.read(), os.path.abspath(path), "exec", dont_inherit=True)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{path} is not valid Python: {error}") from None


def read_ranks(text: str, ranks: int) -> set[int]:
    if text.strip().lower() == "all":
        return set(range(ranks))
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and int(word) < ranks for word in words):
        raise BadInput(f'--print-ranks needs "all" or ranks from 0 to {ranks - 1}, not "{text}"')
    return {int(word) for word in words}


def read_request(words: list[str]) -> Request:
    """scenarios/cli/torchrun.c has checked the options, and gives each as --name=value."""
    library, program, command, *rest = words
    end = rest.index("--")
    options = dict(word[2:].split("=", 1) for word in rest[:end])
    argv = rest[end + 1 :]
    code = None if options.pop("module") == "on" else compile_script(argv[0])
    private = {name.strip() for name in options.pop("private", "").split(",")}
    if shared := private & {"torch", "numpy", "ranksim"}:
        raise BadInput(f"--private: all ranks must share {min(shared)}")
    printing = read_ranks(options.pop("print-ranks"), int(options["ranks"]))

    options["db"] = os.path.abspath(options["db"])  # the script may change its folder
    options["script"] = argv[0]
    if argv[1:]:
        options["arguments"] = os.fsdecode(os.fsencode(shlex.join(argv[1:]))[:LONGEST_OPTION])
    arguments = [program, command, *(f"--{name}={value}" for name, value in options.items())]
    return Request(library, arguments, argv, code, private, printing, options["json"] == "on")


def import_torch() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # so that a script which can choose takes the CPU
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # compiled code would be shared between ranks
    os.environ.pop("TORCH_DIST_INIT_BARRIER", None)  # it waits outside the bus
    try:
        import torch
    except (ImportError, OSError) as error:
        raise BadInput(
            f"torchrun needs PyTorch {SUPPORTED_TORCH}, which {sys.executable} cannot import: "
            f"{str(error).strip().splitlines()[0]}"
        ) from None
    if str(torch.__version__).split(".")[:2] != SUPPORTED_TORCH.split("."):
        raise BadInput(
            f"torchrun needs PyTorch {SUPPORTED_TORCH}, but {sys.executable} has "
            f"{torch.__version__}"
        )
    if not torch.distributed.is_available():
        raise BadInput("torchrun needs torch.distributed, which this build of PyTorch lacks")


def main() -> int:
    # Until the session takes Ctrl-C over there is nothing to save. An exception would not do: one
    # that is raised inside PyTorch's import can be swallowed, or abort the process.
    signal.signal(signal.SIGINT, lambda *_: os._exit(EXIT_INTERRUPTED))
    try:
        request = read_request(sys.argv[1:])
        # The imports make millions of objects and no garbage.
        gc.disable()
        import_torch()
        from ._session import Session

        session = Session(request)
        gc.freeze()
        gc.enable()
    except BadInput as error:
        print(f"{sys.argv[2]}: {error}", file=sys.stderr)
        return EXIT_USAGE
    return session.run()
