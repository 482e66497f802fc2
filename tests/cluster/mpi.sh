#!/bin/sh
# Usage, as root: mpi.sh build/ranksim
# Runs the manual's mpirun line, kills a shard, resumes it and merges. Then a second machine, which
# is this one with another boot id, tries a database in use. It needs Debian's openmpi-bin and iproute2.
# shellcheck source=tests/cluster/common.sh
. "$(dirname "$0")/common.sh"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1
mpirun --version | head -n 1

documented 'mpirun -n' >job.sh
sh job.sh >first.txt 2>&1 &
job=$!
await has_finished_a_run shard-1.db
kill -KILL "$(grep -lzx OMPI_COMM_WORLD_RANK=1 /proc/[0-9]*/environ 2>/dev/null | cut -d / -f 3)"
! wait "$job" || fail "the shard ended before it could be killed"
echo "Killed shard 1 after $(finished shard-1.db) of its 20 cases."

sh job.sh >second.txt
echo "The second start reused $(grep -c 'stored earlier' second.txt) runs."
check_merged fuzz conv3d --cases 80

echo another >boot_id
on_another_machine() {
    unshare --mount sh -c 'mount --bind boot_id /proc/sys/kernel/random/boot_id && exec "$@"' - "$@"
}
ranksim fuzz conv3d --cases 1000000 --db shared.db >/dev/null &
writer=$!
await has_finished_a_run shared.db
on_another_machine ranksim run collective --db shared.db 2>&1 | grep 'another machine' ||
    fail "two machines shared a database"
kill -KILL "$writer"
wait "$writer" || true
on_another_machine ranksim run collective --db shared.db >/dev/null
echo "MPI: passed"
