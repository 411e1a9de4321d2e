#!/usr/bin/env bash
# Rebuilds the binaries of testdata/ from src/ and the matrix's stand-in runtime. It needs clang 22, lld and MinGW.
# formats/ is not rebuilt: it holds what releases wrote. Inputs that fuzzing found stay in fuzz/ too.
set -euo pipefail
cd "$(dirname "$0")"
clang=${CLANG:-clang-22} matrix=../tests/matrix work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

unit() { # NAME FLAG...
  "$clang" -x hip -nogpuinc -nogpulib -O1 -fno-exceptions -I$matrix -cuid="$1" -DKERNEL="$1" "${@:2}" \
    -c src/unit.hip -o "$work/$1.o"
}
link() { "$clang" -O1 -fuse-ld=lld -Wl,--build-id "$@"; }
windows=(--target=x86_64-w64-mingw32)

unit multi -fPIC --offload-arch=gfx1100 --offload-arch=gfx1101
unit single -fPIC --offload-arch=gfx1100
unit squeezed -fPIC --offload-arch=gfx90a:xnack- --offload-arch=gfx1100 --offload-compress
for name in scale reduce sort; do
  unit $name -fPIC --offload-arch={gfx90a,gfx942,gfx1030,gfx1100}
done
unit windows "${windows[@]}" --offload-arch=gfx942 --offload-arch=gfx1100

mkdir -p tree/{bin,lib,data} install/lib  fuzz/{archive,bundle,cuda,elf,marker,pe}
echo 'answer = 42' >tree/config.txt
echo 'not a binary' >tree/data/input.dat
link src/main.c -o tree/bin/host_only.exe
link src/main.c "$work/multi.o" $matrix/fakehip.c -o tree/bin/test_kernel_multi.exe
link -shared "$work/single.o" -o tree/lib/libtest_kernel_single.so

# The guide's sample, with enough code for other GPUs to shrink.
link -shared "$work"/{scale,reduce,sort}.o -o install/lib/libdemo.so

link "${windows[@]}" -s -shared -Wl,--no-insert-timestamp "$work/windows.o" $matrix/fakehip.c -o fat.dll

# Seeds for the fuzz targets, as small as each kind of file can be.
small=(-nostdlib "-Wl,--unresolved-symbols=ignore-all")
link "${small[@]}" -shared "$work/single.o" "$work/squeezed.o" -o fuzz/elf/lld.so
link "${small[@]}" -fuse-ld=bfd -shared -Wl,-z,noseparate-code,-z,pack-relative-relocs "$work/single.o" -o fuzz/elf/bfd.so
link "${small[@]}" -no-pie -Wl,--emit-relocs,-e,0 "$work/single.o" -o fuzz/elf/fixed
link "${windows[@]}" -nostdlib -shared -Wl,--no-insert-timestamp,-Xlink=-force:unresolved,-Xlink=-noentry \
  "$work/windows.o" -o fuzz/pe/lld.dll 2>/dev/null # warns of each missing symbol
objcopy -O binary -j .hip_fatbin "$work/single.o" fuzz/bundle/plain
objcopy -O binary -j .hip_fatbin "$work/squeezed.o" fuzz/bundle/zstd
link -nostdlib -shared src/cuda.s -o fuzz/cuda/lld.so
objcopy -O binary -j .nv_fatbin fuzz/cuda/lld.so fuzz/cuda/bare
