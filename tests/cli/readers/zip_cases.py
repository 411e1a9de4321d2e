"""Zip files with unusual headers. An oddity changes one member, or the file as a whole."""

import struct
import zlib
from types import SimpleNamespace

from members import change, files

WIDE = 0xFFFFFFFF
SCRIPT = b'#!/bin/sh\nexec java -jar "$0"\n'
# `local` has the fields in which the member's own header differs from the directory's.
PLAIN = {'method': 8, 'flags': 0, 'system': 3, 'attributes': 0o100750 << 16, 'extra': b"", 'comment': b"", 'local': {}}
PLAIN |= {'descriptor': None, 'is_zip64': False, 'gap': b"", 'second': None}
WHOLE = {'prefix': b"", 'counts_prefix': True, 'comment': b"", 'tail': b"", 'has_end64': False, 'is_wide': False, 'surplus': 0}
WHOLE |= {'order': lambda headers: headers}


def field(kind, value):
    return struct.pack("<HH", kind, len(value)) + value


def unicode_name(header_name, name):
    return field(0x7075, struct.pack("<BI", 1, zlib.crc32(header_name.encode())) + name.encode())


def encode(m, offset):
    """Gives the member with its own header, and its header for the directory."""
    stored = zlib.compress(m.data)[2:-4] if m.method else m.data
    crc, sizes = zlib.crc32(m.data), (len(stored), len(m.data))
    listed = {'name': m.name, 'flags': m.flags, 'method': m.method, 'crc': crc, 'sizes': sizes, 'extra': m.extra}
    own, descriptor = dict(listed), b""
    if m.descriptor:
        listed["flags"] |= 8
        own |= {'flags': m.flags | 8, 'crc': 0, 'sizes': (0, 0)}
        descriptor = m.descriptor[0] + struct.pack("<I2" + m.descriptor[1], crc ^ m.descriptor[2], *sizes)
    if m.is_zip64:
        own |= {'sizes': (WIDE, WIDE), 'extra': m.extra + field(1, struct.pack("<2Q", *own["sizes"][::-1]))}
        listed |= {'sizes': (WIDE, WIDE), 'extra': m.extra + field(1, struct.pack("<3Q", *sizes[::-1], offset))}
        offset = WIDE

    def header(name, flags, method, crc, sizes, extra):
        name = name.encode(errors="surrogateescape")
        return struct.pack("<5H3I2H", 20, flags, method, 0x6000, 0x5021, crc, *sizes, len(name), len(extra)), name + extra

    fixed, rest = header(**listed)
    more = struct.pack("<3H2I", len(m.comment), 0, 0, m.attributes, offset)
    whole = b"".join([b"PK\3\4", *header(**{**own, **m.local}), stored, descriptor, m.gap])
    return whole, b"PK\1\2" + bytes([30, m.system]) + fixed + more + rest + m.comment


def second(**fields):
    """Adds a member after the chosen one."""
    return change(second=lambda m: SimpleNamespace(**{**vars(m), "second": None, **fields}))


OF_MEMBER = {
    "stored": change(method=0),
    "descriptor": change(descriptor=(b"PK\7\x08", "I", 0)),
    "descriptor without a signature": change(descriptor=(b"", "I", 0)),
    "descriptor of a stored member": change(method=0, descriptor=(b"PK\7\x08", "I", 0)),
    "descriptor in Zip64": change(descriptor=(b"PK\7\x08", "Q", 0), is_zip64=True),
    "descriptor with another checksum": change(descriptor=(b"PK\7\x08", "I", 1)),
    "Zip64 fields": change(is_zip64=True),
    "time and owner": change(extra=field(0x5455, b"\1\0\0\0\x50") + field(0x7875, b"\1\1\0\1\0")),
    "extra field of a jar": change(extra=field(0xCAFE, b"")),
    "padding in its own header": change(local={"extra": bytes(3)}),
    "extra field that is cut short": change(extra=field(0x1234, b"value")[:-2], local={"extra": b""}),
    "comment": change(comment=b"about it"),
    "made on Windows": change(system=0, attributes=0x21),
    "no attributes": change(attributes=0),
    "attributes of a directory": change(attributes=0o40755 << 16),
    "name in UTF-8": change(name=lambda m: "é/" + m.name, flags=1 << 11),
    "name that is not UTF-8": change(name=lambda m: "\udc82/" + m.name, flags=1 << 11),
    "name with a NUL": change(name=lambda m: m.name + "\0.txt"),
    # Debian's unzip takes a file with this and a descriptor for a zip bomb, so some seeds report that pair.
    "the same name in an extra field": change(extra=lambda m: unicode_name(m.name, m.name)),
    "another name in an extra field": change(extra=lambda m: unicode_name(m.name, m.other)),
    "outdated name in an extra field": change(extra=lambda m: unicode_name("old", m.other)),
    "another name in its own header": change(local=lambda m: {"name": m.other}),
    "another method in its own header": change(local={"method": 0}),
    "another checksum in its own header": change(local={"crc": 1}),
    "other sizes in its own header": change(local={"sizes": (1, 1)}),
    "encrypted": change(flags=1),
    "bytes after it": change(gap=b"unused"),
    "name twice": second(comment=b"again"),
    "empty file": second(name="empty", data=b""),
    "directory": second(name="d/", data=b"", method=0, attributes=0o40755 << 16),
    "deflated directory": second(name="d/", data=b"", attributes=0o40755 << 16),
}

OF_WHOLE = {
    "script first": change(prefix=SCRIPT),
    "script that offsets do not count": change(prefix=SCRIPT, counts_prefix=False),
    "comment of the file": change(comment=b"about all"),
    "zeros at the end": change(tail=bytes(100)),
    "Zip64 end record": change(has_end64=True),
    "only a Zip64 end record": change(has_end64=True, is_wide=True),
    "wrong count": change(surplus=1),
    "directory in another order": change(order=lambda _: lambda headers: headers[::-1]),
    "member that the directory lacks": change(order=lambda _: lambda headers: headers[1:]),
    "member that the directory has twice": change(order=lambda _: lambda headers: headers + headers[:1]),
}

ODDITIES = {**OF_MEMBER, **OF_WHOLE}


def make(rng, oddities, fat):
    members, whole = files(rng, fat, **PLAIN), SimpleNamespace(**WHOLE)
    for oddity, target in zip(oddities, rng.sample(members[:-1], len(oddities))):
        ODDITIES[oddity](whole if oddity in OF_WHOLE else target)
    body, headers = whole.prefix * whole.counts_prefix, []
    for m in filter(None, (each for first in members for each in (first, first.second))):
        stored, header = encode(m, len(body))
        body += stored
        headers.append(header)
    headers = whole.order(headers)
    directory, count = b"".join(headers), len(headers) + whole.surplus
    values, end = (count, count, len(directory), len(body)), b""
    if whole.has_end64:
        end = b"PK\6\6" + struct.pack("<Q2H2I4Q", 44, 45, 45, 0, 0, *values)
        end += b"PK\6\7" + struct.pack("<IQI", 0, len(body) + len(directory), 1)
    if whole.is_wide:
        values = 0xFFFF, 0xFFFF, WIDE, WIDE
    end += b"PK\5\6" + struct.pack("<4H2IH", 0, 0, *values, len(whole.comment)) + whole.comment + whole.tail
    return whole.prefix * (not whole.counts_prefix) + body + directory + end
