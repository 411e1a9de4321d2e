"""TheRock's build depends on this path. The work is done by the `kpack` executable."""
