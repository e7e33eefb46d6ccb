# dlsm with its locked dependencies, for CPU and GPU nodes. torch's wheel includes CUDA; the host provides the driver.
FROM python:3.14-slim

# Triton compiles its launchers with gcc, and KubeRay's health probes call wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.14.0

# The system's Python is used because a login shell would drop a virtual environment from PATH.
ENV UV_PROJECT_ENVIRONMENT=/usr/local UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /opt/dlsm
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --inexact --no-dev --no-install-project
COPY . .
RUN uv pip install --system --no-deps . && useradd --create-home --uid 1000 dlsm

# Where Google Kubernetes Engine mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
USER 1000
WORKDIR /home/dlsm
CMD ["dlsm", "--help"]
