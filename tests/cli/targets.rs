//! Every wrapper gets its own code on every GPU that could run it before, even from AMD's July loader.

use crate::support::*;

#[test]
fn wrappers_that_share_or_reorder_uneven_bundles_get_their_own_code() {
    let s = Sandbox::new();
    let library = Library {
        wrappers: vec![2, 0, 0, 1],
        padding: ".zero 40",
        ..Library::of(&["gfx942 gfx1100", "gfx942", "gfx1100 gfx942"])
    };
    library.build(&s, "tree/x.so");
    s.sh("kpack pack tree --group g");
    s.assert_launches("tree-packed/x.so", "gfx942", &[2, 0, 0, 1].map(|unit| (unit, "gfx942")));
    let expected = [Some(code(2, "gfx1100")), Some(code(0, "gfx1100")), Some(code(0, "gfx1100")), None];
    assert!(s.launch("tree-packed/x.so", "gfx1100") == expected);
    assert_eq!(Archive::read(&s.path("tree-packed/.kpack/g_gfx942.kpack")).records.len(), 3);
}

#[test]
fn all_six_compressed_forms_are_packed() {
    let s = Sandbox::new();
    let forms = [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)].into_iter().enumerate();
    let all =
        forms.map(|(unit, (version, method))| bundles::compressed(&bundle(unit, "gfx942 gfx1100"), version, method));
    Library::with_bundles(all.collect()).build(&s, "tree/x.so");
    for arch in ["gfx942", "gfx1100"] {
        s.sh(&format!("kpack pack tree --force --arch {arch}"));
        s.assert_launches("tree-packed/x.so", arch, &[0, 1, 2, 3, 4, 5].map(|unit| (unit, arch)));
    }
}

#[test]
fn specific_code_in_one_binary_does_not_hide_general_code_in_another() {
    let s = Sandbox::new();
    Library::of(&["gfx90a gfx11-generic", "gfx90a-xnack- gfx1100"]).build(&s, "tree/a.so");
    Library::of(&["gfx90a gfx11-generic"]).build(&s, "tree/b.so");
    for flags in ["", "--family all"] {
        s.sh(&format!("kpack pack tree --force {flags}")).prints("(6 code objects)").prints("for old loaders");
        s.assert_launches("tree-packed/b.so", "gfx90a:sramecc+:xnack-", &[(0, "gfx90a")]);
        s.assert_launches("tree-packed/a.so", "gfx90a:sramecc+:xnack-", &[(0, "gfx90a"), (1, "gfx90a-xnack-")]);
        s.assert_launches("tree-packed/a.so", "gfx1100 gfx11-generic", &[(0, "gfx11-generic"), (1, "gfx1100")]);
        assert_eq!(s.launch("tree-packed/a.so", "gfx90a:sramecc+:xnack+")[1], None);

        let report = s.sh("kpack inspect tree-packed --json").json();
        let counted: u64 = report["totals"]["targets"]
            .as_object()
            .unwrap()
            .values()
            .map(|t| t["code_objects"].as_u64().unwrap())
            .sum();
        assert_eq!(counted, 6);
        s.sh("kpack extract tree-packed -o code --force").prints("Wrote 6 code objects");
        s.sh("kpack verify tree-packed --arch gfx1100,gfx90a:xnack-");
    }
}

#[test]
fn one_gpu_keeps_its_variants_and_generic_code_and_no_other_archive() {
    let s = Sandbox::new();
    Library::of(&["gfx942:xnack+ gfx942:xnack- gfx9-4-generic gfx1100 gfx1310"]).build(&s, "tree/x.so");
    s.sh("kpack pack tree --group g --arch GFX94X-dcgpu").prints("for gfx1100, gfx1310");
    assert_eq!(s.list("tree-packed/.kpack"), ["g_gfx9-4-generic.kpack", "g_gfx942.kpack"]);
    s.assert_launches("tree-packed/x.so", "gfx942:sramecc+:xnack+ gfx9-4-generic", &[(0, "gfx942:xnack+")]);
}

#[test]
fn a_filter_that_matches_nothing_fails_and_one_that_misses_a_binary_warns() {
    let s = Sandbox::with_tree();
    s.fails("kpack pack tree --arch gfx942").says("no code for gfx942").says("gfx1100, gfx1101");
    assert_eq!(s.list("."), ["tree"]);
    s.sh("kpack pack tree --arch gfx1101").says("lib/libtest_kernel_single.so: has no code for gfx1101");
    s.run("kpack pack tree --arch gfx110").exits(2).says("'gfx110' is not a GPU target");
}

#[test]
fn a_binary_stays_fat_if_a_requested_gpu_depends_on_spirv() {
    let s = Sandbox::new();
    Library::of(&["gfx1100 amdgcnspirv"]).build(&s, "tree/x.so");
    s.sh("kpack pack tree --group g -o all").says("HIP does not ask for it");
    assert!(s.path("all/.kpack/g_amdgcnspirv.kpack").exists());
    s.sh("kpack pack tree --arch gfx1100 -o native");
    s.assert_launches("native/x.so", "gfx1100", &[(0, "gfx1100")]);
    s.sh("kpack pack tree --arch gfx1200 -o other").says("gfx1200 depends on its SPIR-V");
    assert_eq!(s.contents("other"), s.contents("tree"));
}

#[test]
fn an_entry_that_is_not_understood_keeps_the_binary_fat() {
    let s = Sandbox::new();
    let mixed =
        bundles::plain(&[("hip-amdgcn-amd-amdhsa--gfx942", b"a"), ("hip-\x1b[2Jnvptx64-nvidia-cuda--sm_90", b"b")]);
    Library::with_bundles(vec![mixed]).build(&s, "tree/x.so");
    let ran = s.sh("kpack pack tree; kpack inspect tree").says("sm_90").prints("1 that cannot be rewritten");
    assert!(!ran.err.contains('\x1b') && !ran.out.contains('\x1b'));
    assert_eq!(s.contents("tree-packed"), s.contents("tree"));
    s.fails("kpack pack tree --strict -o strict").says("tree/x.so: cannot be rewritten");
    assert!(!s.path("strict").exists());
}
