#!/bin/sh
# pip builds a wheel from a git URL. With the sources gone it catches the README's bug, and needs
# only the C library. Without a compiler, pip installs the functions that do nothing.
# $RANKSIM_WHEEL_TOOLS is the folder of a python3 with pip and meson-python, if PATH's is not one.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"
need git ldd python3
unset PYTHONPATH RANKSIM_LIBRARY

with_tools() {
    env PATH="${RANKSIM_WHEEL_TOOLS:+$RANKSIM_WHEEL_TOOLS:}$PATH" "$@"
}

pip() {
    with_tools python3 -m pip --disable-pip-version-check "$@" --no-index
}

if ! with_tools python3 -c 'import mesonpy, pip, setuptools' 2>/dev/null ||
    ! python3 -c 'import importlib.metadata as m; m.version("torch"), m.version("pytest")'; then
    echo "skipped: it needs meson-python, PyTorch and pytest"
    exit 77
fi

cd "$scratch"
snapshot checkout
quietly pip wheel --no-build-isolation --config-settings setup-args=-Doptimization=0 \
    "git+file://$scratch/checkout#subdirectory=scenarios/torch"
(
    export CC=false
    quietly pip install --no-build-isolation --target pure ./checkout/scenarios/torch
)
[ -z "$(git -C checkout status --porcelain --ignored | grep -v __pycache__ || true)" ] ||
    fail "pip has left files in the checkout"
rm -rf checkout

expect 0 '' env PYTHONPATH=pure python3 -c 'import ranksim; ranksim.record("loss", 1.0)'
expect 2 'since Meson could not build it' env PYTHONPATH=pure pure/bin/ranksim runs
expect 1 'lacks its core library' env PYTHONPATH=pure python3 -c 'import ranksim; ranksim.run(print)'

quietly python3 -m venv --system-site-packages --without-pip fresh
quietly pip --python fresh/bin/python install ranksim-*-py3-none-linux_*.whl
others=$(ldd fresh/lib/*/site-packages/ranksim/libranksim-core.so |
    grep -Ev 'vdso|ld-linux|lib(c|m|z|dl|pthread)\.so' || true)
[ -z "$others" ] || fail "the wheel needs $others"

PATH=$scratch/fresh/bin:$PATH
# shellcheck disable=SC2046 # the README's own words
expect 1 'The module 2 is made at contrastive.py:24' \
    $(sed -n 's/^\$ \(ranksim torchrun .*\)/\1/p' "$root/README.md")
expect 0 '1/4 times the reference' python3 -m ranksim show
expect 0 contrastive ranksim runs
expect 0 'Wrote report.html' ranksim report
expect 0 EQUAL ranksim compare 1 last
expect 2 'is for C scenarios' ranksim run gpt
expect 0 'nothing was checked' ranksim exec -- python3 -c 'import ranksim'

cat >test_installed.py <<'END'
import pytest

@pytest.mark.ranks(2)
def test_sum():
    import sqlite3, torch, torch.distributed as dist
    x = torch.tensor(sqlite3.connect(":memory:").execute("SELECT 3").fetchone())
    dist.all_reduce(x)
    assert x == 6
END
expect 0 '1 passed' python3 -m pytest -W error test_installed.py
