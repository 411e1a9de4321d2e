"""Finds and runs the `kpack` executable."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence


def run(command: Sequence[str], arguments: Sequence[str] | None) -> int:
    """Returns the exit status. Without `arguments`, those of this process are passed on."""
    # pip puts it beside this environment's scripts, which need not be on PATH.
    places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    executable = shutil.which("kpack", path=places)
    if executable is None:
        print("error: the kpack executable is not on PATH", file=sys.stderr)
        return 1
    try:
        status = subprocess.call([executable, *command, *(sys.argv[1:] if arguments is None else arguments)])
    except KeyboardInterrupt:
        return 130
    return status if status >= 0 else 128 - status
