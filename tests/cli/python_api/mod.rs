//! `rocm_kpack.kpack` and the other modules that AMD's projects import.

use crate::peer::{PYTHON as THEIRS, has_peer};
use crate::support::*;

const OURS: &str = "PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$PROJECT/python python3 -W error";
const ARCHIVES: &str = "$PROJECT/tests/cli/python_api/archives.py";

#[test]
fn a_whole_archive_takes_one_call_to_write_and_two_to_read() {
    if !has("python3") {
        return;
    }
    let s = Sandbox::new();
    s.sh("mkdir bin temporary; printf '#!/bin/sh\\necho $3 >>calls; exec %s \"$@\"' $(command -v kpack) >bin/kpack; chmod +x bin/kpack");
    for scheme in ["zstd", "none"] {
        s.sh(&format!(
            "rm -f calls; export PATH=$PWD/bin:$PATH TMPDIR=$PWD/temporary
             {OURS} {ARCHIVES} write new/x.kpack {scheme}; {OURS} {ARCHIVES} check new/x.kpack"
        ))
        .prints("binaries=100, kernels=200");
        assert_eq!(s.read("calls"), b"write-archive\nread-archive\nread-archive\n");
        assert_eq!(s.list("temporary"), [""; 0]);
        let index = Archive::read(&s.path("new/x.kpack")).index;
        assert!(index["compression_scheme"].as_str().unwrap().starts_with(scheme));
        assert_eq!(index["toc"]["rocke/ünï\n3#0"]["gfx950"]["metadata"]["launch"]["block"][0], 64);
    }
}

#[test]
fn amds_package_and_ours_read_each_others_archives() {
    if !has_peer() {
        return;
    }
    let s = Sandbox::new();
    for scheme in ["zstd", "none"] {
        for (writer, reader) in [(OURS, THEIRS), (THEIRS, OURS)] {
            s.sh(&format!("{writer} {ARCHIVES} write x.kpack {scheme}; {reader} {ARCHIVES} check x.kpack"))
                .prints("PackedKernelArchive(group=rocke, family=gfx9, binaries=100, kernels=200)");
        }
    }
}

#[test]
fn mistakes_damage_threads_and_real_binaries() {
    if has("python3") {
        Sandbox::with_tree().sh(&format!("{OURS} $PROJECT/tests/cli/python_api/behaviour.py")).says("Ran 7 tests");
    }
}
