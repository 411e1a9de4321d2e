//! What `record` sees, and that the command runs as it would without it.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use serde_json::{Value, json};

use super::*;

pub const RECORD: &str = "kpack record t -o p.json --force --";

pub fn profile(s: &Sandbox) -> Value {
    serde_json::from_slice(&s.read("p.json")).unwrap()
}

/// The profile's code must be exactly these files.
#[track_caller]
pub fn assert_has_code(s: &Sandbox, files: &str) {
    let digests = s.sh(&format!("sha256sum {files}")).out;
    let digests: BTreeSet<_> = digests.lines().map(|line| &line[..64]).collect();
    assert_eq!(profile(s)["code"], json!(digests));
}

#[test]
fn our_tables_are_those_of_amds_headers() {
    let theirs = std::env::var("KPACK_ROCM_INCLUDE").ok();
    let mut directories = Vec::from_iter(theirs.iter().map(String::as_str).chain(["/usr/include"]));
    directories.retain(|directory| Path::new(directory).join("hsa/hsa_api_trace.h").exists());
    if !require(!directories.is_empty(), "ROCr's headers") || !has("g++") {
        return;
    }
    let s = Sandbox::new();
    s.sh("sed 's/unused_3.16/unused_3[15/' \"$PROJECT/src/workload/recorder/rocr.h\" >rocr.h");
    for directory in directories {
        // The headers name each other by their places in ROCr's sources.
        s.sh(&format!(
            "mkdir -p headers; ln -sfn '{directory}/hsa' headers/hsa; ln -sfn '{directory}/hsa' headers/inc"
        ));
        let compile = format!("g++ -std=c++17 -fsyntax-only {SOURCES}/layout.cpp -I headers");
        s.sh(&format!("{compile} {INCLUDE}"));
        s.fails(&format!("{compile} -I .")).says("static assertion failed");
    }
}

#[test]
fn the_profile_and_the_summary_say_what_was_used() {
    let s = install();
    s.write("jit", "compiled at run time");
    let ran = s.sh(&format!("{RECORD} {WORKLOAD} memory jit")).says("Recorded on gfx942 into p.json");
    assert_eq!(ran.out, "9000 bytes on gfx942\n9000 bytes on gfx942\n20 bytes on gfx942\n");
    let ran =
        ran.says("9.00 kB  of  27.0 kB  1 of 3 code objects  lib/liba.so").says("2 of 5 files  lib/rocblas/library");
    ran.says("1 unused library").says("2 code objects came from outside the root");
    assert_has_code(&s, &format!("code/1-gfx942 t/{DATABASE}/Used_gfx942.co jit"));
    let profile = profile(&s);
    assert_eq!((&profile["version"], &profile["gpus"]), (&json!(2), &json!(["gfx942"])));
    assert_eq!(profile["files"], json!(["co", "dat"].map(|ending| format!("{DATABASE}/Used_gfx942.{ending}"))));
}

#[test]
fn every_way_into_rocr_is_seen_and_works_as_before() {
    let s = install();
    s.sh("(echo abc; cat code/2-gfx942) >tail; cat tail tail >middle; cp code/3-gfx942 rest; echo more >>rest");
    s.sh("(echo abc; cat rest) >end");
    let steps = "./run old code/0-gfx942 restart file code/1-gfx942 part middle 4 9000 part end 4 0";
    assert_eq!(s.sh(&format!("{RECORD} {steps}")).out, s.sh(steps).out);
    assert_has_code(&s, "code/[012]-gfx942 rest");
}

#[test]
fn children_count_wherever_they_run() {
    let s = install();
    s.sh(&format!(
        "mkdir 'a \"b\\'; TMPDIR='a \"b\\' {RECORD} sh -c 'cd t; ../run memory ../code/0-gfx942 fork memory ../code/1-gfx942 &
           ../run gpu gfx1100 memory ../code/3-gfx1100; cat {DATABASE}/Idle_gfx942.dat; wait'"
    ));
    assert_has_code(&s, "code/[01]-gfx942 code/3-gfx1100");
    assert_eq!(profile(&s)["gpus"], json!(["gfx1100", "gfx942"]));
    assert_eq!(profile(&s)["files"], json!([format!("{DATABASE}/Idle_gfx942.dat")]));
    assert!(s.list("a \"b\\").is_empty());
}

#[test]
fn a_users_own_tool_still_works_and_does_not_change_the_profile() {
    let s = install();
    s.sh(&format!("cc -shared -fPIC {INCLUDE} {SOURCES}/tool.c -o tool.so"));
    let ran = s.sh(&format!("HSA_TOOLS_LIB=./tool.so {RECORD} ./run memory code/1-gfx942"));
    assert_eq!(ran.out, "the tool has seen it\n8999 bytes on gfx942\n");
    assert_has_code(&s, "code/1-gfx942");
}

#[test]
fn every_form_of_a_tree_gives_a_profile_that_serves_the_original() {
    let s = install();
    for job in ["slim --compress", "slim --arch gfx942", "pack", "pack --family all"] {
        s.sh(&format!(
            "kpack {job} t -o form --force; kpack record form -o p.json --force -- ./run memory code/1-gfx942
             kpack slim t --profile p.json -o o --force"
        ))
        .says("1 of 3 code objects  lib/liba.so");
        s.assert_holds("o/lib/liba.so", &[(0, ""), (1, "gfx942"), (2, "")]);
    }
}

#[test]
fn the_command_keeps_its_streams_its_arguments_and_its_ignored_signals() {
    let s = install();
    s.write(
        "job",
        "cat; printf '[%s]' \"$@\"; grep SigIgn /proc/self/status; ls /proc/self/fd; ./run old code/0-gfx942",
    );
    let run = |start: &str| s.sh(&format!("trap '' INT HUP; echo in | {start} sh job --json '' '$x *' 7<job"));
    let ran = run("kpack record t -q -o p.json --");
    assert!(ran.out.starts_with("in\n[--json][][$x *]SigIgn"), "{ran:?}");
    assert_eq!((ran.out, ran.err), (run("").out, String::new()));
}

#[test]
fn a_failed_run_keeps_its_status_and_leaves_a_profile_that_says_so() {
    let s = install();
    s.run(&format!("{RECORD} ./run memory code/1-gfx942 open nothing")).exits(3).says("marked as incomplete");
    s.fails("kpack slim t --profile p.json -o o").says("p.json is incomplete (the command failed");
    s.fails("kpack slim t --profile p.json -o o --force").says("--allow incomplete-profile");
    s.fails("kpack slim t --profile p.json --in-place --force --allow incomplete-profile").says("p.json is incomplete");
    s.sh("kpack slim t --profile p.json -o o --allow incomplete-profile").says("it is incomplete");

    let crashed = s.run(&format!("ulimit -c 0; exec {RECORD} ./run memory code/2-gfx942 crash"));
    assert_eq!(crashed.status.signal(), Some(libc::SIGSEGV));
    assert_has_code(&s, "code/2-gfx942");
    assert!(profile(&s)["incomplete"].is_string());
}

#[test]
fn a_signal_goes_to_the_command_and_what_came_before_it_is_kept() {
    let s = install();
    for (unit, signal, to) in
        [(0, libc::SIGTERM, "$ours"), (1, libc::SIGHUP, "$ours"), (2, libc::SIGKILL, "$(cat pid)")]
    {
        // Under `nohup`, the command would rightly ignore SIGHUP.
        let line = format!(
            "exec env --default-signal {RECORD} sh -c 'echo $$ >pid; exec ./run memory code/{unit}-gfx942 wait'"
        );
        let mut ours = s.start_until(&line, "waiting");
        s.sh(&format!("ours={}; kill -{signal} {to}", ours.id()));
        assert_eq!(ours.wait().unwrap().signal(), Some(signal));
        assert_has_code(&s, &format!("code/{unit}-gfx942"));
    }
    // A server that ends well on a signal has had a whole run.
    s.write("serve", "trap 'exit 0' TERM; ./run memory code/3-gfx942; echo serving >&2; while sleep 0.1; do :; done");
    let mut ours = s.start_until(&format!("exec {RECORD} sh serve"), "serving");
    s.sh(&format!("kill {}", ours.id()));
    assert!(ours.wait().unwrap().success() && profile(&s)["incomplete"].is_null());
}

#[test]
fn a_run_that_proves_nothing_leaves_no_profile() {
    let s = install();
    s.write("jit", "compiled at run time");
    let eager = "HIP_ENABLE_DEFERRED_LOADING=0";
    for (line, code, words) in [
        (format!("{eager} {RECORD} touch ran"), 1, "all of it would look used"),
        (format!("{RECORD} env {eager} {WORKLOAD}"), 1, "all of it would look used"),
        (format!("{RECORD} sh -c \"trap '' XFSZ; {WORKLOAD}; ulimit -f 1; {WORKLOAD}\""), 1, "could not be recorded"),
        (format!("{RECORD} ./nothing"), 127, "./nothing: cannot be run"),
        (format!("{RECORD} ./jit"), 126, "cannot be run"),
        ("kpack record t/lib/liba.so -o p.json -- touch ran".to_owned(), 2, "not a directory"),
        ("kpack record t -o - -- touch ran".to_owned(), 2, "must name a file"),
        ("kpack record t -o jit -- touch ran".to_owned(), 1, "already exists"),
        ("kpack record t -o jit/p.json -- touch ran".to_owned(), 1, "jit"),
    ] {
        s.run(&line).exits(code).says(words);
        assert!(!s.path("p.json").exists() && !s.path("ran").exists(), "{line}");
    }
    s.sh(&format!("HIP_ENABLE_DEFERRED_LOADING=1x {RECORD} {WORKLOAD}; cp p.json good"));
    s.fails(&format!("{RECORD} env {eager} {WORKLOAD}")).says("p.json is still the earlier profile");
    assert_eq!(s.read("p.json"), s.read("good"));
}

#[test]
fn a_run_that_loads_nothing_from_the_root_gets_a_warning_and_removes_no_code() {
    let s = install();
    s.write("jit", "compiled at run time");
    for command in ["true", "./run memory jit"] {
        s.sh(&format!("{RECORD} {command}")).says("the command used no GPU code and no large binary from here");
        s.fails("kpack slim t --profile p.json").says("p.json has used no AMD code");
    }
}
