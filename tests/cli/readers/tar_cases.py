"""Tarballs with unusual headers. An oddity changes one file, adds a member after it, or changes the end."""

from types import SimpleNamespace

from members import change, files

GNU, USTAR = b"ustar  \0", b"ustar\x0000"
# `before` has the headers before the member's own. `patches` has bytes for offsets in that one.
PLAIN = {"kind": b"0", "link": "", "size": None, "magic": USTAR, "before": b"", "patches": {}, "is_signed": False, "after": b""}


def padded(data):
    return data + bytes(-len(data) % 512)


def encode(m):
    size = len(m.data) if m.size is None else m.size
    block = bytearray(512)
    fields = {0: m.name.encode()[:100], 100: b"0000750\0" + b"0001750\0" * 2, 124: b"%011o\0%011o\0" % (size, 10**9)}
    fields |= {148: b" " * 8, 156: m.kind, 157: m.link.encode(), 257: m.magic}
    for offset, value in [*fields.items(), *m.patches.items()]:
        block[offset : offset + len(value)] = value
    block[148:156] = b"%06o\0 " % sum(byte - 256 * (m.is_signed and byte > 127) for byte in block)
    return m.before + block + padded(m.data) + m.after


def member(name, data=b"", **fields):
    return encode(SimpleNamespace(name=name, data=data, **{**PLAIN, **fields}))


def pax(*records, kind=b"x"):
    def text(record):
        length = len(record) + 2
        return f"{length + len(str(length + len(str(length))))} {record}\n"

    return member("PaxHeader", "".join(map(text, records)).encode(), kind=kind)


def long(text, kind=b"L"):
    return member("././@LongLink", text.encode() + b"\0", kind=kind, magic=GNU)


def patch(offset, value):
    return change(patches=lambda m: {**m.patches, offset: value(m) if callable(value) else value})


def before(headers):
    return change(before=lambda m: m.before + headers(m))


def after(members):
    return change(after=lambda m: m.after + members(m))


def twin(m):
    """A new name with the fate of the member's own."""
    return m.name.replace("A_", "L_").replace("k.co", "l.co").replace("readme", "link")


def sparse(form, has_size=False):
    """Stores the first block of the file, then a hole of no size, and then the rest."""

    def apply(m):
        size = len(m.data)
        numbers = [0, 512, 512, size - 512] if size > 512 else [0, size]
        count, name = len(numbers) // 2, f"GNU.sparse.name={m.name}"
        start = [f"GNU.sparse.size={size}", f"GNU.sparse.numblocks={count}"]
        if form == "old":
            m.kind, m.magic = b"S", GNU
            m.patches = {**m.patches, 386: b"".join(b"%011o\0" % n for n in numbers), 483: b"%011o\0" % size}
        elif form == "0.0":
            m.before += pax(*start, *(f"GNU.sparse.{key}={n}" for key, n in zip(["offset", "numbytes"] * 2, numbers)))
        elif form == "0.1":
            m.before += pax(*start, name, "GNU.sparse.map=" + ",".join(map(str, numbers)))
        else:
            m.data = padded("".join(f"{n}\n" for n in [count, *numbers]).encode()) + m.data
            sizes = [f"GNU.sparse.realsize={size}"] + [f"size={len(m.data)}"] * has_size
            m.before += pax("GNU.sparse.major=1", "GNU.sparse.minor=0", name, *sizes)

    return apply


OF_MEMBER = {
    "GNU header": change(magic=GNU),
    "V7 header": change(magic=bytes(8), kind=b"\0"),
    "contiguous file": change(kind=b"7"),
    "unknown type": change(kind=b"Z"),
    "signed checksum": change(is_signed=True, patches={265: "é".encode()}),
    "size in base 256": patch(124, lambda m: b"\x80" + len(m.data).to_bytes(11, "big")),
    "size after spaces": patch(124, lambda m: b"%11o " % len(m.data)),
    "size of twelve digits": patch(124, lambda m: b"%012o" % len(m.data)),
    "size after a NUL": patch(124, lambda m: b"\0%010o\0" % len(m.data)),
    "size with a letter": patch(134, b"x"),
    "negative time": patch(136, b"\xff" * 12),
    "empty owner": patch(108, bytes(8)),
    "owner of spaces": patch(108, b" " * 8),
    "name with a prefix": change(patches=lambda m: {0: m.name[4:].encode().ljust(100, b"\0"), 345: m.name[:3].encode()}),
    "prefix in a GNU header": change(magic=GNU, patches={345: b"prefix"}),
    "file with a slash": change(name=lambda m: m.name + "/"),
    "PAX name": before(lambda m: pax("path=" + m.other)),
    "PAX name twice in a header": before(lambda m: pax("path=" + m.name, "path=" + m.other)),
    "empty PAX name": before(lambda m: pax("path=")),
    "long name": before(lambda m: long(m.other.replace("/", "/" + "n" * 99, 1) if "rocblas" not in m.other else m.other)),
    "PAX name and the same long name": before(lambda m: pax("path=" + m.other) + long(m.other)),
    "PAX name and another long name": before(lambda m: pax("path=" + m.other) + long(m.name)),
    "long name and another PAX name": before(lambda m: long(m.name) + pax("path=" + m.other)),
    "two long names": before(lambda m: long(m.name) + long(m.other)),
    "PAX name, then other records": before(lambda m: pax("path=" + m.other) + pax("mtime=5")),
    "two PAX headers": before(lambda m: pax("uid=7") + pax("mtime=5.25")),
    "PAX size": change(size=0, before=lambda m: m.before + pax(f"size={len(m.data)}")),
    "PAX size that is no number": before(lambda m: pax("size=many")),
    "newline in an attribute": before(lambda m: pax("SCHILY.xattr.user.a=b\n9 size=1\n")),
    "PAX record of the wrong length": before(lambda m: member("PaxHeader", b"99 mtime=5\n", kind=b"x")),
    "empty PAX header": before(lambda m: pax()),
    "global header": before(lambda m: pax("comment=text", kind=b"g")),
    "global header after a PAX header": before(lambda m: pax("mtime=5") + pax("comment=text", kind=b"g")),
    "global header after a PAX name": before(lambda m: pax("path=" + m.other) + pax("comment=text", kind=b"g")),
    "global name": before(lambda m: pax("path=" + m.other, kind=b"g")),
    "Solaris header": before(lambda m: pax("path=" + m.other, kind=b"X")),
    **{f"sparse file, form {form}": sparse(form) for form in ["old", "0.0", "0.1", "1.0"]},
    "sparse file with a PAX size": sparse("1.0", has_size=True),
    "hard link": after(lambda m: member(twin(m), kind=b"1", link=m.name)),
    "hard link with a size": after(lambda m: member(twin(m), kind=b"1", link=m.name, size=1024)),
    "hard link with content": after(lambda m: member(twin(m), b"content", kind=b"1", link=m.name)),
    "hard link with a PAX size": after(lambda m: pax("size=1536") + member(twin(m), kind=b"1", link=m.name)),
    "hard link with a long link": after(lambda m: long(m.name, b"K") + member(twin(m), kind=b"1", link="short")),
    "symlink with a PAX link": after(lambda m: pax("linkpath=there") + member("link", kind=b"2", link="here")),
    "symlink with a size": after(lambda m: member("link", kind=b"2", link="here", size=1536)),
    "pipe with a size": after(lambda m: member("pipe", kind=b"6", size=1536)),
    "directory with a size": after(lambda m: member("d/", kind=b"5", size=1024)),
    "directory with a PAX size": after(lambda m: pax("size=1024") + member("d/", kind=b"5")),
    "directory with an empty size": after(lambda m: member("d", kind=b"5", patches={124: bytes(12)})),
    "V7 directory": after(lambda m: member("d/", kind=b"\0", magic=bytes(8))),
    "directory with a file's type": after(lambda m: member("d/")),
    "name twice": after(lambda m: member(m.name, b"again") if m.name != "lib/k.co" else member(m.name, m.data)),
    "block of zeros between members": after(lambda m: bytes(512)),
}

OF_END = {
    "no end mark": lambda members: members,
    "half an end mark": lambda members: members + bytes(512),
    "end mark that stops in a block": lambda members: members + bytes(700),
    "no last padding": lambda members: members.rstrip(b"\0"),
    "member after the end": lambda members: members + bytes(1024) + member("hidden_gfx942", b"text") + bytes(1024),
    "PAX header at the end": lambda members: members + pax("mtime=5") + bytes(1024),
    "global header at the end": lambda members: members + pax("comment=text", kind=b"g") + bytes(1024),
    "text at the end": lambda members: members + b"text" * 256,
}

ODDITIES = {**OF_MEMBER, **OF_END}


def make(rng, oddities, fat):
    members = files(rng, fat, **PLAIN)
    finish = lambda members: members + bytes(1024)
    for oddity, target in zip(oddities, rng.sample(members[:-1], len(oddities))):
        if oddity in OF_END:
            finish = OF_END[oddity]
        else:
            OF_MEMBER[oddity](target)
    return finish(b"".join(map(encode, members)))
