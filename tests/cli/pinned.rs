//! CUDA containers that a library reads by itself stay where they are. The matrix has the same for HIP.

use crate::support::cuda::{Codec, assert_shows, container, source};
use crate::support::*;

const ALL: &str = "sm_75 sm_80 sm_86 sm_90";
const UNITS: usize = 7;

#[derive(Clone, Copy, Debug)]
enum Way {
    Pointer,
    Address,
    Export,
}

/// Builds `path`, which prints each wrapper's container, and then each of `pinned` as its own code finds that.
fn build(s: &Sandbox, path: &str, pinned: &[usize], way: Way, flags: &str) {
    let containers: Vec<_> = (0..UNITS).map(|unit| (".nv_fatbin", container(unit, ALL, Codec::Plain))).collect();
    let mut text = source(s, &containers, false);
    let mut calls = String::new();
    for unit in pinned {
        text += &match way {
            Way::Export => format!(
                "__asm__(\".globl own{unit}\\nown{unit} = container{unit}\"); extern unsigned char own{unit}[];\n"
            ),
            _ => format!("extern __attribute__((visibility(\"hidden\"))) unsigned char container{unit}[];\n"),
        };
        calls += &match way {
            Way::Pointer => format!("static unsigned char *volatile p{unit} = container{unit}; show_own(p{unit});"),
            Way::Address => format!("show_own(container{unit});"),
            Way::Export => format!("show_own(own{unit});"),
        };
    }
    text += "static void show_own(unsigned char *container) { printf(\"cuda \");
        for (unsigned at = 0; at < 16 + *(unsigned *)(container + 8); at++) printf(\"%02x\", container[at]);
        puts(\"\"); }";
    s.write(
        "build/cuda.c",
        text + &format!("__attribute__((constructor)) static void own(void) {{ {calls} }} int main(void) {{}}"),
    );
    s.sh(&format!("mkdir -p tree; cc {flags} build/cuda.c -o {path}"));
}

fn expected(pinned: &[usize], kept: &str) -> Vec<Vec<u8>> {
    let units = (0..UNITS).chain(pinned.iter().copied());
    units.map(|unit| container(unit, if pinned.contains(&unit) { ALL } else { kept }, Codec::Plain)).collect()
}

#[test]
fn the_rest_is_slimmed_around_them_twice_over_and_survives_strip() {
    for pinned in [&[0][..], &[3], &[6], &[0, 2, 3, 6], &[1, 3, 5]] {
        for way in [Way::Pointer, Way::Address, Way::Export] {
            let s = Sandbox::new();
            build(&s, "tree/x.so", pinned, way, "-fPIC -shared");
            let summary = s.sh("kpack slim tree --arch sm_80,sm_86 --strict -o two --json").json();
            assert_shows(&s.load("two/x.so"), &expected(pinned, "sm_80 sm_86"));
            let row =
                summary["shares"].as_array().unwrap().iter().find(|row| row["cause"] == "unsafe-to-rewrite").unwrap();
            // The row has the pinned code, and the room that stays before it.
            let removed = s.size("tree/x.so") - s.size("two/x.so");
            assert_eq!(row["bytes"].as_u64().unwrap() + removed, UNITS as u64 * 2 * 9080, "{pinned:?} {way:?}");

            s.sh("kpack slim two --arch sm_86 --strict -o one; kpack verify one --arch sm_86; kpack slim one --arch sm_86 --strict --dry-run
 strip one/x.so -o stripped.so");
            for path in ["one/x.so", "stripped.so"] {
                assert_shows(&s.load(path), &expected(pinned, "sm_86"));
            }
            let dropped = (UNITS - pinned.len()) as u64 * 3 * 9080;
            assert!(
                s.size("one/x.so") + dropped < s.size("tree/x.so") + 9080 * pinned.len() as u64 + 2 * 4096,
                "{pinned:?} {way:?}"
            );
        }
    }
}

#[test]
fn a_program_with_a_fixed_address_pins_what_its_instructions_name() {
    if runs_testdata() {
        let s = Sandbox::new();
        build(&s, "tree/x", &[2, 4], Way::Address, "-fno-pic -no-pie");
        assert_shows(&s.sh("kpack slim tree --arch sm_86 --strict; tree-slim/x").out, &expected(&[2, 4], "sm_86"));
    }
}

#[test]
fn a_library_with_nothing_else_to_lose_is_left_alone() {
    let s = Sandbox::new();
    build(&s, "tree/x.so", &Vec::from_iter(0..UNITS), Way::Pointer, "-fPIC -shared");
    s.sh("kpack slim tree --arch sm_86").says("left unchanged: something other than a wrapper");
    assert_eq!(s.contents("tree-slim"), s.contents("tree"));
    s.fails("kpack slim tree --arch sm_86 --strict --dry-run").says("cannot be rewritten");
}

#[test]
fn code_that_knows_the_sections_start_and_end_may_walk_through_it() {
    let s = Sandbox::new();
    let section = "__nv_relfatbin";
    let walker = format!(
        "extern char __start_{section}[], __stop_{section}[]; char *all[] = {{__start_{section}, __stop_{section}}};"
    );
    cuda::library(
        &s,
        "tree/x.so",
        &Vec::from_iter((0..3).map(|unit| (section, container(unit, ALL, Codec::Plain)))),
        &walker,
    );
    s.sh("kpack slim tree --arch sm_86; cmp tree/x.so tree-slim/x.so").says("left unchanged");
}

#[test]
fn pack_leaves_a_binary_whose_instructions_reach_a_bundle() {
    let library = Library { flags: "-shared -O2", ..Library::of(&["gfx942", "gfx942"]) };
    let code_object =
        format!("const char *peek(void) {{ return bundle1 + {}; }}", find(&bundle(1, "gfx942"), &code(1, "gfx942")));
    let fixed = "-O0 -fno-pic -no-pie \"$PROJECT/tests/matrix/fakehip.c\"";
    for library in [
        Library { source: "const char *peek(void) { return bundle1; }", ..library.clone() },
        Library { source: code_object.leak(), ..library.clone() },
        Library { source: "int peek(void) { return bundle1[24]; }", ..library.clone() },
        Library { source: "long peek(void) { return *(long *)(bundle1 + 24); }", ..library.clone() },
        Library { source: "int main(void) { const char *volatile own = bundle1; }", flags: fixed, ..library },
    ]
    .into_iter()
    .filter(|_| runs_testdata())
    {
        let s = Sandbox::new();
        library.build(&s, "tree/x");
        s.sh("kpack pack tree; cmp tree/x tree-packed/x").says("left unchanged: something other than a wrapper");
    }
}

#[test]
fn every_code_model_and_processor_pins_what_its_instructions_reach() {
    if !runs_testdata() || !has("aarch64-linux-gnu-gcc powerpc64le-linux-gnu-gcc clang-22 qemu-aarch64 qemu-ppc64le") {
        return;
    }
    let arm = "qemu-aarch64 -L /usr/aarch64-linux-gnu";
    let power = "qemu-ppc64le -cpu power10 -L /usr/powerpc64le-linux-gnu";
    let s = Sandbox::new();
    let containers: Vec<_> = (0..3).map(|unit| (".nv_fatbin", container(unit, ALL, Codec::Plain))).collect();
    // Each way reads the size in the header of the second container, which slimming would change.
    let ways = [
        "const unsigned char *volatile own = container1; size = *(unsigned *)(own + 8);",
        "size = container1[9];",
        "typedef long two __attribute__((vector_size(16), aligned(1))); volatile two header = *(two *)container1; size = header[1];",
        // Compilers start these loops from an address just before the container, or from its last byte.
        "size = 0; for (unsigned at = 0; at < SIZE; at++) size = size * 31 + container1[at];",
        "size = 0; for (long at = SIZE - 1; at >= 0; at--) size = size * 31 + container1[at];",
    ];
    for (compiler, runner) in [
        ("cc -fPIE -pie", ""),
        ("cc -fPIE -pie -mcmodel=medium", ""),
        ("cc -fPIE -pie -mcmodel=large", ""),
        ("clang-22 -fPIE -pie -mcmodel=large -fuse-ld=lld -z now", ""),
        ("aarch64-linux-gnu-gcc", arm),
        ("aarch64-linux-gnu-gcc -fno-pie -no-pie -mcmodel=large", arm),
        ("clang-22 --target=aarch64-linux-gnu -fno-pie -no-pie -mcmodel=large", arm),
        ("powerpc64le-linux-gnu-gcc", power),
        ("powerpc64le-linux-gnu-gcc -fno-pie -no-pie", power),
        ("powerpc64le-linux-gnu-gcc -mcpu=power10", power),
    ] {
        for way in ways {
            let way = way.replace("SIZE", &containers[1].1.len().to_string());
            let main = format!(
                "extern __attribute__((visibility(\"hidden\"))) const unsigned char container1[99999];
                 int main(void) {{ unsigned size; {way} printf(\"size %u\\n\", size); }}"
            );
            s.write("main.c", source(&s, &containers, false) + &main);
            s.sh(&format!("{compiler} -O2 -Wl,-z,max-page-size=4096 main.c -o fat; kpack slim fat --arch sm_86 --strict -o slim --force"));
            let [before, after] = ["fat", "slim"].map(|program| s.sh(&format!("{runner} ./{program}")).out);
            assert_eq!(before.lines().last(), after.lines().last(), "{compiler}: {way}");
            // An address at the border of two containers pins both.
            if !way.contains("for (") {
                let targets = |unit| if unit == 1 { ALL } else { "sm_86" };
                assert_shows(&after, &[0, 1, 2].map(|unit| container(unit, targets(unit), Codec::Plain)));
            }
        }
    }
}
