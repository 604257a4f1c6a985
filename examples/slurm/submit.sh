#!/usr/bin/env bash
# A whole study on SLURM: an array of scans, then an array of fits, then one job that gathers them.
#
#     BIDS_CNN="apptainer run --cleanenv bids-cnn.sif" TASKS=20 ./submit.sh BIDS_DIR OUTPUT_DIR [options]
#
# Set sbatch's own variables, such as SBATCH_PARTITION or SBATCH_TIMELIMIT, as your cluster needs. Running this
# again does only what is left. With GRES=gpu:1, each job of the group level requests a GPU.
set -euo pipefail
job=$(dirname "$0")/job.sbatch
tasks=${TASKS:-10}
data=("$1" "$2")
shift 2

# afterany: one bad scan fails its task, and should not hold up the study.
scans=$(sbatch --parsable --array="1-$tasks" --export="ALL,SHARDS=$tasks" "$job" "${data[@]}" participant "$@")
fits=$(sbatch --parsable --array="1-$tasks" --export="ALL,SHARDS=$tasks" --dependency="afterany:${scans%%;*}" \
    ${GRES:+--gres="$GRES"} "$job" "${data[@]}" group "$@")
report=$(sbatch --parsable --dependency="afterany:${fits%%;*}" ${GRES:+--gres="$GRES"} \
    "$job" "${data[@]}" group "$@")
echo "Scans: job $scans. Fits: job $fits. Report: job $report."
