"""The members that the archives of both formats are made of."""

from types import SimpleNamespace

DATABASE = "lib/rocblas/library/"


def files(rng, fat, **defaults):
    """Files that slim rewrites, removes and keeps, in a random order. `other` is a name with another fate."""
    # Read as a header, the zeros would end a tarball.
    text = lambda: rng.choice([b"text", b"x" * 512, bytes(1024) + b"end"])
    members = [
        ("lib/k.co", "lib/other.co", fat),
        (DATABASE + "A_gfx942.dat", DATABASE + "B_gfx1100.dat", text()),
        (DATABASE + "A_gfx1100.dat", DATABASE + "B_gfx942.dat", text()),
        ("doc/readme", DATABASE + "C_gfx942.dat", text()),
    ]
    rng.shuffle(members)
    members.append((DATABASE + "Z_gfx1100.dat", "last", b"needed"))
    return [SimpleNamespace(name=name, other=other, data=data, **defaults) for name, other, data in members]


def change(**fields):
    """An oddity that sets fields of a member or an archive. A function gives the value from that object."""

    def apply(target):
        values = {key: value(target) if callable(value) else value for key, value in fields.items()}
        vars(target).update(values)

    return apply
