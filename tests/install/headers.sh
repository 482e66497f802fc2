#!/bin/sh
# Each public header compiles alone as strict C11, comes with ranksim.h and is in the manual.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"

strict_cc() {
    ${CC:-cc} -std=c11 -Wall -Wextra -Wpedantic -Werror \
        -I"$root/sim/include" -I"$root/ops/include" -I"$root/scenarios/include" "$@"
}

strict_cc -M "$root/scenarios/include/ranksim.h" >"$scratch/reached"
for path in "$root"/*/include/*.h "$root"/*/include/ranksim/*.h; do
    header=${path##*/include/}
    # Twice, to try its guard.
    printf '#include <%s>\n' "$header" "$header" >"$scratch/alone.c"
    quietly strict_cc -fsyntax-only "$scratch/alone.c"
    grep -qF "include/$header" "$scratch/reached" || fail "ranksim.h does not include $header"
    grep -qF "| \`${header##*/}\` |" "$root/docs/library.md" ||
        fail "the table in docs/library.md lacks $header"
done

# Macros are checked only where they are used.
quietly strict_cc -fsyntax-only "$root"/scenarios/examples/*.c
