#!/usr/bin/env bash
# Makes an input for the scale table: large-input.sh copies|files|objects COUNT OUTDIR TREE
set -euo pipefail
count=$2 out=$3 tree=$4 sample=$(cd "$(dirname "$0")/.." && pwd)/testdata/tree/bin/test_kernel_multi.exe
mkdir "$out"
cd "$out"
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
esac
