#!/usr/bin/env bash
# usage: mlflow_server.sh DATABASE_URI ARTIFACT_URI [PRIVATE_ADDRESS [PORT [DNS_NAME]]]
# A shared MLflow server. It has no login, so give it an address that only your cluster can reach.
# Needs: pip install mlflow 'psycopg[binary]' boto3. Put the database's password in PGPASSWORD.
set -euo pipefail
database=${1:?a database, such as postgresql+psycopg://mlflow@db/mlflow}
artifacts=${2:?a place for artifacts, such as s3://bucket/mlflow}
host=${3:-127.0.0.1} port=${4:-5000}
name=${5:-localhost} # Any other name for the server gets 403.

export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
exec mlflow server --backend-store-uri "$database" --artifacts-destination "$artifacts" \
  --host "$host" --port "$port" --workers 1 --allowed-hosts "$host:$port,localhost:$port,$name:$port" \
  --cors-allowed-origins "http://$host:$port,http://localhost:$port,http://$name:$port"
