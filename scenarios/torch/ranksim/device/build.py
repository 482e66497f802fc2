"""Compiles native/ against the user's PyTorch on first use, and keeps the result."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from ..library import BadInput

SOURCES = Path(__file__).with_name("native")


def compiler_flags(torch_folder: Path) -> list[str]:
    """A wheel has its headers inside it, and conda's package has them in the environment."""
    version = (torch_folder / "version.py").read_text().partition("__version__ = ")[2]
    minor = int(version.strip("'\" ").split(".")[1])
    includes = [
        torch_folder / "include",
        (torch_folder / "lib/libc10.so").resolve().parents[1] / "include",
    ]
    return ["-std=c++20", f"-DTORCH_MINOR={minor}", *(f"-isystem{folder}" for folder in includes)]


def _cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ranksim")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(
            f"--device cuda cannot make {folder}: {error.strerror}; set XDG_CACHE_HOME"
        ) from None
    return folder


def _compile(torch_folder: Path, library: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise BadInput(
            f"--device cuda needs a C++ compiler, and finds no {compiler[0]}; install g++"
        )
    print("ranksim: building the virtual GPU for this PyTorch, once", file=sys.stderr, flush=True)
    # One unit, since nearly all of the time goes into PyTorch's headers.
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(SOURCES.glob("*.cpp")))
    libraries = (torch_folder / "lib/libc10.so").resolve().parent
    unfinished, log = library.with_suffix(".part"), library.with_suffix(".log")
    command = [
        *(*compiler, *compiler_flags(torch_folder), f"-I{SOURCES}", "-O2", "-DNDEBUG", "-w"),
        *("-fPIC", "-shared", "-fvisibility=hidden", "-x", "c++", "-", "-o", str(unfinished)),
        *(f"-L{libraries}", "-Xlinker", f"-rpath={libraries}", "-ltorch_cpu", "-lc10"),
    ]
    with open(log, "w") as output:
        if subprocess.run(command, input=unit.encode(), stdout=output, stderr=output).returncode:
            raise BadInput(f"--device cuda: {compiler[0]} cannot build the virtual GPU; see {log}")
    log.unlink()
    unfinished.replace(library)


def built_library(torch_folder: Path) -> Path:
    digest = hashlib.sha256(os.fsencode((torch_folder / "lib/libc10.so").resolve()))
    for source in [torch_folder / "version.py", *sorted(SOURCES.iterdir())]:
        digest.update(source.read_bytes())
    library = _cache_folder() / f"gpu-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        try:
            with open(library.with_suffix(".lock"), "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # other processes may want it at the same time
                if not library.exists():
                    _compile(torch_folder, library)
        except OSError as error:
            raise BadInput(f"--device cuda cannot write {library}: {error.strerror}") from None
    return library
