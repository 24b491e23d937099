# From the checkout's root:  docker build -f cluster/Dockerfile -t YOUR_REGISTRY/pcoc .
# torch's wheels bring CUDA with them, so the host needs only its driver.
FROM python:3.11-slim

# The cluster launcher needs rsync and ssh, and KubeRay's probes need wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY pipeline /src/pipeline
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[hub,video]' boto3==1.45.8 \
    && useradd --create-home --uid 1000 ray

# `ray up` mounts its token and its config under the image's HOME.
ENV HOME=/home/ray RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true
USER 1000
WORKDIR /home/ray
