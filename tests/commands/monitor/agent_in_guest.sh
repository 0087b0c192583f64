# Shell functions for the scripts that run the agent in the guest. GPUs 0 and 1 are beside CPUs 0-3, and 2 and 3 beside 4-7.
set -eu
export FAKE_HOLDERS=/dev/shm/dev/holders
mkdir -p /dev/shm/dev
: >$FAKE_HOLDERS
: >/dev/shm/dev/nvidiactl
chmod 666 /dev/shm/dev/*
: >/dev/shm/agent.log
cp gpu_program /dev/shm
trap 'kill -KILL $(jobs -p) 2>/dev/null' EXIT

mask() { awk '/Cpus_allowed_list/ {print $2}' /proc/$1/status; }
await_mask() { echo "waiting for PID $1 to have $2" >&2; until [[ $(mask $1) == "$2" ]]; do sleep 0.5; done; }
await_log() { until grep -q "$1" /dev/shm/agent.log; do sleep 0.5; done; }

# in_cgroup NAME CPUS COMMAND...
in_cgroup() {
    local folder=/sys/fs/cgroup step
    for step in ${1//\// }; do
        echo +cpuset >$folder/cgroup.subtree_control
        folder+=/$step
        mkdir -p $folder
    done
    echo $2 >$folder/cpuset.cpus
    echo $BASHPID >$folder/cgroup.procs
    exec "${@:3}"
}

# start_agent MONITOR...
# It has only the capabilities of the unit and the DaemonSet, and runs on CPUs that no job has.
start_agent() {
    taskset -c 8-11 setpriv --bounding-set=-all,+sys_nice,+sys_ptrace,+dac_read_search \
        "$@" --bind --state-folder /dev/shm/state --listen :0 --memory-interval 0 --timeout 200 \
        2> >(tee /dev/shm/agent.log >&2) &
    agent=$!
}

stop_agent() {
    kill $agent
    wait $agent || true
}
