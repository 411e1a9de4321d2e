#!/usr/bin/env bash
# Installs two packaged HIP runtimes for the tests with real kernels (1.5 GB), and prints the value for KPACK_HIP:
# conda-forge's 6.3, and Debian sid's 6.4 with its own C library and what its rocBLAS needs.
# It needs micromamba, and Debian's package lists.
set -euo pipefail
place=$(cd "$(dirname "$0")/.." && pwd)/target/hip
mkdir -p "$place"

[[ -d $place/6.3 ]] || micromamba create -q -y -p "$place/6.3" -c conda-forge hip-runtime-amd=6.3 >&2

[[ -d $place/6.4 ]] || {
  work=$place/6.4.new
  rm -rf "$work"
  mkdir -p "$work"/{lists,archives}/partial
  apt=(-qq -o "Dir::Etc::sourcelist=$work/list" -o Dir::Etc::sourceparts=/dev/null -o "Dir::State::lists=$work/lists"
    -o Dir::State::status=/dev/null -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
  # shellcheck disable=SC2016 # apt expands it
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >"$work/list"
  apt-get "${apt[@]}" update >&2
  apt-get "${apt[@]}" install -y --download-only --no-install-recommends libamdhip64-6 libroctx64-4 >&2
  for package in "$work"/archives/*.deb; do dpkg-deb -x "$package" "$work/tree"; done
  mv "$work/tree" "$place/6.4"
  rm -r "$work"
}
echo "$place/6.3/lib:$place/6.4/usr/lib/x86_64-linux-gnu"
