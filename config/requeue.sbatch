#!/bin/bash
# Restarts a job that fails or hangs, without the hosts whose GPU or network was the cause:
#   sbatch requeue.sbatch python train.py
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --requeue
#SBATCH --open-mode=append

# A requeued job keeps its id, and so goes on as a new attempt of the same run.
run=runs/$SLURM_JOB_ID
srun --kill-on-bad-exit gatherd exec --dir "$run" --stop-after 30 -- "$@" && exit

if ((${SLURM_RESTART_COUNT:-0} >= 5)); then exit 1; fi
# Slurm takes the list only from a job that is not running, and a requeue ends this script.
bad=$(gatherd status --bad-hosts "$run")
trap '' TERM
scontrol requeuehold "$SLURM_JOB_ID"
if [[ $bad ]]; then scontrol update JobId="$SLURM_JOB_ID" ExcNodeList="$bad"; fi
scontrol release "$SLURM_JOB_ID"
