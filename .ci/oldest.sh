#!/usr/bin/env bash
# Runs a few tests on the oldest allowed NumPy, Gymnasium, Minari and onnxscript.
# They are laid over the environment of $PYTHON (by default .venv), which stays as it is.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-.venv/bin/python}
overlay=$(mktemp -d)
trap 'rm -rf "$overlay"' EXIT
floors=$(grep -oE '"(numpy|gymnasium|minari|onnxscript)(\[[a-z0-9]+\])?>=[0-9.]+' pyproject.toml |
  sed -E 's/"//; s/\[.*\]//; s/>=/==/')
echo "Testing" $floors
"$python" -m pip install --quiet --no-deps --target "$overlay" $floors

PYTHONPATH="$overlay" "$python" -m pytest -q -rs \
  tests/envs/test_autoreset.py \
  tests/envs/test_batched_forms.py::test_a_whole_number_in_the_first_row_does_not_round_the_others \
  tests/envs/test_batched.py::test_a_simulator_in_tensors_gives_the_same_run \
  tests/tasks/test_goal_rules.py::test_under_a_frame_stack_the_newest_frame_counts \
  tests/tasks/test_logged_data.py::test_minaris_datasets_load_and_minari_reads_ours \
  tests/serving/test_exporting.py::test_a_policy_acts_as_before_after_its_export
