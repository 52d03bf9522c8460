#!/bin/bash
# A remote job's first process. It runs its arguments, which install the requirements and start torchrun.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GRPO_RECIPES_SCRATCH=$scratch GRPO_RECIPES_PYTHON=${GRPO_RECIPES_PYTHON:-python3}
source "$(dirname "$0")/cuda_compat.sh"

"$GRPO_RECIPES_PYTHON" "$(dirname "$0")/check_image.py" "$scratch"
# pip then fails rather than replace the torch, CUDA or NCCL that the image was built with.
export PIP_CONSTRAINT="$scratch/image.txt${PIP_CONSTRAINT:+ $PIP_CONSTRAINT}"

# DeepSpeed looks for nvcc even when it compiles nothing, and runtime images have none.
command -v nvcc >/dev/null || export DS_IGNORE_CUDA_DETECTION=1

# No layer between here and the workers passes SIGTERM on and then waits for a save, so they watch for a file.
export GRPO_RECIPES_STOP_FILE=${GRPO_RECIPES_STOP_FILE:-$scratch/stop}
trap 'touch "$GRPO_RECIPES_STOP_FILE"' TERM INT
# A background command would otherwise lose standard input, by whose end the workers can tell that they are orphans.
"$@" <&0 &
child=$!
while true; do
  status=0
  wait "$child" || status=$?
  # A signal ends the wait early.
  kill -0 "$child" 2>/dev/null || break
done
if [ "$status" -eq 0 ] && [ -e "$GRPO_RECIPES_STOP_FILE.heeded" ]; then exit 143; fi
exit "$status"
