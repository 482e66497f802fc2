#!/bin/sh
# A `meson dist` tarball builds and installs. With its sources gone and the prefix moved, the
# program works, and so does every program of the tutorial.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"
need git meson pkg-config sqlite3 xz

cd "$scratch"
snapshot checkout
quietly meson setup checkout/build checkout -Dtests=disabled
quietly meson dist -C checkout/build --no-tests
mkdir unpacked
tar -xf checkout/build/meson-dist/ranksim-*.tar.xz -C unpacked --strip-components 1
quietly meson setup unpacked/build unpacked --prefix "$scratch/first" -Doptimization=0 \
    -Dtests=disabled
quietly meson install -C unpacked/build
rm -rf checkout unpacked
mv first prefix

for file in share/man/man1/ranksim.1 share/bash-completion/completions/ranksim; do
    [ -s "prefix/$file" ] || fail "$file is not installed"
done
expect 0 PASS prefix/bin/ranksim run collective --db builtin.db

# A python3 that prints its arguments shows which library and package torchrun hands over.
mkdir tools
# shellcheck disable=SC2016 # they are that script's arguments
printf '#!/bin/sh\nls "$3/ranksim/launch/main.py" "$4"\n' >tools/python3
chmod +x tools/python3
expect 0 libranksim-core.so env PATH="$scratch/tools:$PATH" prefix/bin/ranksim torchrun train.py

PKG_CONFIG_PATH=$(dirname "$(find "$scratch/prefix" -name ranksim.pc)")
export PKG_CONFIG_PATH
expect 0 "ranksim $(pkg-config --modversion ranksim) " prefix/bin/ranksim --version

build() {
    # shellcheck disable=SC2046 # one word a flag
    quietly "${CC:-cc}" "$1.c" $(pkg-config --cflags --libs ranksim) -o "$1"
}

cp prefix/share/ranksim/examples/*.c .
build tp_mlp
expect 0 'PASS  tp-mlp' ./tp_mlp run --ranks 8 --tag eight
expect 0 'equivalent up to rounding' ./tp_mlp verify --steps 3 --dtype bf16
expect 0 '8 passed' ./tp_mlp fuzz --cases 8
expect 0 '4 passed' ./tp_mlp sweep --ranks 2,4 --order ring,tree --steps 3
expect 0 all_reduce ./tp_mlp show eight
expect 0 tp-mlp prefix/bin/ranksim runs
expect 0 'pass|100' sqlite3 ranksim.db "SELECT verdict, count(*) FROM runs JOIN losses ON run = id
    WHERE tag = 'eight' AND variant = 'parallel'"
expect 2 'do not divide' ./tp_mlp run --ranks 3

build own_layer
expect 0 'equivalent up to rounding' ./own_layer verify
expect 0 '8 passed' ./own_layer fuzz --cases 8

for lesson in lesson_*.c; do
    build "${lesson%.c}"
    expect 0 'equivalent up to rounding' "./${lesson%.c}" verify
done

# The tutorial's mistakes, made by its own commands.
eval "$(grep '^sed ' "$root/docs/tutorial.md")"
build broken
expect 1 'FAIL  tp-mlp' ./broken run --steps 3
expect 1 '4 is the size of group world' ./broken verify --steps 3
expect 1 'Smallest command' ./broken fuzz --cases 2
build no_sum
expect 1 x.grad ./no_sum verify
build hang
expect 1 'waiting for rank 2' ./hang run
