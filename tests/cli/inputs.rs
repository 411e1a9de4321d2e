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
    let summary = s.sh("kpack slim dist --arch gfx1100 -o out --json").json();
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
fn the_guard_names_a_member_by_its_path_through_the_wheel() {
    let Some(s) = two_wheels() else { return };
    Library::of(&["gfx942"]).build(&s, "a/a/y.so");
    zip_wheel(&s, "a");
    for input in ["dist".to_owned(), format!("dist/{FIRST}")] {
        for flag in ["", "--dry-run"] {
            s.fails(&format!("kpack slim {input} --arch gfx1100 --in-place {flag}"))
                .says(&format!("dist/{FIRST} > a/y.so: it would be left with no device code"));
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
