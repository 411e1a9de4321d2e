//! `inspect`

use serde_json::{Value, json};

use crate::support::*;

fn every_kind() -> Sandbox {
    let s = Sandbox::with_tree();
    s.sh("kpack pack tree/lib --group g -o packed; mv packed tree; cp \"$PROJECT\"/testdata/fuzz/bundle/{zstd,code-object} tree");
    s
}

#[test]
fn json_gives_each_kind_and_its_code_objects() {
    let s = every_kind();
    let report = s.sh("kpack inspect tree --json").json();
    let describe = |file: &Value| {
        assert_eq!(file["size"], s.size(&format!("tree/{}", file["path"].as_str().unwrap())));
        let objects =
            file["code_objects"].as_array().unwrap().iter().map(|object| json!([object["index"], object["arch"]]));
        json!([file["path"], file["kind"], Vec::from_iter(objects)])
    };
    let files = json!(Vec::from_iter(report["files"].as_array().unwrap().iter().map(describe)));
    let expected = json!([
        ["bin/host_only.exe", "host", []],
        ["bin/test_kernel_multi.exe", "fat", [[0, "gfx1100"], [0, "gfx1101"]]],
        ["code-object", "code-object", [[0, "gfx1100"]]],
        ["lib/libtest_kernel_single.so", "fat", [[0, "gfx1100"]]],
        ["packed/.kpack/g_gfx1100.kpack", "archive", [[0, "gfx1100"]]],
        ["packed/libtest_kernel_single.so", "packed", [[0, "gfx1100"]]],
        ["zstd", "bundle", [[0, "gfx1100"], [0, "gfx90a:xnack-"]]],
    ]);
    assert_eq!(files, expected);
    for same_code in [3, 4, 5] {
        assert_eq!(report["files"][same_code]["code_objects"][0]["size"], s.size("tree/code-object"));
    }
}

#[test]
fn totals_add_up_to_the_size_on_disk() {
    let s = every_kind();
    let totals = &s.sh("kpack inspect tree --json").json()["totals"];
    let targets = totals["targets"].as_object().unwrap().values().map(|target| &target["stored"]);
    let sum: u64 =
        targets.chain(["host", "framing", "other"].map(|key| &totals[key])).map(|v| v.as_u64().unwrap()).sum();
    assert_eq!(sum, s.snapshot("tree").values().map(|(.., content)| content.len() as u64).sum::<u64>());
    assert_eq!(totals["size"], sum);
}

#[test]
fn the_screen_shows_shares_largest_first_and_the_saving() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100", "gfx942"]).build(&s, "tree/x.so");
    let out = s
        .sh("kpack inspect tree --arch gfx1100")
        .prints("█")
        .prints("gfx1100 *")
        .prints("would save 16.3 kB")
        .prints("x.so")
        .out;
    assert!(out.find("gfx942").unwrap() < out.find("gfx1100").unwrap());
    s.fails("kpack inspect tree --arch gfx1030").says("it has code for gfx1100, gfx942");
}

#[test]
fn a_packed_binary_shows_its_marker_and_which_archives_are_present() {
    let s = Sandbox::with_tree();
    let ran = s.sh("kpack pack tree -q --group g -o out; rm out/.kpack/g_gfx1101.kpack; kpack inspect out/bin/test_kernel_multi.exe");
    let ran = ran.prints("../.kpack/g_@GFXARCH@.kpack").prints("out/.kpack/g_gfx1100.kpack");
    assert!(!ran.out.contains("gfx1101"));
    s.sh("rm -r out/.kpack; kpack inspect out/bin/test_kernel_multi.exe")
        .prints("none found; check that the hidden .kpack");
}

#[test]
fn kernels_are_demangled_with_their_resources() {
    let s = every_kind();
    for input in ["lib/libtest_kernel_single.so", "packed/libtest_kernel_single.so", "code-object"] {
        let kernel = &s.sh(&format!("kpack inspect --kernels --json tree/{input}")).json()["files"][0]["code_objects"]
            [0]["kernels"][0];
        assert_eq!(
            (&kernel["name"], &kernel["lds"]),
            (&json!("void single<float>(float*, unsigned int)"), &json!(256))
        );
        assert!(kernel["vgprs"].as_u64().unwrap() > 0 && kernel["sgprs"].as_u64().unwrap() > 0);
    }
    s.sh("kpack inspect --kernels tree/zstd").prints("void squeezed<float>");
}

#[test]
fn one_bad_path_does_not_hide_the_others() {
    Sandbox::with_tree().fails("kpack inspect absent tree").says("absent: No such file").prints("gfx1101");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let ran = Sandbox::with_tree().sh("exec 3> >(:); wait $!; kpack inspect tree >&3");
    assert_eq!(ran.err, "");
}

#[test]
fn the_saving_counts_kernel_databases() {
    let s = Sandbox::with_tree();
    s.write("tree/lib/rocblas/library/T_gfx942.dat", vec![0; 5_000_000]);
    s.sh("kpack inspect tree --arch gfx1100").prints("kernel databases").prints("would save 5.00 MB");
}
