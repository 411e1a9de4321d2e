#!/usr/bin/env bash
# Runs a command so that cargo can build for another target: for-target.sh TARGET COMMAND...
set -euo pipefail
target=$1
shift
if [[ -d $(rustc --print target-libdir --target "$target") ]]; then
  exec "$@"
fi

# Without `rustup target add`, cargo builds the standard library from conda-forge's package of its source.
version=$(rustc --version | cut -d' ' -f2)
prefix=$(cd "$(dirname "$0")/.." && pwd)/target/rust-src-$version
[[ -d $prefix ]] || micromamba create -q -y -p "$prefix" -c conda-forge --no-deps "rust-src=$version"
library=$prefix/lib/rustlib/src/rust/library
export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$library CARGO_UNSTABLE_BUILD_STD=std
if [[ $target == x86_64-pc-windows-gnu ]]; then
  # The two startup objects are not part of any crate.
  for name in rsbegin rsend; do
    [[ -e $prefix/$name.o ]] || rustc --target "$target" --emit=obj -o "$prefix/$name.o" "$library/rtstartup/$name.rs"
  done
  export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS="-L $prefix"
fi
exec "$@"
