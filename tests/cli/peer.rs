//! Beside AMD's Python tools. `KPACK_PEER_PYTHON` names the directory that holds their `rocm_kpack` package.

use crate::support::*;

pub const PYTHON: &str = "PYTHONPATH=$KPACK_PEER_PYTHON python3";

pub fn has_peer() -> bool {
    std::env::var_os("KPACK_PEER_PYTHON").is_some() || skip("KPACK_PEER_PYTHON does not name AMD's tools")
}

/// Splits `fat` with AMD's tool, and installs the result as `tree`.
pub fn split(s: &Sandbox) {
    s.sh(&format!(
        "rm -rf artifact split tree; mkdir artifact tree; cp -a fat artifact/stage; echo stage >artifact/artifact_manifest.txt
         {PYTHON} -m rocm_kpack.tools.split_artifacts --artifact-dir artifact --output-dir split --artifact-prefix x_lib
         for part in split/*/stage; do cp -a $part/. tree; done"
    ));
}

#[test]
fn their_reader_opens_our_archives() {
    if !has_peer() {
        return;
    }
    let s = Sandbox::new();
    Library::of(&["gfx90a", "gfx90a:xnack-"]).build(&s, "tree/x.so");
    for compression in ["none", "zstd"] {
        s.sh(&format!(
            "kpack pack tree --group g --force --compression {compression}
             {PYTHON} -m rocm_kpack.tools.kpack_tool extract tree-packed/.kpack/g_gfx90a.kpack 'x.so#0' gfx90a:xnack- -o code"
        ));
        assert_eq!(s.read("code"), code(0, "gfx90a"));
    }
}

#[test]
fn we_read_and_verify_what_they_split() {
    if !has_peer() {
        return;
    }
    let s = Sandbox::new();
    s.sh("cp -r \"$PROJECT/testdata/tree\" fat; cp \"$PROJECT/testdata/fat.dll\" fat/bin");
    split(&s);
    s.sh("kpack extract fat -o before; kpack extract tree -o after; kpack verify tree --arch gfx1100; kpack pack tree -o again");
    assert_eq!(s.contents("after"), s.contents("before"));
    assert_eq!(s.contents("again"), s.contents("tree"));
}

#[test]
fn verify_flags_their_known_faults() {
    if !has_peer() {
        return;
    }
    let program = "-no-pie \"$PROJECT/tests/matrix/fakehip.c\" -ldl";
    for (library, words) in [
        (Library { flags: "-shared -Wl,-z,pack-relative-relocs", ..Library::of(&["gfx942"]) }, "will point at 0x0"),
        (Library { flags: program, source: "int main(void) {}", ..Library::of(&["gfx942"]) }, "will point at 0x0"),
        (Library::of(&["gfx90a", "gfx90a:xnack-", "gfx90a"]), "shadows"),
        (Library { wrappers: vec![0, 0], ..Library::of(&["gfx942"]) }, "no code for any GPU in wrapper 1"),
    ] {
        let s = Sandbox::new();
        library.build(&s, "fat/x");
        split(&s);
        s.fails("kpack verify tree").prints(words);
    }
}

#[test]
fn what_they_split_is_unpacked() {
    if !has_peer() {
        return;
    }
    let s = Sandbox::new();
    s.sh("cp -r \"$PROJECT/testdata/tree\" fat; cp \"$PROJECT/testdata/fat.dll\" fat/bin");
    split(&s);
    s.sh(
        "kpack unpack tree --strict -o out; kpack verify out; kpack extract fat -o before; kpack extract out -o after",
    );
    assert_eq!(s.contents("after"), s.contents("before"));
    s.sh("out/bin/test_kernel_multi.exe").prints("wrapper 0 HIPF").prints("launch");
}
