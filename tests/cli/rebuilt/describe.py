"""Usage: describe.py PATH...

Prints JSON about each container and all those in it. `headers` has all that they say of their members but for sizes and
checksums. `digests` has the digests of all files in the usual spellings, and `text` the content of the text files.
"""

import base64
import bz2
import gzip
import hashlib
import io
import json
import lzma
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

zstd = lambda data: subprocess.run(["zstd", "-d"], input=data, capture_output=True, check=True).stdout
EXPANDERS = {b"\x1f\x8b": gzip.decompress, b"BZh": bz2.decompress, b"\xfd7zXZ": lzma.decompress, b"\x28\xb5\x2f\xfd": zstd}


def members_of(data):
    """Gives the name, the other headers and the content of each."""
    for magic, expand in EXPANDERS.items():
        if data.startswith(magic):
            return [("", magic, expand(data))]
    if data.startswith(b"!<arch>\n"):
        members, data = [], data[8:]
        while data:
            size = int(data[48:58])
            members.append((data[:16].decode(), data[16:48], data[60 : 60 + size]))
            data = data[60 + size + size % 2 :]
        return members
    if data[257:262] == b"ustar":
        facts = lambda m: (m.type, m.mode, m.uid, m.uname, m.mtime, m.pax_headers)
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            report["text"] += "".join(m.pax_headers.pop("SCHILY.xattr.security.ima", "") for m in archive)
            return [(m.name, facts(m), archive.extractfile(m).read()) for m in archive]
    if zipfile.is_zipfile(io.BytesIO(data)):
        archive = zipfile.ZipFile(io.BytesIO(data))
        around = data[: archive.infolist()[0].header_offset], archive.comment
        facts = lambda m: (m.flag_bits & ~8, m.compress_type, m.date_time, m.external_attr, m.extra, m.comment, around)
        return [(m.orig_filename, facts(m), archive.read(m)) for m in archive.infolist()]
    if b"\0" not in data:
        report["text"] += data.decode("latin-1")
    return []


def describe(way, members):
    # An image's files are named for their digests, so they have no order to keep.
    is_image = any(name.endswith(("oci-layout", "manifest.json")) for name, _, _ in members)
    start = len(report["headers"])
    for name, facts, data in members:
        name = re.sub("[0-9a-f]{64}", "DIGEST", name)
        if not name.endswith(("kpack-slim.json", "stargz.index.json")):
            report["headers"].append(ascii((way, name, facts)))
        sha256 = hashlib.sha256(data)
        in_base64 = [encode(sha256.digest()).decode()[:-1] for encode in (base64.b64encode, base64.urlsafe_b64encode)]
        report["digests"] += [sha256.hexdigest(), hashlib.md5(data).hexdigest(), *in_base64]
        describe(f"{way} > {name}", members_of(data))
    if is_image:
        report["headers"][start:] = sorted(report["headers"][start:])


reports = []
for root in map(Path, sys.argv[1:]):
    reports.append(report := {"headers": [], "digests": [], "text": ""})
    if root.is_dir():
        files = filter(Path.is_file, root.rglob("*"))
        describe("", [(str(file.relative_to(root)), file.lstat().st_mode, file.read_bytes()) for file in files])
    else:
        describe("", members_of(root.read_bytes()))
print(json.dumps(reports))
