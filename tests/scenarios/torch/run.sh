#!/bin/sh
# Runs one module of tests under the python3 that `ranksim torchrun` would use.
cd "$(dirname "$0")" || exit 1
if ! python3 -c 'import importlib.metadata as m; assert m.version("torch").startswith("2.13.")' \
    2>/dev/null; then
    echo "skipped: python3 on PATH has no PyTorch 2.13"
    exit 77
fi
exec python3 -B -m unittest "$@"
