#!/bin/sh
# Usage: blas.sh PROGRAM LIKE_OPENMP
# Whatever the build of OpenBLAS and the limit on memory, a run has the right digest or status 3.
# Debian's other builds are tried too if they are in $OPENBLAS_BUILDS, or installed.
# shellcheck disable=SC3045 # dash, bash and busybox all have ulimit -v and -d
set -u
program=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "$*" >&2
    cat "$scratch/out" >&2
    exit 1
}

run() {
    timeout -s KILL 60 env "$@" "$program" run gpt --layers 1 --hidden 128 --batch 8 --steps 1 \
        --jobs 4 --json --db "$scratch/db" >"$scratch/out" 2>&1
}

digest() {
    grep -o '"digest": *"[0-9a-f]*"' "$scratch/out"
}

is_right() {
    [ "$1" -eq 0 ] && [ "$(digest)" = "$expected" ]
}

# The limits run from too little for OpenBLAS's first buffer to plenty.
try_limits() {
    for kind in -v -d; do
        for megabytes in 100 150 175 200 225 250 300 350 450 1000; do
            (ulimit "$kind" $((megabytes * 1024)) && run "$@")
            status=$?
            is_right $status && continue
            if [ $status -ne 3 ] || [ $megabytes -eq 1000 ] || ! grep -q memory "$scratch/out"; then
                fail "status $status under ulimit $kind of $megabytes MiB $*"
            fi
        done
    done
}

run || fail "the plain run fails"
expected=$(digest) || fail "there is no digest"
try_limits

run LD_PRELOAD="$2"
is_right $? || fail "a thread called BLAS without holding OpenMP to one thread"

for build in "${OPENBLAS_BUILDS:-/usr/lib/$(uname -m)-linux-gnu}"/openblas-*/libopenblas.so.0; do
    case $build in
    *-openmp/*)
        run LD_LIBRARY_PATH="${build%/*}"
        is_right $? || fail "wrong products with $build"
        try_limits LD_LIBRARY_PATH="${build%/*}"
        ;;
    *-serial/*)
        run LD_LIBRARY_PATH="${build%/*}"
        [ $? -eq 3 ] || fail "$build was not refused"
        ;;
    esac
done
