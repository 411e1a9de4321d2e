//! Tarballs, zip files, and the packages of Debian and conda. Their own tools read what we write.

use crate::python::package;
use crate::support::*;

const SLIM: &str = "kpack slim --arch gfx1100";

/// Prints all that the headers of a tarball say, but for sizes and what tells of holes.
const HEADERS: &str = r#"
import sys, tarfile
for m in tarfile.open(sys.argv[1]):
    pax = {k: v for k, v in m.pax_headers.items() if k not in ("size", "path") and "sparse" not in k}
    if "gfx942" not in m.name:
        print(m.name, m.isreg() or m.type, oct(m.mode), m.uid, m.gid, m.uname, m.mtime, m.linkname, m.devmajor, m.devminor, pax)
"#;

#[test]
fn a_tarball_keeps_its_order_its_headers_and_its_compression() {
    if !has("tar bsdtar zstd pzstd xz bzip2 python3") {
        return;
    }
    let s = Sandbox::new();
    let library = format!("t/{}/x.so", "long".repeat(30));
    Library::of(&["gfx942 gfx1100"]).build(&s, &library);
    s.write("t/rocblas/library/T_gfx1100.dat", "stays");
    s.write("t/rocblas/library/gfx942/T_gfx942.dat", "goes");
    s.write("headers.py", HEADERS);
    s.sh(&format!(
        "truncate -s +1M {library}; chmod 6755 {library}; ln {library} t/hard.so; ln -s hard.so t/soft.so
         truncate -s 9M t/holes; echo x >>t/holes; touch t/$'\\xff'; {SLIM} t -o expected; rm expected/.kpack-slim.json"
    ));
    for make in [
        "tar -Scf in --format=gnu --owner=me:3000000 -V label t -C / dev/null",
        "tar -Scf in --format=posix --pax-option=comment=all,SCHILY.xattr.user.a:=b t",
        "tar -Scf in --format=posix --sparse-version=0.0 t",
        "tar -Scf in --format=posix --sparse-version=0.1 t",
        "tar -Sczf in t",
        "tar -Scjf in t",
        "tar -ScJf in t",
        "tar -Sc t | pzstd -q >in",
        "bsdtar --zstd -cf - t | cat >in",
    ] {
        s.sh(&format!("rm -rf in out x; {make}; {SLIM} in -o out; mkdir x; bsdcat <out | tar -xp -C x t; test x/t/hard.so -ef x/{library}"));
        assert_eq!(s.contents("x/t"), s.contents("expected"), "{make}");
        let is_zstd = make.contains("zstd");
        assert!(is_zstd || s.read("in")[..3] == s.read("out")[..3], "{make}");
        let headers = |name: &str| {
            let expand = if is_zstd { format!("zstd -dcq <{name} >plain || true") } else { format!("cp {name} plain") };
            s.sh(&format!("{expand}; python3 headers.py plain | cat -v")).out
        };
        assert!(headers("in").contains("0o6755") && headers("in") == headers("out"), "{make}: {}", headers("out"));
        assert!(s.size("plain") < 2 << 20, "{make} has filled holes");
    }
    s.assert_holds("x/t/soft.so", &[(0, "gfx1100")]);
    s.sh(&format!("{SLIM} out -o twice; cmp out twice"));
}

#[test]
fn a_member_that_was_replaced_does_not_come_back() {
    if !has("tar") {
        return;
    }
    let s = Sandbox::new();
    s.write("needed.co", bundle(0, "gfx942 gfx1100"));
    s.write("new", bundle(0, "gfx942"));
    s.sh(&format!("echo old >k.co; tar -cf in.tar k.co needed.co needed.co; mv new k.co; tar -rf in.tar k.co; {SLIM} in.tar -o out.tar"));
    assert_eq!(s.sh("tar -tf out.tar").out, "needed.co\n");
}

#[test]
fn a_zip_file_loses_only_a_signature_that_no_longer_holds() {
    if !has("zip unzip") {
        return;
    }
    for (name, signatures) in [
        ("x.jar", "META-INF/A.SF META-INF/A.RSA"),
        ("x.nupkg", ".signature.p7s"),
        ("x.whl", "x-1.dist-info/RECORD.jws"),
    ] {
        let s = Sandbox::new();
        Library::of(&["gfx942 gfx1100"]).build(&s, "z/lib/x.so");
        s.write("z/META-INF/MANIFEST.MF", "Manifest-Version: 1.0\n");
        s.write("z/x-1.dist-info/keep", "");
        let as_wheel = if name == "x.whl" { "touch x-1.dist-info/WHEEL" } else { "ln -s x.so lib/link.so" };
        s.sh(&format!("cd z; {as_wheel}; {SLIM} . -o ../expected; rm ../expected/.kpack-slim.json; touch {signatures}; echo note | zip -qryz ../{name} ."));
        s.sh(&format!("kpack slim {name} --arch gfx942,gfx1100 -o same; cmp {name} same"));
        s.sh(&format!("{SLIM} {name} -o out/; unzip out/{name} -d x"))
            .says("its signature no longer holds, and is removed")
            .prints("\nnote\n");
        assert_eq!(s.files("x"), s.files("expected"));
    }
}

#[test]
fn dpkg_installs_and_verifies_a_slimmed_package() {
    if !has("dpkg-deb dpkg ar python3") {
        return;
    }
    let s = package("", "\n");
    s.write(
        "p/DEBIAN/control",
        "Package: demo\nVersion: 1\nArchitecture: all\nMaintainer: x\nInstalled-Size: 99999\nDescription: x\n",
    );
    s.sh("mv site p/usr; cd p; chmod 755 DEBIAN; ln usr/demo/a,b.so usr/hard.so; find usr -type f | xargs md5sum >DEBIAN/md5sums");
    for method in ["xz", "gzip", "zstd", "none"] {
        s.sh(&format!("rm -rf *.deb root; dpkg-deb -Z{method} --root-owner-group -b p in.deb; echo odd! >_gpgorigin; ar q in.deb _gpgorigin"));
        s.sh(&format!("{SLIM} in.deb -o out.deb")).says("is removed (_gpgorigin)");
        assert_eq!(s.sh("ar t out.deb").out + "_gpgorigin\n", s.sh("ar t in.deb").out);
        s.sh("mkdir -p root/var/lib/dpkg; dpkg --root root --force-not-root --log /dev/null -i out.deb; python3 check.py root/usr");
        assert_eq!(
            s.sh("dpkg --root root --verify; cd root; md5sum -c --quiet var/lib/dpkg/info/demo.md5sums").out,
            ""
        );
        s.sh("test $(find root/usr -type f | wc -l) = $(wc -l <root/var/lib/dpkg/info/demo.md5sums); test ! -e root/usr/demo/rocblas");
        s.assert_holds("root/usr/hard.so", &[(0, "gfx1100")]);
        // The root counts as a directory too, and the hard link not at all.
        let kib = |(mode, _, content): &(u32, i64, Vec<u8>)| {
            if mode & libc::S_IFDIR != 0 { 1 } else { content.len().div_ceil(1024) }
        };
        let total = 2 + s
            .snapshot("root/usr")
            .iter()
            .filter(|(name, _)| *name != "hard.so")
            .map(|(_, file)| kib(file))
            .sum::<usize>();
        assert_eq!(s.sh("dpkg-deb -f out.deb Installed-Size").out, format!("{total}\n"));
    }
    s.fails(&format!("head -c 20000 in.deb >cut.deb; {SLIM} cut.deb -o no"))
        .says("cut.deb: data.tar: the package is truncated");
}

/// Writes conda's manifests for the package `p`, or with an argument checks those of that directory.
const CONDA_INFO: &str = r#"
import hashlib, json, pathlib, sys
root = pathlib.Path((sys.argv[1:] or ["p"])[0])
files = sorted(f for f in (root / "lib").rglob("*") if f.is_file())
paths = [{"_path": str(f.relative_to(root)), "path_type": "softlink" if f.is_symlink() else "hardlink", "sha256": hashlib.sha256(f.read_bytes()).hexdigest(), "size_in_bytes": f.stat().st_size} for f in files]
if sys.argv[1:]:
    assert sorted(json.loads((root / "info/paths.json").read_text())["paths"], key=str) == sorted(paths, key=str)
    assert sorted((root / "info/files").read_text().split()) == sorted(p["_path"] for p in paths)
else:
    (root / "info/paths.json").write_text(json.dumps({"paths": paths, "paths_version": 1}))
    (root / "info/files").write_text("".join(p["_path"] + "\n" for p in paths))
"#;

#[test]
fn micromamba_installs_a_slimmed_package_of_either_form() {
    if !has("micromamba python3") {
        return;
    }
    let s = package("", "\n");
    s.write("info.py", CONDA_INFO);
    s.write(
        "p/info/index.json",
        r#"{"name": "demo", "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": "linux-64"}"#,
    );
    s.sh("mv site p/lib; ln -s demo/a,b.so p/lib/link.so; python3 info.py");
    let mamba = "HOME=$PWD MAMBA_ROOT_PREFIX=$PWD/mamba micromamba";
    for name in ["demo-1-0.conda", "demo-1-0.tar.bz2"] {
        s.sh(&format!("rm -rf env mamba x; {mamba} package compress $PWD/p $PWD/{name}; {SLIM} {name} -o out/"))
            .prints("2 conda file lists");
        s.sh(&format!("{mamba} package extract $PWD/out/{name} $PWD/x; python3 info.py x"));
        s.sh(&format!("echo @EXPLICIT file://$PWD/out/{name}#$(md5sum <out/{name} | cut -c-32) | xargs -n1 >list
             {mamba} create -y --offline --safety-checks enabled --extra-safety-checks -p $PWD/env -f list; python3 check.py env/lib"));
        s.assert_holds("env/lib/demo/a,b.so", &[(0, "gfx1100")]);
    }
}

#[test]
fn another_kind_of_package_gets_the_list_of_what_we_take() {
    let s = Sandbox::new();
    s.write("x.rpm", [&b"\xed\xab\xee\xdb"[..], &[0; 900]].concat());
    s.write("x.zst", zstd::encode_all(&[7; 900][..], 1).unwrap());
    for (name, advice) in [("x.rpm", "convert it with `bsdtar"), ("x.zst", ".deb and .conda files. Unpack any other")] {
        for command in [SLIM, "kpack inspect", "kpack verify", "kpack extract -o out"] {
            s.fails(&format!("{command} {name}")).says(advice);
        }
    }
}

#[test]
fn a_long_window_is_read_and_a_longer_one_is_not_called_damage() {
    if !has("tar zstd") {
        return;
    }
    let s = Sandbox::new();
    s.write("k.co", bundle(0, "gfx942 gfx1100"));
    s.sh(&format!("tar -c k.co | zstd --single-thread --long=31 >in; {SLIM} in -o out")).prints("Slimmed 1 binary");
    // This byte is the window's exponent and mantissa.
    s.edit("in", |bytes| bytes[5] += 1);
    assert!(!s.fails(&format!("{SLIM} in -o no")).says("window above the limit").err.contains("damaged"));
}

#[test]
fn a_zip_file_that_we_do_not_read_is_refused_with_the_reason() {
    if !has("zip") {
        return;
    }
    let s = Sandbox::new();
    s.write("k.co", bundle(0, "gfx942 gfx1100"));
    s.sh("zip -q plain.zip k.co; zip -qP word secret.zip k.co");
    s.fails(&format!("{SLIM} secret.zip")).says("member 'k.co': it is encrypted");
    s.edit("plain.zip", |bytes| bytes[8] = 9);
    s.fails(&format!("{SLIM} plain.zip"))
        .says("disagree about it: its own header and the directory give different methods");
    s.edit("plain.zip", |bytes| {
        let header = find(bytes, b"PK\x01\x02");
        bytes[header + 10] = 9;
    });
    s.fails(&format!("{SLIM} plain.zip")).says("member 'k.co': kpack cannot read its compression method, Deflate64");
}

#[test]
fn a_debian_package_lists_only_the_gpus_that_it_keeps() {
    if !has("dpkg-deb") {
        return;
    }
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1030 gfx1100"]).build(&s, "p/usr/lib/x.so");
    let fields = "Package: x\nVersion: 1\nArchitecture: amd64\nX-ROCm-GPU-Architecture: gfx942 gfx1030 gfx1100\n";
    s.write("p/DEBIAN/control", fields);
    s.sh("dpkg-deb --build p x.deb; kpack slim x.deb --arch gfx1100,gfx1031 -o small.deb");
    assert_eq!(s.sh("dpkg-deb --field small.deb X-ROCm-GPU-Architecture").out, "gfx1030 gfx1100\n");

    s.fails("mkdir -p tree/deep; cp x.deb tree/deep; kpack verify tree").prints("fault: tree: deep/x.deb");
    s.sh("kpack verify tree --nested").prints("Checked 1 fat binary");
}
