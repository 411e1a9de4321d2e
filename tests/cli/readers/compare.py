"""Usage: compare.py tar|zip SEED CASES

Where the three readers find the same files in an archive, slim must take it, and each reader must then find in the
output what it found in the input, less the other GPU's code. Otherwise slim must refuse. Prints a report as JSON.
The working directory has `fat.co`, its slimmed form `slim.co`, and `list`, which is built from list.go.
"""

import base64
import importlib
import json
import os
import random
import shutil
import stat
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

FORMAT, SEED, CASES = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
FAT, SLIM = Path("fat.co").read_bytes(), Path("slim.co").read_bytes()
GO = subprocess.Popen("./list", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

# Each reader gives a list of (name, kind, content or link, other details), or None if it fails.


def by_go(path):
    print(path, file=GO.stdin, flush=True)
    members = json.loads(GO.stdout.readline())
    decode = lambda text: base64.b64decode(text or "")
    return members and [(os.fsdecode(decode(m["Name"])), m["Kind"], decode(m["Content"]), m["Details"]) for m in members]


def by_python(path):
    def of_tar(archive, m):
        kinds = {"hard link": m.islnk(), "symlink": m.issym(), "directory": m.isdir(), "special": m.isdev(), "file": True}
        kind = next(kind for kind, holds in kinds.items() if holds)
        content = archive.extractfile(m).read() if kind == "file" else os.fsencode(m.linkname)
        # Python gives a sparse file no global records, and a rewritten file is no longer sparse.
        keys = ("SCHILY.xattr.",) if content in (FAT, SLIM) else ("SCHILY.xattr.", "comment")
        attributes = {key: value for key, value in m.pax_headers.items() if key.startswith(keys)}
        return m.name, kind, content, (m.mode, m.uid, m.gid, m.uname, m.mtime, attributes)

    def of_zip(archive, m):
        details = m.external_attr, m.create_system, m.compress_type, m.date_time, m.comment, archive.comment
        return m.filename, "directory" if m.is_dir() else "file", archive.read(m), details

    try:
        if FORMAT == "tar":
            with tarfile.open(path, "r:") as archive:
                return [of_tar(archive, member) for member in archive.getmembers()]
        with zipfile.ZipFile(path) as archive:
            return [of_zip(archive, member) for member in archive.infolist()]
    except Exception:  # noqa: BLE001 - these readers fail with errors of many kinds
        return None


def by_unpacking(path):
    shutil.rmtree("x", ignore_errors=True)
    os.mkdir("x")
    command = ["tar", "--no-same-owner", "-xf", path, "-C", "x"] if FORMAT == "tar" else ["unzip", "-qo", path, "-d", "x"]
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    status = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False).returncode
    # unzip ends with 1 after a warning.
    if status > (FORMAT == "zip"):
        return None
    members = []
    for file in sorted(Path("x").rglob("*")):
        status, name = file.lstat(), str(file.relative_to("x"))
        if stat.S_ISREG(status.st_mode):
            members.append((name, "file", file.read_bytes(), (status.st_mode, status.st_mtime)))
        elif stat.S_ISLNK(status.st_mode):
            members.append((name, "symlink", os.fsencode(os.readlink(file)), None))
        elif not stat.S_ISDIR(status.st_mode):
            members.append((name, "special", b"", None))
    # GNU tar passes over a member by other rules than it extracts one by.
    if FORMAT == "tar":
        listed = subprocess.run(["tar", "-tf", path], capture_output=True, errors="replace", env=environment, check=False)
        if listed.returncode or {member[0] for member in members} - set(listed.stdout.splitlines()):
            return None
    return members


def files_of(members):
    """What unpacking the members leaves, but for directories."""
    if members is None:
        return None
    files = {}
    for name, kind, content, _ in members:
        if kind == "hard link":
            if os.fsdecode(content) not in files:
                return None
            files[name] = files[os.fsdecode(content)]
        elif kind != "directory":
            files[name] = kind, content
    return files


def slimmed(members):
    kept = (member for member in members if "gfx942" not in member[0])
    return [(name, kind, SLIM if content == FAT else content, details) for name, kind, content, details in kept]


def judge(old, new):
    """Returns what the readers make of the archive, and what slim has done wrong."""
    readers = [by_unpacking, by_go, by_python]
    found = [read(old) for read in readers]
    files = [files_of(members) for members in found]
    command = ["kpack", "slim", old, "--arch", "gfx1100", "-o", new]
    ran = subprocess.run(command, capture_output=True, errors="replace", check=False)
    is_refused = ran.returncode == 1 and not os.path.exists(new)
    if files == [None] * 3:
        return "damaged", None if is_refused else "no reader takes it, but slim does"
    if files != [files[0]] * 3:
        counts = [names and len(names) for names in files]
        return "disputed", None if is_refused else f"the readers disagree, finding {counts} files, but slim takes it"
    if ("file", FAT) not in files[0].values():
        return "without code", None
    if ran.returncode != 0:
        return "agreed", f"the readers agree, but slim says: {ran.stderr}"
    wrong = [read.__name__ for read, members in zip(readers, found) if read(new) != slimmed(members)]
    return "agreed", f"the output is wrong when read {wrong}" if wrong else None


def main():
    cases = importlib.import_module(FORMAT + "_cases")
    report = {"agreed": 0, "disputed": 0, "damaged": 0, "without code": 0, "faults": []}
    oddities = list(cases.ODDITIES)
    for number in range(CASES):
        rng = random.Random(f"{SEED} {number}")
        # Each oddity is tried by itself first, and then with another.
        chosen = [oddities[number % len(oddities)]] + rng.sample(oddities, int(number >= len(oddities)))
        old, new = f"in.{FORMAT}", f"out.{FORMAT}"
        Path(old).write_bytes(cases.make(rng, chosen, FAT))
        Path(new).unlink(missing_ok=True)
        outcome, fault = judge(old, new)
        report[outcome] += 1
        if fault:
            report["faults"].append(f"case {number}, {chosen}: {fault}")
    print(json.dumps(report))


main()
