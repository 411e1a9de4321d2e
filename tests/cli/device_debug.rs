//! `--strip-device-debug`, on code that clang builds with `-g` and LLVM reads back.

use crate::support::*;

const STRIP: &str = "--strip-device-debug";

/// `tree` has a plain and a compressed library, and `before` their code objects.
pub fn with_debug_information() -> Option<Sandbox> {
    let s = has("clang-22 llvm-readelf-22").then(Sandbox::new)?;
    s.sh("mkdir tree; for form in no-offload-compress offload-compress; do
            clang-22 -x hip -nogpuinc -nogpulib -no-hip-rt -O1 -g -mcode-object-version=4 -fPIC -shared -DKERNEL=k --$form \
              -I\"$PROJECT/tests/matrix\" \
              --offload-arch=gfx906 --offload-arch=gfx1030 \"$PROJECT/testdata/src/unit.hip\" -o tree/$form.so
          done; kpack extract tree -o before");
    Some(s)
}

/// The code of `output` has lost its debug sections and nothing else. Returns how many bytes that is.
fn assert_stripped(s: &Sandbox, output: &str) -> u64 {
    s.sh(&format!("kpack verify {output}; kpack extract {output} -o after --force"));
    let loss = |name: &String| {
        let [old, new] = ["before", "after"].map(|directory| format!("{directory}/{name}"));
        let read = |flags: &str, path: &str| s.sh(&format!("llvm-readelf-22 -W {flags} {path} 2>&1")).out;
        let kept = "--segments --section-mapping=false --notes --symbols --dyn-syms --dynamic -r -p .comment";
        assert_eq!(read(kept, &new), read(kept, &old));
        let old = s.read(&old);
        let new = s.read(&new);
        let [before, after] = [&old, &new].map(|data| goblin::elf::Elf::parse(data).unwrap());
        let names = |elf: &goblin::elf::Elf<'_>| {
            Vec::from_iter(elf.section_headers.iter().map(|s| elf.shdr_strtab[s.sh_name].to_owned()))
        };
        let (debug, others): (Vec<_>, Vec<_>) = names(&before).into_iter().partition(|name| name.starts_with(".debug"));
        assert!(debug.len() > 3 && names(&after) == others, "{:?}", names(&after));
        let end = before.program_headers.iter().map(|segment| segment.file_range().end).max().unwrap();
        assert!(old[64..end] == new[64..end]);
        (old.len() - new.len()) as u64
    };
    assert!(s.list("after").len() >= 2);
    s.list("after").iter().map(loss).sum()
}

#[test]
fn pack_and_slim_remove_what_inspect_says_and_nothing_else() {
    let Some(s) = with_debug_information() else { return };
    s.sh("kpack pack tree -o packed; kpack inspect tree")
        .prints("--strip-device-debug would take")
        .prints("Add --device-debug to look");
    for (job, input) in [("pack", "tree"), ("slim", "tree"), ("slim", "packed")] {
        for gpus in ["gfx1030", "gfx1030,gfx906"] {
            let foreseen = s.sh(&format!("kpack inspect {input} --arch {gpus} --device-debug --json")).json();
            let summary = s.sh(&format!("kpack {job} {input} --arch {gpus} {STRIP} -o out --force --json")).json();
            let removed = assert_stripped(&s, "out");
            assert_eq!([&foreseen["totals"]["device_debug"], &summary["device_debug_removed"]], [removed; 2]);
            s.sh("kpack inspect out --device-debug").prints("no debug information");
            assert!(s.load("out/no-offload-compress.so").starts_with("wrapper 0"));
        }
    }
}

#[test]
fn slim_without_arch_keeps_every_gpu_and_only_strips() {
    let Some(s) = with_debug_information() else { return };
    s.sh("kpack pack tree -o packed");
    for input in ["tree", "packed"] {
        s.sh(&format!("kpack slim {input} --arch gfx906,gfx1030 {STRIP} -o named --force"));
        let summary = s.sh(&format!("kpack slim {input} {STRIP} -o out --force --json")).json();
        assert_eq!(summary["device_debug_removed"], assert_stripped(&s, "out"));
        s.sh("rm {out,named}/.kpack-slim.json");
        assert_eq!((s.list("after"), s.contents("out")), (s.list("before"), s.contents("named")));
    }

    let database = "lib/rocblas/library/Kernels_gfx906.co";
    s.sh(&format!(
        "mkdir -p tree/lib/rocblas/library empty
         objcopy -O binary -j .hip_fatbin tree/no-offload-compress.so tree/bare.co; cp tree/bare.co tree/{database}
         kpack slim tree {STRIP} -o out --force; cmp tree/{database} out/{database}"
    ));
    assert!(s.size("out/bare.co") < s.size("tree/bare.co"));
    s.fails(&format!("kpack slim empty {STRIP}")).says("no code for any GPU");
    s.fails(&format!("kpack slim packed/offload-compress.so {STRIP}")).says("slim the whole tree");
}

#[test]
fn a_second_run_changes_nothing_and_unpack_does_not_claim_the_original() {
    let Some(s) = with_debug_information() else { return };
    s.sh(&format!("kpack pack tree {STRIP} -o packed; kpack slim tree --arch gfx906,gfx1030 {STRIP} -o slim"));
    for tree in ["packed", "slim"] {
        s.sh(&format!("kpack slim {tree} --arch gfx906,gfx1030 {STRIP} -o again --force"))
            .prints("Slimmed 0")
            .prints("Stripped:  0 B");
        assert_eq!(s.snapshot("again"), s.snapshot(tree));
    }
    s.sh("kpack unpack packed -o back").prints("2 binaries rebuilt");
    assert_stripped(&s, "back");
}

#[test]
fn the_splitters_strip_too() {
    let Some(s) = with_debug_information() else { return };
    s.write("wheel/x-1.dist-info/METADATA", "Name: x\nVersion: 1\n");
    s.write("wheel/x-1.dist-info/WHEEL", "Tag: py3-none-any\n");
    s.write("artifact/artifact_manifest.txt", "x\n");
    s.sh(&format!(
        "cp -r tree wheel/x; cp -r tree artifact/x; mkdir one two
         kpack split --artifact-dir artifact --artifact-prefix x_lib -o parts {STRIP}; cp -r parts/*/x one
         kpack split-wheel --input wheel --device-package-prefix d --overlay-root x --output-format directory -o dist {STRIP}
         cp -r dist/*/x two"
    ));
    assert_eq!(assert_stripped(&s, "one/x"), assert_stripped(&s, "two/x"));
}

#[test]
fn a_section_that_a_symbol_names_keeps_its_number() {
    if has("clang-22 llvm-readelf-22") {
        let s = Sandbox::new();
        s.write("a.s", ".text\n.section .debug_a\nlabel: .fill 9000, 1, 7\n.section .debug_b\n.fill 9000, 1, 7\n");
        s.sh("clang-22 --target=amdgcn-amd-amdhsa -mcpu=gfx906 -nogpulib a.s -o old");
        s.write("x.co", bundles::plain(&[("hipv4-amdgcn-amd-amdhsa--gfx906", &s.read("old"))]));
        s.sh(&format!("kpack slim x.co --arch gfx906 {STRIP} -o y.co; kpack extract y.co -o code; mv code/* new"));
        let sections = s
            .sh("cmp <(llvm-readelf-22 -s old) <(llvm-readelf-22 -s new); llvm-readelf-22 -Ss new")
            .prints("label")
            .out;
        assert!(
            sections.contains(".debug_a") && !sections.contains(".debug_b") && s.size("new") + 18_000 <= s.size("old")
        );
    }
}

#[test]
fn amds_code_object_manager_reads_the_same_kernels_and_symbols() {
    let Ok(libraries) = std::env::var("KPACK_COMGR") else {
        skip("KPACK_COMGR does not name AMD's libamd_comgr");
        return;
    };
    let Some(s) = with_debug_information() else { return };
    s.sh(&format!("kpack pack tree {STRIP} -o packed; kpack extract packed -o after"));
    for library in libraries.split(':') {
        let [old, new] = ["before", "after"]
            .map(|code| s.sh(&format!("python3 \"$PROJECT/tests/comgr.py\" {library} --describe {code}/*")));
        assert_eq!(new.out, old.prints(".kd").prints(".vgpr_count").out);
    }
}
