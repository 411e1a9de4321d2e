"""Reads the IDs that `BundledBinary.unbundle` lists."""

from __future__ import annotations


def extract_architecture_from_target(target: str) -> str | None:
    """Returns `gfx942:xnack+` for `hipv4-amdgcn-amd-amdhsa--gfx942:xnack+`, and None for an ID that names no GPU."""
    _, separator, gpu = target.rpartition("--")
    return gpu if separator else None
