#!/bin/bash
# Makes the virtual environment $1, which has the image's packages and the requirements. It runs under start.sh.
set -eu
venv=$1
"$GRPO_RECIPES_PYTHON" -m venv --without-pip "$venv"
site=$(echo "$venv"/lib/*/site-packages)
# The image's python may itself be a virtual environment, which --system-site-packages would skip.
"$GRPO_RECIPES_PYTHON" -c '
import sys
for path in sys.path:
    if path.endswith("-packages"):
        print(f"import site; site.addsitedir({path!r})")
' >"$site/image.pth"
requirements=$(dirname "$0")/requirements.txt
if ! "$venv/bin/python" -m pip install --disable-pip-version-check --progress-bar off -r "$requirements"; then
  echo "pip could not install the requirements, and the log says why." \
    "Check backend.requirements, backend.index_url and the image."
  exit 1
fi
# A newly installed FlashInfer, which vLLM brings, refuses to import beside the image's kernels for another version.
for kernels in flashinfer_cubin flashinfer_jit_cache; do
  if [ -d "$site/flashinfer" ] && [ ! -d "$site/$kernels" ]; then
    echo "import sys; sys.modules['$kernels'] = None" >>"$site/image.pth"
  fi
done
