//! `slim` on binaries, bundles and trees.

use md5::{Digest, Md5};

use crate::support::*;

/// The start of the device section, and what follows it.
fn device_section(s: &Sandbox, path: &str) -> Vec<u8> {
    let data = s.read(path);
    let elf = goblin::elf::Elf::parse(&data).unwrap();
    let section =
        elf.section_headers.iter().find(|section| &elf.shdr_strtab[section.sh_name] == ".hip_fatbin").unwrap();
    data[section.file_range().unwrap()].to_vec()
}

#[test]
fn each_wrapper_keeps_exactly_what_the_gpu_can_load() {
    let s = Sandbox::new();
    let units = ["gfx1100 gfx942:xnack+ gfx942:xnack- gfx9-4-generic amdgcnspirv", "gfx1100 gfx1200", "gfx942"];
    Library { wrappers: vec![2, 0, 1, 0], ..Library::of(&units) }.build(&s, "tree/x.so");
    s.sh("kpack slim tree --arch gfx942 -v")
        .says("x.so: 1 of its 3 bundles have no code for gfx942")
        .prints("3 code objects");
    assert!(s.size("tree-slim/x.so") + 20_000 < s.size("tree/x.so"));
    let kept = "gfx942:xnack+ gfx942:xnack- gfx9-4-generic amdgcnspirv";
    s.assert_holds("tree-slim/x.so", &[(2, "gfx942"), (0, kept), (1, ""), (0, kept)]);
    s.sh("kpack verify tree-slim; kpack pack tree-slim -o packed");
    assert_eq!(s.launch("packed/x.so", "gfx942")[0], Some(code(2, "gfx942")));
}

#[test]
fn alignment_and_the_host_entry_stay() {
    let s = Sandbox::new();
    s.sh("kpack slim \"$PROJECT/testdata/install/lib/libdemo.so\" --arch gfx1100 -o x.so").prints("Slimmed 1 binary");
    let bundle = device_section(&s, "x.so");
    assert!(find(&bundle, b"host-x86_64") < 100 && bundle[4096..].starts_with(b"\x7fELF"));
    if runs_testdata() {
        assert!(s.load("x.so").contains("wrapper 2 HIPF"));
    }
}

#[test]
fn a_compressed_bundle_keeps_its_form_and_gets_a_right_hash() {
    for (version, method) in [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)] {
        let s = Sandbox::new();
        let old = bundles::compressed(&bundle(0, "gfx942 gfx1100"), version, method);
        s.write("tree/bare.co", &old);
        Library::with_bundles(vec![old.clone()]).build(&s, "tree/x.so");
        s.sh("kpack slim tree --arch gfx1100");
        let new = s.read("tree-slim/bare.co");
        let header = [20, 24, 32][version as usize - 1];
        assert_eq!(device_section(&s, "tree-slim/x.so"), new);
        let mut plain = Vec::new();
        match method {
            0 => std::io::copy(&mut flate2::read::ZlibDecoder::new(&new[header..]), &mut plain).map(drop).unwrap(),
            _ => zstd::stream::copy_decode(&new[header..], &mut plain).unwrap(),
        }
        assert!(plain.ends_with(&code(0, "gfx1100")) && plain.len() < 10_000);
        assert_eq!((&new[..8], &new[header - 8..header]), (&old[..8], &Md5::digest(&plain)[..8]));
        s.sh("kpack verify tree-slim --arch gfx1100");
    }
}

#[test]
fn files_with_nothing_to_drop_and_bare_code_objects_are_not_rewritten() {
    let s = Sandbox::with_tree();
    s.sh(
        "cp \"$PROJECT/testdata/fuzz/bundle/code-object\" \"$PROJECT/testdata/install/lib/libdemo.so\" tree; touch -d 2020-02-02 tree/lib/*; ls -i tree/lib >inode",
    );
    s.sh("kpack slim tree --arch gfx1100 --in-place; ls -i tree/lib | cmp - inode").prints("Slimmed 1 binary");
    s.sh("kpack slim tree --arch gfx1100 -o same").prints("Slimmed 0 binaries");
    assert_eq!(s.snapshot("same"), s.snapshot("tree"));
}

#[test]
fn a_file_goes_to_a_file_or_into_a_directory() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "x.so");
    s.sh("mkdir dist; : >dist/other; kpack slim x.so --arch gfx942 -o y.so; kpack slim x.so --arch gfx942 -o dist --force");
    s.sh("kpack slim x.so --arch gfx942; cmp y.so dist/x.so; cmp y.so x.so-slim/x.so; test -e dist/other");
    s.fails("kpack slim x.so --arch gfx942 -o y.so").says("already exists");
    s.fails("kpack slim x.so --arch gfx942 -o x.so --force").says("the input itself");
    s.run("kpack slim x.so").exits(2).says("--arch");
}

fn with_databases() -> Sandbox {
    let s = Sandbox::new();
    Library::of(&["gfx1030 gfx1031 gfx942"]).build(&s, "tree/lib/x.so");
    Library::of(&["gfx942"]).build(&s, "tree/lib/libMIOpenCKConv_gfx942.so");
    s.sh("cd tree/lib; mkdir -p rocblas/library/{gfx942,gfx1032} aotriton.images/amd-gfx{10,11xx}; cd rocblas/library
          for f in T_gfx{1030,1031,942-xnack-}.dat fallback.dat gfx{942,1032}/m.txt ../../aotriton.images/amd-gfx{10,11xx}/k; do echo data >$f; done
          ln -s T_gfx942-xnack-.dat alias; ln -s T_gfx1030.dat Lazy_gfx1031.dat; ln -s gfx1032 gfx1031");
    s
}

#[test]
fn other_gpus_databases_go_and_what_our_gpu_borrows_stays() {
    let s = with_databases();
    s.sh("kpack slim tree --arch gfx1031 --dry-run").prints("Would slim").prints("lib/rocblas/library/gfx942/m.txt");
    s.sh("kpack slim tree --arch gfx1031 -o slim; kpack pack tree --arch gfx1031 -o packed; cp -a tree copy")
        .prints("Removed:   5 files");
    s.sh("kpack slim copy --arch gfx1031 --in-place");
    assert_eq!(s.contents("copy"), s.contents("slim"));
    for output in ["slim", "packed"] {
        let expected = ["Lazy_gfx1031.dat", "T_gfx1030.dat", "T_gfx1031.dat", "fallback.dat", "gfx1031", "gfx1032"];
        assert_eq!(s.list(&format!("{output}/lib/rocblas/library")), expected);
        assert_eq!(s.list(&format!("{output}/lib/aotriton.images")), ["amd-gfx10"]);
        assert_eq!(s.list(&format!("{output}/lib")), ["aotriton.images", "rocblas", "x.so"]);
    }
    s.sh("kpack slim tree --arch gfx1031 --keep-databases -o kept");
    let mut before = s.contents("tree");
    let mut after = s.contents("kept");
    after.remove(".kpack-slim.json");
    assert_ne!(before.remove("lib/x.so"), after.remove("lib/x.so"));
    assert_eq!(before, after);
}

#[test]
fn a_packed_tree_loses_other_gpus_archives_and_entries() {
    for flags in ["", "--family all", "--family all --compression none"] {
        let s = Sandbox::new();
        Library::of(&["gfx1100 gfx942", "gfx11-generic gfx942"]).build(&s, "tree/x.so");
        s.sh(&format!("kpack pack tree -o packed {flags}; kpack slim packed --arch gfx1100 --in-place -v"))
            .prints("for gfx942");
        s.assert_launches("packed/x.so", "gfx1100 gfx11-generic", &[(0, "gfx1100"), (1, "gfx11-generic")]);
        assert_eq!(s.launch("packed/x.so", "gfx942"), [None, None]);
        s.sh("kpack verify packed --arch gfx1100");
    }
}

#[test]
fn a_binary_whose_device_bytes_are_used_elsewhere_is_left_alone() {
    let s = Sandbox::new();
    Library { source: "const char *peek = bundle0 + 9000;", ..Library::of(&["gfx942 gfx1100"]) }.build(&s, "tree/x.so");
    s.sh("kpack slim tree --arch gfx1100").says("x.so: left unchanged: something other than a wrapper");
    assert_eq!(s.contents("tree-slim"), s.contents("tree"));
    s.fails("kpack slim tree --arch gfx1100 --strict -o strict").says("x.so: cannot be rewritten: something other");
}

#[test]
fn amds_code_object_manager_reads_slimmed_bundles() {
    // Paths of `libamd_comgr`, with colons between them.
    let Ok(libraries) = std::env::var("KPACK_COMGR") else {
        skip("KPACK_COMGR does not name AMD's libamd_comgr");
        return;
    };
    let s = Sandbox::with_tree();
    s.write("plain", device_section(&s, "tree/bin/test_kernel_multi.exe"));
    s.write("zstd", bundles::compressed(&s.read("plain"), 2, 1));
    s.sh("kpack extract plain -o code; for form in plain zstd; do kpack slim $form --arch gfx1101 -o $form.slim; done");
    for library in libraries.split(':') {
        s.sh(&format!(
            "python3 \"$PROJECT/tests/comgr.py\" {library} gfx1101 code/plain.0.gfx1101.hsaco plain.slim zstd.slim"
        ))
        .prints("plain.slim");
    }
}
