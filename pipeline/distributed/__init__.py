"""The only importer of Ray."""

import os

# Ray reads these as it loads.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9/")  # It still posts "disabled".
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
os.environ.setdefault("RAY_worker_niceness", "0")  # At Ray's own 15, any busy program starves training.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
# Ray logs a harmless error to the terminal for each of its own actor pools. Set this to info to debug Ray.
os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
