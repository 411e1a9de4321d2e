#!/usr/bin/env bash
# Builds the wheel and the standalone executable for one target, into dist/: release.sh [TARGET]
#
# It runs on Linux. Zig links the Linux targets against glibc 2.17, and MinGW links the one for Windows. A static
# executable would not do, because `kpack smoke` loads the vendors' libraries.
# PROFILE=dev builds without optimisation, and DIST names another directory.
set -euo pipefail
dist=$(realpath -m "${DIST:-$(dirname "$0")/../dist}")
cd "$(dirname "$0")/.."
target=${1:-$(uname -m)-unknown-linux-gnu}
case $target in
  x86_64-unknown-linux-gnu | aarch64-unknown-linux-gnu) flags=(--zig --compatibility manylinux2014) ;;
  x86_64-pc-windows-gnu) flags=() ;;
  *)
    echo "usage: $0 [x86_64-unknown-linux-gnu | aarch64-unknown-linux-gnu | x86_64-pc-windows-gnu]" >&2
    exit 2
    ;;
esac

version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
if [[ ${GITHUB_REF_TYPE:-} == tag && $GITHUB_REF_NAME != "v$version" ]]; then
  echo "error: the tag is $GITHUB_REF_NAME, but Cargo.toml has the version $version" >&2
  exit 1
fi

tools=$PWD/target/release-tools
python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check maturin==1.17.3 ziglang==0.15.2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
PATH=$tools/bin:$PATH scripts/for-target.sh "$target" \
  maturin build --target "$target" --profile "${PROFILE:-release}" --strip --out "$work" "${flags[@]}"

# The standalone executable is the one in the wheel, so a check of either holds for both.
name=kpack-$version-$target
python3 -m zipfile --extract "$work"/*.whl "$work/wheel"
install -D -t "$work/$name" "$work"/wheel/*.data/scripts/kpack*
cp -r README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs "$work/$name"
mkdir -p "$dist"
if [[ $target == *windows* ]]; then
  python3 -m zipfile --create "$dist/$name.zip" "$work/$name"
else
  tar --create --gzip --owner=0 --group=0 --sort=name --file "$dist/$name.tar.gz" --directory "$work" "$name"
fi
mv "$work"/*.whl "$dist"
echo "Built the wheel and $name in $dist"
