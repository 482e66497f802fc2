"""What passes between launch/reruns.py and rank/probing.py."""

from typing import Any, NamedTuple

FOLDER_VARIABLE = "RANKSIM_PROBE"  # it holds the plan, and gets a report from each rank


class Origin(NamedTuple):
    """How a script was started."""

    python: list[str]  # the words before its own arguments
    arguments: list[str]
    folder: str
    environment: dict[str, str]


class Report(NamedTuple):
    rank: int
    has_joined: bool
    origin: Origin | None  # None for a fork of the keeper
    log: Any
