//! Where a profile's silence proves nothing, the code stays and the summary says so.

use super::*;

const SLIM: &str = "kpack slim t --profile p.json -o o";

#[test]
fn a_profile_that_matches_nothing_is_an_error() {
    let s = recorded();
    Library::with_bundles(vec![bundle(7, BOTH)]).build(&s, "new/lib/liba.so.2");
    for command in ["slim", "pack", "inspect"] {
        let ran = s.fails(&format!("kpack {command} new --profile p.json"));
        ran.says("the profile p.json matches nothing here").says("lib/liba.so is a different build");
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

#[test]
fn another_copy_of_a_database_is_not_taken_for_the_recorded_one() {
    let s = install();
    let images = "lib/aotriton.images/amd-gfx942";
    Library::with_bundles(vec![bundle(7, BOTH)]).build(&s, "torch/lib/libc.so");
    s.write("own", code(7, "gfx942"));
    s.sh(&format!(
        "mkdir -p {{t,torch}}/{images}; echo kernel | tee {{t,torch}}/{images}/a.aks2
         kpack record t -o p.json -- {WORKLOAD} memory own open torch/{images}/a.aks2
         kpack slim torch --profile p.json -o o; test -e o/{images}/a.aks2"
    ))
    .says("lib/aotriton.images, since it was not below the root");

    // Under other names, the used code shows which is which. Of two equal copies, either may be the one.
    s.sh(&format!(
        "mkdir all; cp -a t all/rocm; cp -a torch all; kpack slim all --profile p.json -o one
         cp -a t all/twin; kpack slim all --profile p.json -o two; ls two/{{rocm,twin,torch}}/{images}/a.aks2"
    ));
    assert_eq!(["rocm", "torch"].map(|root| s.path(&format!("one/{root}/{images}/a.aks2")).exists()), [false, true]);
}

#[test]
fn a_database_whose_code_came_from_elsewhere_keeps_its_files() {
    let s = install();
    add_real_code(&s);
    s.sh(&format!(
        "cp -a t copy; kpack record t -o p.json -- {WORKLOAD} open copy/{DATABASE}/Idle_gfx942.dat \\
           file copy/{DATABASE}/Idle_gfx942.co
         {SLIM}; cmp {{t,o}}/{DATABASE}/Idle_gfx942.dat"
    ))
    .says("from no file that a profile lists");
}

#[test]
fn a_database_that_the_run_replaces_or_adds_to_keeps_its_files() {
    for (change, used) in [("rm -r lib/rocblas; mv ../spare lib/rocblas", ""), ("cp -r ../new $D/gfx942", "gfx942/")] {
        let s = install();
        s.write("new/Used_gfx942.dat", table("Used"));
        s.sh(&format!(
            "export D={DATABASE}; cp -r t/lib/rocblas spare; kpack record t -o p.json -- sh -c \\
               '(cd t; {change}); ./run memory code/1-gfx942 open t/$D/{used}Used_gfx942.dat'
             {SLIM}; cmp {{t,o}}/$D/{used}Used_gfx942.dat"
        ))
        .says("the run changed it");
    }
}

#[test]
fn another_build_beside_the_recorded_one_keeps_its_code() {
    let s = recorded();
    Library::with_bundles(vec![bundle(7, BOTH)]).build(&s, "t/torch/liba.so");
    s.sh(SLIM).says("torch/liba.so, since it is not the build that was recorded");
    s.assert_holds("o/torch/liba.so", &[(7, "gfx942")]);
    s.assert_holds("o/lib/liba.so", &[(0, ""), (1, "gfx942"), (2, "")]);
}
