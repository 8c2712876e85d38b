#!/bin/bash
# Submit from a directory that the nodes share: sbatch train.sbatch python train.py
# Rank 0 starts the chief, and the others find it through the run directory.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
# Two minutes to vote and save, as in examples/preemption.py.
#SBATCH --signal=USR1@120
#SBATCH --requeue

# A requeued job keeps its id, and so goes on as a new attempt of the same run.
export GATHERD_DIR=runs/$SLURM_JOB_ID
srun --kill-on-bad-exit "$@"
