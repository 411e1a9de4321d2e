//! `verify` passes what works, and names each way in which a packed tree breaks.

use crate::support::*;

fn packed() -> Sandbox {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100", "gfx942 gfx1100"]).build(&s, "fat/lib/x.so");
    s.sh("kpack pack fat --group g -o tree");
    s
}

/// The codes of the findings of one severity.
fn codes(s: &Sandbox, arguments: &str, severity: &str) -> Vec<String> {
    let ran = s.run(&format!("kpack verify --json {arguments}"));
    let report = ran.json();
    ran.exits(i32::from(report["ok"] == false));
    let findings = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == severity);
    findings.map(|finding| finding["code"].as_str().unwrap().to_owned()).collect()
}

fn faults(s: &Sandbox, arguments: &str) -> Vec<String> {
    codes(s, arguments, "fault")
}

#[test]
fn sound_trees_binaries_and_archives_pass() {
    let s = packed();
    for input in ["tree", "tree/lib/x.so", "tree/.kpack/g_gfx942.kpack", "fat"] {
        s.sh(&format!("kpack verify {input}")).prints("\nOK\n");
        s.sh(&format!("kpack verify {input} --arch gfx942"));
        s.fails(&format!("kpack verify {input} --arch gfx1030")).prints("no code for gfx1030");
    }
    s.sh("kpack verify tree").prints("1 packed binary, 2 wrappers, 2 archives, 4 archived code objects");
}

#[test]
fn a_missing_archive_is_named_with_its_likely_cause() {
    let s = packed();
    s.fails("mkdir copy; cp -r tree/* copy; kpack verify copy")
        .prints("tried: copy/.kpack/g_@GFXARCH@.kpack")
        .prints("hidden .kpack");
    s.fails("mkdir -p other/a/b; ln tree/lib/x.so other/a/b; kpack verify other").prints("from another tree");
    s.sh("mkdir linked; ln -s ../tree/lib/x.so linked; kpack verify linked/x.so");
    s.sh("mv tree/lib/x.so tree/lib/renamed.so; rm tree/.kpack/g_gfx1100.kpack; kpack verify tree")
        .prints("also packed for gfx1100");
    s.fails("kpack verify tree --arch gfx1100")
        .prints("tried: tree/.kpack/g_gfx1100.kpack\n  tried: tree/.kpack/g_gfx11-generic.kpack")
        .prints("device package for gfx1100 is not installed");
}

#[test]
fn a_gpu_that_the_rest_of_the_tree_has_is_expected() {
    let s = packed();
    Library::of(&["gfx942"]).build(&s, "second/y.so");
    s.sh("kpack pack second; cp -a second-packed/. tree");
    assert_eq!((faults(&s, "tree"), codes(&s, "tree", "warning")), (vec![], vec!["no-code".to_owned()]));
    s.sh("rm tree/.kpack/g_gfx942.kpack");
    assert_eq!(faults(&s, "tree"), ["missing-archive"]);
}

#[test]
fn damage_is_never_reported_as_absence() {
    let damages: [fn(&mut Vec<u8>); 4] = [|a| a[5000] ^= 1, |a| a.truncate(12_000), |a| a[..4].fill(0), Vec::clear];
    for damage in damages {
        let s = packed();
        s.edit("tree/.kpack/g_gfx942.kpack", damage);
        for arguments in ["tree", "tree --arch gfx942", "tree/lib/x.so"] {
            assert_eq!(faults(&s, arguments), ["damaged"], "{arguments}");
        }
    }
}

#[test]
fn a_unit_without_code_is_a_fault_for_a_requested_gpu() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100", "gfx942 amdgcnspirv"]).build(&s, "fat/x.so");
    s.sh("kpack pack fat -o tree; kpack verify tree")
        .prints("warning: x.so: no code for gfx1100 in wrapper 1")
        .prints("SPIR-V");
    s.fails("kpack verify tree --arch gfx1100")
        .prints("fault: x.so: no code for gfx1100 in wrapper 1")
        .prints("never asks");
    s.sh("kpack verify fat --arch gfx1100");
}

#[test]
fn the_faults_of_amds_archives_are_found() {
    let s = packed();
    let write = |name: &str, listed: &str, entries: &[(&str, &str, &[u8])]| {
        Archive::write(&s.path(&format!("tree/.kpack/g_{name}.kpack")), &[listed], entries)
    };
    s.sh("rm tree/.kpack/*");
    write("gfx90a", "gfx90a", &[("lib/x.so#0", "gfx90a", b"a"), ("lib/x.so#1", "gfx90a", b"b")]);
    s.sh("kpack verify tree");
    write("gfx90a:xnack-", "gfx90a:xnack-", &[("lib/x.so#1", "gfx90a:xnack-", b"c")]);
    s.fails("kpack verify tree")
        .prints("fails for wrapper 0: .kpack/g_gfx90a:xnack-.kpack lists gfx90a:xnack-, and so shadows");

    s.sh("rm tree/.kpack/*");
    write("gfx90a", "gfx90a", &[("lib/x.so", "gfx90a", b"a")]);
    s.fails("kpack verify tree").prints("keys lack the #N");
    write("gfx90a", "gfx90a", &["lib/x.so#0", "lib/x.so#1", "lib/x.so#2"].map(|key| (key, "gfx90a", &b"a"[..])));
    assert_eq!(faults(&s, "tree"), ["wrong-wrapper"]);
    write("gfx90a", "gfx90a", &[("lib/x.so#0", "gfx90a", b"a"), ("lib/x.so#1", "gfx90a", b"")]);
    s.fails("kpack verify tree").prints("lib/x.so#1 for gfx90a was truncated");
    write("gfx90a", "gfx908", &[("lib/x.so#0", "gfx90a", b"a")]);
    assert!(faults(&s, "tree").contains(&"unlisted".to_owned()));
}

#[test]
fn code_under_the_wrong_wrapper_is_found_by_its_kernel_names() {
    let s = Sandbox::with_tree();
    s.sh("kpack pack tree --group g -o out; kpack extract tree -o code");
    let key = "lib/libtest_kernel_single.so#0";
    let others = s.read("code/bin/test_kernel_multi.exe.0.gfx1101.hsaco");
    let entries = [("bin/test_kernel_multi.exe#0", "gfx1101", &others[..]), (key, "gfx1101", &others)];
    Archive::write(&s.path("out/.kpack/g_gfx1101.kpack"), &["gfx1101"], &entries);
    assert_eq!(faults(&s, "out"), ["wrong-wrapper"]);
    s.fails("kpack verify out").prints(&format!("{key} for gfx1100 and for gfx1101 has no kernel in common"));
    // One archive is now found only through a marker, and the other first by the tree's own path.
    s.sh("mv out/.kpack/g_gfx1100.kpack elsewhere; ln -s ../../elsewhere out/.kpack/g_gfx1100.kpack");
    let mut large = entries.to_vec();
    let noise: Vec<_> = (0..40_000u32).flat_map(|number| number.wrapping_mul(2_654_435_761).to_le_bytes()).collect();
    large.push(("other#0", "gfx1101", &noise));
    Archive::write(&s.path("out/.kpack/g_gfx1101.kpack"), &["gfx1101"], &large);
    assert_eq!(faults(&s, "out -j1"), ["wrong-wrapper"]);
}

#[test]
fn another_build_is_a_note_and_another_wrapper_count_a_fault() {
    let s = packed();
    Library::of(&["gfx1030", "gfx1030"]).build(&s, "fat/lib/x.so");
    s.sh("kpack pack fat --group g -o shard; cp shard/.kpack/*.kpack tree/.kpack");
    assert_eq!((faults(&s, "tree"), codes(&s, "tree", "note")), (vec![], vec!["other-build".to_owned()]));
    s.sh("kpack unpack tree").says("another build id");
    Library::of(&["gfx1030"; 3]).build(&s, "fat/lib/x.so");
    s.sh("kpack pack fat --group g -o shard --force; cp shard/.kpack/*.kpack tree/.kpack");
    s.fails("kpack verify tree").prints("it has 2 wrappers, but .kpack/g_gfx1030.kpack was made from a binary with 3");
}

#[test]
fn a_runtime_that_cannot_load_archives_is_named() {
    let s = packed();
    s.write("old.c", "void __hipRegisterFatBinary(void) {}");
    s.sh("cc -shared -fPIC old.c -o tree/lib/libamdhip64.so.6; cp tree/lib/libamdhip64* fat; kpack verify fat");
    s.fails("kpack verify tree").prints("libamdhip64.so.6: this HIP runtime cannot load archives").prints("kpack slim");
    s.write(
        "new.c",
        "void kpack_load_code_object(void); void __hipRegisterFatBinary(void) { kpack_load_code_object(); }",
    );
    s.sh("cc -shared -fPIC new.c -o tree/lib/libamdhip64.so.6; kpack verify tree");
}

#[test]
fn broken_structure_is_found() {
    let s = Sandbox::new();
    let flags = "-no-pie \"$PROJECT/tests/matrix/fakehip.c\" -ldl";
    Library { source: "int main(void) {}", flags, ..Library::of(&["gfx942 gfx1100"]) }.build(&s, "fat/x");
    let after = |change: &dyn Fn(&mut Vec<u8>, &goblin::elf::Elf<'_>)| {
        s.sh("kpack pack fat -o tree --force");
        let original = s.read("tree/x");
        s.edit("tree/x", |file| change(file, &goblin::elf::Elf::parse(&original).unwrap()));
        faults(&s, "tree")
    };
    assert_eq!(
        after(&|file, _| {
            let wrapper = find(file, b"HIPK\x01");
            file[wrapper + 8..][..8].fill(0);
        }),
        ["wrapper"]
    );
    assert!(
        after(&|file, elf| {
            let load =
                elf.program_headers.iter().rposition(|segment| segment.p_type == 1 && !segment.is_write()).unwrap();
            file[64 + 56 * load + 8] ^= 8;
        })
        .contains(&"structure".to_owned())
    );
    assert!(
        after(&|file, elf| {
            let table = file[64..][..56 * elf.program_headers.len()].to_vec();
            let end = file.len() as u64;
            file[32..40].copy_from_slice(&end.to_le_bytes());
            file.extend(table);
        })
        .contains(&"old-kernel".to_owned())
    );
}

#[test]
fn a_unit_that_was_built_only_for_dropped_gpus_is_a_warning() {
    let s = Sandbox::new();
    Library::of(&["gfx942", "gfx1100"]).build(&s, "fat/x.so");
    s.sh("kpack pack fat --arch gfx1100 -o tree; kpack verify tree")
        .prints("warning: x.so: no code for gfx1100 in wrapper 0");
}
