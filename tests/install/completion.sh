#!/bin/sh
# Usage: completion.sh PROGRAM
# Bash completion offers what the program accepts.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"
need bash

program=$(realpath "$1")
cd "$scratch"
touch train.py

# offers WANTED WORD...: completing the last word gives the words of WANTED, in any order.
offers() {
    wanted=$(echo "$1" | tr ' ' '\n' | sort)
    shift
    got=$(bash -c '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ranksim
        printf "%s\n" "${COMPREPLY[@]}"' "$root/scenarios/cli/completion.bash" "$program" "$@" |
        sort)
    [ "$got" = "$wanted" ] || fail "\"$*\" completes to \"$got\", not \"$wanted\""
}

scenarios=$("$program" list | awk '{ print $1 }')
offers "$(commands_of "$program")" ''
offers verify ver
offers verify help ver
offers '--help --version' --
offers "$scenarios" run ''
offers "$scenarios" fuzz --cases 5 ''
offers conv3d verify --json conv
offers '--sequence-parallel --seq' run linear --seq
offers --sequence-parallel run --ranks 2 linear --sequ
offers --no-reference run linear --no-ref
offers --reference run linear --ref
offers --cases fuzz linear --cas
offers 'rank ring tree gloo' run linear --order ''
offers 'f64 f32 f16' run linear --dtype = f
offers 'hop once' run linear --round =
offers 'hybrid e4m3 e5m2' run linear --fp8 ''
offers --nproc-per-node torchrun --npr

# With nothing offered, the shell completes file names.
offers '' run linear --load ''
offers '' run linear ''
offers '' torchrun train.py --ra
offers '' nonsense ''
[ "$(ls)" = train.py ] || fail "completing made files: $(ls)"
