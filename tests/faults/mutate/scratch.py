"""A copy of the sources with a build of its own, kept between runs so that builds are small."""

import fcntl
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mutations import Mutation

COPIED = "sim ops results scenarios tests docs dev README.md meson.build meson_options.txt".split()


class Trouble(Exception):
    """The measurement cannot be made."""


def _sources(tree: Path) -> set[Path]:
    paths = [path for top in COPIED for path in [tree / top, *(tree / top).rglob("*")]]
    return {p.relative_to(tree) for p in paths if p.is_file() and "__pycache__" not in p.parts}


def _require(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise Trouble(f"{command[0]} failed:\n{done.stdout}")


class Scratch:
    def __init__(self, original: Path, folder: Path) -> None:
        self.source, self.build, self.log = folder / "source", folder / "build", folder / "log.txt"
        folder.mkdir(exist_ok=True)
        self._lock = (folder / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Trouble(f"another run is using {folder}") from None
        self._mirror(original)
        if not (self.build / "build.ninja").exists():
            options = ["-Doptimization=1", "-Ddebug=false", "-Dtests=enabled"]
            _require("meson", "setup", self.build, self.source, *options)

    def _mirror(self, original: Path) -> None:
        """Writes only what differs, which also removes a bug that a killed run left behind."""
        wanted = _sources(original)
        for name in _sources(self.source) - wanted:
            (self.source / name).unlink()
        for name in wanted:
            copy, content = self.source / name, (original / name).read_bytes()
            if not copy.exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
                copy.chmod((original / name).stat().st_mode)

    @contextmanager
    def planted(self, mutation: Mutation) -> Iterator[None]:
        path = mutation.path_in(self.source)
        right = path.read_text()
        path.write_text(right.replace(mutation.right, mutation.wrong))
        try:
            yield
        finally:
            path.write_text(right)

    def compile(self, target: str) -> None:
        _require("ninja", "-C", self.build, f"-j{len(os.sched_getaffinity(0))}", target)

    def run(self, target: str, arguments: list[str], seconds: float | None) -> int | None:
        """The exit status, or None after `seconds`. The output replaces the log."""
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [self.build / target, *arguments],
                cwd=self.build,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
