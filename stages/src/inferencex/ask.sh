#!/usr/bin/env bash
# Usage: ask.sh ROOT PYTHON_PROGRAM [NAME=VALUE...]
# Loads InferenceX's settings and the given variables. Then it prints these, each ended by NUL: the text of InferenceX's
# install function, its corpus, its replay command, and its environment. With a Python program, that runs instead.
set -eo pipefail
exec 3>&1 >&2

export INFMAX_CONTAINER_WORKSPACE=$1
pipe_python_program=$2
shift 2
if [[ -f $INFMAX_CONTAINER_WORKSPACE/benchmarks/runtime_settings.sh ]]; then
    # shellcheck source=/dev/null
    source "$INFMAX_CONTAINER_WORKSPACE/benchmarks/runtime_settings.sh"
fi
export "${@?}"
set --
if [[ -n $pipe_python_program ]]; then
    PYTHONPATH=$INFMAX_CONTAINER_WORKSPACE exec python3 -c "$pipe_python_program" >&3
fi
# shellcheck source=/dev/null
source "$INFMAX_CONTAINER_WORKSPACE/benchmarks/benchmark_lib.sh"

for pipe_function in install_agentic_deps resolve_trace_source build_replay_cmd; do
    declare -F "$pipe_function" >/dev/null || { echo "benchmark_lib.sh does not define $pipe_function"; exit 1; }
done
pipe_install=$(declare -f install_agentic_deps)

# Choosing the corpus would otherwise install the client and download the corpus.
install_agentic_deps() { :; }
pipe_note_corpus() { pipe_corpus=${*: -1}; }
export AIPERF_CLI=aiperf AIPERF_HF_CLI=pipe_note_corpus
# As InferenceX's launcher does, because sourcing the library unsets it.
export MAX_MODEL_LEN=${AIPERF_MAX_CONTEXT_LENGTH:-}

resolve_trace_source >/dev/null
build_replay_cmd '{out}'
unset AIPERF_CLI AIPERF_HF_CLI
printf '%s\0' "$pipe_install" "${pipe_corpus:-}" "${REPLAY_CMD:-}" >&3
env -0 >&3
