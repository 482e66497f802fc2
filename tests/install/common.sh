# shellcheck shell=sh
# What the scripts here share. It sets $root and $scratch, and removes $scratch at the end.
set -eu
export LC_ALL=C
unset RANKSIM_DB LD_LIBRARY_PATH DESTDIR GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE

root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

# Meson reads status 77 as a skip.
need() {
    for tool in "$@"; do
        command -v "$tool" >/dev/null || {
            echo "skipped: $tool is not installed"
            exit 77
        }
    done
}

# expect STATUS TEXT COMMAND...: the command exits with STATUS and prints TEXT.
expect() {
    wanted=$1 text=$2 status=0
    shift 2
    output=$("$@" 2>&1) || status=$?
    case $status:$output in
    "$wanted":*"$text"*) ;;
    *) fail "\`$*\` should exit with $wanted and print \"$text\", but gave $status and:
$output" ;;
    esac
}

quietly() {
    expect 0 '' "$@"
}

# A git repository of the sources as they are now, committed or not.
snapshot() {
    mkdir "$1"
    for entry in sim ops results scenarios tests docs meson.build meson_options.txt .gitignore; do
        cp -R "$root/$entry" "$1"
    done
    export GIT_CONFIG_GLOBAL=/dev/null
    quietly git -C "$1" init
    quietly git -C "$1" add .
    quietly git -C "$1" -c user.name=test -c user.email=test@example.invalid commit -m Snapshot
}

commands_of() {
    "$1" --help | awk '/^  [a-z]/ { print $1 }'
}
