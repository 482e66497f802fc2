#!/bin/sh
# No files of these libraries call each other in a circle. Arguments: the static libraries.
set -eu

calls=$(mktemp)
trap 'rm "$calls"' EXIT

nm -A -P "$@" | awk '
    $3 == "U" { user[++uses] = $1; used[uses] = $2; next }
    $3 ~ /^[TDRB]$/ { home[$2] = $1 }
    END { for (i = 1; i <= uses; i++) if (used[i] in home) print user[i], home[used[i]] }
' | sort -u >"$calls"

[ "$(wc -l <"$calls")" -gt 100 ] || {
    echo "nm found too few calls between the files" >&2
    exit 1
}
tsort "$calls" >/dev/null
