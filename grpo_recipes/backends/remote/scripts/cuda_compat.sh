# Sourced by start.sh. A CUDA image brings a newer libcuda for hosts whose driver is too old for it. The image's own
# entry point would put it in use, and a job replaces that entry point. On a newer driver it must stay out of the way.
compat=/usr/local/cuda/compat
if [ -L "$compat/libcuda.so.1" ]; then
  in_image=$(readlink "$compat/libcuda.so.1")
  in_image=${in_image##*libcuda.so.}
  on_host=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | head -n 1) || true
  # nvidia-smi prints its errors to standard output.
  if [[ $on_host =~ ^[0-9.]+$ ]] && ! printf '%s\n' "$in_image" "$on_host" | sort --version-sort --check=quiet; then
    echo "The NVIDIA driver $on_host is older than the image's $in_image, so the job uses $compat."
    export LD_LIBRARY_PATH=$compat${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  fi
fi
