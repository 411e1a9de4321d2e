#!/usr/bin/env python3
"""Verifies a directory of split artifacts, with `kpack verify`."""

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
    parser.add_argument("--artifacts-dir", required=True)
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--clang-offload-bundler", help="not used")
    options = parser.parse_args(argv)
    return run(["verify", "--artifacts"], [*(["--verbose"] if options.verbose else []), "--", options.artifacts_dir])


if __name__ == "__main__":
    sys.exit(main())
