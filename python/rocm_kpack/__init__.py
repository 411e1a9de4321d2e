"""The command lines of AMD's rocm-kpack, run by the `kpack` executable. There is no Python API."""
