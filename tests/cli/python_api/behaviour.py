"""What our archive API does with mistakes, damage, threads and real binaries. It runs in a directory with `tree`."""

import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rocm_kpack.artifact_utils import extract_architecture_from_target
from rocm_kpack.binutils import BundledBinary, Toolchain
from rocm_kpack.compression import ZstdCompressor
from rocm_kpack.kpack import PackedKernelArchive


def archive_of(*kernels):
    archive = PackedKernelArchive("g", "f", ["gfx1100"], compressor=ZstdCompressor())
    for kernel in kernels:
        archive.add_kernel(archive.prepare_kernel(*kernel))
    archive.finalize_archive()
    return archive


class Archives(unittest.TestCase):
    def test_an_empty_archive_and_a_name_that_looks_like_a_flag(self):
        archive_of().write(Path("-o"))
        self.assertEqual(PackedKernelArchive.read(Path("-o")).toc, {})

    def test_calls_in_the_wrong_order_are_refused(self):
        self.assertRaisesRegex(ValueError, "already exists", archive_of, ("k", "gfx1100", b"1"), ("k", "gfx1100", b"2"))
        self.assertRaisesRegex(RuntimeError, "not finalized", PackedKernelArchive("g", "f", []).write, Path("x"))
        done = archive_of()
        self.assertRaisesRegex(RuntimeError, "already finalized", done.finalize_archive)
        self.assertRaises(RuntimeError, done.add_kernel, done.prepare_kernel("k", "gfx1100", b"1"))

    def test_a_failed_write_leaves_the_old_file(self):
        path, deep = Path("kept.kpack"), {"a": 1}
        path.write_text("old")
        for _ in range(40):
            deep = {"a": deep}
        self.assertRaisesRegex(OSError, "levels deep", archive_of(("k", "gfx1100", b"1", deep)).write, path)
        self.assertRaises(TypeError, archive_of(("k", "gfx1100", b"1", {"a": b"bytes"})).write, path)
        self.assertRaisesRegex(OSError, "is a directory", archive_of().write, Path("tree"))
        self.assertEqual(path.read_text(), "old")

    def test_absence_damage_and_change_are_errors(self):
        self.assertRaises(FileNotFoundError, PackedKernelArchive.read, Path("absent"))
        self.assertRaisesRegex(ValueError, "not a kpack archive", PackedKernelArchive.read, Path(__file__))
        path = Path("damaged.kpack")
        archive_of(("k", "gfx1100", b"some code")).write(path)
        earlier = PackedKernelArchive.read(path)
        path.write_bytes(path.read_bytes().replace(b"some code", b"some cold"))
        self.assertRaisesRegex(ValueError, "damaged", PackedKernelArchive.read(path).get_kernel, "k", "gfx1100")
        archive_of(("other", "gfx1100", b"another kernel")).write(path)
        self.assertRaisesRegex(ValueError, "has changed", earlier.get_kernel, "k", "gfx1100")

    def test_threads_get_their_own_kernels(self):
        keys, archive = [str(number) for number in range(300)], PackedKernelArchive("g", "f", ["gfx1100"])
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda key: archive.add_kernel(archive.prepare_kernel(key, "gfx1100", key.encode())), keys))
            archive.finalize_archive()
            archive.write(Path("threads.kpack"))
            read = PackedKernelArchive.read(Path("threads.kpack"))
            self.assertEqual(list(pool.map(lambda key: read.get_kernel(key, "gfx1100").decode(), keys)), keys)

    def test_slim_keeps_the_metadata_of_what_stays(self):
        kernels = ("k#0", "gfx1100", b"1", {"symbol": "s"}), ("k#0", "gfx942", bytes(range(256)))
        archive_of(*kernels).write(Path("db/.kpack/a.kpack"))
        subprocess.run(["kpack", "slim", "-q", "db", "--arch", "gfx1100", "--in-place"], check=True)
        entries = PackedKernelArchive.read(Path("db/.kpack/a.kpack")).toc["k#0"]
        self.assertEqual({gpu: entry["metadata"] for gpu, entry in entries.items()}, {"gfx1100": {"symbol": "s"}})

    def test_unbundling_gives_the_code_that_pack_archives(self):
        subprocess.run(["kpack", "pack", "-q", "tree", "--group", "g", "--family", "f"], check=True)
        archive = PackedKernelArchive.read(Path("tree-packed/.kpack", PackedKernelArchive.compute_pack_filename("g", "f")))
        binary = BundledBinary(Path("tree/bin/test_kernel_multi.exe"), toolchain=Toolchain())
        with binary.unbundle() as contents:
            files = {extract_architecture_from_target(target): name for target, name in contents.target_list}
            self.assertEqual(sorted(files), ["gfx1100", "gfx1101"])
            for gpu, name in files.items():
                self.assertEqual((contents.dest_dir / name).read_bytes(), archive.get_kernel("bin/test_kernel_multi.exe#0", gpu))
        self.assertFalse(contents.dest_dir.exists())
        with binary.unbundle(dest_dir=Path("tree/lib"), gfx_arch="gfx1101") as contents:
            self.assertEqual(len(contents.target_list), 1)
        self.assertTrue(Path("tree/lib/libtest_kernel_single.so").exists())
        self.assertRaisesRegex(RuntimeError, "no code for gfx942", binary.unbundle, gfx_arch="gfx942")


unittest.main()
