#!/usr/bin/env bash
# What --compress and record cost a program: first-kernel.sh KPACK. It takes the variables of the tests with real kernels (see
# docs/testing.md), and needs the simulator. The C library is that of the runtime that brings one, as Debian's rocBLAS needs.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
kpack=${1:?usage: first-kernel.sh KPACK}
IFS=: read -ra runtimes <<<"$KPACK_HIP${KPACK_HIP_ARCHIVES:+:$KPACK_HIP_ARCHIVES}"
for directory in "${runtimes[@]}"; do
  [[ ! -e $directory/ld-linux-x86-64.so.2 ]] || system=${system:-$directory}
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cc -O1 "$project/benches/first-kernel.c" -Wl,--dynamic-linker="$system/ld-linux-x86-64.so.2" -ldl -o "$work/first"
sed 's/@ARCH@/cdna2/; s/@VERSION@/90010/; s/@DEVICE@/29711/' "$project/tests/cli/kernels/simulated.json" >"$work/gpu.json"
printf %s "$work/gpu.json" >"$work/config_path"
"$kpack" slim "$KPACK_ROCBLAS" --arch gfx90a -q -o "$work/slim"
"$kpack" slim "$KPACK_ROCBLAS" --arch gfx90a -q -o "$work/compressed" --compress

# Sets `version`, and `program` to the words that run the program on a tree under a runtime.
prepare() { # RUNTIME TREE
  # Only HIP's own libraries come before the system's, and HIP 7 stands in for the HIP 6 that rocBLAS names.
  rm -rf "$work/hip" && mkdir "$work/hip"
  ln -s "$1"/lib{hsa-runtime64,amd_comgr}.so.? "$work/hip"
  ln -s "$1"/libamdhip64.so.? "$work/hip/libamdhip64.so.6"
  version=$(realpath "$work/hip/libamdhip64.so.6" | sed -E 's/.*\.so\.([0-9]+\.[0-9]+).*/\1/')
  program=(env LD_LIBRARY_PATH="$work/hip:$system:$1" LD_PRELOAD="$KPACK_SIMULATOR" ROCJITSU_RUNTIME_DIR="$work"
    AMD_COMGR_CACHE=0 GPU_FORCE_BLIT_COPY_SIZE=0 "$work/first" "$(find "$2" -type f -name 'librocblas.so*')")
}

echo "| HIP | Tree | To saxpy | Peak RSS | To sgemm | Peak RSS |"
echo "|---|---|---|---|---|---|"
for directory in "${runtimes[@]}"; do
  for tree in slim compressed; do
    prepare "$directory" "$work/$tree"
    for _ in 1 2 3; do "${program[@]}"; done |
      sort -n | awk -v row="$version | $tree" 'NR == 1 { print "| " row " | " $1 " s | " $2 " MiB | " $3 " s | " $4 " MiB |" }'
  done
done

echo
echo "| HIP | Tree | Plain | Under \`record\` | Of that, outside the program |"
echo "|---|---|---|---|---|"
declare -A roots=(["as shipped"]=$KPACK_ROCBLAS [compressed]=$work/compressed)
median() { sort -n | sed -n 3p; }
for directory in "${runtimes[@]}"; do
  for tree in "as shipped" compressed; do
    prepare "$directory" "${roots[$tree]}"
    rm -f "$work"/{plain,whole,inner}
    # They take turns, so that a busy moment of the machine meets both.
    for _ in 1 2 3 4 5; do
      command time -f %e -a -o "$work/plain" "${program[@]}"
      command time -f %e -a -o "$work/whole" "$kpack" record "${roots[$tree]}" -q --force -o "$work/profile.json" -- \
        time -f %e -a -o "$work/inner" "${program[@]}"
    done >/dev/null
    outside=$(paste "$work"/{whole,inner} | awk '{ printf "%.2f s, %.1f%%\n", $1 - $2, 100 * ($1 / $2 - 1) }' | median)
    echo "| $version | $tree | $(median <"$work/plain") s | $(median <"$work/whole") s | $outside |"
  done
done
