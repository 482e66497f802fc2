#!/bin/sh
# Runs modules of tests under the python3 that `ranksim torchrun` would use.
cd "$(dirname "$0")" || exit 1
if ! python3 -c 'import importlib.metadata as m; m.version("torch")' 2>/dev/null; then
    echo "skipped: python3 on PATH has no PyTorch"
    exit 77
fi
# As ranksim sets them; the harness imports PyTorch before it does.
export OMP_NUM_THREADS=1 TORCHDYNAMO_DISABLE=1 CUDA_VISIBLE_DEVICES='' PYTHONHASHSEED=0
# Each run would otherwise compile the package again, and fill every block that PyTorch allocates.
unset PYTHONDONTWRITEBYTECODE MALLOC_PERTURB_
exec python3 -m unittest "$@"
