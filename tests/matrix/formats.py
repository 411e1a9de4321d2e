"""Readers for check.py, written from the formats' descriptions and from no tool's code."""

import io
import itertools
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
import zstandard
from elftools.elf.elffile import ELFFile


class Failure(Exception):
    """A case broke a rule. The message says which."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Failure(reason)


@dataclass
class Image:
    """An unpacked ELF or PE file, as a loader maps it."""

    spans: list[tuple[int, bytes]]  # distance from the module's base, content
    page: int  # the largest alignment of a segment
    device_size: int | None  # None for an ELF file without that section's header

    def bytes_from(self, distance: int) -> bytes:
        for start, content in self.spans:
            if start <= distance < start + len(content):
                return content[distance - start :]
        raise Failure(f"offset {distance:#x} is not in the file")


def read_image(path: Path) -> Image:
    data = path.read_bytes()
    if data.startswith(b"MZ"):
        (header,) = struct.unpack_from("<I", data, 0x3C)
        count, optional_size, page = struct.unpack_from("<6xH12xH34xI", data, header)
        table = data[header + 24 + optional_size :][: 40 * count]
        rows = list(struct.iter_unpack("<8sIIII16x", table))
        spans = [(rva, data[offset : offset + size]) for _, _, rva, size, offset in rows]
        return Image(spans, page, sum(size for name, size, *_ in rows if name == b".hip_fat"))
    elf = ELFFile(io.BytesIO(data))
    loads = list(elf.iter_segments("PT_LOAD"))
    base = min(load["p_vaddr"] for load in loads) & ~0xFFF
    device = elf.get_section_by_name(".hip_fatbin") if elf["e_shoff"] else None
    spans = [(load["p_vaddr"] - base, load.data()) for load in loads]
    page = max(4096, *(load["p_align"] for load in loads))
    return Image(spans, page, device["sh_size"] if device else None)


def read_bundle(data: bytes) -> dict[str, bytes]:
    """Code objects by target ID, from the bundle, plain or compressed, that starts `data`."""
    if data.startswith(b"CCOB"):
        version, method = struct.unpack_from("<HH", data, 4)
        decoder = zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
        data = decoder.decompress(data[{1: 20, 2: 24, 3: 32}[version] :])  # stops at the stream's end
    require(data.startswith(b"__CLANG_OFFLOAD_BUNDLE__"), "a wrapper points at no bundle")
    objects, position = {}, 32
    for _ in range(struct.unpack_from("<Q", data, 24)[0]):
        offset, size, id_size = struct.unpack_from("<QQQ", data, position)
        position += 24 + id_size
        kind, *_triple, target = data[position - id_size : position].decode().split("-", 5)
        if kind != "host":
            objects[target] = data[offset : offset + size]
    return objects


class Archive:
    """A .kpack file. It accepts only what both of AMD's readers do ."""

    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        magic, version, toc_offset = struct.unpack_from("<4sIQ", data)
        require((magic, version) == (b"KPAK", 1), f"{path.name} is no version 1 archive")
        self.index: dict[str, Any] = msgpack.unpackb(data[toc_offset:])
        missing = {"group_name", "gfx_arch_family", "gfx_arches", "toc"} - self.index.keys()
        require(not missing, f"{path.name} lacks {sorted(missing)}")
        scheme = self.index.get("compression_scheme", "none")
        require(scheme in ("none", "zstd-per-kernel"), f"{path.name} has scheme {scheme}")
        self.compressed = scheme != "none"
        if not self.compressed:
            self.records = [data[b["offset"] : b["offset"] + b["size"]] for b in self.index["blobs"]]
            return
        blob = io.BytesIO(data[self.index["zstd_offset"] :][: self.index["zstd_size"]])
        (count,) = struct.unpack("<I", blob.read(4))
        self.records = [blob.read(*struct.unpack("<I", blob.read(4))) for _ in range(count)]

    def fetch(self, key: str, target: str) -> bytes:
        entry = self.index["toc"].get(key, {}).get(target)
        require(entry, f"the archive for {target} has no {key}")
        code = self.records[entry["ordinal"]]
        if self.compressed:
            code = zstandard.ZstdDecompressor().decompress(code, allow_extra_data=False)
            require(len(code) == entry["original_size"], f"wrong original_size for {key}")
        return code


def candidates(target: str) -> list[str]:
    """The target with every subset of its features, in the loader's order."""
    processor, *features = target.split(":")
    masks = itertools.product((True, False), repeat=len(features))
    return [":".join([processor, *itertools.compress(features, mask)]) for mask in masks]


def load_code(binary: Path, marker: bytes, index: int, target: str, cache: dict[Path, Archive]) -> bytes:
    """What AMD's July 2026 loader returns: the first archive that lists the target decides."""
    fields = msgpack.unpackb(marker)
    paths = [
        Path(str((binary.parent / pattern).resolve()).replace("@GFXARCH@", candidate, 1))
        for pattern in fields["kpack_search_paths"]
        for candidate in candidates(target)
    ]
    for candidate, path in itertools.product(candidates(target), filter(Path.is_file, paths)):
        if path not in cache:
            cache[path] = Archive(path)
        if candidate in cache[path].index["gfx_arches"]:
            return cache[path].fetch(f"{fields['kernel_name']}#{index}", candidate)
    raise Failure(f"no archive for {target} at {fields['kpack_search_paths']}")
