#!/bin/sh
# Usage: macos.sh BUILD
# Compiles the program and the core library for macOS on arm64, with Zig's C compiler and its copy of
# Apple's headers. BUILD is a finished build for this machine, which gives the files and their flags.
# There are no Mac builds of the other libraries here, so linking must lack their symbols and no more.
set -eu
cd "$1"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir "$scratch/include"
for header in sqlite3.h jansson.h jansson_config.h xxhash.h Random123; do
    ln -s "/usr/include/$header" "$scratch/include"
done
blas=$(pkg-config --variable includedir openblas)
cp "$blas/cblas.h" "$scratch/include"
grep -v 'define OPENBLAS_OS_LINUX' "$blas/openblas_config.h" >"$scratch/include/openblas_config.h"

# compile TARGET: prints its objects. As in meson.build, startup.c is Linux's alone.
compile() {
    ninja -t commands "$1" | grep -- ' -c ' | grep -v 'startup\.c$' | while read -r command; do
        object=$scratch/$(echo "${command##* -o }" | cut -d " " -f 1 | tr / _)
        flags=$(echo "$command" | sed 's/^.*cc \(-I\)/\1/; s/ -MD .*//; s/ -isystem[^ ]*//g;
            s/ -DRSI_HAVE_[A-Z0-9_]*//g; s/ -O3//; s/ -Wno-format-truncation//')
        [ -f "$object" ] || eval "zig cc -target aarch64-macos.12.0 -fno-sanitize=undefined -Werror" \
            "$flags -isystem '$scratch/include' -c '${command##* }' -o '$object'" || touch "$scratch/failed"
        echo "$object"
    done
}

for target in ranksim scenarios/torch/libranksim-core.so; do
    compile "$target" >"$scratch/objects"
    [ ! -e "$scratch/failed" ] || exit 1
    xargs zig cc -target aarch64-macos.12.0 -shared -o "$scratch/linked" <"$scratch/objects" \
        2>"$scratch/errors" || true
    grep -q 'undefined symbol: _sqlite3_' "$scratch/errors"
    if grep 'error:' "$scratch/errors" |
        grep -Ev 'undefined symbol: _(sqlite3_|json_|XXH|cblas_|openblas_|blas_memory_)' >&2; then
        exit 1
    fi
    echo "$target: $(wc -l <"$scratch/objects") files compiled for macOS on arm64"
done
