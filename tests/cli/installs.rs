//! What `slim` owes a whole install: its hard links, its manifests, a record, and warnings about the machine.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::cuda::{Codec, container, library};
use crate::support::*;

fn install() -> Sandbox {
    let s = Sandbox::new();
    Library::of(&["gfx1030 gfx1100 gfx942"]).build(&s, "t/a/x.so");
    s
}

fn json_file(s: &Sandbox, path: &str) -> Value {
    serde_json::from_slice(&s.read(path)).unwrap()
}

#[test]
fn hard_links_stay_links_and_count_once() {
    let s = install();
    s.write("t/a/host", [1; 100_000]);
    s.sh("mkdir -p t/b/deep; ln t/a/* t/b/deep");
    let before = s.size("t/a/x.so") + 100_000;
    let summary = s.sh("kpack slim t --arch gfx1100 -o slim --json").json();
    assert_eq!(summary["bytes_before"], before);
    assert_eq!(summary["bytes_after"], s.size("slim/a/x.so") + 100_000 + s.size("slim/.kpack-slim.json"));
    s.sh("kpack pack t -o packed; kpack unpack packed -o unpacked; cmp t/a/x.so unpacked/b/deep/x.so");
    assert!(!s.sh("kpack slim t --arch gfx1100 --in-place").out.contains("On disk"));
    for tree in ["slim", "packed", "unpacked", "t"] {
        for name in ["x.so", "host"] {
            let inode = |directory| s.path(&format!("{tree}/{directory}/{name}")).metadata().unwrap().ino();
            assert_eq!(inode("a"), inode("b/deep"), "{tree}: {name}");
        }
    }
    s.assert_holds("t/b/deep/x.so", &[(0, "gfx1100")]);
    for name in ["packed/a/x.so", "packed/b/deep/x.so"] {
        s.assert_launches(name, "gfx942", &[(0, "gfx942")]);
    }
}

#[test]
fn links_into_a_cache_are_said_to_free_nothing_yet() {
    let s = install();
    s.write("t/a-1.dist-info/RECORD", "a/x.so,,\n");
    s.write("t/a-1.dist-info/INSTALLER", "uv");
    s.sh("ln t/a/x.so cached.so");
    let summary = s.sh("kpack slim t --arch gfx1100 --in-place --dry-run --json").json();
    assert_eq!(summary["bytes_still_linked"], s.size("cached.so"));
    s.sh("kpack slim t --arch gfx1100 --in-place").prints("more is in use for now").prints("`uv cache clean` frees");
    s.assert_holds("cached.so", &[(0, "gfx1030 gfx1100 gfx942")]);
}

#[test]
fn conda_meta_stays_true() {
    let s = install();
    let gone = "rocblas/library/T_gfx942.dat";
    s.write(&format!("t/{gone}"), "x");
    let row = |path| json!({"_path": path, "sha256": "old", "sha256_in_prefix": "old", "size_in_bytes": 1});
    let package = json!({"name": "a", "files": ["a/x.so", gone], "paths_data": {"paths": [row("a/x.so"), row(gone)]}});
    s.write("t/conda-meta/a-1-0.json", format!("\u{feff}{package}\r\n"));
    s.sh("kpack slim t --arch gfx1100 --in-place").prints("1 conda-meta file");
    let digest = &s.sh("sha256sum t/a/x.so").out[..64];
    let row =
        json!({"_path": "a/x.so", "sha256": "old", "sha256_in_prefix": digest, "size_in_bytes": s.size("t/a/x.so")});
    assert_eq!(
        json_file(&s, "t/conda-meta/a-1-0.json"),
        json!({"name": "a", "files": ["a/x.so"], "paths_data": {"paths": [row]}})
    );
}

#[test]
fn a_record_tells_someone_with_another_gpu_what_happened() {
    let s = install();
    s.write("t/a-1.0.dist-info/RECORD", "a/x.so,,\n");
    s.sh("kpack slim t --arch gfx1100,gfx942 --in-place; kpack slim t --arch gfx1100 --in-place");
    let record =
        json!({"version": 1, "gpus": ["gfx1100"], "removed": ["gfx1030", "gfx942"], "device_debug_stripped": false});
    assert_eq!(json_file(&s, "t/a-1.0.dist-info/kpack-slim.json"), record);
    assert_eq!(s.sh("grep -c 'a-1.0.dist-info/kpack-slim.json,sha256=' t/*/RECORD").out, "1\n");
    assert_eq!(s.list("t"), ["a", "a-1.0.dist-info"]);

    let cure = "pip install --force-reinstall --no-deps a==1.0";
    s.fails("kpack verify t --arch gfx942").prints("a==1.0 was slimmed for gfx1100").prints(cure);
    s.fails("kpack slim t --arch gfx942").says(cure);
    s.sh("kpack inspect t 2>&1").prints("a==1.0 was slimmed for gfx1100");
    s.sh("kpack verify t --arch gfx1100").prints("\nOK\n");
}

#[test]
fn several_inputs_go_into_one_directory() {
    let s = install();
    Library::of(&["gfx942 gfx1100"]).build(&s, "y.so");
    s.write("plain/readme", "no code");
    s.sh("kpack slim t y.so plain --arch gfx1100 -o out").prints("Slimmed 2 binaries");
    assert_eq!(s.list("out"), ["plain", "t", "y.so"]);
    s.assert_holds("out/y.so", &[(0, "gfx1100")]);
    s.assert_holds("out/t/a/x.so", &[(0, "gfx1100")]);
    s.run("kpack slim t t/a --arch gfx1100 --in-place").exits(2).says("lies inside");
    s.run("kpack slim t out/t --arch gfx1100 -o other").exits(2).says("is the same as");
}

#[test]
fn a_visible_gpu_that_loses_its_code_gets_a_warning() {
    let s = install();
    let machine = "export ROCM_BOOTSTRAP_FORCE_GFX_ARCH=gfx1100,gfx1036;";
    s.sh(&format!("{machine} kpack slim t --arch gfx1100 --dry-run"))
        .says("gfx1036: this GPU of your machine loses its code")
        .says("--arch native")
        .says("HIP_VISIBLE_DEVICES");
    for quiet in ["HIP_VISIBLE_DEVICES=0 kpack slim t --arch gfx1100", "kpack slim t --arch native"] {
        assert!(!s.sh(&format!("{machine} {quiet} --dry-run")).err.contains("warning"), "{quiet}");
    }
    s.sh("echo 'void __hipRegisterFatBinary(void) {}' | cc -x c -shared - -o t/libamdhip64.so.6");
    s.fails("kpack pack t --force").says("cannot load archives").says("--allow old-runtime");
    s.sh(&format!("{machine} kpack pack t --allow old-runtime"))
        .says("libamdhip64.so.6: this HIP runtime cannot load archives")
        .says("gfx1036, gfx1100: the HIP of July 2026");
}

#[test]
fn names_are_taken_as_people_type_them_and_a_slip_is_caught() {
    let s = Sandbox::new();
    s.write("x.fatbin", container(0, "sm_80 sm_89 sm_90 compute_80", Codec::Plain));
    for (typed, kept) in [
        ("8.9", "sm_89"),
        ("89", "sm_89"),
        ("SM89", "sm_89"),
        ("86-real", "sm_80"),
        ("8.0+PTX", "sm_80 compute_80"),
        ("8.0 8.9;9.0a", "sm_80 sm_89 sm_90"),
    ] {
        assert_eq!(s.sh(&format!("kpack slim x.fatbin --arch '{typed}' -o y --force")).err, "");
        assert!(s.read("y") == container(0, kept, Codec::Plain), "{typed}");
    }
    s.write("later.fatbin", container(0, "sm_80 sm_90 compute_90", Codec::Plain));
    s.sh("kpack slim later.fatbin --arch 8.0+PTX --in-place; kpack verify later.fatbin --arch sm_90");
    s.sh("kpack slim x.fatbin --arch sm_98").says("kpack does not know the GPU sm_98; did you mean sm_89");
    s.fails("kpack slim x.fatbin --arch sm_98 --in-place --force")
        .says("has no code for exactly that")
        .says("--allow unknown-gpu");
    s.write("new.fatbin", container(0, "sm_80 sm_98", Codec::Plain));
    s.sh("kpack slim new.fatbin --arch sm_98 --in-place; kpack slim x.fatbin --arch sm_98 --in-place --allow unknown-gpu");
}

#[test]
fn nvidias_licence_is_named_once_and_only_for_its_closed_libraries() {
    let s = Sandbox::new();
    for name in ["nvidia/libcublas.so.12", "x.libs/libnvjpeg-1a2b.so.12", "nvidia/libnccl.so.2", "own.so"] {
        library(&s, &format!("t/{name}"), &[(".nv_fatbin", container(0, "sm_80 sm_90", Codec::Plain))], "");
    }
    let ran = s.sh("kpack slim t --arch sm_80 --dry-run").says("(libcublas.so.12, libnvjpeg-1a2b.so.12)");
    assert_eq!(ran.says("--keep-proprietary").err.lines().count(), 1);
    s.sh("kpack slim t --arch sm_80 -q -o copy").says("warning: this changes NVIDIA's closed libraries");
    let spared = s.sh("kpack slim t --arch sm_80 --keep-proprietary --json; cmp {t,t-slim}/nvidia/libcublas.so.12");
    let summary = spared.json();
    assert_eq!(spared.err, "");
    assert_eq!([&summary["binaries"][0]["path"], &summary["binaries"][1]["path"]], ["nvidia/libnccl.so.2", "own.so"]);
    let saving = summary["bytes_before"].as_u64().unwrap() - summary["bytes_after"].as_u64().unwrap();
    assert_eq!(s.sh("kpack inspect t --arch sm_80 --keep-proprietary --json").json()["saving"], saving);

    if can_hold_calls() {
        let mut was_told_first = true;
        let ran = s.holding_calls("kpack slim t --arch sm_80 --in-place -q 2>said", |call| {
            if call.path.starts_with(s.path("t")) {
                was_told_first &= String::from_utf8_lossy(&s.read("said")).contains("licence");
            }
            None
        });
        ran.exits(0);
        assert!(was_told_first && s.size("t/nvidia/libcublas.so.12") < s.size("t-slim/nvidia/libcublas.so.12"));
    }
}

#[test]
fn a_file_list_that_cannot_be_decoded_stops_only_a_job_that_would_make_it_untrue() {
    let s = install();
    let utf16 = |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    s.write("t/other-1.dist-info/RECORD", utf16("other/x.py,,\n"));
    s.write("t/conda-meta/other-1-0.json", "");
    s.sh("kpack slim t --arch gfx1100 -o o; diff -r {t,o}/other-1.dist-info; diff -r {t,o}/conda-meta")
        .says("other-1.dist-info/RECORD: left as it is")
        .says("other-1-0.json: left as it is");
    s.assert_holds("o/a/x.so", &[(0, "gfx1100")]);
    s.write("t/a-1.dist-info/RECORD", utf16("a/x.so,,\n"));
    s.fails("kpack slim t --arch gfx1100").says("a-1.dist-info/RECORD: it is not UTF-8").says("would change");
    s.sh("kpack slim t --arch gfx1100 --exclude a-1.dist-info/RECORD");
}

#[test]
fn an_empty_tmpdir_counts_as_unset() {
    let s = install();
    s.sh("tar -cf t.tar t; kpack slim t.tar --arch gfx1100 -o a.tar; TMPDIR= kpack slim t.tar --arch gfx1100 -o b.tar; cmp a.tar b.tar");
}

#[test]
fn the_record_follows_a_reinstall_and_never_claims_a_gpu_that_has_no_code() {
    let s = install();
    s.sh("cp t/a/x.so original; kpack slim t --arch gfx1100 --in-place");
    s.sh("kpack slim t --arch gfx1100,gfx942 --in-place").says("the input has no code for gfx942");
    s.sh("cp original t/a/x.so; kpack verify t --arch gfx942").prints("\nOK\n");
    s.sh("kpack slim t --arch gfx942 --in-place");
    let record = json_file(&s, "t/.kpack-slim.json");
    assert_eq!([&record["gpus"], &record["removed"]], [&json!(["gfx942"]), &json!(["gfx1030", "gfx1100"])]);
}

#[test]
fn one_package_of_an_environment_gets_a_warning_and_no_stray_record() {
    let s = install();
    s.sh("mv t site-packages; kpack slim site-packages/a --arch gfx1100 --in-place")
        .says("RECORD is outside the input");
    assert_eq!(s.list("site-packages/a"), ["x.so"]);
}
