#!/usr/bin/env python3
"""Lists an archive, or extracts one of its entries."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

if not __package__:  # run by its path
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from rocm_kpack._kpack import run


def main(argv: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    status = run(["compat", "kpack_tool"], arguments)
    return status if arguments else 1


if __name__ == "__main__":
    sys.exit(main())
