"""Packs `x.so` as a container of each format, with unusual headers, and with each list of digests that the format has."""

import base64
import gzip
import hashlib
import io
import json
import os
import subprocess
import tarfile
import warnings
import zipfile
from pathlib import Path

LIBRARY = Path("x.so").read_bytes()
SHA256 = hashlib.sha256(LIBRARY)
OCI = "application/vnd.oci.image."


def tar(files, compression=""):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:" + compression) as archive:
        for number, (name, data) in enumerate(files.items()):
            info = tarfile.TarInfo(name)
            info.size, info.mode, info.uid, info.uname, info.mtime = len(data), 0o4640, 7, "me", 1000 + number
            info.pax_headers = {"SCHILY.xattr.user.note": "two\nlines"}
            if data == LIBRARY:
                info.pax_headers["SCHILY.xattr.security.ima"] = SHA256.hexdigest()
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED, prefix=b""):
    class Pipe(io.BytesIO):
        """Without `seek`, each member gets a descriptor."""

        def seek(self, *_):
            raise OSError

    warnings.simplefilter("ignore")
    with zipfile.ZipFile(out := Pipe(), "w") as archive:
        archive.comment = b"about all"
        for name, data in files:
            info = zipfile.ZipInfo(name, (2001, 2, 3, 4, 5, 6))
            info.external_attr, info.comment, info.extra = 0o104640 << 16, b"about it", b"UT\5\0\1\0\0\0\x50"
            archive.writestr(info, data, method)
    return prefix + out.getvalue()


def conda_info():
    paths = [{"_path": "lib/x.so", "path_type": "hardlink", "sha256": SHA256.hexdigest(), "size_in_bytes": len(LIBRARY)}]
    return {"info/paths.json": json.dumps({"paths": paths, "paths_version": 1}).encode()}


def conda():
    zstd = lambda files: subprocess.run("zstd", input=tar(files), capture_output=True, check=True).stdout
    parts = [("pkg-x.tar.zst", zstd({"lib/x.so": LIBRARY})), ("info-x.tar.zst", zstd(conda_info()))]
    return zipped([("metadata.json", "{}"), *parts], zipfile.ZIP_STORED)


def deb():
    sums = f"{hashlib.md5(LIBRARY).hexdigest()}  lib/x.so\n".encode()
    parts = {"debian-binary": b"2.0\n", "control.tar.gz": tar({"./md5sums": sums}, "gz")}
    parts["data.tar.xz"] = tar({"./lib/x.so": LIBRARY}, "xz")
    header = lambda name, data: f"{name:16}{1234:<12}{7:<6}{8:<6}{100600:<8}{len(data):<10}`\n".encode()
    return b"!<arch>\n" + b"".join(header(name, data) + data + b"\n" * (len(data) % 2) for name, data in parts.items())


def jar():
    manifest = f"Manifest-Version: 1.0\r\n\r\nName: x.so\r\nSHA-256-Digest: {base64.b64encode(SHA256.digest()).decode()}\r\n\r\n"
    files = [("META-INF/MANIFEST.MF", manifest), ("LICENSE", "one"), ("x.so", LIBRARY), ("LICENSE", "two")]
    return zipped(files, prefix=b'#!/bin/sh\nexec java -jar "$0"\n')


def wheel():
    row = f"x.so,sha256={base64.urlsafe_b64encode(SHA256.digest()).decode().rstrip('=')},{len(LIBRARY)}\n"
    return zipped([("x.so", LIBRARY), ("x-1.dist-info/WHEEL", ""), ("x-1.dist-info/RECORD", row)])


def image(is_oci):
    """Gives its files. The layer is an eStargz one, and the image is named for its digest."""
    files = {}
    digest = lambda data: "sha256:" + hashlib.sha256(data).hexdigest()

    def add(kind, data, **more):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        files["blobs/sha256/" + digest(data)[7:]] = data
        return {"mediaType": OCI + kind, "digest": digest(data), "size": len(data), **more}

    table = json.dumps({"entries": [{"name": "x.so", "digest": digest(LIBRARY)}]}).encode()
    plain = tar({".no.prefetch.landmark": b"\x0f", "x.so": LIBRARY, "stargz.index.json": table})
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": [digest(plain)]}}
    if not is_oci:
        entry = {"Config": digest(json.dumps(config).encode())[7:] + ".json", "Layers": ["1" * 64 + "/layer.tar"]}
        lists = {entry["Config"]: config, "manifest.json": [entry]}
        return {entry["Layers"][0]: plain, **{name: json.dumps(value).encode() for name, value in lists.items()}}
    notes = {"containerd.io/snapshot/stargz/toc.digest": digest(table), "org.example.unpacked": digest(plain)}
    layer = add("layer.v1.tar+gzip", gzip.compress(plain), annotations=notes)
    entry = add("manifest.v1+json", {"schemaVersion": 2, "config": add("config.v1+json", config), "layers": [layer]})
    entry["annotations"] = {"io.containerd.image.name": "docker.io/library/app@" + entry["digest"]}
    return {**files, "oci-layout": b"{}", "index.json": json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode()}


MAKERS = {
    "x.tar": lambda: tar({"./caf\udce9/x.so": LIBRARY, "text": b"text"}),
    "x.tar.bz2": lambda: tar({**conda_info(), "lib/x.so": LIBRARY}, "bz2"),
    "cp437.zip": lambda: zipped([("cafX.so", LIBRARY)]).replace(b"cafX.so", b"caf\x82.so"),
    "bzip2.zip": lambda: zipped([("x.so", LIBRARY), ("text", "text")], zipfile.ZIP_BZIP2),
    "lzma.zip": lambda: zipped([("x.so", LIBRARY), ("text", "text")], zipfile.ZIP_LZMA),
    "x.nupkg": lambda: zipped([("runtimes\\é\\x.so", LIBRARY)], zipfile.ZIP_STORED),
    "x.jar": jar,
    "x-1-py3-none-any.whl": wheel,
    "x.conda": conda,
    "x.deb": deb,
    "oci.tar": lambda: tar({"./" + name: data for name, data in image(True).items()}),
    "docker.tar.gz": lambda: tar(image(False), "gz"),
}

for name, make in MAKERS.items():
    Path(name).write_bytes(make())
os.makedirs("layout/blobs/sha256")
for name, data in image(True).items():
    Path("layout", name).write_bytes(data)
    Path("layout", name).chmod(0o400 if "blobs" in name else 0o600)
