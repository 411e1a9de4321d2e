#!/usr/bin/env python3
"""Packs a tree into one archive, with `kpack pack`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if not __package__:  # run by its path
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from rocm_kpack._kpack import run


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--input", "--output", "--group-name", "--gfx-arch-family", "--gfx-arches"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--max-workers", type=int)
    parser.add_argument("--compression", choices=["none", "zstd"], default="zstd")
    parser.add_argument("--compression-level", type=int, default=3)
    parser.add_argument("--clang-offload-bundler", help="not used")
    options = parser.parse_args(argv)
    if not Path(options.input).is_dir():
        print(f"error: {options.input}: not a directory", file=sys.stderr)
        return 1
    flags = {
        "output": options.output,
        "group": options.group_name,
        "family": options.gfx_arch_family,
        "list-arches": options.gfx_arches,
        "compression": options.compression,
        "level": options.compression_level,
        "jobs": None if options.max_workers is None else max(options.max_workers, 1),
    }
    arguments = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    return min(run(["pack", "--merge", "--verbose"], [*arguments, "--", options.input]), 1)


if __name__ == "__main__":
    sys.exit(main())
