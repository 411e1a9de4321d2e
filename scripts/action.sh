#!/usr/bin/env bash
# The one step of action.yml. It runs `kpack diff`, and adds the report to the job's summary.
set -euo pipefail
: "${INPUT_OLD:?the input old is required}" "${INPUT_NEW:?the input new is required}"

kpack=kpack
if ! command -v kpack >/dev/null; then
  echo "kpack is not on PATH, so this step builds it. To save those minutes, install its wheel in an earlier step." >&2
  cargo install --quiet --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/kpack"
  kpack=$RUNNER_TEMP/kpack/bin/kpack
fi

flags=(
  --markdown
  ${INPUT_MAX_GROWTH:+"--max-growth=$INPUT_MAX_GROWTH"} ${INPUT_MAX_SIZE:+"--max-size=$INPUT_MAX_SIZE"}
  ${INPUT_BY:+"--by=$INPUT_BY"} ${INPUT_TOP:+"--top=$INPUT_TOP"}
)
# The runner takes some text in a step's output for commands, and file names could hold such text.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$token"
trap 'echo "::$token::"' EXIT
{ "$kpack" diff "${flags[@]}" -- "$INPUT_OLD" "$INPUT_NEW" >>"$GITHUB_STEP_SUMMARY"; } 2>&1
