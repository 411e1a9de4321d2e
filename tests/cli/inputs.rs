//! All commands see the same input.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::python::CHECK_RECORD;
use crate::support::*;

const FIRST: &str = "a-1-py3-none-any.whl";

/// Zips the directory `name` as a wheel in `dist`, with a `RECORD` that lists its files.
fn zip_wheel(s: &Sandbox, name: &str) {
    s.write(&format!("{name}/{name}-1.dist-info/WHEEL"), "Wheel-Version: 1.0\n");
    s.write("check.py", CHECK_RECORD);
    let mut rows = format!("{name}-1.dist-info/RECORD,,\n");
    for (path, (_, _, content)) in s.snapshot(name) {
        if !content.is_empty() && !path.ends_with("RECORD") {
            rows += &format!("{path},sha256={},{}\n", URL_SAFE_NO_PAD.encode(Sha256::digest(&content)), content.len());
        }
    }
    s.write(&format!("{name}/{name}-1.dist-info/RECORD"), rows);
    s.sh(&format!("mkdir -p dist; cd {name}; python3 -m zipfile -c ../dist/{name}-1-py3-none-any.whl *"));
}

fn two_wheels() -> Option<Sandbox> {
    let s = has("python3").then(Sandbox::new)?;
    for name in ["a", "b"] {
        Library::of(&["gfx942 gfx1100"]).build(&s, &format!("{name}/{name}/x.so"));
        zip_wheel(&s, name);
    }
    Some(s)
}

#[test]
fn a_directory_of_wheels_is_inspected_slimmed_extracted_and_verified() {
    let Some(s) = two_wheels() else { return };
    s.write("dist/SHA256SUMS", "text");
    Library::of(&["gfx942 gfx1100"]).build(&s, "dist/loose.so");
    let report = s.sh("kpack inspect dist --arch gfx1100 --json").json();
    let summary =
        s.sh("kpack slim dist --arch gfx1100 -o out --json").prints("in SHA256SUMS must be made again").json();
    let paths: Vec<_> = summary["binaries"].as_array().unwrap().iter().map(|binary| &binary["path"]).collect();
    assert_eq!(paths, ["loose.so", "a-1-py3-none-any.whl > a/x.so", "b-1-py3-none-any.whl > b/x.so"]);
    assert_eq!(report["totals"]["size"], summary["bytes_before"]);
    assert_eq!(report["saving"], summary["bytes_before"].as_u64().unwrap() - summary["bytes_after"].as_u64().unwrap());
    assert_eq!(s.list("out"), [vec![".kpack-slim.json".to_owned()], s.list("dist")].concat());

    s.sh(&format!(
        "kpack slim dist/{FIRST} --arch gfx1100 -o one/; cmp one/{FIRST} out/{FIRST}; python3 check.py out/{FIRST}"
    ));
    s.sh("kpack verify out --arch gfx1100").prints("3 fat binaries");
    s.fails("kpack verify out --arch gfx942").prints("a/x.so: no code for gfx942");
    s.sh("kpack extract dist --arch gfx942 -o code").prints("3 code objects");
    assert!(s.read(&format!("code/{FIRST}/a/x.so.0.gfx942.hsaco")) == code(0, "gfx942"));
    s.sh("kpack slim dist --arch gfx1100 --in-place");
    assert_eq!(s.contents("dist"), s.contents("out"));
}

#[test]
fn a_wheel_is_extracted_like_its_tree() {
    let Some(s) = two_wheels() else { return };
    s.sh(&format!("kpack extract dist/{FIRST} -o from-wheel; kpack extract a -o from-tree"));
    assert_eq!(s.contents("from-wheel"), s.contents("from-tree"));
    assert_eq!(s.list("from-wheel/a").len(), 2);
}

#[test]
fn a_broken_binary_beside_a_wheel_is_found() {
    let Some(s) = two_wheels() else { return };
    s.sh("kpack verify dist; head -c 20000 a/a/x.so >dist/cut.so");
    s.fails("kpack verify dist").prints("fault: cut.so: ").prints("2 fat binaries");
    s.fails("kpack inspect dist").says("cut.so: truncated");
    s.fails("kpack slim dist --arch gfx942").says("cut.so: truncated");
}

#[test]
fn commands_that_do_not_open_wheels_say_so() {
    let Some(s) = two_wheels() else { return };
    for command in ["pack", "unpack"] {
        s.fails(&format!("kpack {command} dist/{FIRST}")).says("a zip file, which this command does not take");
        s.sh(&format!("kpack {command} dist")).says(&format!("{FIRST}: left unchanged: this command does not open"));
    }
}

#[test]
fn the_guard_sees_the_members_of_wheels() {
    let Some(s) = two_wheels() else { return };
    Library::of(&["gfx942"; 9]).build(&s, "a/a/y.so");
    zip_wheel(&s, "a");
    for input in ["dist".to_owned(), format!("dist/{FIRST}")] {
        for flag in ["", "--dry-run"] {
            s.fails(&format!("kpack slim {input} --arch gfx1100 --in-place {flag}")).says("a/y.so has no code for it");
        }
    }
}

#[test]
fn a_rewritten_archive_gets_its_digest_in_the_record() {
    let Some(s) = two_wheels() else { return };
    s.sh("kpack pack a/a --in-place --group g --family all");
    zip_wheel(&s, "a");
    s.sh(&format!("kpack slim dist/{FIRST} --arch gfx1100 -o out/; python3 -m zipfile -e out/{FIRST} unzipped"));
    s.sh("kpack slim a --arch gfx1100 --in-place");
    for tree in ["unzipped", "a"] {
        s.sh(&format!("python3 check.py {tree}; cat {tree}/a-1.dist-info/RECORD"))
            .prints("a/.kpack/g-all.kpack,sha256=");
    }
}

#[test]
fn a_vendored_package_gets_no_record_that_its_wheel_does_not_list() {
    let Some(s) = two_wheels() else { return };
    s.sh("mkdir a/a/_vendor; cp -r b/* a/a/_vendor");
    // The wheel lists the vendored RECORD too.
    zip_wheel(&s, "a");
    let inner = "a/_vendor/b-1.dist-info/RECORD";
    let text = s.read(&format!("a/{inner}"));
    let row = format!("{inner},sha256={},{}\n", URL_SAFE_NO_PAD.encode(Sha256::digest(&text)), text.len());
    s.edit("a/a-1.dist-info/RECORD", |rows| rows.extend(row.bytes()));
    s.sh(&format!("(cd a; python3 -m zipfile -c ../{FIRST} *); kpack slim {FIRST} --arch gfx1100 -o out/"));
    s.sh(&format!("python3 -m zipfile -e out/{FIRST} x; python3 check.py x; python3 check.py x/a/_vendor"));
    assert_eq!(s.list("x/a/_vendor/b-1.dist-info"), ["RECORD", "WHEEL"]);
    s.assert_holds("x/a/_vendor/b/x.so", &[(0, "gfx1100")]);
}

#[test]
fn a_variant_wheel_stops_claiming_the_gpus_that_lose_their_code() {
    let Some(s) = two_wheels() else { return };
    let fatbin = cuda::container(0, "sm_80 sm_89 sm_90 compute_90", cuda::Codec::Plain);
    cuda::library(&s, "a/a/cuda.so", &[(".nv_fatbin", fatbin)], "");
    let variant = |nvidia: &[&str], amd: &[&str]| serde_json::json!({"other": 1, "variants": {"v": {"nvidia": {"sm_arch": nvidia}, "amd": {"gfx_arch": amd}}}});
    let all = variant(&["80_real", "90_real", "90_virtual"], &["gfx942", "gfx1100"]);
    s.write("a/a-1.dist-info/variant.json", all.to_string());
    zip_wheel(&s, "a");
    for (gpus, expected) in [
        ("sm_89,sm_75", variant(&["89_real"], &["gfx942", "gfx1100"])),
        ("sm_80,gfx942", variant(&["80_real"], &["gfx942"])),
    ] {
        s.sh(&format!("rm -rf out x; kpack slim dist/{FIRST} --arch {gpus} -o out/"))
            .says("variants.json must say the same");
        s.sh(&format!("python3 -m zipfile -e out/{FIRST} x; python3 check.py x"));
        assert_eq!(s.sh("cat x/a-1.dist-info/variant.json").json(), expected);
    }
}

#[test]
fn split_wheel_sends_a_cuda_wheel_to_slim() {
    let Some(s) = two_wheels() else { return };
    cuda::library(&s, "a/a/x.so", &[(".nv_fatbin", cuda::container(0, "sm_80", cuda::Codec::Plain))], "");
    s.write("a/a-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n");
    s.write("a/a-1.dist-info/METADATA", "Name: a\nVersion: 1\n");
    s.fails("kpack split-wheel --input a -o out --device-package-prefix d --overlay-root a")
        .says("only CUDA code")
        .says("kpack slim");
}
