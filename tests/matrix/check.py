#!/usr/bin/env python3
"""Packs each case of a built matrix with COMMAND and checks the result. See README.md."""

import argparse
import fnmatch
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

sys.dont_write_bytecode = True  # leave the source folder clean
from formats import Archive, Failure, Image, load_code, read_bundle, read_image, require

SOURCES = Path(__file__).resolve().parent
FAT_WRAPPER = re.compile(r"wrapper \d+ HIPF index=\d+ offset=(\w+) size=(\d+) hash=(\w+) ")
PACKED_WRAPPER = re.compile(r"wrapper \d+ HIPK index=(\d+) marker=(\w+) ")


class Case(NamedTuple):
    """One line of cases.tsv."""

    name: str
    target: str
    form: str
    fat: str


class Output(NamedTuple):
    """What a `run` script printed."""

    wrappers: list[str]
    behaviour: list[str]


@contextmanager
def stage(name: str, problems: list[str]) -> Iterator[None]:
    """Records a failure under the stage's name. Malformed output may raise anything in a reader."""
    try:
        yield
    except Failure as failure:
        problems.append(f"[{name}] {failure}")
    except Exception as error:  # noqa: BLE001
        problems.append(f"[{name}] {type(error).__name__}: {error}")


def execute(*command: str | Path) -> list[str]:
    # Files rather than pipes, which wine's background services would hold open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, timeout=120)
        out.seek(0)
        err.seek(0)
        last_words = err.read().decode(errors="replace").strip().rpartition("\n")[2]
        ending = f"exit {status}" if status > 0 else f"signal {-status}"
        require(status == 0, f"{ending}: {last_words[-200:] or 'no message'}")
        return out.read().decode(errors="replace").splitlines()


def run(tree: Path) -> Output:
    lines = execute(tree / "run")
    wrappers = [line for line in lines if line.startswith("wrapper ")]
    return Output(wrappers, [line for line in lines if not line.startswith("wrapper ")])


def copy(tree: Path, to: Path) -> Path:
    shutil.rmtree(to, ignore_errors=True)
    return shutil.copytree(tree, to, symlinks=True)


def snapshot(tree: Path) -> dict[str, tuple[int, bytes]]:
    """The mode and the content of every file and symlink."""
    return {
        str(path.relative_to(tree)): (
            path.lstat().st_mode,
            os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes(),
        )
        for path in tree.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def pack(case: Case, original: Path, command: list[str], work: Path) -> Path:
    """Packs a copy, then deletes the copy and moves the result, so that it must stand alone."""
    source, output = copy(original, work / "in"), work / "out"
    before, mtime = snapshot(source), (source / case.fat).stat().st_mtime_ns
    execute(*(word.replace("{in}", str(source)).replace("{out}", str(output)) for word in command))
    require(snapshot(source) == before, "the input was changed")
    require((source / case.fat).stat().st_mtime_ns == mtime, "the input was written to")
    shutil.rmtree(source)
    packed = output.rename(work / "packed")
    after = {name: file for name, file in snapshot(packed).items() if not name.startswith(".kpack/")}
    require(after.keys() == before.keys(), f"files lost or added: {sorted(after.keys() ^ before.keys())}")
    for name, (mode, content) in before.items():
        require(after[name][0] == mode, f"the mode of {name} changed")
        require(after[name][1] == content or name == case.fat, f"{name} changed")
    return packed


def link(tree: Path, fat: str) -> Path:
    """Gives an object or a static library a `run`, by linking a program in its folder."""
    program = (tree / fat).with_name("app")
    host = [SOURCES / name for name in ("main.cpp", "host.cpp", "tail.cpp")]
    device = ["-Wl,--whole-archive", str(tree / fat), "-Wl,--no-whole-archive"]
    compiler = os.environ.get("CLANG", "clang-22")
    execute(compiler, "-fPIC", *host, SOURCES / "fakehip.c", *device, "-lstdc++", "-o", program)
    (tree / "run").symlink_to(program.relative_to(tree))
    return program.relative_to(tree)


def original_bundle(image: Image, wrapper: str) -> dict[str, bytes]:
    """The code that a wrapper pointed at. The hash proves that we read what the program saw."""
    match = FAT_WRAPPER.match(wrapper)
    assert match, wrapper
    data, digest = image.bytes_from(int(match[1], 16)), 0xCBF29CE484222325
    for byte in data[: int(match[2])]:
        digest = (digest ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
    require(digest == int(match[3], 16), "the file and the running program disagree on a bundle")
    return read_bundle(data)


def check_run(before: Output, after: Output) -> None:
    for old, new in zip(before.behaviour + ["nothing"], after.behaviour + ["nothing"]):
        require(old == new, f"printed '{new}' instead of '{old}'")
    require(len(after.wrappers) == len(before.wrappers), "the number of wrappers changed")
    for number, wrapper in enumerate(after.wrappers):
        require(PACKED_WRAPPER.match(wrapper), f"wrapper {number} is not HIPK")


def check_code(binary: Path, bundles: list[dict[str, bytes]], wrappers: list[str]) -> None:
    archives: dict[Path, Archive] = {}
    for number, (bundle, wrapper) in enumerate(zip(bundles, wrappers)):
        index, marker = PACKED_WRAPPER.findall(wrapper)[0]
        for target, code in bundle.items():
            found = load_code(binary, bytes.fromhex(marker), int(index) & 0xFFFFFFFF, target, archives)
            require(found == code, f"wrapper {number} gets the wrong code for {target}")


def tools_for(target: str) -> dict[str, list[str]]:
    return {
        "strip": [f"{target}-linux-gnu-strip"],
        "llvm-strip": [os.environ.get("LLVM_STRIP", "llvm-strip-22")],
        "eu-strip": ["eu-strip"],
        "patchelf": ["patchelf", "--set-rpath", "$ORIGIN/../lib:/" + "longer/" * 200],
    }


def apply_tool(tool: list[str], tree: Path, fat: str, expected: Output) -> int:
    """Runs a tool on a copy, which must then print the same. Returns how much the file grew."""
    edited = copy(tree, tree.with_name("edited"))
    execute(*tool, edited / fat)
    # patchelf may lower a program's base address, and offset= with it.
    now, was = (re.sub(r"offset=\w+", "", str(output)) for output in (run(edited), expected))
    require(now == was, "it prints something else")
    return (edited / fat).stat().st_size - (tree / fat).stat().st_size


def check_case(matrix: Path, command: list[str], with_tools: bool, case: Case) -> list[str]:
    """The case's problems. Size and tools are judged only once it runs and gets the right code."""
    problems: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        original, fat = copy(matrix / case.name, Path(scratch, "original")), case.fat
        with stage("pack", problems):
            packed = pack(case, original, command, Path(scratch))
            untouched = (packed / fat).read_bytes() == (original / fat).read_bytes()
            if case.form in ("object", "archive"):
                if untouched:
                    return []
                link(original, fat)
                fat = str(link(packed, fat))
        if problems:
            return problems
        with stage("original", problems):
            before, image = run(original), read_image(original / fat)
            bundles = [original_bundle(image, wrapper) for wrapper in before.wrappers]
            require(bundles and all(bundles), "it registers no device code")
        if problems:
            return problems
        with stage("run", problems):
            after = run(packed)
            if untouched and image.device_size is None and after == before:
                return []  # no section headers: passing it through is allowed
            if case.name.startswith("pinned-"):
                require(after.behaviour == before.behaviour, "it has lost bytes that it reads by itself")
                if untouched:
                    return []
            check_run(before, after)
        if not problems:
            with stage("code", problems):
                check_code(packed / fat, bundles, after.wrappers)
        if problems:
            return problems

        with stage("size", problems):
            # With no section of the usual name to measure, count the code objects.
            device_size = image.device_size or sum(len(code) for b in bundles for code in b.values())
            due = device_size - 2 * image.page - 1024
            saved = (original / fat).stat().st_size - (packed / fat).stat().st_size
            require(due <= 0 or saved >= due, f"saved {saved} bytes, not {due}")
        if not with_tools or case.target == "windows":
            return problems
        for name, tool in tools_for(case.target).items():
            with stage(name, problems):
                try:
                    usual_growth = max(0, apply_tool(tool, original, fat, before))
                except Failure:  # a missing tool is no Failure, so it is reported
                    continue
                growth = apply_tool(tool, packed, fat, after)
                require(growth <= usual_growth + 2 * image.page, f"grew back by {growth} bytes")
    return problems


def main() -> int:
    usage = "%(prog)s MATRIX_DIR [--cases GLOB] [--tools] -- COMMAND..."
    parser = argparse.ArgumentParser(usage=usage, description=__doc__)
    parser.add_argument("matrix", type=Path, metavar="MATRIX_DIR", help="the output of build.sh")
    parser.add_argument("--cases", default="*", metavar="GLOB", help="check only these")
    parser.add_argument("--tools", action="store_true", help="also strip and patchelf each result")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, command = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if not all(placeholder in " ".join(command) for placeholder in ("{in}", "{out}")):
        parser.error("COMMAND must contain {in} and {out}")
    rows = (options.matrix / "cases.tsv").read_text(encoding="utf-8").splitlines()
    cases = [Case(*row.split("\t")) for row in rows]
    cases = [case for case in cases if fnmatch.fnmatchcase(case.name, options.cases)]
    if not cases:
        parser.error("no case matches")

    failed = 0
    check = functools.partial(check_case, options.matrix, command, options.tools)
    with ProcessPoolExecutor() as pool:
        for case, problems in zip(cases, pool.map(check, cases)):
            if problems:
                failed += 1
                print(f"{case.name}: {'; '.join(problems)}", flush=True)
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
