#!/bin/sh
# Writes version-N.sqlite beside this script, for the format N of the ranksim that it is given.
# The sample of a released format stands for users' databases, and is never written again.
set -eu
PATH=$(dirname "$(realpath "$1")"):$PATH # so that the stored commands hold no path
samples=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset RANKSIM_DB

set -- conv3d --shape 1x1x8x4x4 --channels 2 --steps 2 --ranks 2
ranksim run "$@" --async --trace --tag traced
ranksim verify "$@" --tag verified
ranksim verify bug-uneven-shard-mean --tag failed || [ $? = 1 ]
sqlite3 ranksim.db "PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM"
cp ranksim.db "$samples/version-$(sqlite3 ranksim.db 'PRAGMA user_version').sqlite"
