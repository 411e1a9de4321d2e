#!/usr/bin/env bash
# Runs what release.sh has built for this machine, as a user gets it: check-release.sh [DIST]
#
# It needs root, debootstrap, uv, and the Zig that release.sh has installed.
# Nothing runs from the checkout, which only supplies sample files.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
dist=$(realpath "${1:-$project/dist}")
wheel=$(echo "$dist"/gpu_kpack-*"$(uname -m)".whl)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$project/testdata/install" .

# The main job, with the arguments as the kpack command.
slim_and_verify() {
  "$@" slim install --arch gfx1100 --compress --output small --force
  "$@" verify small --arch gfx1100 --against install
}

echo "== uvx"
slim_and_verify uvx --quiet --no-cache --from "$wheel" kpack

echo "== pip"
python3 -m venv venv
venv/bin/pip install --quiet --disable-pip-version-check --no-index "$wheel"
slim_and_verify venv/bin/kpack

echo "== The Python API, with no kpack on PATH"
archives=$project/tests/cli/python_api/archives.py
PATH=/nowhere venv/bin/python "$archives" write sample.kpack zstd
venv/bin/pip install --quiet --disable-pip-version-check --no-index --target moved "$wheel"
PYTHONPATH=moved PATH=/nowhere venv/bin/python "$archives" check sample.kpack

echo "== The standalone executable, in a bare Debian 11"
debootstrap --variant=minbase bullseye root >debootstrap.log || { tail debootstrap.log; exit 1; }
tar --extract --file "$dist"/kpack-*-"$(uname -m)"-*.tar.gz --directory root/usr/local/bin --strip-components 1 --wildcards '*/kpack'
cp -r install root
in_debian() {
  # shellcheck disable=SC2016 # the inner shell expands this
  unshare --mount sh -c 'mount -t proc proc root/proc && exec chroot root env -i PATH=/usr/local/bin:/usr/bin:/bin "$@"' sh "$@"
}
in_debian cat /etc/debian_version
slim_and_verify in_debian kpack

# The tests' stand-in for AMD's runtime loads one of the three code objects, and the profile must keep just that.
"$project/target/release-tools/bin/python" -m ziglang cc -target "$(uname -m)-linux-gnu.2.17" \
  -I "$project/src/workload/recorder" "$project/tests/cli/record/stand_in.c" -o root/run-workload -ldl
in_debian kpack extract install --arch gfx1100 --output code --quiet
in_debian kpack record install --output profile.json -- /run-workload gpu gfx1100 memory code/lib/libdemo.so.1.gfx1100.hsaco
in_debian kpack slim install --profile profile.json --output used | tee summary
grep -q '^Slimmed 1 binary (1 code object)' summary
echo "The release works."
