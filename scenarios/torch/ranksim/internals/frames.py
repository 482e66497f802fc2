"""What PyTorch's own frames and exits mean."""

import os
import sys
from types import CodeType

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
