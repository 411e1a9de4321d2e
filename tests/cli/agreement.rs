//! `inspect`, a dry run and the real run read one decision, so they agree.

use serde_json::Value;

use crate::support::cuda::{Codec, container, library};
use crate::support::*;

/// CUDA code that the library reads by itself, as cuFFT does, so that `slim` must leave it alone.
const PEEK: &str = "extern __attribute__((visibility(\"hidden\"))) char container0[]; char *peek = container0;";

fn cuda_library(s: &Sandbox, path: &str, targets: &str, more: &str) {
    library(s, path, &[(".nv_fatbin", container(0, targets, Codec::Plain))], more);
}

/// A library whose gfx942 code is smaller than a page.
fn barely_fat(s: &Sandbox, path: &str, other: &str) {
    let other = format!("hipv4-amdgcn-amd-amdhsa--{other}");
    let entries = [("hipv4-amdgcn-amd-amdhsa--gfx942", &[1; 40][..]), (&other, &[2; 40])];
    Library::with_bundles(vec![bundles::plain(&entries)]).build(s, path);
}

/// A tree with one file of each fate.
fn mixed() -> Sandbox {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1030 gfx1100", "gfx942 gfx1100"]).build(&s, "t/hip.so");
    Library::with_bundles(vec![bundles::compressed(&bundle(0, "gfx942 gfx1100"), 3, 1)]).build(&s, "t/compressed.so");
    Library { source: "const char *peek = bundle0 + 9000;", ..Library::of(&["gfx942 gfx1100"]) }.build(&s, "t/peek.so");
    barely_fat(&s, "t/small.so", "gfx1100");
    cuda_library(&s, "t/cuda.so", "sm_75 sm_80 sm_86 sm_90 compute_90", "");
    cuda_library(&s, "t/pinned.so", "sm_90 sm_100", PEEK);
    Library::of(&["gfx942 gfx1100"]).build(&s, "t/packed/x.so");
    s.sh("kpack pack t/packed --family all --in-place");
    s.write("t/bare.co", bundle(0, "gfx942 gfx1100"));
    s.write("t/rocblas/library/T_gfx942.dat", [7; 5000]);
    s.write("t/x-1.dist-info/RECORD", "hip.so,,\nrocblas/library/T_gfx942.dat,,\n");
    s
}

fn removed(summary: &Value) -> u64 {
    summary["bytes_before"].as_u64().unwrap() - summary["bytes_after"].as_u64().unwrap()
}

#[test]
fn inspect_promises_what_slim_removes_and_a_dry_run_gives_the_same_summary() {
    let s = mixed();
    let size = |tree: &str| {
        let files = s.snapshot(tree).into_values();
        files.map(|(_, _, content)| content.len() as u64).sum::<u64>()
    };
    for gpus in ["gfx1100", "sm_89", "gfx1100,sm_89", "gfx942,gfx1100"] {
        let report = s.sh(&format!("kpack inspect t --arch {gpus} --json")).json();
        let mut dry = s.sh(&format!("kpack slim t --arch {gpus} -o out --dry-run --json")).json();
        let real = s.sh(&format!("kpack slim t --arch {gpus} -o out --force --json")).json();
        assert!(removed(&real) > 0);
        assert_eq!(removed(&real), size("t") - size("out"), "{gpus}");
        assert_eq!(report["saving"], removed(&real), "{gpus}");
        assert_eq!(report["saving_is_estimate"], Value::Null);
        dry["dry_run"] = false.into();
        assert_eq!(dry, real, "{gpus}");
    }
}

#[test]
fn inspect_promises_nothing_for_a_library_that_slim_leaves_alone() {
    let s = Sandbox::new();
    cuda_library(&s, "x.so", "sm_80 sm_90", PEEK);
    s.sh("kpack inspect x.so --arch sm_80").prints("would save 0 B").says("cannot be rewritten: something other than");
    assert!(!s.sh("kpack inspect x.so").out.contains("would save"));
}

#[test]
fn many_compressed_bundles_give_an_estimate_that_says_so() {
    let s = Sandbox::new();
    // As in real bundles, each GPU's code repeats the others', so one GPU's share of the bytes says little.
    let compressed = |unit| {
        let shared = code(unit, "all").repeat(1 + unit % 3);
        let ids = ["gfx90a", "gfx942", "gfx1030", "gfx1100"].map(|gpu| format!("hipv4-amdgcn-amd-amdhsa--{gpu}"));
        let codes = ids.each_ref().map(|id| [&shared[..], &code(unit, id)[..2000]].concat());
        let entries: Vec<_> = ids.iter().zip(&codes).map(|(id, code)| (id.as_str(), &code[..])).collect();
        bundles::compressed(&bundles::plain(&entries), 3, 1)
    };
    s.write("many.co", (0..60).flat_map(compressed).collect::<Vec<_>>());
    s.sh("kpack inspect many.co --arch gfx942").prints("would save about").prints("an estimate");
    let report = s.sh("kpack inspect many.co --arch gfx942 --json").json();
    let real = removed(&s.sh("kpack slim many.co --arch gfx942 --json").json());
    assert_eq!(report["saving_is_estimate"], true);
    assert!(report["saving"].as_u64().unwrap().abs_diff(real) < s.size("many.co") / 100, "{report} {real}");
}

#[test]
fn a_library_that_is_left_alone_or_would_not_shrink_does_not_stop_a_run_in_place() {
    let s = mixed();
    barely_fat(&s, "t/other.so", "gfx1030");
    let before = s.contents("t");
    s.sh("kpack slim t --arch sm_89,gfx1100 --in-place --dry-run");
    s.sh("kpack slim t --arch sm_89,gfx1100 --in-place").says("pinned.so: has no code for sm_89");
    let after = s.contents("t");
    assert_ne!(after["cuda.so"], before["cuda.so"]);
    for name in ["pinned.so", "small.so", "other.so"] {
        assert_eq!(after[name], before[name], "{name}");
    }
}

#[test]
fn a_file_that_would_not_shrink_stays_even_under_strict() {
    let s = Sandbox::with_tree();
    s.sh("kpack slim tree --arch gfx1100 --strict").prints("Slimmed 0 binaries");
    assert_eq!(s.snapshot("tree-slim"), s.snapshot("tree"));
}

#[test]
fn a_dry_run_fails_as_the_real_run_would_but_does_not_mind_an_existing_output() {
    let s = mixed();
    s.write("out/file", "mine");
    for command in ["slim t --arch gfx1100", "pack t", "unpack t", "extract t", "slim t/hip.so --arch gfx1100"] {
        let output = if command.contains("hip.so") { "out/file" } else { "out" };
        s.fails(&format!("kpack {command} -o {output}")).says("already exists");
        s.sh(&format!("kpack {command} -o {output} --dry-run")).prints("Would");
    }
    assert_eq!(s.read("out/file"), b"mine");
    s.write("a_lib_gfx942/artifact_manifest.txt", "stage\n");
    s.sh("mkdir a_lib_gfx942/stage; cp t/hip.so a_lib_gfx942/stage; mkdir -p merged/hip.so");
    for command in ["split --artifact-dir a_lib_gfx942 --artifact-prefix a_lib -o .", "pack t --merge -o merged"] {
        for flag in ["", "--dry-run"] {
            s.fails(&format!("kpack {command} {flag}")).says("the output would replace this");
        }
    }
    for (flags, words) in [("--strict", "cannot be rewritten"), ("-o t/inside", "inside the input")] {
        let real = s.fails(&format!("kpack slim t --arch gfx1100 {flags}")).says(words);
        assert_eq!(s.fails(&format!("kpack slim t --arch gfx1100 {flags} --dry-run")).err, real.err);
    }
}

#[test]
fn a_slimmed_archive_keeps_its_list_and_the_origins_of_its_entries() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "t/x.so");
    s.sh("kpack pack t --in-place --group g --family all --list-arches gfx1101,gfx942,gfx1100
          kpack slim t --in-place --arch gfx1100,gfx1101");
    let index = |path: &str| -> Value {
        let archive = s.read(path);
        let offset = u64::from_le_bytes(archive[8..16].try_into().unwrap());
        rmp_serde::from_slice(&archive[offset as usize..]).unwrap()
    };
    assert_eq!(index("t/.kpack/g-all.kpack")["gfx_arches"], serde_json::json!(["gfx1101", "gfx1100"]));

    Library::of(&["gfx90a:xnack+ gfx90a:xnack-"]).build(&s, "in/stage/x.so");
    s.write("in/artifact_manifest.txt", "stage\n");
    s.sh("kpack split --artifact-dir in --artifact-prefix a_lib -o split --old-loaders");
    let path = "split/a_lib_gfx90a/stage/.kpack/a_lib_gfx90a.kpack";
    let before = index(path)["toc"]["stage/x.so#0"]["gfx90a:xnack-"]["metadata"].clone();
    assert_eq!(before["source_prefix"], "stage");
    s.sh("kpack slim split --in-place --arch gfx90a:xnack-");
    let entries = &index(path)["toc"]["stage/x.so#0"];
    assert_eq!(entries["gfx90a:xnack+"], Value::Null);
    assert_eq!(entries["gfx90a:xnack-"]["metadata"], before);
}
