# shellcheck shell=bash
# Starts munged, slurmctld and slurmd as a cluster of one node, with all their files in the scratch
# folder of night.sh. The caller must have a network of its own, so the usual ports are free.

start_slurm() {
  local program
  for program in munged slurmctld slurmd srun ip; do
    command -v "$program" >/dev/null ||
      fail "run: apt-get install munge slurmctld slurmd slurm-client iproute2"
  done
  # Slurm resolves no name on a machine that has nothing but 127.0.0.1.
  ip link set lo up
  ip address add 192.0.2.1/32 dev lo

  chmod 755 .
  mkdir state spool
  (umask 077 && head -c 128 /dev/urandom >munge.key)
  munged --foreground --force --key-file="$PWD/munge.key" --socket="$PWD/munge.socket" \
    --pid-file="$PWD/munged.pid" --seed-file="$PWD/munge.seed" 2>munged.log &
  started+=($!)
  wait_for test -S munge.socket

  export SLURM_CONF=$PWD/slurm.conf
  cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname --short)(127.0.0.1)
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
# A job that was pre-empted waits this long before it starts again.
AuthInfo=socket=$PWD/munge.socket,cred_expire=10
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node NodeHostname=$(hostname --short) NodeAddr=127.0.0.1 CPUs=4
PartitionName=ordinary Nodes=node Default=YES PriorityTier=1
PartitionName=urgent Nodes=node PriorityTier=2
END
  slurmctld -D 2>slurmctld.log &
  started+=($!)
  slurmd -D -N node 2>slurmd.log &
  started+=($!)
  wait_for is_node_idle
}

is_node_idle() { [[ $(sinfo --noheader --partition=ordinary --format=%T 2>/dev/null) == idle ]]; }
has_jobs() { [[ -n $(squeue --noheader "$@") ]]; }
has_no_jobs() { ! has_jobs --all; }
