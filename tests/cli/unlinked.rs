//! Object files and static libraries. Each result is linked and run; `nvidia.rs` has those that nvcc makes.

use crate::support::cuda::{Codec, assert_shows, container, source};
use crate::support::*;

const ALL: &str = "sm_75 sm_86 sm_90";
const LINKERS: [&str; 2] = ["cc -fuse-ld=bfd", "clang-22 -fuse-ld=lld"];

/// `first.o` and `a_member_with_a_long_name.o` have two units each, and define the functions that `main.o` calls.
fn with_objects() -> Sandbox {
    let s = Sandbox::new();
    for (number, name) in ["first", "a_member_with_a_long_name"].into_iter().enumerate() {
        let units = [".nv_fatbin", "__nv_relfatbin"].map(|section| (section, container(number, ALL, Codec::Plain)));
        let group =
            r#"__asm__(".section .rodata.both,\"aG\",@progbits,both,comdat\n.globl both\nboth: .byte 42\n.text");"#;
        s.write(
            "unit.c",
            source(&s, &units, false) + group + &format!("extern char both; int f{number}(void) {{ return both; }}"),
        );
        s.sh(&format!("cc -fPIC -c unit.c -o {name}.o"));
    }
    s.write("main.c", "int f0(void), f1(void); int main(void) { return f0() + f1() - 84; }");
    s.write("odd.txt", "odd");
    s.sh("cc -c main.c; ar rcs libx.a first.o odd.txt a_member_with_a_long_name.o");
    s
}

#[track_caller]
fn assert_links(s: &Sandbox, inputs: &str, kept: &str) {
    for linker in LINKERS.into_iter().filter(|linker| linker.starts_with("cc") || has("clang-22 ld.lld-22")) {
        let printed = s.sh(&format!("{linker} main.o {inputs} -o app; ./app")).out;
        assert_shows(&printed, &[0, 0, 1, 1].map(|unit| container(unit, kept, Codec::Plain)));
    }
}

#[test]
fn a_static_library_is_listed_extracted_verified_and_slimmed() {
    let s = with_objects();
    s.sh("kpack inspect libx.a").prints("static library").prints("sm_86");
    let report = s.sh("kpack inspect libx.a --arch sm_86 --json").json();
    assert_eq!(report["files"][0]["code_objects"][3]["member"], "a_member_with_a_long_name.o");
    s.sh("kpack extract libx.a -o code; kpack slim libx.a --arch sm_86 --strict -o slim.a; kpack verify slim.a --arch sm_86");
    assert!(s.read("code/libx.a.2.sm_90.cubin") == cuda::payload(1, "sm_90") && s.list("code").len() == 12);
    assert_eq!(report["saving"], s.size("libx.a") - s.size("slim.a"));
    assert!(s.size("slim.a") + 8 * 9080 <= s.size("libx.a"));
    assert_links(&s, "slim.a", "sm_86");
    s.sh("cmp <(nm -s libx.a) <(nm -s slim.a); cmp <(ar p slim.a odd.txt) odd.txt");
    s.fails("kpack verify slim.a --arch sm_90").prints("no code for sm_90");
}

#[test]
fn an_index_of_64_bit_numbers_and_a_library_without_one_are_kept_so() {
    if has("llvm-ar-22") {
        let s = with_objects();
        s.sh("SYM64_THRESHOLD=1 llvm-ar-22 rcs wide.a first.o a_member*.o; grep -q SYM64 wide.a; ar rcS none.a first.o a_member*.o
              kpack slim wide.a none.a --arch sm_86 -o slim; kpack verify slim");
        assert_links(&s, "slim/wide.a", "sm_86");
        assert_links(&s, "-Wl,--whole-archive slim/none.a -Wl,--no-whole-archive", "sm_86");
        s.sh("llvm-ar-22 --format=bsd rcs bsd.a first.o a_member*.o; kpack slim bsd.a --arch sm_86 -o same.a; cmp bsd.a same.a")
            .says("another form than GNU's");
    }
}

#[test]
fn objects_that_were_merged_or_have_very_many_sections_are_slimmed() {
    let s = with_objects();
    s.write(
        "many.s",
        String::from_iter((0..66_000).map(|number| format!(".section .text.{number},\"ax\"\ns{number}: nop\n"))),
    );
    s.sh("as --noexecstack many.s -o many.o; ld -r first.o a_member*.o -o both.o; ld -r many.o both.o -o large.o
          kpack slim both.o large.o --arch sm_86 --strict -o slim; kpack verify slim --arch sm_86");
    assert_links(&s, "slim/both.o", "sm_86");
    assert_links(&s, "slim/large.o", "sm_86");
}

#[test]
fn a_container_that_the_objects_own_code_reads_stays() {
    let s = Sandbox::new();
    let units: Vec<_> = (0..3).map(|unit| (".nv_fatbin", container(unit, ALL, Codec::Plain))).collect();
    let own = "extern __attribute__((visibility(\"hidden\"))) unsigned container1[]; int main(void) { return container1[2] != 3 * 9080; }";
    s.write("x.c", source(&s, &units, false) + own);
    let printed = s.sh("cc -c x.c; kpack slim x.o --arch sm_86 -o y.o -q; cc y.o -o app; ./app").out;
    assert_shows(
        &printed,
        &[(0, "sm_86"), (1, ALL), (2, "sm_86")].map(|(unit, kept)| container(unit, kept, Codec::Plain)),
    );
}

#[test]
fn a_thin_library_follows_its_members_in_a_tree_and_takes_them_in_alone() {
    let s = with_objects();
    s.sh("mkdir -p tree/lib tree/obj; mv first.o a_member*.o tree/obj; cd tree/lib; ar rcsT libt.a ../obj/first.o ../obj/a_*.o");
    s.sh("kpack inspect tree/lib/libt.a; kpack verify tree/lib/libt.a --arch sm_86; kpack slim tree/lib/libt.a --arch sm_86 -o whole.a");
    s.run("kpack slim tree/lib/libt.a --arch sm_86 --in-place").exits(2).says("name a directory");
    s.sh("kpack slim tree --arch sm_86 --strict --in-place; kpack verify tree --arch sm_86");
    assert_links(&s, "tree/lib/libt.a", "sm_86");
    s.sh("cd tree/lib; ar rcsT fresh.a ../obj/first.o ../obj/a_*.o; cmp libt.a fresh.a; rm ../obj/first.o");
    assert_links(&s, "whole.a", "sm_86");
    s.fails("kpack slim tree/lib/libt.a --arch sm_86 -o none.a").says("first.o");
}

#[test]
fn a_thin_library_keeps_the_library_and_the_cubin_that_it_names() {
    let s = with_objects();
    s.sh("mkdir tree; ar rcs tree/in.a first.o a_member*.o; cd tree; cp \"$PROJECT/testdata/fuzz/cuda/cubin\" k; ar rcsT all.a in.a; ar rcsT k.a k");
    s.sh("kpack slim tree --arch sm_75; diff -r tree tree-slim")
        .says("in.a: left unchanged: a thin library depends on it");
    s.sh("cc -fuse-ld=bfd main.o tree-slim/all.a -o app; ./app");
}

#[test]
fn damage_is_an_error_that_names_the_member_and_nothing_is_written() {
    let s = with_objects();
    let whole = s.read("libx.a");
    let member = find(&whole, b"\x7fELF");
    let edited = |at: usize| {
        let mut copy = whole.clone();
        copy[at..][..4].fill(0x7f);
        copy
    };
    for (damaged, words) in [
        (whole[..whole.len() - 9].to_vec(), "truncated"),
        (whole[..find(&whole, b"odd.txt")].to_vec(), "index"),
        (edited(member - 10), "damaged"),
        (edited(member + 40), "first.o"),
        (edited(find(&whole, b"\x50\xed\x55\xba") + 24), "first.o"),
    ] {
        s.write("tree/bad.a", damaged);
        for line in [
            "slim tree/bad.a --arch sm_86 -o out",
            "slim tree --arch sm_86 -o out",
            "extract tree -o out",
            "inspect tree",
        ] {
            s.fails(&format!("kpack {line}")).says("bad.a").says(words);
            assert!(!s.path("out").exists());
        }
        s.fails("kpack verify tree").prints("damaged");
    }
}

/// Compiles two of the matrix's units into `libk.a`. `link` then gives what a program of those prints.
fn with_hip_library(flags: &str) -> Sandbox {
    let s = Sandbox::new();
    s.sh(&format!(
        "M=$PROJECT/tests/matrix; clang-22 -fPIC -c $M/{{main,host,tail}}.cpp $M/fakehip.c
         for unit in 0 1; do clang-22 -fPIC -O1 -std=c++17 -x hip -nogpuinc -nogpulib -cuid=k$unit -DUNIT=$unit -DTABLE_WORDS=4000 \
           --offload-arch=gfx1100 --offload-arch=gfx942 {flags} -c $M/kernels.hip -o k$unit.o; done; ar rcs libk.a k0.o k1.o"
    ));
    s
}

/// The lines that the program prints about its kernels, and a digest of each of its code objects for gfx942.
fn link(s: &Sandbox, library: &str, flags: &str) -> (Vec<String>, Vec<String>) {
    let ran = s.sh(&format!(
        "clang-22 {flags} main.o host.o tail.o fakehip.o -Wl,--whole-archive {library} -Wl,--no-whole-archive -lstdc++ -o app
         kpack extract app --arch gfx942 -o linked --force -q; ./app"
    ));
    let lines = ran.out.lines().filter(|line| !line.starts_with("wrapper ")).map(str::to_owned);
    (lines.collect(), s.contents("linked").into_values().collect())
}

#[test]
fn hip_libraries_link_to_the_same_kernels() {
    let rdc = "--hip-link -no-hip-rt -nogpulib -fgpu-rdc --offload-arch=gfx942";
    let new_rdc = format!("{rdc} --offload-new-driver");
    for (flags, job, link_flags) in [
        ("", "", ""),
        ("", "--compress", ""),
        ("--offload-compress", "", ""),
        ("-fgpu-rdc", "", rdc),
        ("-fgpu-rdc --offload-new-driver", "--compress", &new_rdc),
    ]
    .into_iter()
    .filter(|_| has("clang-22 ld.lld-22"))
    {
        let s = with_hip_library(flags);
        s.sh(&format!("kpack slim libk.a --arch gfx942 {job} --strict -o slim.a; kpack verify slim.a --arch gfx942"));
        let targets = &s.sh("kpack inspect slim.a --json").json()["totals"]["targets"];
        assert_eq!((targets.as_object().unwrap().len(), &targets["gfx942"]["code_objects"]), (1, &2.into()), "{flags}");
        s.fails("kpack verify slim.a --arch gfx1100").prints("no code for gfx1100");
        for linker in ["bfd", "lld"] {
            let link_flags = format!("-fuse-ld={linker} {link_flags}");
            let (lines, code) = link(&s, "slim.a", &link_flags);
            assert!(lines.contains(&"launch kernel_1".to_owned()), "{lines:?}");
            assert_eq!((lines, code), link(&s, "libk.a", &link_flags), "{flags}");
        }
    }
}

#[test]
fn openmp_images_are_counted_in_an_object_and_in_a_library() {
    if has("clang-22 llvm-objdump-22") {
        let s = Sandbox::new();
        s.write("x.c", "int f(void) { int x = 0;\n#pragma omp target map(x)\nx = 1; return x; }");
        s.write("y.s", ".section .llvm.offloading,\"a\"\n.incbin \"images\"\n.section .note.GNU-stack");
        s.sh("clang-22 -fopenmp --offload-arch=gfx90a --offload-arch=gfx1100 -nogpulib -nogpuinc -c x.c
              objcopy --dump-section .llvm.offloading=images x.o; cc -shared y.s -o y.so");
        s.sh("kpack inspect y.so").prints("gfx90a").prints("gfx1100");
        s.sh("kpack slim y.so --arch gfx90a -o z.so; cmp y.so z.so").prints("could not remove");
        let listed = s.sh("kpack slim x.o --arch gfx90a -o z.o -q; kpack extract z.o -o code -q; llvm-objdump-22 --offloading z.o").out;
        assert!(listed.contains("gfx90a") && !listed.contains("gfx1100"), "{listed}");
        assert!(s.read("code/z.o.0.gfx90a.bc").starts_with(b"BC"));
    }
}
