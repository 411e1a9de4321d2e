//! `pack` on trees: counts, names, markers, and everything that is not a fat binary.

use serde_json::json;

use crate::support::*;

const PROGRAM: &str = "bin/test_kernel_multi.exe";
const LIBRARY: &str = "lib/libtest_kernel_single.so";

#[test]
fn the_reference_tree_gives_its_counts_names_and_markers() {
    let s = Sandbox::with_tree();
    for flags in ["-j1 --compression none", "-j4 --compression none", "-j1", "-j4"] {
        let summary =
            s.sh(&format!("kpack pack tree -o out --force --group blas --family gfx100X --json {flags}")).json();
        assert_eq!((&summary["other_files"], summary["binaries"].as_array().unwrap().len()), (&json!(3), 2));
        let archive = Archive::read(&s.path("out/.kpack/blas-gfx100X.kpack"));
        assert_eq!(
            (&archive.index["group_name"], &archive.index["gfx_arch_family"]),
            (&json!("blas"), &json!("gfx100X"))
        );
        assert_eq!(archive.index["gfx_arches"], json!(["gfx1100", "gfx1101"]));
        assert_eq!(
            archive.index["compression_scheme"],
            if flags.ends_with("none") { "none" } else { "zstd-per-kernel" }
        );
        for (binary, arch) in [(PROGRAM, "gfx1100"), (PROGRAM, "gfx1101"), (LIBRARY, "gfx1100")] {
            let code = archive.get(&format!("{binary}#0"), arch).unwrap();
            assert!(code.starts_with(b"\x7fELF") && find(&code, arch.as_bytes()) > 0);
            assert!(find(&s.read(&format!("tree/{binary}")), &code) > 0);

            let packed = s.read(&format!("out/{binary}"));
            let elf = goblin::elf::Elf::parse(&packed).unwrap();
            let section =
                |name| elf.section_headers.iter().find(|section| &elf.shdr_strtab[section.sh_name] == name).unwrap();
            assert_eq!(section(".hip_fatbin").sh_type, goblin::elf::section_header::SHT_NOBITS);
            let marker: serde_json::Value =
                rmp_serde::from_slice(&packed[section(".rocm_kpack_ref").file_range().unwrap()]).unwrap();
            assert_eq!(marker, json!({"kpack_search_paths": ["../.kpack/blas-gfx100X.kpack"], "kernel_name": binary}));
        }
        for other in ["config.txt", "data/input.dat", "bin/host_only.exe"] {
            assert_eq!(s.read(&format!("out/{other}")), s.read(&format!("tree/{other}")));
        }
    }
}

#[test]
fn packed_binaries_from_clang_run_and_find_their_code() {
    if !runs_testdata() {
        return;
    }
    let s = Sandbox::with_tree();
    s.sh("kpack pack tree --arch gfx1100; mv tree-packed moved").prints("Packed 2 binaries").prints("for gfx1101");
    let printed = s.sh(&format!("moved/{PROGRAM}")).prints("launch _Z5multi").out;
    let code = s.code_of(&format!("moved/{PROGRAM}"), &printed, "gfx1100 gfx11-generic").remove(0).unwrap();
    assert!(find(&s.read(&format!("tree/{PROGRAM}")), &code) > 0);
    let code = s.launch(&format!("moved/{LIBRARY}"), "gfx1100").remove(0).unwrap();
    assert!(find(&s.read(&format!("tree/{LIBRARY}")), &code) > 0);
}

#[test]
fn links_modes_times_and_empty_directories_are_kept() {
    let s = Sandbox::new();
    Library::of(&["gfx1100"]).build(&s, "tree/lib/libx.so.1.0");
    s.sh("cd tree; ln -s libx.so.1.0 lib/libx.so.1; ln -s libx.so.1 lib/libx.so; ln -s lib lib64; ln -s /nowhere dangling
          mkdir -p empty/inner; : >nothing; echo text >secret; printf MZ >short; chmod 600 secret; chmod 4751 lib/libx.so.1.0
          chmod 550 empty; find . -exec touch -h -d 2020-02-02 {} +; mkfifo pipe");
    let summary = s.sh("kpack pack tree -o out --json").says("pipe: left out").json();
    assert_eq!((&summary["other_files"], &summary["code_objects"]), (&json!(7), &json!(1)));
    let mut before = s.snapshot("tree");
    let mut after = s.snapshot("out");
    before.remove("pipe");
    after.retain(|name, _| !name.starts_with(".kpack"));
    for snapshot in [&mut before, &mut after] {
        snapshot.get_mut("lib/libx.so.1.0").unwrap().2.clear();
    }
    assert_eq!(before, after);
    s.assert_launches("out/lib/libx.so.1.0", "gfx1100", &[(0, "gfx1100")]);
}

#[test]
fn any_job_count_gives_the_same_bytes() {
    let s = Sandbox::with_tree();
    Library::of(&["gfx90a gfx942 gfx1100"; 30]).build(&s, "tree/lib/many.so");
    s.sh("kpack pack tree -j1 -o one; kpack pack tree -j7 -o seven");
    assert_eq!(s.contents("one"), s.contents("seven"));
}

#[test]
fn a_single_file_is_a_tree_of_one() {
    let s = Sandbox::new();
    Library::of(&["gfx942"]).build(&s, "libx.so");
    s.sh("kpack pack libx.so --group g");
    assert_eq!(
        s.list("libx.so-packed/.kpack").iter().filter(|name| name.ends_with(".kpack")).collect::<Vec<_>>(),
        ["g_gfx942.kpack"]
    );
    s.assert_launches("libx.so-packed/libx.so", "gfx942", &[(0, "gfx942")]);
}

#[test]
fn two_trees_of_one_name_can_be_overlaid() {
    let s = Sandbox::new();
    Library::of(&["gfx942"]).build(&s, "a/usr/lib/a.so");
    Library::of(&["", "gfx942"]).build(&s, "b/usr/lib/b.so");
    s.sh("kpack pack a/usr; kpack pack b/usr; mkdir both; cp -a a/usr-packed/. b/usr-packed/. both");
    s.assert_launches("both/lib/a.so", "gfx942", &[(0, "gfx942")]);
    assert_eq!(s.launch("both/lib/b.so", "gfx942"), [None, Some(code(1, "gfx942"))]);
}

#[test]
fn bare_gpu_code_and_debug_files_pass_through() {
    let s = Sandbox::with_tree();
    s.sh(&format!("cp \"$PROJECT\"/testdata/fuzz/bundle/* tree; objcopy -I elf64-little --only-keep-debug tree/{LIBRARY} tree/x.debug"));
    let ran = s.sh("kpack pack tree --strict --arch gfx1101 --keep-databases").prints("Packed 2 binaries");
    assert!(!ran.err.contains("x.debug"));
    for name in ["plain", "zstd", "code-object", "x.debug"] {
        assert_eq!(s.read(&format!("tree-packed/{name}")), s.read(&format!("tree/{name}")));
    }
}

#[test]
fn a_dry_run_reports_the_same_and_writes_nothing() {
    let s = Sandbox::with_tree();
    let mut dry = s.sh("kpack pack tree --dry-run --json").json();
    assert_eq!(s.list("."), ["tree"]);
    dry["dry_run"] = json!(false);
    assert_eq!(dry, s.sh("kpack pack tree --json").json());
    let bytes: usize = s.snapshot("tree-packed").values().map(|(.., content)| content.len()).sum();
    assert_eq!(dry["bytes_after"], bytes);
}

#[test]
fn archives_that_outweigh_compressed_bundles_are_pointed_out() {
    let s = Sandbox::new();
    let same = code(0, "all");
    let entries = ["hip-a-b-c--gfx942", "hip-a-b-c--gfx1100", "hip-a-b-c--gfx1200"].map(|id| (id, &same[..]));
    Library::with_bundles(vec![bundles::compressed(&bundles::plain(&entries), 3, 1)]).build(&s, "tree/x.so");
    s.sh("kpack pack tree").says("outweigh");
}

#[test]
fn a_family_archive_exists_even_without_device_code() {
    let s = Sandbox::new();
    s.write("tree/a.txt", "a");
    s.sh("kpack pack tree --group g --family f");
    assert_eq!(Archive::read(&s.path("tree-packed/.kpack/g-f.kpack")).index["toc"], json!({}));
}
