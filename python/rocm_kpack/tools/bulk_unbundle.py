#!/usr/bin/env python3
"""Writes the entries of fat binaries and bundles as files."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

if not __package__:  # run by its path
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from rocm_kpack._kpack import run


def main(argv: Sequence[str] | None = None) -> int:
    return run(["compat", "bulk_unbundle"], argv)


if __name__ == "__main__":
    sys.exit(main())
