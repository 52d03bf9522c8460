#!/bin/bash
# Installs the requirements and starts torchrun, as a user who may write nothing in the image. start.sh runs it.
set -eu
code=$(dirname "$0")
python=$GRPO_RECIPES_PYTHON
# A payload for nodes that have everything already lists no requirements.
if [ -e "$code/requirements.txt" ]; then
  # The next pod, or the workbench, may be another user of the same group.
  umask 002
  mkdir -p "$HOME"
  # Not in HOME, which the nodes of a cluster may share.
  bash "$code/install.sh" "$GRPO_RECIPES_SCRATCH/venv"
  python=$GRPO_RECIPES_SCRATCH/venv/bin/python
fi
# Kubernetes sets this for a Service named vllm, and vLLM then takes it for its own port number.
if [[ ${VLLM_PORT:-} == tcp://* ]]; then unset VLLM_PORT; fi
if [[ $python == /* ]]; then PATH=$(dirname "$python"):$PATH; fi
# Where the workers get SIGTERM themselves and need time to save, torchrun must outlive it.
if [[ ${PET_SIGNALS_TO_HANDLE:-SIGTERM} != *SIGTERM* ]]; then trap '' TERM; fi
# The PET_ variables tell torchrun about the other nodes.
exec "$python" -m torch.distributed.run "$code/job.py"
