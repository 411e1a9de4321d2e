"""Says how `PackedKernelArchive` stores its kernels. The `kpack` executable does the compressing."""

from __future__ import annotations


class Compressor:
    """One of the two schemes that loaders read."""

    SCHEME_NAME: str


class NoOpCompressor(Compressor):
    """Stores kernels as they are."""

    SCHEME_NAME = "none"


class ZstdCompressor(Compressor):
    """Stores each kernel as one zstd frame."""

    SCHEME_NAME = "zstd-per-kernel"

    def __init__(self, compression_level: int = 3) -> None:
        if compression_level > 22:
            raise ValueError(f"zstd has no level {compression_level}; the highest is 22")
        self.compression_level = compression_level
