"""From `ranksim torchrun` to the run: reads the request, and checks that PyTorch will do."""

import gc
import json
import os
import signal
import sys
from dataclasses import dataclass
from types import CodeType

# Process groups in Python rest on private parts of PyTorch, which change between versions.
SUPPORTED_TORCH = "2.13"

EXIT_USAGE = 2
EXIT_INTERRUPTED = 130

# The request has this many words, and these among them.
WORDS = 7
VALUES, PROGRAM, SCRIPT, DATABASE = range(4)


class BadInput(Exception):
    pass


@dataclass
class Request:
    library: str
    words: list[str]  # for the library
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


def read_request(arguments: list[str]) -> Request:
    """`arguments` are the library, the words of scenarios/torch/request.c, and the script's own."""
    library, words, rest = arguments[0], arguments[1 : 1 + WORDS], arguments[1 + WORDS :]
    values, argv = json.loads(words[VALUES]), [words[SCRIPT], *rest]
    code = None if values["module"] else compile_script(argv[0])
    private = {name.strip() for name in values["private"].split(",")}
    if shared := private & {"torch", "numpy", "ranksim"}:
        raise BadInput(f"--private: all ranks must share {min(shared)}")
    printing = read_ranks(values["print_ranks"], values["ranks"])
    words[DATABASE] = os.path.abspath(words[DATABASE])  # the script may change its folder
    return Request(library, words, argv, code, private, printing, values["json"])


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
    # Until the run takes Ctrl-C over there is nothing to save. An exception would not do: one
    # that is raised inside PyTorch's import can be swallowed, or abort the process.
    signal.signal(signal.SIGINT, lambda *_: os._exit(EXIT_INTERRUPTED))
    try:
        request = read_request(sys.argv[1:])
        # The imports make millions of objects and no garbage.
        gc.disable()
        import_torch()
        from ._run import Run

        run = Run(request)
        gc.freeze()
        gc.enable()
    except BadInput as error:
        print(f"{sys.argv[2 + PROGRAM]}: {error}", file=sys.stderr)
        return EXIT_USAGE
    return run.execute()
