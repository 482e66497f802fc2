"""The GPUs of a rank's node."""

import os

from .. import settings

_GPUS_OF_AN_UNKNOWN_NODE = 8

first_seed = 0  # of this process's generators
_at_start: list[str] | None = None


def visible_gpus() -> list[str]:
    """The node's names for cuda:0, cuda:1 and so on."""
    if _at_start is not None:
        return _at_start
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in visible.split(",")]
        return names[: next((i for i, name in enumerate(names) if name in ("", "-1")), len(names))]
    local = os.environ.get("LOCAL_WORLD_SIZE", "")
    count = (settings.is_in_launch() and settings.current().gpus) or (
        int(local) if local.isdecimal() else _GPUS_OF_AN_UNKNOWN_NODE
    )
    return [str(index) for index in range(count)]


def start() -> None:
    """CUDA reads its variables once."""
    global _at_start
    _at_start = visible_gpus()


def name_of_gpu(index: int) -> str:
    return f"GPU {visible_gpus()[index]} of node {os.environ.get('GROUP_RANK', '0')}"
