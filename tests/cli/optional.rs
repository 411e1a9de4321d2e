//! Binaries that have no code for the chosen GPUs: a few are optional modules, and most mean another GPU's install.

use crate::support::cuda::{Codec, container, library};
use crate::support::*;

const MANY: &str = "sm_75 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120";

/// As in vLLM, the module for one GPU is smaller than the common one only until that is slimmed.
fn engine() -> Sandbox {
    let s = Sandbox::new();
    let units = |targets: &str, count| {
        Vec::from_iter((0..count).map(|unit| (".nv_fatbin", container(unit, targets, Codec::Plain))))
    };
    library(&s, "t/common.so", &units(MANY, 2), "");
    library(&s, "t/hopper.so", &units("sm_90a", 6), "");
    library(&s, "t/video.so", &units("sm_70 sm_89", 1), "");
    s
}

#[test]
fn optional_modules_stay_in_place_and_the_verdict_survives_slimming() {
    let s = engine();
    let before = s.contents("t");
    for _ in 0..2 {
        s.sh("kpack verify t --arch sm_89").prints("warning: hopper.so: no code for sm_89").prints("optional module");
        s.sh("kpack slim t --arch sm_89 --in-place --compress --strict")
            .says("hopper.so: has no code for sm_89, so it stays as it is")
            .prints("to remove it, add --allow no-code");
    }
    let after = s.contents("t");
    assert!(after["hopper.so"] == before["hopper.so"] && after["common.so"] != before["common.so"]);
    s.sh("kpack slim t --arch sm_89 --in-place --allow no-code; kpack verify t --arch sm_89");
    assert_ne!(s.contents("t")["hopper.so"], before["hopper.so"]);
}

#[test]
fn a_gpu_that_most_of_the_code_is_not_for_stops_a_run_in_place_and_fails_verify() {
    let s = engine();
    let before = s.contents("t");
    let line = "kpack slim t --arch sm_70 --in-place --force";
    let real = s.fails(line).says("does not support sm_70: common.so and 1 more").says("--allow no-code");
    assert_eq!(s.fails(&format!("{line} --dry-run")).err, real.err);
    assert_eq!(s.contents("t"), before);
    // A copy empties them, and is still no install for that GPU.
    s.sh("kpack slim t --arch sm_70 -o copy");
    for tree in ["t", "copy"] {
        s.fails(&format!("kpack verify {tree} --arch sm_70")).prints("does not support sm_70");
        s.fails(&format!("kpack verify {tree} --arch sm_70,sm_89"));
    }
    s.sh(&format!("{line} --exclude common.so --exclude hopper.so"));
}

#[test]
fn verify_fails_for_a_gpu_that_lost_even_a_small_modules_code() {
    let s = engine();
    s.sh(
        "kpack verify t --arch sm_90; kpack slim t --arch sm_89 --exclude common.so -o o; kpack verify o --arch sm_89",
    );
    s.fails("kpack verify o --arch sm_90").prints("fault: o: this tree was slimmed for sm_89");
}

#[test]
fn without_a_record_a_binary_that_has_lost_code_is_not_taken_for_an_optional_module() {
    let s = engine();
    library(&s, "t/small.so", &[(".nv_fatbin", container(0, MANY, Codec::Plain))], "");
    s.sh("rm t/hopper.so; kpack verify t --arch sm_80; kpack slim t/small.so --arch sm_89 --in-place");
    s.fails("kpack verify t --arch sm_80").prints("fault: small.so: no code for sm_80").prints("has been cut out");

    Library::of(&["gfx942 gfx1100"; 4]).build(&s, "h/a/x.so");
    Library::of(&["gfx942 gfx1100"]).build(&s, "h/b/y.so");
    s.sh("kpack pack h/b --arch gfx1100 --in-place; kpack verify h --arch gfx1100");
    s.fails("kpack verify h --arch gfx942").prints("fault: b/y.so: no code for gfx942");
}

#[test]
fn one_unsupported_gpu_among_several_gets_a_warning() {
    engine().sh("kpack slim t --arch sm_70,sm_90 --in-place").says("sm_70: the input does not support this GPU");
}

#[test]
fn verify_leaves_out_what_is_excluded_and_can_fail_on_warnings() {
    let s = engine();
    s.sh("ln -s hopper.so t/link.so; tar -C t -cf t.tar .");
    for input in ["t", "t.tar"] {
        let line = format!("kpack verify {input} --arch sm_89 --strict");
        s.fails(&line).prints("FAILED: 1 warning, with --strict");
        assert_eq!(s.fails(&format!("{line} --json")).json()["ok"], false);
        for glob in ["'hop*'", "link.so"] {
            s.sh(&format!("{line} --exclude {glob}")).prints("Checked 2 fat binaries");
        }
    }
    s.sh("kpack verify t --exclude nothing").prints("--exclude 'nothing': it matches nothing");
}

#[test]
fn inspect_reports_on_an_input_that_has_nothing_for_the_gpu() {
    let s = engine();
    let ran = s.fails("kpack inspect t --arch sm_60").prints("sm_90a").says("no code for sm_60");
    assert!(!ran.out.contains("would save"));
    assert_eq!(s.fails("kpack inspect t --arch sm_60 --json").json()["totals"]["files"], 3);
}

#[test]
fn every_form_of_hip_code_follows_the_same_rule() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100 gfx1030"; 2]).build(&s, "forms/fat/a.so");
    Library::of(&["gfx942 gfx90a"]).build(&s, "forms/fat/b.so");
    s.sh("cd forms; kpack pack fat -o packed --group g; kpack pack fat -o family --group g --family all");
    for (command, tree) in [
        ("slim fat", "fat"),
        ("pack fat", "fat"),
        ("unpack packed", "packed"),
        ("slim packed", "packed"),
        ("slim packed/.kpack", "packed"),
        ("slim family/.kpack/g-all.kpack", "family"),
    ] {
        s.sh("rm -rf x; cp -a forms x");
        let line = format!("cd x; kpack {command} --in-place");
        s.fails(&format!("{line} --arch gfx90a --force")).says("does not support gfx90a: a.so has no code for it");
        assert_eq!(s.contents("x"), s.contents("forms"), "{command}");

        s.sh(&format!("{line} --arch gfx1100")).says("b.so: ");
        s.sh(&format!("cd x; kpack verify {tree} --arch gfx1100; kpack verify {tree}/b.so --arch gfx90a,gfx942"));
        s.sh(&format!(
            "rm -rf x; cp -a forms x; {line} --arch gfx1100 --allow no-code; kpack verify {tree} --arch gfx1100"
        ));
        s.fails(&format!("kpack verify x/{tree}/b.so --arch gfx90a"));
    }
}

#[test]
fn a_file_of_bare_code_that_is_named_on_its_own_is_not_emptied_in_place() {
    let s = Sandbox::new();
    s.write("a.co", bundle(0, "gfx1100"));
    s.write("b.co", bundle(0, "gfx942"));
    s.sh("kpack slim a.co b.co --arch gfx1100 --in-place").says("b.co: has no code for gfx1100");
    assert_eq!(s.read("b.co"), bundle(0, "gfx942"));
}

#[test]
fn a_library_whose_wrappers_cannot_be_followed_is_not_said_to_lack_code() {
    let s = engine();
    s.write("unwrapped", container(0, "sm_75", Codec::Plain));
    s.sh("echo '.section .nv_fatbin,\"a\"; .incbin \"unwrapped\"' | cc -shared -z noexecstack -x assembler - -o t/libfft.so");
    s.sh("kpack slim t --arch sm_89 --in-place")
        .says("libfft.so: left unchanged: it has device code but no wrapper table");
}

#[test]
fn an_excluded_packed_binary_keeps_its_code_in_the_archives() {
    let s = Sandbox::new();
    for name in ["a.so", "b.so.1"] {
        Library::of(&["gfx942 gfx1100"]).build(&s, &format!("fat/{name}"));
    }
    s.sh("ln -s b.so.1 fat/b.so; kpack pack fat -o t --group g");
    s.sh("kpack slim t --arch gfx1100 --exclude b.so --in-place").prints("by --exclude");
    s.sh("kpack verify t/b.so.1 --arch gfx942,gfx1100; kpack verify t --arch gfx1100");
    s.fails("kpack verify t/a.so --arch gfx942");
}

/// Gives a library's first fatbin a reference from host code, as NVIDIA's libraries have.
const PIN_FIRST: &str = "extern char container0[] __attribute__((visibility(\"hidden\"))); char *pin = container0;";

#[test]
fn a_pinned_fatbin_for_all_gpus_does_not_make_an_install_support_them() {
    let s = Sandbox::new();
    let units = ["sm_80 sm_90", "sm_90", "sm_90"].map(|targets| (".nv_fatbin", container(0, targets, Codec::Plain)));
    library(&s, "t/hopper.so", &units, PIN_FIRST);
    let before = s.contents("t");
    s.fails("kpack slim t --arch sm_80 --in-place").says("the input does not support sm_80");
    assert_eq!(s.contents("t"), before);
}

#[test]
fn an_install_that_was_slimmed_for_one_gpu_is_not_slimmed_in_place_for_another() {
    let s = Sandbox::new();
    // The second unit's PTX serves both GPUs, so the library always has some code for each.
    let units = ["sm_80 sm_90", "compute_80"].map(|targets| (".nv_fatbin", container(0, targets, Codec::Plain)));
    library(&s, "original/x.so", &units, "");
    s.sh("cp -r original t; kpack slim t --arch sm_90 --in-place; kpack slim t --arch sm_90 --in-place");
    let before = s.contents("t");
    s.fails("kpack slim t --arch sm_80 --in-place").says("is gone already: this tree was slimmed for sm_90");
    assert_eq!(s.contents("t"), before);
    assert!(!s.fails("kpack verify t --arch sm_80").out.contains("are normal"));
    s.fails("kpack verify t --against original").prints("to compare only those that you kept, add --arch");
    // The record stays behind when the library is installed again.
    s.sh("cp original/x.so t; kpack slim t --arch sm_80 --in-place");
    s.sh("kpack verify t --arch sm_80 --against original");
    s.run("kpack slim t --arch H100").exits(2).says("write --arch sm_90");
}
