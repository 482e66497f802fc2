"""What PyTorch's own frames and exits mean."""

import os
import sys
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

FSDP = "torch.distributed.fsdp"

_DATA_PARALLEL = (
    *(FSDP, "torch.nn.parallel.distributed", "torch.distributed.algorithms"),
    *("torch.nn.modules._functions", "torch.distributed.optim"),
)
_WRAPPERS_OF_A_STEP = 6
_C10D_FILES = ("distributed_c10d.py", "c10d_logger.py")
_JOIN_FILE = os.path.join("distributed", "algorithms", "join.py")


def is_c10d_entry(path: str) -> bool:
    """Whether the file only passes a call of torch.distributed on to the group."""
    return path.endswith(_C10D_FILES)


def is_standing_in(code: CodeType) -> bool:
    """Under Join, a rank that has run out of data makes the others' calls from elsewhere."""
    return code.co_name == "__exit__" and code.co_filename.endswith(_JOIN_FILE)


def is_skipped_test(status: object) -> bool:
    """PyTorch's test bases tell their parent of a skip by the exit status."""
    bases = sys.modules.get("torch.testing._internal.common_distributed")
    return bases is not None and any(status == skip.exit_code for skip in bases.TEST_SKIPS.values())


def stepping_frame() -> FrameType:
    """In an optimizer's hook: that of PyTorch's wrapper around `step`, which calls the hooks."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].startswith("ranksim."):
        frame = frame.f_back
    return frame


def is_making_state(stepping: FrameType) -> bool:
    """get_optimizer_state_dict makes an update that changes nothing, so that there is a state."""
    frame: FrameType | None = stepping
    for _ in range(_WRAPPERS_OF_A_STEP):
        if not (frame := frame and frame.f_back):
            break
        if frame.f_code.co_name == "_init_optim_state":
            return True
    return False


def keywords_of_module_call() -> object:
    """In a global forward hook, which is given only the other arguments."""
    return stepping_frame().f_locals.get("kwargs")


def called_module(frame: FrameType) -> Any:
    return frame.f_locals.get("self") if frame.f_code.co_name == "_call_impl" else None


def moves_objects(code: CodeType) -> bool:
    return code.co_name.endswith("_object") and is_c10d_entry(code.co_filename)


def data_parallel_caller(stack: Iterable[FrameType]) -> str | None:
    """FSDP, or another of PyTorch's ways of data parallelism, if a call on the bus is its own."""
    for frame in stack:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "_call_impl":
            break
        if module.startswith(_DATA_PARALLEL):
            return FSDP if module.startswith(FSDP) else module
    return None


def is_scripts_draw(stack: Iterable[FrameType]) -> bool:
    """Not a module's first weights, a DataLoader's samples or another of PyTorch's own."""
    modules = [frame.f_globals.get("__name__", "") for frame in stack]
    drawer = next((name for name in modules if not name.startswith("ranksim.")), "")
    is_torchs = drawer.startswith("torch.") and not drawer.startswith("torch.distributions")
    return not is_torchs and not any(name.startswith("torch.utils.data") for name in modules)
