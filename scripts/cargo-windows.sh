#!/usr/bin/env bash
# Runs a cargo command (by default `build`) for x86_64-pc-windows-gnu, with MinGW as the linker.
set -euo pipefail
cd "$(dirname "$0")/.."
target=x86_64-pc-windows-gnu
(($#)) || set -- build
if [[ -d $(rustc --print target-libdir --target $target) ]]; then
  exec cargo "$1" --locked --target $target "${@:2}"
fi

# Without `rustup target add`, build the standard library from conda-forge's package of its source.
version=$(rustc --version | cut -d' ' -f2)
prefix=$PWD/target/rust-src-$version
[[ -d $prefix ]] || micromamba create -q -y -p "$prefix" -c conda-forge --no-deps "rust-src=$version"
library=$prefix/lib/rustlib/src/rust/library
export RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$library
# The two startup objects are not part of any crate.
for name in rsbegin rsend; do
  [[ -e $prefix/$name.o ]] || rustc --target $target --emit=obj -o "$prefix/$name.o" "$library/rtstartup/$name.rs"
done
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUSTFLAGS="-L $prefix"
exec cargo "$1" --locked --target $target -Zbuild-std "${@:2}"
