#!/usr/bin/env bash
# Builds librocm_kpack and lays it out under a prefix: install.sh PREFIX [--windows]
set -euo pipefail
if [[ ${1:--} == -* || $# -gt 2 || ${2---windows} != --windows ]]; then
  echo "usage: $0 PREFIX [--windows]" >&2
  exit 2
fi
prefix=$(realpath -m "$1")
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}
build=(rustc --quiet --lib --profile capi --crate-type cdylib --no-default-features --features capi)

# `install` removes the old file first, so programs that have it loaded are not disturbed.
if (($# == 2)); then
  scripts/for-target.sh x86_64-pc-windows-gnu cargo "${build[@]}" --locked --target x86_64-pc-windows-gnu
  install -D "$target/x86_64-pc-windows-gnu/capi/kpack.dll" "$prefix/bin/rocm_kpack.dll"
  mkdir -p "$prefix/lib"
  # The import library must name the DLL as it is installed.
  { echo EXPORTS; grep -o 'kpack_[a-z_]*(' capi/include/rocm_kpack/kpack.h | tr -d '('; } >"$target/rocm_kpack.def"
  x86_64-w64-mingw32-dlltool -d "$target/rocm_kpack.def" -D rocm_kpack.dll -l "$prefix/lib/librocm_kpack.dll.a"
else
  cargo "${build[@]}" --locked -- -C link-arg=-Wl,-soname,librocm_kpack.so.0
  install -D "$target/capi/libkpack.so" "$prefix/lib/librocm_kpack.so.0.1.0"
  ln -sf librocm_kpack.so.0.1.0 "$prefix/lib/librocm_kpack.so.0"
  ln -sf librocm_kpack.so.0 "$prefix/lib/librocm_kpack.so"
fi
install -Dm644 -t "$prefix/include/rocm_kpack" capi/include/rocm_kpack/*.h
install -Dm644 -t "$prefix/lib/cmake/rocm-kpack" capi/*.cmake
install -Dm644 -t "$prefix/lib/pkgconfig" capi/rocm-kpack.pc
echo "Installed librocm_kpack in $prefix"
