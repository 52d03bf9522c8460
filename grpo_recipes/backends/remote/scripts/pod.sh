#!/bin/bash
# Installs the requirements and starts torchrun, as a user who may write nothing in the image. start.sh runs it.
set -eu
code=$(dirname "$0")
# Not in HOME, which the nodes of a cluster may share.
venv=$GRPO_RECIPES_SCRATCH/venv
# The next pod, or the workbench, may be another user of the same group.
umask 002
mkdir -p "$HOME"
python3 -m venv --without-pip "$venv"
site=$(echo "$venv"/lib/*/site-packages)
# The image's python may itself be a virtual environment, which --system-site-packages would skip.
python3 -c '
import sys
for path in sys.path:
    if path.endswith("-packages"):
        print(f"import site; site.addsitedir({path!r})")
' >"$site/image.pth"
if ! "$venv/bin/python" -m pip install --disable-pip-version-check --progress-bar off -r "$code/requirements.txt"; then
  echo "pip could not install the requirements, and the log says why." \
    "Check backend.requirements, backend.index_url and backend.image."
  exit 1
fi
# A newly installed FlashInfer, which vLLM brings, refuses to import beside the image's kernels for another version.
for kernels in flashinfer_cubin flashinfer_jit_cache; do
  if [ -d "$site/flashinfer" ] && [ ! -d "$site/$kernels" ]; then
    echo "import sys; sys.modules['$kernels'] = None" >>"$site/image.pth"
  fi
done
# Kubernetes sets this for a Service named vllm, and vLLM then takes it for its own port number.
if [[ ${VLLM_PORT:-} == tcp://* ]]; then unset VLLM_PORT; fi
export PATH=$venv/bin:$PATH
# The PET_ variables tell torchrun about the other nodes.
exec "$venv/bin/python" -m torch.distributed.run "$code/job.py"
