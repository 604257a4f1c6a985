#!/usr/bin/env bash
# Run one small study locally, as SLURM arrays and through nipype's plugin, cancelling a job in each of the last
# two, and compare the tables: scripts/try_slurm.sh BIDS_DIR NEW_DIR [options]
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
bids=$(realpath "$1")
mkdir "$2"
cd "$2"
shift 2
"$repository/scripts/local_slurm.sh" start slurm
trap '"$repository/scripts/local_slurm.sh" stop slurm' EXIT
export SLURM_CONF=$PWD/slurm/slurm.conf TASKS=2

cancel_one() {
    until job=$(squeue --noheader --states running --format %i | head -n 1) && [ -n "$job" ]; do sleep 0.5; done
    sleep "$1"
    echo "Cancelling job $job"
    scancel "$job"
}
drain() { while [ -n "$(squeue --noheader)" ]; do sleep 1; done; }

for level in participant group; do bids-cnn "$bids" local "$level" "$@"; done

"$repository/examples/slurm/submit.sh" "$bids" array "$@"
cancel_one 5
drain
"$repository/examples/slurm/submit.sh" "$bids" array "$@"
drain

plugin=(--use-plugin "$repository/examples/slurm/plugin.yml" "$@")
cancel_one 0 & # A scan's first step may be over in two seconds.
bids-cnn "$bids" plugin participant "${plugin[@]}" && { echo "The cancelled job went unnoticed"; exit 1; }
wait
drain
for level in participant group; do bids-cnn "$bids" plugin "$level" "${plugin[@]}"; done

for table in $(cd local && find group -name '*.tsv'); do
    for other in array plugin; do cmp "local/$table" "$other/$table"; done
    echo "The same: $table"
done
