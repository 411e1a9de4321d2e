#!/usr/bin/env bash
# Builds the matrix of HIP fat binaries: build.sh OUTDIR [CASE_GLOB]. See README.md.
# A case whose tool is missing is skipped and named; any other failure fails the script.
# Columns of the tables below are split into words on purpose, and steps are called by the names in them.
# shellcheck disable=SC2016,SC2030,SC2031,SC2053,SC2086,SC2206,SC2317
set -euo pipefail

# Objects are compiled once per target, when a case first asks for them.
# Debug info is DWARF 4 because dwz refuses the DWARF 5 that clang writes.
#  name    source       compiler flags ($two: gfx1100 and gfx942)
two='--offload-arch=gfx1100 --offload-arch=gfx942'
OBJECTS="
main       main.cpp
host       host.cpp
host-g     host.cpp     -gdwarf-4
tail       tail.cpp
tail-bss   tail.cpp     -DBSS_BYTES=0x4000000
by-pointer pinned.cpp   -DUNIT=1 -DPOINTER
by-address pinned.cpp   -DUNIT=2
w-pointer  pinned.cpp   -DUNIT=3 -DWRAPPED -DPOINTER
w-address  pinned.cpp   -DUNIT=4 -DWRAPPED
big1       kernels.hip  -DUNIT=1 $two
big2       kernels.hip  -DUNIT=2 $two
k0         kernels.hip  -DUNIT=0 $two
k1         kernels.hip  -DUNIT=1 $two -DTABLE_WORDS=9000
k2         kernels.hip  -DUNIT=2 $two -DTABLE_WORDS=5000
k0-g       kernels.hip  -DUNIT=0 $two -gdwarf-4
k1-gfx942  kernels.hip  -DUNIT=1 --offload-arch=gfx942
tiny       kernels.hip  -DUNIT=0 --offload-arch=gfx1100 -DTABLE_WORDS=1 --offload-compress
small      kernels.hip  -DUNIT=0 --offload-arch=gfx1100 -DTABLE_WORDS=1
z0-v2      kernels.hip  -DUNIT=0 $two --offload-compress -DOWN_TABLES
z0         kernels.hip  -DUNIT=0 $two --offload-compress -DOWN_TABLES
z1         kernels.hip  -DUNIT=1 $two --offload-compress
rdc0       kernels.hip  -DUNIT=0 $two -fgpu-rdc
rdc1       kernels.hip  -DUNIT=1 $two -fgpu-rdc
new0       kernels.hip  -DUNIT=0 $two --offload-new-driver
newrdc0    kernels.hip  -DUNIT=0 $two --offload-new-driver -fgpu-rdc
newrdc1    kernels.hip  -DUNIT=1 $two --offload-new-driver -fgpu-rdc
xnack      kernels.hip  -DUNIT=0 --offload-arch=gfx90a:xnack+ --offload-arch=gfx90a:xnack-
generic    kernels.hip  -DUNIT=0 --offload-arch=gfx11-generic --offload-arch=gfx1100
ccob-text  kernels.hip  -DUNIT=0 $two -DDECOY=\"JACCOBIAN\"
magic-text kernels.hip  -DUNIT=0 $two -DDECOY=\"__CLANG_OFFLOAD_BUNDLE__\"
"

# Every form of every linker, except gold's static PIE, which gold cannot make.
CASES=$(for linker in bfd gold lld mold; do for form in shared pie exec static-pie; do
  [[ $linker-$form == gold-static-pie ]] || echo "$linker-$form x86_64 $form $linker k0 -"
done; done)

rdc="--hip-link -no-hip-rt -fgpu-rdc $two"
#  name              target  form    linker objects             afterwards  link flags
CASES+="
bfd-static           x86_64  static  bfd    k0                  -
relr-bfd-shared      x86_64  shared  bfd    k0,k1               -           -Wl,-z,pack-relative-relocs
relr-bfd-pie         x86_64  pie     bfd    k0,k1               -           -Wl,-z,pack-relative-relocs
relr-lld-shared      x86_64  shared  lld    k0,k1               -           -Wl,-z,pack-relative-relocs
relr-lld-pie         x86_64  pie     lld    k0,k1               -           -Wl,-z,pack-relative-relocs
nosepcode-shared     x86_64  shared  bfd    k0                  -           -Wl,-z,noseparate-code
nosepcode-pie        x86_64  pie     bfd    k0                  -           -Wl,-z,noseparate-code
norosegment-shared   x86_64  shared  lld    k0                  -           -Wl,--no-rosegment
norosegment-pie      x86_64  pie     lld    k0                  -           -Wl,--no-rosegment
page64k-bfd-shared   x86_64  shared  bfd    k0                  -           -Wl,-z,max-page-size=65536
page64k-lld-shared   x86_64  shared  lld    k0                  -           -Wl,-z,max-page-size=65536
page64k-lld-pie      x86_64  pie     lld    k0                  -           -Wl,-z,max-page-size=65536
emit-relocs          x86_64  shared  lld    k0                  -           -Wl,--emit-relocs
no-notes             x86_64  shared  lld    k0                  -           -Wl,--build-id=none
big-bss              x86_64  pie     lld    k0,tail-bss         -
debug-bfd-shared     x86_64  shared  bfd    host-g,k0-g         -
debug-lld-shared     x86_64  shared  lld    host-g,k0-g         -
debug-lld-pie        x86_64  pie     lld    host-g,k0-g         -
debug-file           x86_64  shared  lld    host-g,k0-g         split_debug
stripped-bfd-shared  x86_64  shared  bfd    k0                  strip_all
stripped-lld-pie     x86_64  pie     lld    k0                  strip_all
no-section-headers   x86_64  shared  lld    k0                  drop_shdrs
patchelf-bfd-shared  x86_64  shared  bfd    k0                  long_rpath
patchelf-lld-shared  x86_64  shared  lld    k0                  long_rpath
patchelf-lld-pie     x86_64  pie     lld    k0                  long_rpath
patchelf-bfd-exec    x86_64  exec    bfd    k0                  long_rpath
tiny                 x86_64  shared  lld    tiny                -
small                x86_64  shared  lld    small               -
multi-bfd            x86_64  shared  bfd    k0,k1,k2            -
multi-lld            x86_64  shared  lld    k0,k1,k2            -
multi-exec           x86_64  exec    lld    k0,k1,k2            -
multi-reordered      x86_64  shared  lld    k0,k1,k2            -           -Wl,--shuffle-sections=.hip_fatbin=-1
multi-uneven-archs   x86_64  shared  lld    k1-gfx942,k0        -
rdc                  x86_64  shared  lld    rdc0,rdc1           -           $rdc
rdc-then-plain       x86_64  shared  lld    rdc0,rdc1,k2        -           $rdc
plain-then-rdc       x86_64  shared  lld    k2,rdc0,rdc1        -           $rdc
ccob-v2              x86_64  shared  lld    z0-v2               -
ccob-v3              x86_64  shared  lld    z0                  -
ccob-mixed           x86_64  shared  lld    z0-v2,z1,k2         -
new-driver           x86_64  shared  lld    new0                -
new-driver-rdc       x86_64  shared  lld    newrdc0,newrdc1     -           $rdc --offload-new-driver
xnack                x86_64  shared  lld    xnack               -
generic              x86_64  shared  lld    generic             -
decoy-ccob           x86_64  shared  lld    ccob-text           -
decoy-magic          x86_64  shared  lld    magic-text          -
aarch64-bfd-shared   aarch64 shared  bfd    k0                  -
aarch64-bfd-pie      aarch64 pie     bfd    k0                  -
aarch64-lld-shared   aarch64 shared  lld    k0                  -
aarch64-lld-exec     aarch64 exec    lld    k0                  -
ppc64le-bfd-shared   powerpc64le shared bfd  k0,k1               -
ppc64le-bfd-pie      powerpc64le pie    bfd  k0                  -
ppc64le-lld-shared   powerpc64le shared lld  k0                  -
ppc64le-lld-exec     powerpc64le exec   lld  k0                  -
page2m-bfd-pie       x86_64  pie     bfd    k0                  -           -Wl,-z,max-page-size=0x200000
page16k-mold-shared  x86_64  shared  mold   k0                  -           -Wl,-z,max-page-size=16384
separate-mold-shared x86_64  shared  mold   k0                  -           -Wl,-z,separate-loadable-segments
no-notes-gold        x86_64  shared  gold   k0                  -           -Wl,--build-id=none,--hash-style=sysv
after-bss-lld-pie    x86_64  pie     lld    k0                  -           -Wl,--section-start=.hip_fatbin=0x800000
pe-lld-exe            windows exec    lld    k0                  -           -s
pe-lld-dll           windows shared  lld    k0                  -           -s
pe-lld-dll-multi     windows shared  lld    k0,k1,k2            -           -s
pe-lld-dll-overlay   windows shared  lld    k0                  add_overlay -s
pe-lld-dll-symbols   windows shared  lld    k0                  -
pe-bfd-exe           windows exec    bfd    k0                  -
pe-bfd-dll           windows shared  bfd    k0                  -
pinned-first-pointer  x86_64  shared bfd    by-pointer,k0,big1  -
pinned-first-address  x86_64  pie    lld    w-address,k0,big1   -
pinned-middle-pointer x86_64  shared lld    k0,w-pointer,big1   -
pinned-middle-address x86_64  shared gold   k0,by-address,big1  -
pinned-last-pointer   x86_64  exec   bfd    k0,big1,w-pointer   -
pinned-last-address   x86_64  shared mold   k0,big1,w-address   -
pinned-several-bfd    x86_64  pie    bfd    by-pointer,k0,w-address,big1,w-pointer,big2,by-address -
pinned-several-lld    x86_64  shared lld    k0,w-pointer,big1,by-address,big2,w-address -  -Wl,--emit-relocs
pinned-aarch64        aarch64 shared lld    k0,w-address,big1,big2,by-pointer -
pinned-pe             windows shared lld    k0,w-address,w-pointer,big1,big2 - -s
object               x86_64  object  -      k0                  -
archive              x86_64  archive -      k0,k1               -
"

# Steps for the "afterwards" column. $1 is the fat binary.
strip_all() { need strip && strip "$1"; }
drop_shdrs() {
  local tool
  tool=$("$CLANG" -print-prog-name=llvm-strip)
  need "$tool" && "$tool" --strip-sections "$1"
}
add_overlay() { printf 'data behind the last section %04d\n' {1..100} >>"$1"; }
long_rpath() { need patchelf && patchelf --set-rpath "\$ORIGIN/../lib:/$(printf 'long/%.0s' {1..200})" "$1"; }
split_debug() {
  need objcopy
  objcopy --only-keep-debug "$1" "$1.debug"
  objcopy --strip-debug --add-gnu-debuglink="$1.debug" "$1"
}

SKIP=77
need() { command -v "$1" >/dev/null || { echo "$1" >missing; exit $SKIP; }; }

# Sets the compiler flags, the file names and the emulator for $target.
select_target() {
  cflags=(-fPIC) ldflags=("-Wl,--build-id") libdir=lib so=.so exe='' emulator=''
  case $target in
  x86_64) triple=x86_64-linux-gnu ;;
  aarch64 | powerpc64le)
    need "$target-linux-gnu-g++"
    triple=$target-linux-gnu
    emulator="qemu-${target/powerpc/ppc} -L /usr/$triple"
    ;;
  windows)
    need x86_64-w64-mingw32-g++
    triple=x86_64-w64-mingw32 emulator='env WINEDEBUG=-all wine'
    cflags=() ldflags=(-static-libstdc++ -static-libgcc) libdir=bin so=.dll exe=.exe
    ;;
  esac
  cc=("$CLANG" "--target=$triple" -O1) cxx=("${cc[@]}" --driver-mode=g++)
}

compile() { # OBJECT
  local source flags version=3
  [[ -e $1.o ]] && return
  read -r _ source flags < <(grep "^$1 " <<<"$OBJECTS")
  [[ $source == *.hip ]] && flags="-x hip -nogpuinc -nogpulib -cuid=$1 $flags"
  [[ $1 == *-v2 ]] && version=2
  COMPRESSED_BUNDLE_FORMAT_VERSION=$version \
    "${cxx[@]}" "${cflags[@]}" -std=c++17 $flags -c "$src/$source" -o "$1.o"
}

# Runs in the target's object folder. Builds the case into $dir and names its fat binary in $fat.
build_case() {
  local units=(${objects//,/ }) unit
  case $form in
  object) fat=lib/kernels.o ;;
  archive) fat=lib/libmatrix.a ;;
  shared) fat=$libdir/libmatrix$so ;;
  *) fat=bin/app$exe ;;
  esac
  mkdir -p "$dir/${fat%/*}"
  if [[ $linker != - ]]; then
    [[ $objects == *host* ]] || units=(host "${units[@]}")
    [[ $objects == *tail* ]] || units+=(tail)
  fi
  for unit in main "${units[@]}"; do compile "$unit"; done
  case $form in
  object) cp "$objects.o" "$dir/$fat" ;;
  archive) need ar && ar rcsD "$dir/$fat" "${units[@]/%/.o}" ;;
  *) link_case "${units[@]/%/.o}" ;;
  esac
  [[ $afterwards == - ]] || "$afterwards" "$dir/$fat"
}

link_case() { # OBJECT_FILE...
  local link=("${cxx[@]}" "-fuse-ld=$linker" "${ldflags[@]}" $flags) runtime
  need "$("${cc[@]}" -print-prog-name="ld.$linker")"
  mkdir -p "$dir/bin"
  if [[ $form == static* ]]; then
    [[ -e fakehip.o ]] || "${cc[@]}" -fPIC -DFAKEHIP_STATIC -c "$src/fakehip.c"
    runtime=(fakehip.o)
  else
    [[ -e libfakehip$so ]] || "${cc[@]}" "${cflags[@]}" -shared "$src/fakehip.c" -o "libfakehip$so"
    install -D "libfakehip$so" "$dir/$libdir/libfakehip$so"
    runtime=(-L"$dir/$libdir" -lfakehip)
    [[ $target == windows ]] || runtime+=('-Wl,-rpath,$ORIGIN/../lib')
  fi
  case $form in
  shared)
    "${link[@]}" -shared "$@" "${runtime[@]}" -o "$dir/$fat"
    "${cxx[@]}" "${ldflags[@]}" main.o -lmatrix "${runtime[@]}" -o "$dir/bin/app$exe"
    ;;
  exec) "${link[@]}" -no-pie -Qunused-arguments main.o "$@" "${runtime[@]}" -o "$dir/$fat" ;;
  *) "${link[@]}" "-$form" main.o "$@" "${runtime[@]}" -o "$dir/$fat" ;;
  esac
  cat >"$dir/run" <<END
#!/bin/sh
cd "\$(dirname "\$0")" && LD_LIBRARY_PATH=lib exec $emulator bin/app$exe
END
  chmod +x "$dir/run"
}

[[ $# == [12] ]] || { echo "usage: $0 OUTDIR [CASE_GLOB]" >&2; exit 2; }
CLANG=${CLANG:-clang-22}
command -v "$CLANG" >/dev/null || { echo "$0: $CLANG not found; set CLANG" >&2; exit 1; }
src=$(dirname "$(realpath "$0")") out=$(realpath -m "$1") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
: >"$out/cases.tsv"
skipped=0 failed=0

while read -r name target form linker objects afterwards flags; do
  [[ $name && $name == ${2:-*} ]] || continue
  dir=$out/$name
  rm -rf "$dir"
  mkdir -p "$work/$target"
  set +e # not "( ... ) ||", which would turn -e off inside
  (
    set -e
    cd "$work/$target"
    select_target
    build_case
    printf '%s\t%s\t%s\t%s\n' "$name" "$target" "$form" "$fat" >>"$out/cases.tsv"
  ) </dev/null
  status=$?
  set -e
  case $status in
  0) continue ;;
  "$SKIP") echo "skipped $name: no $(<"$work/$target/missing")"; skipped=$((skipped + 1)) ;;
  *) echo "FAILED $name" >&2; failed=$((failed + 1)) ;;
  esac
  rm -rf "$dir"
done <<<"$CASES"

echo "built $(wc -l <"$out/cases.tsv"), skipped $skipped, failed $failed"
((failed == 0))
