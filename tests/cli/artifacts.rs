//! `split`, `recombine`, and `verify` on artifacts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::peer::{PYTHON, has_peer};
use crate::support::*;

const PREFIX: &str = "math/blas/stage";
pub const SPLIT: &str = "--artifact-prefix blas_lib --split-databases rocblas aotriton";

/// An artifact for these targets, with a second prefix and one that is absent.
pub fn artifact(s: &Sandbox, directory: &str, targets: &'static str) {
    Library::of(&[targets, targets]).build(s, &format!("{directory}/{PREFIX}/lib/libx.so.1"));
    Library::of(&[targets]).build(s, &format!("{directory}/extra/y.so"));
    s.write(&format!("{directory}/artifact_manifest.txt"), format!("{PREFIX}\nabsent\nextra\n"));
    let library = format!("{directory}/{PREFIX}/lib/rocblas/library");
    s.write(&format!("{library}/fallback.dat"), "any");
    for base in targets.split(' ').map(|target| target.split(':').next().unwrap()) {
        s.write(&format!("{library}/T_{base}-xnack-.dat"), base);
        s.write(&format!("{library}/{base}/TensileManifest.txt"), "");
    }
    s.sh(&format!("ln -s libx.so.1 {directory}/{PREFIX}/lib/libx.so"));
}

fn files(s: &Sandbox, directory: &str) -> Vec<String> {
    s.snapshot(directory)
        .into_iter()
        .filter(|(_, (mode, ..))| mode & 0o170000 != 0o040000)
        .map(|(name, _)| name)
        .collect()
}

/// Installs a directory of artifacts as `tree`.
fn flatten(s: &Sandbox, directory: &str) {
    s.sh(&format!("rm -rf tree; mkdir tree; for a in {directory}/*; do for p in $(cat $a/artifact_manifest.txt); do [ ! -d $a/$p ] || cp -a $a/$p/. tree; done; done"));
}

#[test]
fn an_artifact_is_split_by_amds_names() {
    let s = Sandbox::new();
    artifact(&s, "in", "gfx1100 gfx942:xnack+");
    s.sh(&format!("echo x >in/stray; ln -s T_gfx1100-xnack-.dat in/{PREFIX}/lib/rocblas/library/alias"));
    s.sh(&format!("kpack split --artifact-dir in --output-dir=out {SPLIT} --clang-offload-bundler /none --verbose"))
        .says("stray: left out");
    assert_eq!(s.list("out"), ["blas_lib_generic", "blas_lib_gfx1100", "blas_lib_gfx942", "blas_lib_gfx942:xnack+"]);
    let library = format!("{PREFIX}/lib/rocblas/library");
    let expected =
        ["T_gfx1100-xnack-.dat", "alias", "gfx1100/TensileManifest.txt"].map(|name| format!("{library}/{name}"));
    assert_eq!(
        files(&s, "out/blas_lib_gfx1100"),
        [&["artifact_manifest.txt".into(), "extra/.kpack/blas_lib_gfx1100.kpack".into()], &expected[..]].concat()
    );
    let manifest =
        |name: &str| String::from_utf8(s.read(&format!("out/blas_lib_{name}/artifact_manifest.txt"))).unwrap();
    assert_eq!(
        ["generic", "gfx1100", "gfx942"].map(manifest),
        [format!("{PREFIX}\nextra\n"), format!("extra\n{PREFIX}\n"), format!("{PREFIX}\n")]
    );
    let archive = Archive::read(&s.path("out/blas_lib_gfx942:xnack+/extra/.kpack/blas_lib_gfx942:xnack+.kpack"));
    let origin = json!({"target": "hipv4-amdgcn-amd-amdhsa--gfx942:xnack+", "source_prefix": PREFIX});
    assert_eq!(archive.index["toc"][format!("{PREFIX}/lib/libx.so.1#1")]["gfx942:xnack+"]["metadata"], origin);

    s.sh("kpack verify out --arch gfx1100,gfx942").prints("\nOK\n");
    flatten(&s, "out");
    s.assert_launches("tree/lib/libx.so.1", "gfx942:sramecc+:xnack+", &[(0, "gfx942:xnack+"), (1, "gfx942:xnack+")]);
}

#[test]
fn a_filter_keeps_generic_code_and_family_databases_and_reports_the_rest() {
    let s = Sandbox::new();
    artifact(&s, "in", "gfx11-generic gfx942");
    Library::of(&["gfx942"]).build(&s, "in/extra/only.so");
    s.write("in/extra/aotriton.images/amd-gfx11xx/k", "k");
    s.sh(&format!("kpack split --artifact-dir in --output-dir out {SPLIT} --gpu-targets gfx1100"))
        .says("only.so: has no code")
        .prints("Removed:   2 files");
    assert_eq!(s.list("out"), ["blas_lib_generic", "blas_lib_gfx11", "blas_lib_gfx11-generic"]);
    s.fails(&format!("kpack split --artifact-dir in --output-dir none {SPLIT} --gpu-targets gfx1030"))
        .says("no code for gfx1030");
    assert!(s.list("none").is_empty());
}

#[test]
fn shadowing_is_pointed_out_and_a_flag_closes_it() {
    let s = Sandbox::new();
    s.write("in/artifact_manifest.txt", "stage\n");
    Library::of(&["gfx90a", "gfx90a:xnack-"]).build(&s, "in/stage/x.so");
    s.sh("kpack split --artifact-dir in -o out --artifact-prefix x_lib").says("gfx90a:xnack-: shadows gfx90a");
    s.sh("kpack split --artifact-dir in -o out --artifact-prefix x_lib --old-loaders")
        .says("x_lib_gfx90a:xnack-: this run did not write it");
    s.sh("rm -r out/*xnack*");
    flatten(&s, "out");
    s.assert_launches("tree/x.so", "gfx90a:xnack-", &[(0, "gfx90a"), (1, "gfx90a:xnack-")]);
}

#[test]
fn a_rerun_replaces_its_own_artifacts_and_a_failure_publishes_nothing() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::new();
    artifact(&s, "in", "gfx1100");
    let command = format!("kpack split -j1 --artifact-dir in --output-dir out {SPLIT}");
    s.sh(&format!("mkdir -p out/other_lib_generic; {command}; cp -a out whole; touch out/blas_lib_gfx1100/stale"));
    let before = s.contents("out");
    for step in 1.. {
        if s.with_fault("full", step, &command).status.success() {
            break;
        }
        assert_eq!(s.contents("out"), before, "step {step}");
    }
    assert_eq!(s.contents("out"), s.contents("whole"));
    s.fails("kpack split --artifact-dir out/blas_lib_generic -o again --artifact-prefix x")
        .says("extra/y.so: it is already split");
    s.fails(&format!("kpack split --artifact-dir in -o in/out {SPLIT}")).says("inside the input");
    s.fails(&format!("mv in blas_lib_gfx1100; kpack split --artifact-dir blas_lib_gfx1100 -o . {SPLIT}"))
        .says("would replace this");
}

#[test]
fn manifests_read_the_same_however_they_were_saved_and_stay_inside() {
    let s = Sandbox::new();
    artifact(&s, "in", "gfx1100");
    s.sh(&format!("kpack split --artifact-dir in -o clean {SPLIT}"));
    s.write("in/artifact_manifest.txt", format!("\u{feff}{PREFIX} \r\n\r\nabsent\r\nextra"));
    s.sh(&format!("kpack split --artifact-dir in -o messy {SPLIT}"));
    assert_eq!(s.contents("messy"), s.contents("clean"));
    for prefix in ["../up", "/abs", "a/../../b"] {
        s.write("in/artifact_manifest.txt", prefix);
        s.fails(&format!("kpack split --artifact-dir in -o bad {SPLIT}")).says("is outside the artifact");
    }
    s.write("in/artifact_manifest.txt", "");
    s.sh(&format!("kpack split --artifact-dir in -o empty {SPLIT}"));
    assert_eq!(files(&s, "empty"), ["blas_lib_generic/artifact_manifest.txt"]);
}

#[test]
fn a_batch_goes_on_after_a_failure() {
    let s = Sandbox::new();
    artifact(&s, "in/rand_lib_gfx110X", "gfx1100");
    s.sh("mkdir in/{bad_lib_gfx1,plain,x_lib_generic,bare_lib_gfx1}; echo .. | tee in/{bad_lib_gfx1,plain,x_lib_generic}/artifact_manifest.txt");
    s.fails("kpack split --batch-artifact-parent-dir in -o out")
        .prints("1 split, skipped 3")
        .prints("failed 1 (bad_lib_gfx1)");
    assert_eq!(s.list("out"), ["rand_lib_generic", "rand_lib_gfx1100"]);
    s.fails("kpack split --batch-artifact-parent-dir in -o out --artifact-prefix x")
        .says("--artifact-prefix does not go with --batch-artifact-parent-dir");
    s.fails("kpack split --artifact-dir in/plain -o out").says("--artifact-dir needs --artifact-prefix");
    s.run("kpack split --artifact-dir in/plain -o out --artifact-prefix x --split-databases nope")
        .exits(2)
        .says("invalid value 'nope'");
}

#[test]
fn a_batch_goes_on_after_an_output_that_cannot_be_written() {
    let s = Sandbox::new();
    for name in ["a", "b", "c"] {
        artifact(&s, &format!("in/{name}_lib_gfx110X"), "gfx1100");
    }
    s.write("in/a_lib_gfx110X/extra/big", vec![1; 3 << 20]);
    // With the signal ignored, a write past the limit of 2 MiB fails as one to a full disk does.
    let ran = s
        .fails("trap '' XFSZ; ulimit -f 2048; kpack split --batch-artifact-parent-dir in -o out")
        .says("out/a_lib_generic/extra/big: cannot write: File too large")
        .prints("2 split, skipped 0, failed 1 (a_lib_gfx110X)");
    assert!(!ran.err.contains("interrupted"), "{}", ran.err);
    assert_eq!(s.list("out"), ["b_lib_generic", "b_lib_gfx1100", "c_lib_generic", "c_lib_gfx1100"]);
}

pub const RECOMBINE: &str = "--input-shards-dir shards --config config.json --output-dir out";

fn config(s: &Sandbox, validation: Value) {
    let groups = json!({"gfx110X": {"architectures": ["gfx1100", "gfx1101"]}, "mi": {"architectures": ["gfx942", "gfx90a"]}, "gfx120X": {"architectures": ["gfx1200"]}});
    s.write(
        "config.json",
        json!({"primary_shard": "a", "architecture_groups": groups, "validation": validation}).to_string(),
    );
}

pub fn three_shards() -> Sandbox {
    let s = Sandbox::new();
    for (shard, targets) in [("a", "gfx1100 gfx1101"), ("b", "gfx942:xnack+ gfx942:xnack-"), ("c", "gfx90a gfx1030")] {
        artifact(&s, &format!("built/{shard}"), targets);
        s.sh(&format!("kpack split --artifact-dir built/{shard} -o shards/{shard} {SPLIT}"));
    }
    config(&s, json!({}));
    s
}

#[test]
fn three_shards_are_recombined_verify_and_run_and_no_file_is_lost_silently() {
    let s = three_shards();
    s.write(&format!("shards/b/blas_lib_gfx942/{PREFIX}/unclaimed"), "");
    let ran =
        s.sh(&format!("kpack recombine {RECOMBINE}")).says("blas_lib_gfx1030: left out").says("unclaimed: left behind");
    assert_eq!(
        (s.list("out"), ran.err.lines().count()),
        (["blas_lib_generic", "blas_lib_gfx110X", "blas_lib_mi"].map(String::from).into(), 2)
    );
    s.sh("kpack verify out --arch gfx1100,gfx1101,gfx942,gfx90a");
    flatten(&s, "out");
    s.sh("kpack verify tree");
    for target in ["gfx1101", "gfx942:xnack-", "gfx90a"] {
        s.assert_launches("tree/lib/libx.so.1", target, &[(0, target), (1, target)]);
    }
    let mut homes = BTreeMap::<_, u32>::new();
    for name in files(&s, "out") {
        let (_, within_artifact) = name.split_once('/').unwrap();
        *homes.entry(within_artifact.to_owned()).or_default() += 1;
    }
    for name in ["a", "b", "c"]
        .iter()
        .flat_map(|shard| files(&s, &format!("built/{shard}")))
        .filter(|name| name != "artifact_manifest.txt")
    {
        assert_eq!(homes.get(&name).copied(), (!name.contains("gfx1030")).then_some(1), "{name}");
    }
    s.fails(&format!("kpack recombine {RECOMBINE}")).says("the output already has").prints("Wrote 0 artifacts");
    s.fails(&format!("ln -s b shards/d; kpack recombine {RECOMBINE} --force"))
        .says("shards/d: a shard or an artifact must be a directory");
    s.sh("rm shards/d");
    s.sh(&format!("kpack recombine {RECOMBINE} --force --component blas_lib"));
    s.fails(&format!("kpack recombine {RECOMBINE} --component fft_lib")).says("the components are blas_lib");
}

#[test]
fn a_dry_run_of_recombine_ends_as_the_real_run_but_does_not_mind_an_existing_output() {
    let s = three_shards();
    let real = s.sh(&format!("kpack recombine {RECOMBINE} --json"));
    let before = s.snapshot("out");
    let dry = s.sh(&format!("kpack recombine {RECOMBINE} --json --dry-run"));
    assert_eq!(dry.json(), real.json());
    s.write("shards/c/blas_lib_gfx90a/extra/.kpack/blas_lib_gfx90a.kpack", "");
    s.fails(&format!("kpack recombine {RECOMBINE} --dry-run")).says("blas_lib_gfx90a.kpack is empty");
    assert_eq!(s.snapshot("out"), before);
}

#[test]
fn the_validation_keys_are_enforced_and_a_failure_stops_only_its_own_artifact() {
    let s = three_shards();
    let run = || s.run(&format!("rm -rf out; kpack recombine {RECOMBINE}"));
    s.sh("cp -a shards/a/blas_lib_gfx1100 shards/b");
    run().exits(0);
    s.write(&format!("shards/b/blas_lib_gfx1100/{PREFIX}/lib/rocblas/library/T_gfx1100-xnack-.dat"), "other");
    run().exits(1).says("blas_lib_gfx110X: a/blas_lib_gfx1100 and b/blas_lib_gfx1100 differ at");
    assert_eq!(s.list("out"), ["blas_lib_generic", "blas_lib_mi"]);
    config(&s, json!({"error_on_duplicate_device_code": false}));
    run().exits(0).says("the first is used");
    s.sh("rm -r shards/b/blas_lib_gfx1100");
    config(&s, json!({"error_on_missing_architecture": true}));
    run().exits(1).says("blas_lib_gfx120X: no shard has an artifact for gfx1200");
    config(&s, json!({"verify_generic_artifacts_match": true}));
    run().exits(1).says("shards a and b differ at extra/y.so");

    config(&s, json!({}));
    for target in ["gfx1100", "gfx1101"] {
        s.write(&format!("shards/a/blas_lib_{target}/{PREFIX}/gfx1100_gfx1101.bin"), target);
    }
    run().exits(1).says("differ, and have one path");
    s.write("shards/c/blas_lib_gfx90a/extra/.kpack/blas_lib_gfx90a.kpack", "");
    run().exits(1).says("blas_lib_gfx90a.kpack is empty");
}

#[test]
fn a_shard_whose_archives_do_not_fit_the_primarys_binaries_is_refused() {
    let s = three_shards();
    Library::of(&["gfx90a"; 3]).build(&s, &format!("built/c/{PREFIX}/lib/libx.so.1"));
    s.sh(&format!("kpack split --artifact-dir built/c -o shards/c {SPLIT}"));
    s.fails(&format!("kpack recombine {RECOMBINE}")).says("blas_lib_mi:").says("it has 2 wrappers").says("with 3");
}

#[test]
fn a_config_reads_the_same_however_it_was_saved_and_a_bad_one_names_the_key() {
    let s = three_shards();
    let groups = r#""architecture_groups": {"g": {"architectures": ["GFX1100"]}}"#;
    s.write("config.json", format!("\u{feff}\r\n{{\"primary_shard\": \"a\",\r\n\r\n{groups}}}\r\n"));
    s.sh(&format!("kpack recombine {RECOMBINE}; test -d out/blas_lib_g"));
    for (text, words) in [
        (String::new(), "not JSON"),
        (format!("{{{groups}}}"), "primary_shard: expected the name of a shard, but it is missing"),
        (r#"{"primary_shard": "a", "architecture_groups": {}}"#.into(), "architecture_groups: expected an object"),
        (
            format!("{{\"primary_shard\": \"a\", {}}}", groups.replace("GFX", "sm")),
            "architecture_groups.g.architectures: expected a list",
        ),
        (
            format!("{{\"primary_shard\": \"a\", {}}}", groups.replace("\"g\"", "\"../g\"")),
            "cannot be part of a file name",
        ),
        (
            format!("{{\"primary_shard\": \"a\", {groups}, \"validation\": {{\"error_on_missing_architecture\": 1}}}}"),
            "true or false",
        ),
    ] {
        s.write("config.json", text);
        s.run(&format!("kpack recombine {RECOMBINE}")).exits(2).says("config.json").says(words);
    }
    s.write("config.json", format!("{{\"primary_shard\": \"z\", {groups}}}"));
    s.fails(&format!("kpack recombine {RECOMBINE}")).says("its shards are a, b, c");
}

#[test]
fn verify_finds_junk_fat_and_misplaced_files_in_artifacts() {
    for (change, words) in [
        ("echo junk >out/blas_lib_gfx90a/extra/.kpack/blas_lib_gfx90a.kpack", "damaged"),
        ("rm out/blas_lib_gfx90a/artifact_manifest.txt", "artifact_manifest.txt"),
        ("cp in/extra/y.so out/blas_lib_generic/extra/z.so", "extra/z.so still holds device code"),
        (": >out/blas_lib_gfx90a/extra/T_gfx90c.co", "is for gfx90c"),
        ("rm -r out/blas_lib_gfx9*", "no artifact here has an archive"),
    ] {
        let s = Sandbox::new();
        artifact(&s, "in", "gfx90a gfx908");
        s.sh(&format!("kpack split --artifact-dir in -o out {SPLIT}"));
        s.write("out/blas_lib_gfx908/extra/miopen/db/gfx90878.db.txt", "");
        s.sh("kpack verify out");
        s.fails(&format!("{change}; kpack verify out")).prints(words);
    }
}

/// Paths, manifests, markers, and each archive's labels, keys, metadata and code.
pub fn described(s: &Sandbox, directory: &str) -> BTreeMap<String, Value> {
    let describe = |name: String| {
        let path = format!("{directory}/{name}");
        let data = s.snapshot(directory)[&name].2.clone();
        let marker = memchr::memmem::find(&data, b"\xb2kpack_search_paths")
            .map(|at| rmp_serde::from_slice::<Value>(&data[at - 1..]).unwrap());
        let value = if name.ends_with(".kpack") {
            let Archive { mut index, records } = Archive::read(&s.path(&path));
            for entry in index["toc"]
                .as_object_mut()
                .unwrap()
                .values_mut()
                .flat_map(|by_arch| by_arch.as_object_mut().unwrap().values_mut())
            {
                entry["ordinal"] =
                    json!(blake3::hash(&records[entry["ordinal"].as_u64().unwrap() as usize]).to_string());
            }
            json!(
                ["format_version", "group_name", "gfx_arch_family", "gfx_arches", "compression_scheme", "toc"]
                    .map(|key| &index[key])
            )
        } else {
            marker.unwrap_or_else(|| json!(String::from_utf8_lossy(&data)))
        };
        (name, value)
    };
    files(s, directory).into_iter().map(describe).collect()
}

#[test]
fn our_split_is_amds_and_each_side_takes_the_others_stages() {
    if !has_peer() {
        return;
    }
    let s = Sandbox::new();
    artifact(&s, "in", "gfx1100 gfx942:xnack+");
    config(&s, json!({}));
    let amd = |tool: &str, arguments: &str| s.sh(&format!("{PYTHON} -m rocm_kpack.tools.{tool} {arguments}"));
    s.sh(&format!("kpack split --artifact-dir in --output-dir ours/a {SPLIT}"));
    amd("split_artifacts", &format!("--artifact-dir in --output-dir theirs/a {SPLIT}"));
    assert_eq!(described(&s, "ours"), described(&s, "theirs"));

    amd("verify_artifacts", "--artifacts-dir ours/a");
    amd("recombine_artifacts", "--input-shards-dir ours --config config.json --output-dir by-them");
    s.sh("kpack verify theirs/a; kpack verify by-them --arch gfx1100");
    s.sh("kpack recombine --input-shards-dir theirs --config config.json -o by-us; kpack verify by-us --arch gfx1100,gfx942");
    let ours = described(&s, "by-us");
    let theirs = described(&s, "by-them");
    // AMD's tool loses feature variants and per-target directories.
    assert!(
        theirs.iter().all(|(name, value)| ours[name] == *value || name == "blas_lib_mi/artifact_manifest.txt")
            && ours.len() > theirs.len()
    );
}

#[test]
fn a_bundle_without_device_code_does_not_fail_the_split_result() {
    let s = Sandbox::new();
    artifact(&s, "in", "gfx1100");
    Library::of(&[""]).build(&s, "in/extra/host-only.so");
    Library::of(&["", "gfx1100"]).build(&s, "in/extra/half.so");
    s.sh(&format!("kpack split --artifact-dir in -o out {SPLIT}; kpack verify out"));
}

#[test]
fn a_file_that_only_another_shards_generic_artifact_has_is_named() {
    let s = three_shards();
    s.write(&format!("shards/b/blas_lib_generic/{PREFIX}/only-here"), "");
    s.sh(&format!("kpack recombine {RECOMBINE}")).says("only-here will be in no package: the shard b has that");
}
