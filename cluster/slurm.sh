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

# Other users share the network and /tmp, so each job has a token, ports and a folder of its own.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_worker_niceness=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ MLFLOW_DISABLE_TELEMETRY=true
head=$SLURMD_NODENAME
# Debian gives a machine's own name the address 127.0.1.1, which no other node can reach.
addresses="$(getent ahostsv4 "$(hostname)" || true) $(hostname -I)"
host=${PCOC_HEAD_ADDRESS:-$(tr -s ' ' '\n' <<<"$addresses" | awk '/^[0-9.]+$/ && !/^127\./ && !seen++')}
[ -n "$host" ] || { echo "This node has no address that others can reach. Set PCOC_HEAD_ADDRESS." >&2; exit 2; }
free_port() { python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])'; }
port=$(free_port)

# Ray would plan with all of the node's memory. With --mem 0 the job has all of it.
megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
start=(ray start --block --disable-usage-stats --num-cpus "$SLURM_CPUS_PER_TASK")
if [ "$megabytes" -gt 0 ]; then
  start+=(--memory $((megabytes * 1048576 * 3 / 4)) --object-store-memory $((megabytes * 1048576 / 4)))
fi
start+=(--min-worker-port 0 --max-worker-port 0 --dashboard-agent-listen-port 0) # 0 takes any free port.
step=(srun --overlap --cpus-per-task "$SLURM_CPUS_PER_TASK")

# Slurm ends these steps with the script.
"${step[@]}" --nodes 1 --ntasks 1 --nodelist "$head" "${start[@]}" --head --node-ip-address "$host" --port "$port" \
  --ray-client-server-port "$(free_port)" --include-dashboard false --temp-dir "/tmp/ray-$SLURM_JOB_ID" >/dev/null &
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
