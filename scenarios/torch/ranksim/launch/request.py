"""What `ranksim torchrun` or `ranksim exec` was asked. The C side has read the options."""

import importlib.util
import itertools
import json
import os
import shlex
import sys
from dataclasses import dataclass
from typing import Any

from ..findings import Accepted
from ..library import BadInput

# bridge/request.c writes this many words, and these among them.
WORDS = 7
VALUES, PROGRAM, SCRIPT, DATABASE, TAG, COMMAND = range(6)

_NEEDS = {
    "gradcheck": "verify",
    "reference-args": "verify",
    "restart-args": "restart-at",
    "restart-ranks": "restart-at",
}


@dataclass
class Request:
    library: str
    words: list[str]  # for the library
    argv: list[str]  # the script's or the command's
    is_exec: bool
    options: dict[str, Any]  # by their names on the command line; None where unset

    @property
    def program(self) -> str:
        return self.words[PROGRAM]

    @property
    def has_gpus(self) -> bool:
        return bool(self.options["device"] == "cuda")

    @property
    def stubs(self) -> list[str]:
        """As they are imported, which pip spells with a hyphen."""
        names = (self.options["stub"] or "").replace("-", "_").split(",")
        return [name.strip() for name in names if name.strip()]

    def words_of(self, option: str) -> list[str] | None:
        """As a shell would split its text."""
        try:
            return None if self.options[option] is None else shlex.split(self.options[option])
        except ValueError as error:
            raise BadInput(f"--{option}: {error}") from None

    @property
    def accepted(self) -> Accepted:
        return Accepted.read(self.options["accept"] or "")

    @property
    def forks_ranks(self) -> bool:
        """Otherwise a command starts its own Python processes, which then join."""
        return not self.is_exec and bool(self.options["python"])

    @property
    def script(self) -> str | None:
        return self.argv[0] if self.forks_ranks and not self.options["module"] else None


def read_script(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            source = file.read()
        compile(source, path, "exec", dont_inherit=True)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{path} is not valid Python: {error}") from None
    return source


def _check_combinations(request: Request) -> None:
    options = request.options
    given = {name for name, value in options.items() if value not in (None, False)}
    for one, other in itertools.combinations(("verify", "restart-at", "reference"), 2):
        if {one, other} <= given:
            raise BadInput(f"--{one} cannot go with --{other}; it makes a reference of its own")
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise BadInput(f"--{name} needs --{needed}")
    for name in ("verify", "restart-ranks"):
        if name in given and not importlib.util.find_spec("numpy"):
            raise BadInput(f"--{name} needs NumPy, which {sys.executable} lacks")
    if {"restart-at", "max-steps"} <= given and options["max-steps"] < options["restart-at"]:
        raise BadInput("--max-steps ends the job before it comes to --restart-at")
    if (junit := options["junit"]) and os.path.realpath(junit) == os.path.realpath(request.argv[0]):
        raise BadInput(f"--junit would write over {junit}, which is to be run")
    _ = request.words_of("reference-args"), request.words_of("restart-args"), request.accepted


def read_request(arguments: list[str]) -> Request:
    """`arguments` are the library, the words, and the rest of the script's own."""
    library, words, rest = arguments[0], arguments[1 : 1 + WORDS], arguments[1 + WORDS :]
    values = json.loads(words[VALUES])
    words[DATABASE] = os.path.abspath(words[DATABASE])
    request = Request(library, words, [words[SCRIPT], *rest], values["exec"], values["options"])
    for other in ("module", "reference", "verify", "restart-at"):
        if not request.is_exec and not request.forks_ranks and request.options[other]:
            raise BadInput(f"--no-python cannot go with --{other}")
    for name in request.stubs:
        if not name.isidentifier() or name in ("torch", "ranksim"):
            raise BadInput(
                f'--stub needs the names of other packages, as triton,apex, not "{name}"'
            )
    _check_combinations(request)
    return request
