//! Where a profile's silence proves nothing, the code stays and the summary says so.

use super::*;

const SLIM: &str = "kpack slim t --profile p.json -o o";

#[test]
fn a_profile_that_matches_nothing_is_an_error() {
    let s = recorded();
    Library::with_bundles(vec![bundle(7, BOTH)]).build(&s, "new/lib/liba.so.2");
    for command in ["slim", "pack", "inspect"] {
        let ran = s.fails(&format!("kpack {command} new --profile p.json"));
        ran.says("the profile p.json matches nothing here").says("lib/liba.so is another build here");
    }
    assert!(!s.path("new-slim").exists() && !s.path("new-packed").exists());
}

#[test]
fn a_library_of_another_build_keeps_its_code() {
    let s = recorded();
    Library::with_bundles(vec![bundle(0, BOTH), bundle(7, BOTH)]).build(&s, "t/lib/liba.so");
    s.sh(SLIM).says("it looks as if it came from another build").says("unused code stays in lib/liba.so");
    s.assert_holds("o/lib/liba.so", &[(0, "gfx942"), (7, "gfx942")]);
    s.assert_holds("o/lib/libb.so", &[(3, "")]);
}

#[test]
fn a_database_of_another_build_keeps_its_files() {
    let s = recorded();
    s.sh(&format!("mv t/{DATABASE}/{{Used,Renamed}}_gfx942.co; {SLIM}")).says("another build");
    s.sh(&format!("for f in t/{DATABASE}/*_gfx942.*; do cmp $f o/${{f#t/}}; done"));
}

#[test]
fn what_was_not_below_the_root_stays() {
    let s = recorded();
    Library::with_bundles(vec![bundle(7, BOTH)]).build(&s, "all/torch/libc.so");
    s.sh("cp -a t all; cp -a t/lib/rocblas all/torch; kpack slim all --profile p.json -o o")
        .says("torch/libc.so, torch/rocblas/library, since it was not below the root");
    s.assert_holds("o/torch/libc.so", &[(7, "gfx942")]);
    assert!(s.path("o/torch/rocblas/library/Idle_gfx942.co").exists());
    assert!(!s.path(&format!("o/t/{DATABASE}/Idle_gfx942.co")).exists());
}

#[test]
fn a_database_that_leads_into_another_directory_stays() {
    let s = install();
    s.write("store/Used.dat", table("Used"));
    s.sh(&format!(
        "ln -s $PWD/store t/{DATABASE}/gfx942; kpack record t -o p.json -- {WORKLOAD} open t/{DATABASE}/gfx942/Used.dat
         cp -rL t whole; kpack slim whole --profile p.json -o o; cmp store/Used.dat o/{DATABASE}/gfx942/Used.dat"
    ))
    .says("behind a symlink");
}

#[test]
fn files_that_libraries_list_or_need_whole_stay() {
    let s = install();
    let stay = ["share/miopen/db/gfx942130.db.txt", "lib/hipblaslt/library/Table_gfx942.dat.zlib"];
    let go = ["share/miopen/db/gfx942.kdb", "lib/aotriton.images/amd-gfx942/flash/k.aks2"];
    stay.iter().chain(&go).for_each(|path| s.write(&format!("t/{path}"), "content"));
    s.sh(&format!("kpack record t -o p.json -- {WORKLOAD}; {SLIM}"));
    let exist = |paths: [&str; 2]| paths.map(|path| s.path("o").join(path).exists());
    assert_eq!((exist(stay), exist(go)), ([true; 2], [false; 2]));
}

#[test]
fn a_pinned_bundle_keeps_its_code() {
    let s = install();
    let source = "const char *read_by_the_host(void) { return bundle0; }";
    Library { source, ..Library::of(&["gfx942"; 3]) }.build(&s, "t/lib/liba.so");
    s.sh(&format!("kpack record t -o p.json -- {WORKLOAD}; {SLIM}"));
    s.assert_holds("o/lib/liba.so", &[(0, "gfx942"), (1, "gfx942"), (2, "")]);
}
