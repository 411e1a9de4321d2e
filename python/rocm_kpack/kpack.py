"""Reads and writes .kpack archives.

The `kpack` executable knows the format, and handles a whole archive in one call. Uncompressed code passes through a
temporary file in both directions, so memory does not grow with it. The other side is `src/cli/compat/archive_api.rs`.
"""

from __future__ import annotations

import json
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._kpack import call
from .compression import Compressor, NoOpCompressor, ZstdCompressor


@dataclass
class PreparedKernel:
    """A kernel that is ready for `PackedKernelArchive.add_kernel`."""

    relative_path: str
    gfx_arch: str
    data: bytes
    metadata: dict[str, Any] | None = None

    @property
    def original_size(self) -> int:
        return len(self.data)


class _AddedCode:
    """The code of an archive that is being built."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="kpack-"))
        weakref.finalize(self, _remove_if_ours, self.directory, os.getpid())
        self.file = self.directory / "code"
        self.file.touch()
        self.ranges: list[tuple[int, int]] = []

    def add(self, data: bytes) -> int:
        """Returns the kernel's ordinal."""
        with self.file.open("ab") as file:
            start = file.tell()
            file.write(data)
        self.ranges.append((start, start + len(data)))
        return len(self.ranges) - 1

    def get(self, ordinal: int) -> bytes:
        start, end = self.ranges[ordinal]
        with self.file.open("rb") as file:
            file.seek(start)
            return file.read(end - start)


def _remove_if_ours(directory: Path, owner: int) -> None:
    # A forked child must leave the directory to its parent.
    if os.getpid() == owner:
        shutil.rmtree(directory, ignore_errors=True)


class _StoredCode:
    """The code of an archive on disk. It is expanded when the first kernel is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.version = self._version()
        self.expanded: mmap.mmap | None = None
        self.ranges: dict[int, tuple[int, int]] = {}

    def _version(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def get(self, ordinal: int) -> bytes:
        if self.expanded is None:
            self.expanded = self._expand()
        start, end = self.ranges[ordinal]
        return self.expanded[start:end]

    def _expand(self) -> mmap.mmap:
        with tempfile.TemporaryFile() as file:
            call(["read-archive", "--code", "--", str(self.path)], ValueError, file)
            # The ordinals of another archive would name other kernels.
            if self._version() != self.version:
                raise ValueError(f"{self.path} has changed since it was read")
            expanded = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        code = json.loads(expanded.readline())["code"]
        start = expanded.tell()
        for ordinal, size in code:
            self.ranges[ordinal] = (start, start + size)
            start += size
        return expanded


class PackedKernelArchive:
    """An archive of kernels, each filed under a key and a GPU.

    To write one, call `prepare_kernel` and `add_kernel` for each kernel, then `finalize_archive` and `write`. To read one,
    call `read` and then `get_kernel`. `toc` maps each key and GPU to the entry's `type`, `ordinal`, `original_size` and `metadata`.
    """

    def __init__(
        self,
        group_name: str,
        gfx_arch_family: str,
        gfx_arches: list[str],
        output_path: Path | None = None,
        compressor: Compressor | None = None,
    ) -> None:
        if output_path is not None:
            raise ValueError("output_path must be None; give the path to write()")
        if compressor is not None and type(compressor) not in (NoOpCompressor, ZstdCompressor):
            raise TypeError("the compressor must be a NoOpCompressor or a ZstdCompressor")
        self.group_name = group_name
        self.gfx_arch_family = gfx_arch_family
        self.gfx_arches = gfx_arches
        self.toc: dict[str, dict[str, dict[str, Any]]] = {}
        self._level = compressor.compression_level if isinstance(compressor, ZstdCompressor) else None
        self._code: _AddedCode | _StoredCode = _AddedCode()
        self._is_finalized = False
        self._lock = threading.Lock()

    def prepare_kernel(
        self, relative_path: str, gfx_arch: str, hsaco_data: bytes, metadata: dict[str, Any] | None = None
    ) -> PreparedKernel:
        """Pairs a kernel with its key. `metadata` may hold what JSON can."""
        return PreparedKernel(relative_path.replace("\\", "/"), gfx_arch, bytes(hsaco_data), metadata)

    def add_kernel(self, prepared: PreparedKernel) -> None:
        """Adds a kernel. Raises ValueError if its key already has one for that GPU."""
        key, arch = prepared.relative_path, prepared.gfx_arch
        with self._lock:
            if self._is_finalized or not isinstance(self._code, _AddedCode):
                raise RuntimeError("the archive is already finalized, so no kernel can be added")
            if arch in self.toc.get(key, {}):
                raise ValueError(f"a kernel already exists for {key} @ {arch}")
            entry = {"type": "hsaco", "ordinal": self._code.add(prepared.data), "original_size": prepared.original_size}
            if prepared.metadata:
                entry["metadata"] = prepared.metadata
            self.toc.setdefault(key, {})[arch] = entry

    def finalize_archive(self) -> None:
        """Ends the adding of kernels."""
        if self._is_finalized:
            raise RuntimeError("the archive is already finalized")
        self._is_finalized = True

    def write(self, output_path: str | os.PathLike[str]) -> None:
        """Writes the archive whole, or raises OSError and leaves an earlier file as it was."""
        if not isinstance(self._code, _AddedCode):
            raise RuntimeError("an archive that was read cannot be written; add its kernels to a new one")  # noqa: TRY004
        if not self._is_finalized:
            raise RuntimeError("the archive is not finalized; call finalize_archive() first")
        kernels = []
        for key, entries in self.toc.items():
            for arch, entry in entries.items():
                start, end = self._code.ranges[entry["ordinal"]]
                kernels.append({"key": key, "arch": arch, "metadata": entry.get("metadata"), "start": start, "end": end})
        description = {
            "group_name": self.group_name,
            "gfx_arch_family": self.gfx_arch_family,
            "gfx_arches": self.gfx_arches,
            "level": self._level,
            "kernels": sorted(kernels, key=lambda kernel: (kernel["start"], kernel["end"])),
        }
        with self._lock:
            path = self._code.directory / "archive.json"
            path.write_text(json.dumps(description, allow_nan=False), encoding="ascii")
            call(["write-archive", "--", str(path), str(self._code.file), os.fspath(output_path)], OSError)

    @staticmethod
    def read(input_path: str | os.PathLike[str]) -> PackedKernelArchive:
        """Reads an archive's index. Raises OSError if the file is absent, and ValueError if it is damaged or no archive."""
        code = _StoredCode(Path(input_path))
        index = json.loads(call(["read-archive", "--", str(code.path)], ValueError))
        archive = PackedKernelArchive(index["group_name"], index["gfx_arch_family"], index["gfx_arches"])
        archive.toc, archive._code, archive._is_finalized = index["toc"], code, True
        return archive

    def get_kernel(self, relative_path: str, gfx_arch: str) -> bytes | None:
        """Returns the kernel of that key and GPU, or None. Raises ValueError if the archive is damaged."""
        entry = self.toc.get(relative_path.replace("\\", "/"), {}).get(gfx_arch)
        if entry is None:
            return None
        with self._lock:
            return self._code.get(entry["ordinal"])

    @staticmethod
    def compute_pack_filename(group_name: str, gfx_arch_family: str) -> str:
        """Returns the name that `kpack pack --family` gives an archive."""
        return f"{group_name}-{gfx_arch_family}.kpack"

    def __repr__(self) -> str:
        kernels = sum(map(len, self.toc.values()))
        names = f"group={self.group_name}, family={self.gfx_arch_family}"
        return f"PackedKernelArchive({names}, binaries={len(self.toc)}, kernels={kernels})"
