# shellcheck shell=sh
# What the cluster tests share. Each starts itself again in new namespaces: it has no network but a
# loopback of its own, and every process that it starts ends with it.
set -eu
if [ $$ != 1 ]; then
    exec unshare --net --pid --uts --mount-proc --kill-child sh "$0" "$@"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with only the usual address, Slurm can resolve no name
hostname localhost

PATH=$(dirname "$(realpath "$1")"):$PATH
manual=$(realpath "$(dirname "$0")/../../docs/running.md")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset RANKSIM_DB

fail() {
    echo "$0: $*" >&2
    exit 1
}

# documented TEXT: the manual's block of code that holds it.
documented() {
    awk -v text="$1" '/^```/ { if (index(block, text)) printf "%s", block; block = ""; next }
        { block = block $0 "\n" }' "$manual"
}

# await COMMAND...: for up to two minutes.
await() {
    deadline=$(($(date +%s) + 120))
    until "$@"; do
        [ "$(date +%s)" -lt "$deadline" ] || fail "gave up waiting for: $*"
        sleep 0.05
    done
}

# digests DB: of its finished runs.
digests() {
    sqlite3 "$1" "SELECT digest FROM runs WHERE verdict = 'pass' ORDER BY digest"
}

finished() {
    [ -f "$1" ] && ranksim runs --db "$1" --verdict pass --csv 2>/dev/null | tail -n +2 | wc -l
}

has_finished_a_run() {
    [ "$(finished "$1" || echo 0)" -gt 0 ]
}

# check_merged BATCH...: the shards hold each of its cases once, with the bits of an unbroken batch.
check_merged() {
    ranksim merge shard-*.db --db all.db
    ranksim "$@" --db unbroken.db >/dev/null
    [ "$(digests all.db)" = "$(digests unbroken.db)" ] || fail "the shards are not the batch"
    ranksim "$@" --resume --db all.db >whole.txt
    [ "$(grep -c 'stored earlier' whole.txt)" = "$(finished unbroken.db)" ] ||
        fail "a case was run again"
    tail -n 1 whole.txt
}
