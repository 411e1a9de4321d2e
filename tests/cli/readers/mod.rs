//! We read a tarball or a zip file as its usual readers do, and refuse it where they disagree.
//!
//! `compare.py` makes small archives with unusual headers from a seed, and gives each to those readers and to `slim`.
//! `KPACK_SEED` and `KPACK_CASES` make it search further.

use std::env;

use crate::support::*;

fn compare(format: &str, cases: usize) {
    let s = Sandbox::new();
    s.write("fat.co", bundle(0, "gfx942 gfx1100"));
    let seed = env::var("KPACK_SEED").unwrap_or("1".to_owned());
    let cases = env::var("KPACK_CASES").map_or(cases, |cases| cases.parse().unwrap());
    let ran = s.sh(&format!(
        "readers=$PROJECT/tests/cli/readers; kpack slim fat.co --arch gfx1100 -o slim.co -q
         GOCACHE={}/go go build -o list $readers/list.go; python3 -B $readers/compare.py {format} {seed} {cases}",
        env!("CARGO_TARGET_TMPDIR")
    ));
    let report = ran.json();
    let faults = report["faults"].as_array().unwrap().iter().map(|fault| fault.as_str().unwrap());
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    for outcome in ["agreed", "disputed"] {
        assert!(report[outcome].as_u64().unwrap() as usize > cases / 8, "{report}");
    }
}

#[test]
fn tarballs_are_read_as_gnu_tar_go_and_python_read_them() {
    if has("tar go python3") {
        compare("tar", 100);
    }
}

#[test]
fn zip_files_are_read_as_unzip_go_and_python_read_them() {
    if has("unzip go python3") {
        compare("zip", 70);
    }
}
