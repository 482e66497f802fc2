"""What passes between a caller (client.py) and its server (server.py)."""

from typing import NamedTuple

from ..messages import Message

# A function's arguments are no text, so these words of its command line choose among them.
REFERENCE, RESTARTED = "<reference>", "<restarted>"


class Call(NamedTuple):
    function_and_arguments: bytes  # of pickling.py


class Test(NamedTuple):
    path: str
    name: str  # within its module
    tmp_path: str | None


class Session(NamedTuple):
    """The caller's pytest."""

    arguments: list[str]
    folder: str
    files: list[str]  # that have tests for ranks


class Job(NamedTuple):
    arguments: list[str]  # of `ranksim torchrun`
    body: Call | Test | None  # what a rank runs, if not the script
    command: str | None  # to store in place of that command line
    folder: str
    environment: dict[str, str]
    search_path: list[str]
    session: Session | None


class Answer(NamedTuple):
    runs: list[Message]  # as in launch.world.Reports
    losses: list[float]
    values: dict[int, bytes]  # pickled, of each rank whose body has returned
