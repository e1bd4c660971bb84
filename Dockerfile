# docker build --target gpu -t distlnl:gpu .
# docker build --target cpu -t distlnl:cpu .
FROM python:3.11-slim-bookworm AS base
# KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 distlnl
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 RAY_USAGE_STATS_ENABLED=0
WORKDIR /home/distlnl
CMD ["distlnl", "--help"]

FROM base AS gpu
# PyPI's torch brings its own CUDA libraries. It comes first, so that a change of code reuses the layer.
RUN pip install torch torchvision
COPY . /src
# Both FAISS wheels install the same files.
RUN pip install /src \
    && pip uninstall --yes faiss-cpu \
    && pip install "faiss-gpu>=1.15" \
    && python -c "import torch, faiss, distlnl.commands.tune"
USER 1000

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --index-url "$TORCH_INDEX" torch torchvision
COPY . /src
RUN pip install /src \
    && python -c "import torch, faiss, distlnl.commands.tune"
USER 1000
