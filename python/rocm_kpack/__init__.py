"""A replacement for AMD's rocm-kpack: its tools and its archive API, run by the `kpack` executable."""
