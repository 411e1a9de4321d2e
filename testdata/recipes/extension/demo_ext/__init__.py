"""Like many extensions, this falls back in silence, so importing the package proves nothing."""

import torch  # noqa: F401 - it loads the HIP runtime

try:
    from ._kernels import launch
except ImportError:

    def launch() -> str:
        return "fallback"
