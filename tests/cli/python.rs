//! Wheels and virtual environments.

use std::io::Write;

use crate::support::*;

/// Checks a tree or a wheel against its `RECORD`, with Python's own libraries.
pub const CHECK_RECORD: &str = r#"
import base64, csv, hashlib, pathlib, sys, zipfile
root = zipfile.Path(sys.argv[1]) if sys.argv[1].endswith(".whl") else pathlib.Path(sys.argv[1])
for path, digest, size in filter(None, csv.reader((next(p for p in root.iterdir() if p.name.endswith(".dist-info")) / "RECORD").read_text("utf-8-sig").splitlines())):
    data = (root / path).read_bytes()
    assert digest in ("", "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")), path
    assert size in ("", str(len(data))) and (digest or not path.endswith(".so")), path
"#;
const WHEEL: &str = "demo-1-py3-none-any.whl";

/// A package in `site`, whose `RECORD` has this start and these line ends.
pub fn package(start: &str, end: &str) -> Sandbox {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "site/demo/a,b.so");
    s.write("check.py", CHECK_RECORD);
    s.write("site/demo/__init__.py", "print('hello')\n".repeat(100));
    s.write("site/demo/rocblas/library/T_gfx942.dat", "data");
    s.write("site/demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    s.write("site/demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n");
    let rows = [
        "\"demo/a,b.so\",sha256=old,1",
        "demo/rocblas/library/T_gfx942.dat,,",
        "demo/__init__.py,,",
        "demo-1.dist-info/RECORD,,",
    ];
    s.write("site/demo-1.dist-info/RECORD", start.to_owned() + &rows.join(end) + end);
    s
}

#[test]
fn an_installed_record_is_updated_however_it_was_saved_and_the_cache_is_spared() {
    if !has("python3") {
        return;
    }
    for (start, end) in [("", "\n"), ("", "\r\n"), ("\u{feff}", "\r\n\r\n")] {
        let s = package(start, end);
        s.sh("cp -al site cache; cp -a site before; kpack slim site --arch gfx1100 --in-place; python3 check.py site")
            .prints("1 RECORD file");
        assert_eq!(s.contents("cache"), s.contents("before"));
        let record = String::from_utf8(s.read("site/demo-1.dist-info/RECORD")).unwrap();
        assert!(
            record.starts_with(&format!("{start}\"demo/a,b.so\",sha256="))
                && record.contains(&format!(
                    "demo/__init__.py,,{end}demo-1.dist-info/RECORD,,{end}demo-1.dist-info/kpack-slim.json,"
                ))
        );
    }
}

#[test]
fn a_second_run_after_a_kill_brings_record_and_files_together() {
    if !can_hold_calls() {
        return;
    }
    let s = package("", "\n");
    s.sh("kpack slim site --arch gfx1100 -o whole");
    for step in 1.. {
        s.sh("rm -rf work; cp -a site work");
        if s.with_fault("kill", step, "kpack slim work -j1 --arch gfx1100 --in-place").status.success() {
            break;
        }
        s.load("work/demo/a,b.so");
        s.sh("kpack slim work --arch gfx1100 --in-place");
        s.sh("find work -type d -empty -delete");
        assert_eq!(s.contents("work"), s.contents("whole"), "step {step}");
    }
}

#[test]
fn a_wheel_keeps_its_name_modes_and_untouched_members_and_installs() {
    if !has("python3") {
        return;
    }
    let s = package("", "\n");
    s.sh(&format!("chmod 751 site/demo/*.so; (cd site; python3 -m zipfile -c ../{WHEEL} *); mkdir tmp; export TMPDIR=$PWD/tmp
                   kpack inspect {WHEEL}; kpack slim {WHEEL} --arch gfx1100 --dry-run; kpack slim {WHEEL} --arch gfx1100 -o dist/; python3 check.py dist/{WHEEL}"))
        .prints("demo/a,b.so")
        .prints("Zipped:");
    assert!(s.list("tmp").is_empty() && !s.path(&format!("{WHEEL}-slim")).exists());
    let member = |wheel: &str, name: &str| {
        let mut zip = zip::ZipArchive::new(std::fs::File::open(s.path(wheel)).unwrap()).unwrap();
        let mut member = zip.by_index_raw(zip.index_for_name(name)?).unwrap();
        Some((member.unix_mode(), std::io::copy(&mut member, &mut blake3::Hasher::new()).unwrap()))
    };
    let slimmed = format!("dist/{WHEEL}");
    assert_eq!(member(&slimmed, "demo/__init__.py"), member(WHEEL, "demo/__init__.py"));
    assert_eq!((member(&slimmed, "demo/a,b.so").unwrap().0, member(&slimmed, "demo/rocblas/")), (Some(0o100751), None));
    s.sh(&format!("python3 -m pip install -q --no-index --target installed {slimmed}; kpack slim {WHEEL} --arch gfx1100 --in-place; cmp {WHEEL} {slimmed}"));
    s.assert_holds("installed/demo/a,b.so", &[(0, "gfx1100")]);
}

#[test]
fn bad_wheels_are_refused() {
    let s = Sandbox::new();
    let zip = |names: &[&str]| {
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        for name in names {
            zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(&bundle(0, "gfx942 gfx1100")).unwrap();
        }
        zip.finish().unwrap().into_inner()
    };
    let mut flipped = zip(&["a.co", "a.dist-info/WHEEL"]);
    flipped[5000] ^= 1;
    for (bad, cause) in [
        (zip(&["a.dist-info/WHEEL", "../../up"]), "'../../up' would land outside"),
        (zip(&["a.dist-info/WHEEL", "/abs"]), "would land outside"),
        (zip(&["a"]), "not a wheel"),
        (zip(&["a.dist-info/WHEEL"])[..500].to_vec(), "truncated"),
        (flipped, "x.whl > a.co"),
    ] {
        s.write("x.whl", bad);
        s.fails("kpack slim x.whl --arch gfx942 -o y.whl").says(cause);
        s.fails("kpack inspect x.whl").says(cause);
        assert_eq!(s.list("."), ["x.whl"]);
    }
}

#[test]
fn a_record_that_is_not_comma_separated_is_pointed_out() {
    let s = package("demo/x.so;sha256=old;1\n", "\n");
    s.sh("kpack slim site --arch gfx1100").says("RECORD: the row 'demo/x.so;sha256=old;1' is not");
}
