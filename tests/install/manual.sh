#!/bin/sh
# Usage: manual.sh PROGRAM
# The man page has an entry for every command, and formats without a warning.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"

page=$root/docs/man/ranksim.1
commands=$(commands_of "$1")
[ -n "$commands" ] || fail "--help lists no commands"
sed -n '/^\.SH COMMANDS/,/^\.SH /p' "$page" >"$scratch/entries"
for command in $commands; do
    grep -Eq "^\.BI? \"?$command( |\$)" "$scratch/entries" || fail "the man page lacks $command"
done

if command -v groff >/dev/null; then
    warnings=$(groff -man -ww -z "$page" 2>&1)
    [ -z "$warnings" ] || fail "$warnings"
fi
