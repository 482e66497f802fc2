"""What every process of a launch must know, carried in one environment variable."""

import json
import os
from collections.abc import Mapping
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


def without_launch(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name != _VARIABLE}


def current() -> Settings:
    return Settings(*json.loads(os.environ[_VARIABLE]))


def launch_folder() -> Path:
    return Path(current().folder)


def value_file(rank: int | str) -> Path:
    """For what a function has returned on that rank."""
    return launch_folder() / f"value-{rank}"


def refusal_file() -> Path:
    """A process that is no rank, and cannot go on, leaves its reason here."""
    return launch_folder() / "refusal"
