#!/bin/sh
# Another Meson project fetches ranksim from a git URL and builds a scenario with it.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"
need git meson

cd "$scratch"
snapshot origin
mkdir -p parent/subprojects
cp "$root/scenarios/examples/tp_mlp.c" parent
cat >parent/subprojects/ranksim.wrap <<END
[wrap-git]
url = file://$scratch/origin
revision = HEAD

[provide]
dependency_names = ranksim
END
cat >parent/meson.build <<END
project('parent', 'c', default_options: ['c_std=c99'])
executable('tp_mlp', 'tp_mlp.c', dependencies: dependency('ranksim'))
END

quietly meson setup build parent --force-fallback-for ranksim --fatal-meson-warnings \
    -Dranksim:tests=enabled
if grep -i 'dependency criterion' build/meson-logs/meson-log.txt; then
    fail "the subproject looked for Criterion"
fi

# The parent's build is unoptimised, and the last -O flag is the one that holds.
flags_of() {
    grep "\"command\".*/$1\"" build/compile_commands.json
}
level=$(flags_of kernels/elementwise.c | tr ' ' '\n' | grep -e '^-O' -e '^--optimize' | tail -n 1)
[ "$level" = --optimize=3 ] || fail "the kernels are compiled with $level"
expect 0 -ffp-contract=off flags_of kernels/elementwise.c
if flags_of tp_mlp.c | grep -e --optimize -e -ffp-contract -e _GNU_SOURCE; then
    fail "ranksim's flags reach the parent"
fi

quietly meson configure build -Dranksim:optimize_subproject=false
quietly meson compile -C build tp_mlp
expect 0 'PASS  tp-mlp' build/tp_mlp run --steps 3
