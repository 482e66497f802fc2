"""The environment that programs run in, and the variables that torchrun gives a rank."""

import os
import shlex
import shutil
from pathlib import Path

from ..settings import Settings
from .request import Request

_HOOK_FOLDER = str(Path(__file__).with_name("hook"))
_LAUNCHERS = ("python", "python3", "torchrun", "accelerate", "deepspeed", "pytest")


def prepare(request: Request, folder: Path) -> None:
    """For this process and all that it starts."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as torchrun does
    if not request.has_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # so that a script which can choose takes the CPU
    elif not os.environ.get("CUDA_VISIBLE_DEVICES"):
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if request.options.get("verify"):
        os.environ["PYTORCH_JIT"] = "0"  # TorchScript cannot compile calls of wrapped functions
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # each rank would compile for itself, for minutes
    gpus = request.options["ranks"] if request.is_exec else None
    observes = "RANKSIM_BENCH_WITHOUT_CHECKS" not in os.environ
    Settings(
        str(folder), request.library, request.has_gpus, gpus, request.stubs, observes
    ).publish()
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [_HOOK_FOLDER, os.environ.get("PYTHONPATH")])
    )
    if not request.forks_ranks:
        _guard_launchers(folder / "bin")


def _guard_launchers(folder: Path) -> None:
    """Launch scripts often set PYTHONPATH afresh, which would drop the hook. These put it back."""
    folder.mkdir()
    hook, own = shlex.quote(_HOOK_FOLDER), shlex.quote(f"{folder}:")
    for name in filter(shutil.which, _LAUNCHERS):
        (folder / name).write_text(
            "#!/bin/sh\n"
            f"export PYTHONPATH={hook}${{PYTHONPATH:+:$PYTHONPATH}}\n"
            f'exec "$(PATH=${{PATH#*{own}}} command -v {name})" "$@"\n'
        )
        (folder / name).chmod(0o700)
    os.environ["PATH"] = f"{folder}:{os.environ.get('PATH', os.defpath)}"


def _master(request: Request) -> tuple[str, str]:
    address, port = request.options["master-addr"], str(request.options["master-port"])
    host, _, given = (endpoint := request.options["rdzv-endpoint"] or "").rpartition(":")
    if not given.isdecimal():
        return endpoint or address, port
    return host or address, given if int(given) else port


def of_rank(request: Request, rank: int, ranks: int, folder: Path) -> dict[str, str]:
    options = request.options
    is_one_node = options["nproc-per-node"] >= options["ranks"]
    on_node = ranks if is_one_node else min(options["nproc-per-node"], ranks)
    address, port = _master(request)
    variables = {
        "RANK": rank,
        "ROLE_RANK": rank,
        "LOCAL_RANK": 0 if options["virtual-local-rank"] else rank % on_node,
        "GROUP_RANK": rank // on_node,
        "WORLD_SIZE": ranks,
        "ROLE_WORLD_SIZE": ranks,
        "LOCAL_WORLD_SIZE": on_node,
        "GROUP_WORLD_SIZE": -(-ranks // on_node),
        "ROLE_NAME": options["role"],
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": options["max-restarts"],
        "TORCHELASTIC_RUN_ID": options["rdzv-id"],
        "TORCHELASTIC_USE_AGENT_STORE": True,
        "TORCHELASTIC_SIGNALS_TO_HANDLE": options["signals-to-handle"]
        or "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
        "TORCHELASTIC_ERROR_FILE": folder / f"error-{rank}.json",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING", 1),
    }
    if options["virtual-local-rank"] and request.has_gpus:
        variables["CUDA_VISIBLE_DEVICES"] = rank % on_node
    return {name: str(value) for name, value in variables.items()}
