//! Device code that a library keeps as data of its own is counted, and never changed.

use crate::support::cuda::{Codec, assert_shows, container, source};
use crate::support::*;

/// `tree/x.so` has one ordinary container. In its data are two more, a HIP bundle, and a magic that leads nowhere.
fn with_library() -> Sandbox {
    let s = Sandbox::new();
    let [first, second] = [1, 2].map(|unit| container(unit, "sm_80 sm_90 8_90", Codec::Plain));
    // The second magic straddles two windows of the search.
    let padding = vec![7; (128 << 10) - 4 - first.len()];
    s.write("data", [&first[..], &padding, &second, &second[..8], &[0xff; 9], &bundle(3, "gfx942")].concat());
    let ordinary = source(&s, &[(".nv_fatbin", container(0, "sm_80 sm_90", Codec::Plain))], false);
    s.write("x.c", ordinary + r#"__asm__(".section .cask_resource,\"a\"\n.incbin \"data\"\n.text");"#);
    s.sh("mkdir tree; cc -fPIC -shared x.c -o tree/x.so");
    s
}

#[test]
fn inspect_hints_at_it_and_counts_it_by_target_when_asked() {
    let s = with_library();
    s.sh("kpack inspect tree").prints("x.so keeps device code among other data").prints("--deep");
    let deep = s.sh("kpack inspect tree --deep --json").json();
    for (target, objects) in [("sm_80", 3), ("sm_90", 3), ("lto_90", 2), ("gfx942", 1)] {
        assert_eq!(deep["totals"]["targets"][target]["code_objects"], objects, "{target}");
    }
    let objects = deep["files"][0]["code_objects"].as_array().unwrap();
    assert_eq!(objects.iter().filter(|object| object["embedded"] == true).count(), 7);
    s.sh("kpack extract tree --deep -o code");
    assert!(s.read("code/x.so.2.sm_90.cubin") == cuda::payload(2, "sm_90"));
    assert!(!s.sh("kpack inspect tree --deep").out.contains("--deep"));
    assert!(!s.sh("kpack inspect \"$PROJECT/testdata/tree\"").out.contains("--deep"));
}

#[test]
fn slim_says_that_it_could_not_remove_it_in_a_tree_and_in_a_tarball() {
    let s = with_library();
    s.sh("tail -n 1 x.c >only.c; cc -fPIC -shared only.c -o tree/only.so; tar -cf tree.tar -C tree .");
    for input in ["tree", "tree.tar"] {
        let summary = s.sh(&format!("kpack slim {input} --arch sm_80 --compress --strict --json")).json();
        let row = summary["shares"].as_array().unwrap().iter().find(|row| row["cause"] == "embedded").unwrap();
        assert_eq!((&row["outcome"], &row["bytes"]), (&"not-removed".into(), &(2 * 4 * 9080).into()), "{input}");
    }
    assert_shows(&s.load("tree-slim/x.so"), &[container(0, "sm_80", Codec::Plain)]);
    s.sh(
        "objcopy -O binary -j .cask_resource tree-slim/x.so after; cmp data after; cmp tree/only.so tree-slim/only.so",
    );
}
