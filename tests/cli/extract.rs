//! `extract`

use crate::support::*;

#[test]
fn fat_and_packed_trees_and_archives_give_the_same_files() {
    let s = Sandbox::new();
    let units = vec![bundle(0, "gfx90a:xnack- gfx1100"), bundles::compressed(&bundle(1, "gfx1100"), 2, 1)];
    Library { wrappers: vec![1, 0], ..Library::with_bundles(units) }.build(&s, "tree/lib/x.so");
    s.sh("kpack pack tree; kpack extract tree -o fat; kpack extract tree-packed -o packed; kpack extract tree-packed/.kpack -o archives");
    assert_eq!(s.list("fat/lib"), ["x.so.0.gfx1100.hsaco", "x.so.1.gfx1100.hsaco", "x.so.1.gfx90a-xnack-.hsaco"]);
    assert_eq!(s.read("fat/lib/x.so.0.gfx1100.hsaco"), code(1, "gfx1100"));
    assert_eq!(s.contents("packed"), s.contents("fat"));
    assert_eq!(s.contents("archives"), s.contents("fat"));
    s.sh("kpack extract tree-packed/lib/x.so -o one");
    assert_eq!(s.contents("one"), s.contents("fat/lib"));
}

#[test]
fn a_key_is_tried_as_given_and_then_with_number_zero() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100", "gfx942"]).build(&s, "tree/x.so");
    s.sh("kpack extract tree --key ./x.so --arch gfx942 -o zero; kpack extract tree --key 'x.so#1' -o one");
    assert_eq!(
        (s.list("zero"), s.list("one")),
        (vec!["x.so.0.gfx942.hsaco".into()], vec!["x.so.1.gfx942.hsaco".into()])
    );
    s.fails("kpack extract tree --key y.so -o none").says("x.so#0, x.so#1");
    s.fails("kpack extract tree --arch gfx1030 -o none").says("gfx1100, gfx942");
    assert!(!s.path("none").exists());
}

#[test]
fn names_in_an_archive_choose_no_path_outside_the_output() {
    let s = Sandbox::new();
    let entries =
        [("../../up#0", "gfx942", &b"a"[..]), ("/abs", "../x", b"b"), ("a?", "gfx942", b"c"), ("a*", "gfx942", b"d")];
    Archive::write(&s.path("old.kpack"), &["gfx942"], &entries);
    s.sh("kpack extract old.kpack -o deep/out").prints("Wrote 4");
    assert_eq!((s.list("."), s.list("deep")), (vec!["deep".into(), "old.kpack".into()], vec!["out".into()]));
    assert_eq!(s.snapshot("deep/out").values().filter(|(.., content)| content.len() == 1).count(), 4);
}

#[test]
fn files_equal_those_of_llvms_tools() {
    if !has("clang-offload-bundler-22 llvm-objdump-22") {
        return;
    }
    let s = Sandbox::with_tree();
    s.sh("cp \"$PROJECT/testdata/fuzz/bundle/zstd\" tree/bin/test_kernel_multi.exe .
          kpack extract zstd -o a; kpack extract test_kernel_multi.exe -o b
          clang-offload-bundler-22 --unbundle --type=o --input=zstd --output=theirs --targets=hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-
          cmp theirs a/zstd.0.gfx90a-xnack-.hsaco
          llvm-objdump-22 --offloading test_kernel_multi.exe
          for gpu in gfx1100 gfx1101; do cmp test_kernel_multi.exe*--$gpu b/*.$gpu.hsaco; done");
}
