#!/bin/sh
# Usage: symbols.sh LIBRARY [--update]
# The library exports what symbols.txt lists, which is what the public headers declare.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"
need nm

list=$root/tests/install/symbols.txt
nm --dynamic --defined-only "$1" | awk '{ print $3 }' | sort >"$scratch/exported"
if grep -v '^rs_' "$scratch/exported"; then
    fail "these exported symbols do not begin with rs_"
fi

cat "$root"/*/include/ranksim/*.h | sed -n 's/^RS_API [^(]*\(rs_[a-z0-9_]*\)(.*/\1/p' |
    sort >"$scratch/declared"
diff "$scratch/declared" "$scratch/exported" ||
    fail "the headers declare (<) other functions than the library exports (>)"

[ "${2:-}" != --update ] || cp "$scratch/exported" "$list"
diff "$list" "$scratch/exported" || fail "the exported symbols have changed.
Removing one (<) breaks users' programs. To accept the change, run
    tests/install/symbols.sh build/libranksim.so --update"
