#!/usr/bin/env bash
# A one-node Ray cluster on 127.0.0.1, in the foreground until interrupted. Arguments go to `ray start`.
# Then, from another terminal:  ray job submit -- python jobs/meta_train.py
set -euo pipefail

# A job that is submitted without --working-dir takes its folder and its PATH from here.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [ -x .venv/bin/ray ]; then PATH="$PWD/.venv/bin:$PATH"; fi
command -v ray >/dev/null || { echo "There is no ray command. Run 'make setup' first." >&2; exit 1; }

export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # Ray then listens on loopback alone.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export RAY_worker_niceness=${RAY_worker_niceness:-0} # At Ray's own 15, any busy program starves training.
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # With one node, there is nowhere to move work to.
export RAY_AUTH_MODE=token MLFLOW_DISABLE_TELEMETRY=true

ray get-auth-token --generate >/dev/null # It prints the token.
exec ray start --head --block --disable-usage-stats --node-ip-address 127.0.0.1 --dashboard-host 127.0.0.1 "$@"
