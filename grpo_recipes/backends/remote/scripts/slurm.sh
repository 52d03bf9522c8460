# Sourced by a Slurm job's script, which has set grpo_folder, grpo_marker and grpo_python. Its names have that prefix
# because the person's set-up lines run in the same shell. The file `ending` says how the job went, also after Slurm
# has forgotten the job.

grpo_end() {
  echo "$2 ${3:-}" >"$grpo_folder/ending"
  exit "$1"
}

grpo_begin() {
  grpo_restarts=${SLURM_RESTART_COUNT:-0}
  # All nodes watch this file. Slurm warns this shell alone of the time limit, and the nodes alone of a preemption.
  export GRPO_RECIPES_STOP_FILE=$grpo_folder/stop-$grpo_restarts
  trap 'touch "$GRPO_RECIPES_STOP_FILE"' USR1 TERM
  rm -f "$grpo_folder/ending"
  if [ -e "$grpo_folder/stop" ]; then grpo_end 143 stopped; fi
  echo "$grpo_marker"'state {"status": "running", "reason": null, "phase": "starting on its nodes"}'
}

grpo_read_secret() {
  local value
  value=$(<"$2") || grpo_end 1 failed "backend.secrets.$1: the job cannot read $2. Check that the nodes see it."
  value=${value%$'\r'}
  # The second name keeps the value out of our own messages.
  export "$1=$value" "GRPO_RECIPES_$1_SECRET=$value"
}

grpo_set_up() {
  eval "$1" || grpo_end 1 failed "this line of backend.setup failed with status $?: $1"
}

# The arguments are the most restarts, and then the command for each node.
grpo_train() {
  local most=$1 first step status
  shift
  export GRPO_RECIPES_PYTHON=$grpo_python
  first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
  # A node's name in Slurm need not be a host name.
  PET_MASTER_ADDR=$(scontrol show node "$first" | grep -o -m 1 'NodeAddr=[^ ]*' | cut -d = -f 2)
  PET_MASTER_PORT=$("$grpo_python" -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])') ||
    grpo_end 1 failed "the nodes cannot run $grpo_python. Launch from an environment that they see, or set backend.python."
  export PET_MASTER_ADDR=${PET_MASTER_ADDR:-$first} PET_MASTER_PORT
  srun --export=ALL --kill-on-bad-exit=1 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    bash -c 'export PET_NODE_RANK=$SLURM_NODEID; exec "$@"' node "$@" </dev/null &
  step=$!
  while true; do
    status=0
    wait "$step" || status=$?
    # A signal ends the wait early.
    kill -0 "$step" 2>/dev/null || break
  done

  if [ "$status" -eq 0 ]; then grpo_end 0 completed; fi
  if [ -e "$grpo_folder/stop" ]; then grpo_end 143 stopped; fi
  grpo_requeue_if_due "$most"
  grpo_end "$status" failed
}

grpo_requeue_if_due() {
  local job cause
  job=$(scontrol show job "$SLURM_JOB_ID")
  if [[ $job =~ PreemptTime=[0-9] ]]; then
    cause="Slurm preempted the job"
  elif [[ -e $GRPO_RECIPES_STOP_FILE.heeded && $job == *JobState=RUNNING* ]]; then
    cause="the job was near its time limit"
  else
    return 0 # It has failed, or someone has cancelled it.
  fi
  if [ "$grpo_restarts" -ge "$1" ]; then grpo_end 143 stopped "$cause, and backend.max_restarts=$1 is used up"; fi
  echo "Requeueing, because $cause."
  scontrol requeue "$SLURM_JOB_ID" || grpo_end 143 stopped "$cause, and Slurm refused to requeue it"
  exit 0
}
