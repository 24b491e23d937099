#!/usr/bin/env bash
# Starts a Ray cluster on a Slurm job's nodes, and runs one pcoc command on it. With the environment active:
#   sbatch --nodes 2 --gpus-per-node 4 cluster/slurm.sh meta-train --data /shared/store --storage /shared/pcoc --run-name a
#SBATCH --job-name=pcoc
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=12:00:00
set -euo pipefail

[ $# -gt 0 ] || { echo "Name a command, as in: sbatch cluster/slurm.sh meta-train --data ..." >&2; exit 2; }
command -v pcoc >/dev/null || { echo "There is no pcoc command. Activate its environment before sbatch." >&2; exit 2; }

# Other users share the network and /tmp, so each job has a token, a port and a folder of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_worker_niceness=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ MLFLOW_DISABLE_TELEMETRY=true
head=$SLURMD_NODENAME
host=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }')
port=$((20000 + SLURM_JOB_ID % 10000))
start=(ray start --block --disable-usage-stats --num-cpus "$SLURM_CPUS_PER_TASK")
step=(srun --overlap --cpus-per-task "$SLURM_CPUS_PER_TASK")

# Slurm ends these steps with the script.
"${step[@]}" --nodes 1 --ntasks 1 --nodelist "$head" "${start[@]}" --head --node-ip-address "$host" --port "$port" \
  --include-dashboard false --temp-dir "/tmp/ray-$SLURM_JOB_ID" >/dev/null &
others=$((SLURM_JOB_NUM_NODES - 1))
if [ "$others" -gt 0 ]; then
  "${step[@]}" --nodes "$others" --ntasks "$others" --exclude "$head" "${start[@]}" --address "$host:$port" >/dev/null &
fi

export RAY_ADDRESS=$host:$port
timeout 600 python - <<'PYTHON' &
import os, time, ray
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
PYTHON
# The first to end is that wait, unless a node has failed.
wait -n || { echo "Ray did not start on all $SLURM_JOB_NUM_NODES nodes." >&2; exit 1; }
pcoc "$@"
