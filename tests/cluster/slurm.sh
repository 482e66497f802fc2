#!/bin/sh
# Usage, as root: slurm.sh build/ranksim
# Runs the manual's job array on a Slurm of one node, kills a shard, resumes it and merges.
# It needs Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
# shellcheck source=tests/cluster/common.sh
. "$(dirname "$0")/common.sh"

chmod 755 .
mkdir state spool
mungekey --create --keyfile "$scratch/munge.key"
munged --force --key-file "$scratch/munge.key" --socket "$scratch/munge.socket" \
    --pid-file "$scratch/munge.pid" --log-file "$scratch/munge.log" --seed-file "$scratch/munge.seed"

export SLURM_CONF="$scratch/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$scratch/munge.socket
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
SlurmctldLogFile=$scratch/slurmctld.log
SlurmdLogFile=$scratch/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=yes
END
slurmctld
slurmd

is_idle() {
    [ "$(sinfo --noheader --format %T)" = idle ] && [ -z "$(squeue --noheader)" ]
}
await is_idle
sinfo --version

documented '#SBATCH' >job.sh
job=$(sbatch --parsable job.sh)
await has_finished_a_run shard-1.db
scancel --full --signal KILL "${job}_1"
await is_idle
[ "$(finished shard-1.db)" = 1 ] || fail "the shard ended before it could be killed"
echo "Killed shard 1 after one of its two cases."

job=$(sbatch --parsable job.sh)
await is_idle
cat "slurm-${job}_1.out"
check_merged sweep conv3d --ranks 2,3,4,8 --dtype f32,bf16

# An array with a step, each job of which launches two tasks.
sbatch --quiet --array 5-15:10 --ntasks 2 --output 'tasks-%a.out' \
    --wrap "srun --output 'listed-%a-%t.txt' --error 'tasks-%a-%t.out' ranksim suite --list --shard auto"
await is_idle
cat tasks-*.out
[ "$(sed 's/.* //' listed-*.txt | sort)" = "$(ranksim suite --list | sed 's/.* //' | sort)" ] ||
    fail "srun's shards are not the suite"
echo "Slurm: passed"
