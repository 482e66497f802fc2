"""To import PyTorch takes ten times as long as most tests. So the command's Python, which it would
start afresh, is a fork of this process, which has imported PyTorch once."""

import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

PACKAGES = Path(__file__).parents[3] / "scenarios/torch"
PATIENCE = int(os.environ.get("RANKSIM_TEST_PATIENCE", 300))
SAVE_ARGUMENTS = '#!/bin/sh\nprintf "%s\\0" "$@" >"$0.arguments"\n'


def become_python(arguments, folder, environment, outputs):
    # Or a rank's exit would remove the tests' folders, and PyTorch's.
    runpy.run_path(str(PACKAGES / "ranksim/temporaries.py"))["disown"]()
    signal.alarm(PATIENCE)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, output in enumerate(outputs, 1):
        os.dup2(output.fileno(), number)
    option, code, *rest = arguments
    sys.argv = [option, *rest]
    try:
        exec(code, {})
    except SystemExit as request:
        sys.stderr.flush()
        os._exit(request.code)
    except BaseException:
        traceback.print_exc()
    os._exit(99)


def import_torch_with_gpus():
    """Every later command of this process must then ask for them."""
    sys.path.insert(0, str(PACKAGES))
    importlib.import_module("ranksim.device.loading").load_with_torch(sys.exit)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    importlib.import_module("torch")


def python(arguments, folder, environment):
    """Like `python -c`. It returns the status, the output and the errors."""
    importlib.import_module("torch._dynamo")
    gc.freeze()
    with tempfile.TemporaryDirectory() as scratch:
        with open(f"{scratch}/out", "w+") as out, open(f"{scratch}/error", "w+") as error:
            sys.stderr.flush()
            if not (pid := os.fork()):
                become_python(arguments, folder, environment, [out, error])
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            return status, *(Path(file.name).read_text(errors="replace") for file in (out, error))


def run(command, folder, environment):
    with tempfile.TemporaryDirectory() as scratch:
        stand_in = Path(scratch, "python")
        stand_in.write_text(SAVE_ARGUMENTS)
        stand_in.chmod(0o700)
        settings = {"cwd": folder, "env": {**environment, "PYTHON_EXEC": str(stand_in)}}
        result = subprocess.run(command, capture_output=True, text=True, **settings)
        if not (saved := Path(scratch, "python.arguments")).exists():
            return result
        arguments = os.fsdecode(saved.read_bytes()).split("\0")[:-1]
    return subprocess.CompletedProcess(command, *python(arguments, folder, environment))
