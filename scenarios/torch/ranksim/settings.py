"""What every process of a launch must know, carried in one environment variable."""

import json
import os
from pathlib import Path
from typing import NamedTuple

_VARIABLE = "RANKSIM_LAUNCH"


class Settings(NamedTuple):
    folder: str  # private to this user, and removed at the end
    library: str
    has_gpus: bool
    gpus: int | None  # of a node, unless a launcher's variables say it
    stubs: list[str]
    observes: bool  # for the everyday checks

    def publish(self) -> None:
        os.environ[_VARIABLE] = json.dumps(self)


def is_in_launch() -> bool:
    return _VARIABLE in os.environ and launch_folder().exists()


def current() -> Settings:
    return Settings(*json.loads(os.environ[_VARIABLE]))


def launch_folder() -> Path:
    return Path(current().folder)


def refusal_file() -> Path:
    """A process that is no rank, and cannot go on, leaves its reason here."""
    return launch_folder() / "refusal"
