"""Prints, as its last line, what a build must know of this interpreter. Its arguments are modules to import."""

import importlib
import json
import os
import site
import sys
import sysconfig

missing: "dict[str, str]" = {}
for name in sys.argv[1:]:
    try:
        importlib.import_module(name)
    except Exception as cause:  # noqa: BLE001 - a broken installation raises anything
        missing[name] = str(cause)

torch = sys.modules.get("torch")
marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
answer = {
    "executable": sys.executable,
    "is_managed": sys.prefix == sys.base_prefix and os.path.exists(marker),
    "site": sysconfig.get_path("purelib"),
    "sites": site.getsitepackages() if sys.prefix != sys.base_prefix else [],
    "missing": missing,
    "torch": torch
    and {
        "path": str(getattr(torch, "__file__", "")),
        "version": str(getattr(torch, "__version__", "")),
        # CUDA and CPU builds have this attribute too, set to None.
        "hip": getattr(getattr(torch, "version", None), "hip", None),
    },
}
print("\n" + json.dumps(answer))
