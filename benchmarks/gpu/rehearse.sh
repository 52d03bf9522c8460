#!/usr/bin/env bash
# Runs `scripts/benchmark gpu` on the CPU as a borrowed machine would: in a copy of the repository, with no network,
# and with a new Python that has only the oldest torch that we allow, NumPy, SciPy, pandas and pyarrow.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
PATH=$PATH:/usr/sbin
for program in micromamba unshare ip git; do
  command -v $program >/dev/null || { echo "error: the rehearsal needs the program $program." >&2 && exit 2; }
done
offline() { unshare --map-root-user --net bash -c 'ip link set lo up && exec "$@"' offline "$@"; }
offline true || { echo "error: the rehearsal needs the right to make a network namespace." >&2 && exit 2; }

[ -d "$root/dist/bundle" ] || "$root/scripts/bundle"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
torch=$(sed -n 's/^ *"torch>=\([0-9.]*\)",$/\1/p' "$root/pyproject.toml")
micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$scratch/machine" \
  python=3.12 "pytorch=$torch.0=cpu_generic*" numpy scipy pandas pyarrow pip
mkdir "$scratch/repository" "$scratch/home"
git -C "$root" ls-files -z --cached --others --exclude-standard |
  tar -C "$root" --create --ignore-failed-read dist/bundle --null --files-from=- | tar -C "$scratch/repository" --extract

offline env -i HOME="$scratch/home" PATH="$scratch/machine/bin:/usr/bin:/bin" ${OMP_NUM_THREADS:+"OMP_NUM_THREADS=$OMP_NUM_THREADS"} \
  "$scratch/repository/scripts/benchmark" gpu --on-cpu --layers 3 --prompts 2 --steps 1 --seconds 1800 \
  --out "$root/runs/rehearsal" "$@"
