#!/bin/sh
# Makes a stand-in for a board vendor's SDK, from Debian's gcc-aarch64-linux-gnu. Name it in BOARD_SDK.
set -eu
mkdir -p "${1:?usage: make-sdk.sh DIR}/bin" "$1/isa"
cd "$1"
ln -s "$(command -v aarch64-linux-gnu-gcc)" bin/aarch64-gcc
ln -s "$(command -v aarch64-linux-gnu-strip)" bin/aarch64-strip
printf '#!/bin/sh\nexec cc -E -P "$@"\n' >bin/devcc
chmod +x bin/devcc

# With a fixed author and time, the commit is the one in isa.pin.
cd isa
echo 'enum { ISA_LANES = 16 };' >isa.h
export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_DATE='2000-01-01T00:00:00Z' GIT_COMMITTER_DATE='2000-01-01T00:00:00Z'
git init -q -b main
git add isa.h
git -c user.name=sdk -c user.email=sdk@example.org commit -q -m 'Describe the instruction set'
