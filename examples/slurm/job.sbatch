#!/usr/bin/env bash
#SBATCH --job-name=bids-cnn
#SBATCH --cpus-per-task=2
#SBATCH --mem=6G
#SBATCH --time=4:00:00
# One run of bids-cnn, or with SHARDS set one task of an array. The grant is passed on as flags, because
# --cleanenv hides SLURM's variables from a container.
# The same holds for the granted GPUs and the Keras backend, which Apptainer and Singularity take by these prefixes.
for name in CUDA_VISIBLE_DEVICES KERAS_BACKEND; do
    if [ -n "${!name+set}" ]; then
        export "APPTAINERENV_$name=${!name}" "SINGULARITYENV_$name=${!name}"
    fi
done
exec ${BIDS_CNN:-bids-cnn} "$@" --nprocs "$SLURM_CPUS_PER_TASK" --mem "$SLURM_MEM_PER_NODE" \
    ${SHARDS:+--shard "$SLURM_ARRAY_TASK_ID/$SHARDS"}
