"""Finds and runs the `kpack` executable."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO


@functools.cache
def executable() -> str:
    """Returns the `kpack` that was installed with this package, or else the one on PATH."""
    packages = Path(__file__).resolve().parents[1]
    places = [
        str(distribution.locate_file(file.parent))
        for distribution in importlib.metadata.distributions(name="gpu-kpack", path=[str(packages)])
        for file in distribution.files or []
        if file.name in ("kpack", "kpack.exe")
    ]
    if places:
        # `pip install --target` moves the executable here after it has written RECORD.
        places.insert(0, str(packages / "bin"))
    found = shutil.which("kpack", path=os.pathsep.join([*places, os.environ.get("PATH", os.defpath)]))
    if found is None:
        raise FileNotFoundError("the kpack executable is not on PATH")
    return os.path.abspath(found)


def run(command: Sequence[str], arguments: Sequence[str] | None) -> int:
    """Runs a tool, and returns its exit status. Without `arguments`, those of this process are passed on."""
    try:
        status = subprocess.call([executable(), *command, *(sys.argv[1:] if arguments is None else arguments)])
    except FileNotFoundError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status if status >= 0 else 128 - status


def call(arguments: Sequence[str], failure: type[Exception], output: IO[bytes] | None = None) -> bytes:
    """Runs `kpack compat`, and returns what it printed unless that goes to `output`. Its error is raised as `failure`."""
    done = subprocess.run(
        [executable(), "compat", "--quiet", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=output or subprocess.PIPE,
        stderr=subprocess.PIPE,
        check=False,
    )
    if done.returncode != 0:
        message = done.stderr.decode(errors="replace").strip().removeprefix("error: ")
        raise failure(message or f"kpack ended with status {done.returncode}")
    return done.stdout or b""
