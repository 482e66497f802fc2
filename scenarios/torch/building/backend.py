"""How pip builds the package: by meson-python, or where that fails, by setuptools and without the
core library. Both work on a copy, since meson-python wants pyproject.toml beside the top
meson.build, and setuptools litters."""

import base64
import contextlib
import hashlib
import importlib
import os
import re
import shutil
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Settings = dict[str, Any] | None

_HERE = Path(__file__).resolve().parents[1]
_IS_UNPACKED_SDIST = (_HERE / "PKG-INFO").exists()
_ROOT = _HERE if _IS_UNPACKED_SDIST else _HERE.parents[1]
_PACKAGE = _HERE / ("scenarios/torch/ranksim" if _IS_UNPACKED_SDIST else "ranksim")
_SOURCES = ("meson.build", "meson_options.txt", "sim", "ops", "results", "scenarios")


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", "*.db"))
    else:
        shutil.copy(source, target)


@contextlib.contextmanager
def _in_copy_of(*paths: Path) -> Iterator[None]:
    former = os.getcwd()
    with tempfile.TemporaryDirectory(prefix="ranksim-") as folder:
        for path in (_HERE / "pyproject.toml", _HERE / "building", *paths):
            _copy(path, Path(folder, path.name))
        os.chdir(folder)
        try:
            yield
        finally:
            os.chdir(former)


def _listed(path: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}"


def _tag_for_platform(wheel: Path, folder: str) -> str:
    """The library suits any Python of this platform. meson-python gives that tag only to one that
    it has moved with patchelf, and takes ours, inside the package, for data."""
    tag = "py3-none-" + re.sub("[-.]", "_", sysconfig.get_platform())
    name = "-".join([*wheel.name.split("-")[:2], f"{tag}.whl"])
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(Path(folder, name), "w") as target:
        path = next(each for each in source.namelist() if each.endswith(".dist-info/WHEEL"))
        old = source.read(path)
        new = re.sub(rb"Tag: \S+", f"Tag: {tag}".encode(), old)
        new = new.replace(b"Root-Is-Purelib: true", b"Root-Is-Purelib: false")
        for entry in source.infolist():
            content = new if entry.filename == path else source.read(entry)
            if entry.filename.endswith(".dist-info/RECORD"):
                content = content.replace(_listed(path, old).encode(), _listed(path, new).encode())
            target.writestr(entry, content)
    return name


def _build_with_core(folder: str, settings: Settings, linking: str) -> str:
    mesonpy = importlib.import_module("mesonpy")
    given = (settings or {}).get("setup-args", [])
    arguments = [f"-Dwheel={linking}", *([given] if isinstance(given, str) else given)]
    with _in_copy_of(*(_ROOT / name for name in _SOURCES)):
        wheel = mesonpy.build_wheel(os.getcwd(), (settings or {}) | {"setup-args": arguments})
        return _tag_for_platform(Path(wheel), folder)


def _build_without_core(folder: str, why: str) -> str:
    print(f"ranksim: building the package without its core library, since {why}", file=sys.stderr)
    with _in_copy_of(_PACKAGE):
        Path("ranksim/why_no_core.txt").write_text(why)
        return str(importlib.import_module("setuptools.build_meta").build_wheel(folder))


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    """Not meson-python's own list, which has a patchelf that is not needed here."""
    return [] if shutil.which("ninja") or not shutil.which("cc") else ["ninja"]


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    folder = os.path.abspath(wheel_directory)
    if not (_ROOT / "sim").is_dir():
        return _build_without_core(folder, "it was built apart from the rest of its repository")
    # Some systems have no static libraries, or none that can go into a shared one.
    for linking in ("static", "shared"):
        try:
            name = _build_with_core(folder, config_settings, linking)
        except ModuleNotFoundError as error:
            return _build_without_core(folder, f"the build found no module {error.name}")
        except SystemExit:  # meson-python has said why
            continue
        if linking == "shared":
            print("ranksim: this wheel needs SQLite, Jansson and xxHash", file=sys.stderr)
        return name
    return _build_without_core(folder, "Meson could not build it; `pip install -v` shows why")


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    """The package then takes the library that `./dev build` makes."""
    return str(importlib.import_module("setuptools.build_meta").build_editable(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    version = re.findall('(?m)^version = "(.*)"', (_HERE / "pyproject.toml").read_text())[0]
    archive = Path(sdist_directory, f"ranksim-{version}.tar.gz").resolve()
    with _in_copy_of(*(_ROOT / name for name in _SOURCES)), tarfile.open(archive, "w:gz") as tar:
        Path("PKG-INFO").write_text(f"Metadata-Version: 2.1\nName: ranksim\nVersion: {version}\n")
        tar.add(".", f"ranksim-{version}")
    return archive.name
