"""The lines that findings name as train.py:40. Only a rank knows which train.py that is, so each
notes the files that it names, and the launcher reads the lines when the run ends."""

import contextlib
import functools
import json
import os
import re
import tokenize
from collections.abc import Iterable
from pathlib import Path

from . import settings
from .messages import Message, printable

_NOTED = "source-files"
_LONGEST_LINE = 200


def _short_name(path: str) -> str:
    folder, name = os.path.split(path)
    return printable(f"{os.path.basename(folder)}/{name}" if name == "__init__.py" else name)


@functools.cache
def name_file(path: str) -> str:
    """Without the folder, since the bus keeps only 95 bytes of a call site."""
    if settings.is_in_launch():
        with contextlib.suppress(OSError):
            noted = settings.launch_folder() / _NOTED
            file = os.open(noted, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            os.write(file, f"{json.dumps(os.path.abspath(path))}\n".encode())
            os.close(file)
    return _short_name(path)


def _lines_of(path: str) -> list[str]:
    if os.path.isfile(path):
        with contextlib.suppress(OSError, SyntaxError, UnicodeError), tokenize.open(path) as source:
            return source.readlines()
    return []


def _noted_files(folder: Path) -> dict[str, set[str]]:
    files: dict[str, set[str]] = {}
    for line in set(_lines_of(str(folder / _NOTED))):
        with contextlib.suppress(ValueError):  # its rank was killed in the middle of it
            path = json.loads(line)
            files.setdefault(_short_name(path), set()).add(path)
    return files


def with_sources(findings: list[Message], folder: Path) -> list[Message]:
    """Each gets its places with their lines, as JSON. A place that two files give differently is
    left out."""
    files = _noted_files(folder) if findings else {}
    names = "|".join(map(re.escape, files)) or "(?!)"
    read = functools.cache(_lines_of)

    def lines_in(message: str) -> Iterable[tuple[str, str]]:
        for name, number in dict.fromkeys(re.findall(rf"(?<![\w.-])({names}):(\d+)", message)):
            at = int(number)
            texts = {"".join(read(path)[at - 1 : at]).strip() for path in files[name]} - {""}
            if len(texts) == 1:
                yield f"{name}:{number}", printable(texts.pop()[:_LONGEST_LINE])

    return [each | {"sources": json.dumps([*lines_in(each["message"])])} for each in findings]
