"""Uses the archive API as hipDNN's build does. Each command runs with our package or with AMD's."""

import random
import sys
from pathlib import Path

from rocm_kpack.compression import NoOpCompressor, ZstdCompressor
from rocm_kpack.kpack import PackedKernelArchive

GPUS = ["gfx942:xnack+", "gfx950"]
generator = random.Random(1)
KERNELS = {
    (f"rocke/ünï\n{number}#0", gpu): generator.randbytes(generator.choice([1, 70, 3000])) * (number % 7)
    for number in range(100)
    for gpu in GPUS
}


def metadata_of(key):
    return {"variant_key": key, "launch": {"block": [64, 1, 1], "scale": 0.5, "big": 2**63, "none": None}}


def write(path, scheme):
    compressor = ZstdCompressor(compression_level=3) if scheme == "zstd" else NoOpCompressor()
    archive = PackedKernelArchive(group_name="rocke", gfx_arch_family="gfx9", gfx_arches=GPUS, compressor=compressor)
    for (key, gpu), data in KERNELS.items():
        archive.add_kernel(
            archive.prepare_kernel(
                relative_path=key.replace("/", "\\"), gfx_arch=gpu, hsaco_data=data, metadata=metadata_of(key)
            )
        )
    archive.finalize_archive()
    archive.write(Path(path))


def check(path):
    archive = PackedKernelArchive.read(Path(path))
    assert (archive.group_name, archive.gfx_arch_family, archive.gfx_arches) == ("rocke", "gfx9", GPUS)
    assert {(key, gpu) for key, gpus in archive.toc.items() for gpu in gpus} == KERNELS.keys()
    for ordinal, ((key, gpu), data) in enumerate(KERNELS.items()):
        entry = {"type": "hsaco", "ordinal": ordinal, "original_size": len(data), "metadata": metadata_of(key)}
        assert archive.toc[key][gpu] == entry, archive.toc[key][gpu]
        assert archive.get_kernel(key, gpu) == data
    assert archive.get_kernel("absent", "gfx950") is None
    assert archive.get_kernel(key, "gfx1100") is None
    print(archive)


{"write": write, "check": check}[sys.argv[1]](*sys.argv[2:])
