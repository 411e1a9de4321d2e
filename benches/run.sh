#!/usr/bin/env bash
# Fetches the corpus if need be, and runs the benchmark on it: run.sh [TABLE or MEMBER...]. See docs/performance.md.
set -euo pipefail
cd "$(dirname "$0")/.."
export KPACK_CORPUS=${KPACK_CORPUS:-$PWD/target/corpus}
benches/fetch-corpus.sh "$KPACK_CORPUS" cupy ggml rocsparse jax bitsandbytes rocblas rocblas-6 torch vllm cuda-static nvprune onnxruntime
cargo bench --features internals --bench corpus -- "$@"
