"""Writes the code objects of a fat binary or a bundle as files."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ._kpack import call


class Toolchain:
    """Takes the paths of LLVM's tools and ignores them, because `kpack` needs none."""

    def __init__(self, **paths: object) -> None:
        pass


@dataclass
class UnbundledContents:
    """A directory of code objects. `target_list` has each one's entry ID and file name."""

    dest_dir: Path
    delete_on_close: bool
    target_list: list[tuple[str, str]]

    def __enter__(self) -> UnbundledContents:  # noqa: PYI034 - Python 3.10 has no Self
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Deletes the code objects, and the directory if it holds nothing else."""
        if self.delete_on_close and self.dest_dir.exists():
            for _, name in self.target_list:
                (self.dest_dir / name).unlink(missing_ok=True)
            if not any(self.dest_dir.iterdir()):
                self.dest_dir.rmdir()


class BundledBinary:
    """A fat binary, or a file that is one bundle."""

    def __init__(self, file_path: str | os.PathLike[str], *, toolchain: Toolchain | None = None) -> None:
        self.file_path = Path(file_path)

    def unbundle(
        self, *, dest_dir: Path | None = None, delete_on_close: bool = True, gfx_arch: str | None = None
    ) -> UnbundledContents:
        """Writes the code for `gfx_arch`, or for all GPUs. Raises RuntimeError if there is none."""
        directory = Path(dest_dir or tempfile.mkdtemp(prefix="kpack-"))
        flags = ["--json", f"--output-dir={directory}", *([f"--gfx-arch={gfx_arch}"] if gfx_arch else [])]
        try:
            written = json.loads(call(["bulk_unbundle", *flags, "--", str(self.file_path)], RuntimeError))
        except BaseException:
            if dest_dir is None:
                shutil.rmtree(directory)
            raise
        return UnbundledContents(directory, delete_on_close, [(target, name) for target, name in written["target_list"]])
