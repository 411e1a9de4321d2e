//! Containers inside a tree, and inside one another.

use crate::python::package;
use crate::support::image::Layout;
use crate::support::*;

const SLIM: &str = "kpack slim --arch gfx1100";
const WHEEL: &str = "demo-1-py3-none-any.whl";

/// `tree` has a wheel that dpkg's database lists, a tarball without device code, and one that is damaged.
fn tree() -> Sandbox {
    let s = package("", "\n");
    s.sh(&format!(
        "mkdir -p tree/{{w,var/lib/dpkg/info}}; (cd site; python3 -m zipfile -c ../tree/w/{WHEEL} *); tar -czf tree/plain.tgz check.py
         head -c 200 tree/plain.tgz >tree/cut.tgz; cd tree; md5sum w/* >var/lib/dpkg/info/w.md5sums"
    ));
    s
}

#[test]
fn they_are_counted_until_they_are_asked_for() {
    if !has("python3 tar") {
        return;
    }
    let s = tree();
    let note = "3 archives and packages";
    s.fails(&format!("{SLIM} tree")).says(note).says("--nested");
    s.sh("kpack inspect tree").says(note);
    s.fails("kpack verify tree").prints(note);
    s.fails("kpack extract tree -o code").says(note);
    s.write("tree/k.co", bundle(0, "gfx942 gfx1100"));
    assert_eq!(s.sh(&format!("{SLIM} tree -o closed --json --exclude cut.tgz")).json()["unopened"]["files"], 2);

    s.fails(&format!("{SLIM} tree -o out --nested --strict")).says("tree/cut.tgz");
    s.sh(&format!("{SLIM} tree -o out --nested -v"))
        .says("cut.tgz: not opened")
        .prints(&format!("w/{WHEEL} > demo/a,b.so"));
    s.sh(&format!("python3 check.py out/w/{WHEEL}; cmp {{tree,out}}/plain.tgz; cmp {{tree,out}}/cut.tgz; cd out; md5sum -c var/lib/dpkg/info/*"));
    s.fails("kpack verify out --nested --arch gfx942").prints(&format!("w/{WHEEL} > demo/a,b.so: no code for gfx942"));
    s.sh(&format!("kpack extract out --nested -o code; test -f code/w/{WHEEL}/demo/a,b.so.0.gfx1100.hsaco"));
    s.sh(&format!("{SLIM} tree --in-place --nested"));
    assert_eq!(s.contents("tree"), s.contents("out"));
}

#[test]
fn a_wheel_in_an_image_is_slimmed_as_in_its_tree() {
    if !has("python3 tar umoci") {
        return;
    }
    let s = tree();
    s.sh(&format!("tar -cf layer.tar -C tree .; {SLIM} tree --nested -o expected"));
    Layout(&s, "in").fill(&[s.read("layer.tar")], "+gzip");
    s.sh(&format!("{SLIM} in --nested -o out -v; umoci unpack --rootless --image out:app x"))
        .prints(&format!("layer 1 > w/{WHEEL} > demo/a,b.so"));
    assert_eq!(s.contents("x/rootfs"), s.contents("expected"));
    assert!(s.sh("kpack inspect in --nested --json").json()["layers"][0]["device_size"].as_u64() > Some(18_000));
}

#[test]
fn four_levels_are_opened_and_the_fifth_is_named() {
    if !has("tar") {
        return;
    }
    let s = Sandbox::new();
    s.write("k.co", bundle(0, "gfx942 gfx1100"));
    s.sh("tar -cf 1.tar k.co; for n in 2 3 4 5; do tar -cf $n.tar k.co $((n - 1)).tar; done");
    s.sh(&format!("{SLIM} 4.tar --nested -o out")).prints("Slimmed 4 binaries");
    assert_eq!(memchr::memmem::find(&s.read("out"), &code(0, "gfx942")), None);
    s.sh(&format!("{SLIM} 5.tar --nested --dry-run"))
        .says("5.tar > 4.tar > 3.tar > 2.tar > 1.tar: not opened: it lies inside 4 other packages");
}

#[test]
fn one_with_several_names_stays_one_file_and_counts_once() {
    if !has("python3 tar") {
        return;
    }
    let s = tree();
    let sizes = |input: &str| {
        let summary = s.sh(&format!("rm -rf out; {SLIM} {input} --nested -o out --json")).json();
        (summary["shares"][0].clone(), summary["wheel_bytes"].clone())
    };
    let alone = sizes("tree");
    s.sh(&format!("mkdir tree/v; ln tree/w/{WHEEL} tree/v; tar -cf tree.tar tree"));
    assert_eq!(sizes("tree"), alone);
    s.sh(&format!("test out/v/{WHEEL} -ef out/w/{WHEEL}; cd out; md5sum -c var/lib/dpkg/info/*"));
    assert_eq!(sizes("tree.tar").0, alone.0);
    s.sh("tar -tvf out | grep '^h.*whl link to' >/dev/null; kpack inspect tree.tar").says("3 archives and packages");
    s.fails(&format!("{SLIM} tree --nested --exclude v/")).says("no device code");
}

#[test]
fn tarballs_with_the_same_python_package_are_each_verified() {
    if !has("tar") {
        return;
    }
    let s = Sandbox::new();
    Library::of(&["gfx1100"]).build(&s, "a.so");
    Library::of(&["gfx942"; 3]).build(&s, "b.so");
    s.sh("mkdir d p.dist-info; touch p.dist-info/WHEEL; tar -cf d/a.tar p.dist-info a.so; tar -cf d/b.tar p.dist-info b.so");
    for inputs in ["d/a.tar d/b.tar", "d --nested"] {
        s.fails(&format!("kpack verify {inputs} --arch gfx1100")).prints("b.so: no code for gfx1100");
    }
}

#[test]
fn archives_that_we_cannot_open_are_named() {
    let s = Sandbox::new();
    s.write("tree/k.co", bundle(0, "gfx942 gfx1100"));
    s.write("tree/rootfs", [&b"hsqs"[..], &[0; 20_000]].concat());
    s.write("tree/x.rpm", "package");
    s.write("tree/libx.so.1.xz", "x");
    s.sh(&format!("{SLIM} tree --dry-run")).says(
        "does not look inside rootfs (a squashfs image, 20.0 kB), x.rpm (an RPM package, 7 B), libx.so.1.xz (a compressed",
    );
    s.sh(&format!("{SLIM} tree --dry-run --nested")).says("rootfs: not opened: it is a squashfs image");
    s.fails(&format!("{SLIM} tree --dry-run --nested --strict --exclude rootfs --exclude '*.xz'")).says("x.rpm");
    s.fails(&format!("rm tree/k.co; {SLIM} tree --nested")).says("no device code").says("it is an RPM package");
}

#[test]
fn the_layers_of_an_unpacked_image_stay_as_they_are() {
    if !has("tar") {
        return;
    }
    let s = Sandbox::new();
    s.write("tree/k.co", bundle(0, "gfx942 gfx1100"));
    s.write("tree/saved/manifest.json", r#"[{"Config": "c.json", "Layers": ["1/layer.tar", "2/layer.tar"]}]"#);
    s.sh("cd tree; mkdir saved/{1,2}; tar -cf saved/1/layer.tar k.co; cp saved/{1/layer,target}.tar; ln -s ../target.tar saved/2/layer.tar");
    Layout(&s, "tree/layout").fill(&[s.read("tree/saved/target.tar")], "");
    s.sh(&format!("{SLIM} tree --nested -o out; diff -r {{tree,out}}/saved"))
        .says("saved/manifest.json: not opened: it is the list of an unpacked image; pack its directory")
        .says("layout/index.json: not opened: it is the list of an unpacked image; name its directory");
    s.sh(&format!("tar -cf tree.tar tree; {SLIM} tree.tar --nested -o out.tar; tar -df out.tar tree/saved"))
        .prints("Slimmed 1 binary");
}

#[test]
fn a_library_in_chunks_is_named_and_not_changed() {
    if !has("python3") {
        return;
    }
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "x.so");
    s.sh("mkdir -p jar/{big,small}.so.chunks; split -b 20000 -da5 x.so jar/big.so.chunks/; cp x.so jar/small.so.chunks/00000");
    s.fails(&format!("{SLIM} jar")).says("no device code").says("big.so: not opened: it is a library in chunks");
    s.sh("cp x.so jar; python3 -m zipfile -c x.jar jar");
    for (input, unpack) in [("jar", "mv out x"), ("x.jar", "python3 -m zipfile -e out y; mv y/jar x")] {
        s.sh(&format!("rm -rf x; {SLIM} {input} -o out; {unpack}; diff -r {{jar,x}}/small.so.chunks"))
            .says("small.so: not opened: it is a library in chunks")
            .prints("Slimmed 1 binary");
        s.sh(&format!("kpack verify {input} --arch gfx1100")).prints("big.so: not checked");
    }
}
