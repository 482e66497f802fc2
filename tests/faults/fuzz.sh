#!/bin/sh
# Fuzzes the safetensors reader or option parsing. Needs clang with libFuzzer.
# An input that fails is left in build-fuzz/; once the fault is fixed, add it to corpus/.
set -eu

case ${1:-} in
safetensors | options) target=$1 ;;
*)
    echo "Usage: $0 safetensors|options [SECONDS]" >&2
    exit 2
    ;;
esac
here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../.."

[ -f build-fuzz/build.ninja ] ||
    CC=clang meson setup build-fuzz -Dtests=enabled -Doptimization=1 -Ddebug=true \
        -Db_sanitize=address,undefined -Db_lundef=false -Dvector_paths=false \
        -Dc_args=-fsanitize=fuzzer-no-link >/dev/null
ninja -C build-fuzz "tests/faults/fuzz-$target"

mkdir -p "build-fuzz/corpus-$target"
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
exec "build-fuzz/tests/faults/fuzz-$target" -max_total_time="${2:-600}" -max_len=1024 -timeout=25 \
    -print_final_stats=1 -dict="$here/$target.dict" -artifact_prefix="build-fuzz/$target-" \
    "build-fuzz/corpus-$target" "$here/corpus/$target"
