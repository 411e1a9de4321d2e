//! What packagers run on a binary after `pack`, and before it.

use crate::support::*;

fn packed_with_debug_info(flags: &str) -> Sandbox {
    let s = Sandbox::new();
    let source = "struct point { int x, y; } origin; int main(void) { return origin.x; }";
    let flags = format!("-gdwarf-4 {flags} \"$PROJECT/tests/matrix/fakehip.c\" -ldl").leak();
    Library { source, flags, ..Library::of(&["gfx942 gfx1100"; 3]) }.build(&s, "tree/x");
    s.sh("kpack pack tree --strict -o out");
    s
}

/// The tool must say no more than it says of the original, and leave a small file that works.
fn survives(tool: &str) {
    for form in ["-shared", "-pie", "-no-pie", "-pie -Wl,-z,noseparate-code"] {
        let s = packed_with_debug_info(form);
        let usual = s.sh(&format!("cd tree; {tool}")).err;
        let size = s.size("out/x");
        assert_eq!(s.sh(&format!("cd out; {tool}")).err, usual, "{form}");
        assert!(s.size("out/x") < size + 3 * 4096, "{form}");
        let printed = if form == "-shared" { s.load("out/x") } else { s.sh("out/x").out };
        assert!(s.code_of("out/x", &printed, "gfx942") == [0, 1, 2].map(|unit| Some(code(unit, "gfx942"))), "{form}");
        s.sh("kpack verify out/x");
    }
}

#[test]
fn gnu_strip_and_objcopy() {
    survives("strip x");
    survives("objcopy x");
}

#[test]
fn llvm_and_elfutils_strip() {
    if has("llvm-strip-22 eu-strip") {
        survives("llvm-strip-22 x");
        survives("eu-strip -f x.debug x");
    }
}

#[test]
fn debugedit_and_dwz() {
    if has("debugedit dwz") {
        survives("debugedit -b /tmp -d /usr/src/debug x");
        survives("dwz x");
    }
}

#[test]
fn patchelf_and_then_strip() {
    if has("patchelf") {
        let s = packed_with_debug_info("-shared");
        s.sh("patchelf --set-rpath \"$(printf '/long%.0s' {1..300})\" tree/x out/x; kpack pack tree --strict -o late; strip out/x late/x");
        for library in ["out/x", "late/x"] {
            s.assert_launches(library, "gfx942", &[0, 1, 2].map(|unit| (unit, "gfx942")));
        }
    }
}

#[test]
fn a_debugger_finds_split_off_symbols_by_build_id() {
    if has("gdb readelf") {
        let s = packed_with_debug_info("-pie");
        s.sh("id=$(readelf -n tree/x | sed -n 's/.*Build ID: //p'); mkdir -p debug/.build-id/${id:0:2}
              objcopy --only-keep-debug out/x debug/.build-id/${id:0:2}/${id:2}.debug; strip out/x
              gdb -nx -batch -ex \"set debug-file-directory $PWD/debug\" -ex 'file out/x' -ex 'ptype origin'")
            .prints("struct point");
    }
}
