#!/usr/bin/env bash
# A one-node SLURM on this machine, to try the cluster scripts on. Needs root, and Debian's slurm-wlm and munge.
#
#     scripts/local_slurm.sh start DIR && export SLURM_CONF=DIR/slurm.conf
#     scripts/local_slurm.sh stop DIR
set -euo pipefail
mkdir -p "$2"
home=$(realpath "$2")
export SLURM_CONF=$home/slurm.conf

if [ "$1" = stop ]; then
    scancel --user "$(id -un)" || true
    cat "$home"/*.pid | xargs kill
    exit
fi

mkdir -p "$home/state" "$home/spool"
[ -e "$home/munge.key" ] || mungekey --create --keyfile "$home/munge.key"
munged --force --key-file "$home/munge.key" --socket "$home/munge.socket" --pid-file "$home/munged.pid" \
    --log-file "$home/munged.log" --seed-file "$home/munged.seed"
node=$(hostname -s)
cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=$node NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
slurmctld
slurmd
for _ in $(seq 30); do
    [ "$(sinfo --noheader --format %T 2>/dev/null)" = idle ] && exit
    sleep 1
done
echo "SLURM did not come up; see the logs in $home" >&2
exit 1
