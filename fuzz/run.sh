#!/usr/bin/env bash
# Runs fuzz targets, seeded from testdata/fuzz: run.sh SECONDS [TARGET...]. It needs `cargo install cargo-fuzz`.
set -euo pipefail
cd "$(dirname "$0")"
export RUSTC_BOOTSTRAP=1 # for coverage instrumentation on a stable compiler
seconds=${1:?usage: run.sh SECONDS [TARGET...]}
shift
(($#)) || mapfile -t targets < <(cargo fuzz list)
for target in "$@" "${targets[@]}"; do
  mkdir -p "corpus/$target"
  # The parsers are safe Rust, so a sanitizer would only slow them down; overflow checks stay on.
  cargo fuzz run --sanitizer none --debug-assertions "$target" "corpus/$target" "../testdata/fuzz/$target" -- \
    -max_total_time="$seconds" -timeout=5 -rss_limit_mb=1024 -max_len=32768 -print_final_stats=1
done
