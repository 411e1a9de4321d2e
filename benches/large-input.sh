#!/usr/bin/env bash
# Makes an input for the scale table: large-input.sh copies|files|objects|binaries|depth|index COUNT OUTDIR TREE
set -euo pipefail
count=$2 out=$3 tree=$4 sample=$(cd "$(dirname "$0")/.." && pwd)/testdata/tree/bin/test_kernel_multi.exe
mkdir "$out"
cd "$out"
# shellcheck disable=SC2016 # the inner shell expands these
copies() { seq -f %g.exe "$1" | xargs -n 500 sh -c 'tee "$@" <"$0" >/dev/null' "$sample"; }
case $1 in
  copies) for number in $(seq "$count"); do cp -a "$tree" "$number"; done ;;
  files)
    cp "$sample" .
    for number in $(seq $((count / 200))); do
      mkdir "$number"
      seq 60000 | split -l 300 - "$number/file-"
    done ;;
  objects) # One library of many units, each with code for two targets.
    objcopy -O binary -j .hip_fatbin "$sample" bundle
    for number in $(seq $((count / 2))); do
      printf '.section .hip_fatbin,"a"\n.balign 4096\nb%d: .incbin "bundle"\n' "$number"
      printf '.section .hipFatBinSegment,"aw"\n.balign 8\n.quad 0x148495046, b%d, 0\n' "$number"
    done | cc -shared -Wl,-z,noexecstack -x assembler - -o libmany.so
    rm bundle ;;
  binaries) copies "$count" ;;
  depth) # The same files at any depth, so only their paths grow.
    for _ in $(seq "$count"); do mkdir d && cd d; done
    copies 2000 ;;
  index)
    seq $((count / 2)) | awk -v sum="$(printf %064d 0)" '
      function artifact(target, list) {
        printf "%s{\"file\": \"c%d_lib_%s.tar.zst\", \"architectures\": [%s], \"size\": 1, \"sha256\": \"%s\"}\n", comma, $1, target, list, sum
        comma = ","
      }
      BEGIN { print "{\"version\": 1, \"artifacts\": [" }
      { artifact("generic", ""); artifact("gfx1100", "\"gfx1100\"") }
      END { print "]}" }' >kpack-index.json ;;
esac
