//! Every byte gets one label for each key.

use super::*;
use crate::support::image::{Item, Layout, tarball};

#[test]
fn each_kind_has_its_bytes_and_all_add_up() {
    if !has("readelf ar") {
        return;
    }
    let s = Sandbox::new();
    Library { flags: "-shared -g", ..Library::of(&["gfx942 gfx1100"]) }.build(&s, "t/x.so");
    s.write("t/include/x.H", "0123456789");
    s.write("t/notes.txt", "012");
    s.write("t/rocblas/library/T_gfx942.dat", "01234");
    s.sh("echo 'int f(void) { return 1; }' | cc -g -xc -c - -o f.o; ar rcs t/libf.a f.o; ln t/x.so t/y.so");
    let by_kind = rows(&s, "t --by kind,gpu");
    let sections = |names: &str| {
        let sizes = s.sh(&format!("readelf -SW t/x.so | sed 's/.*] //' | awk '$1 ~ /{names}/ {{ print $5 }}'")).out;
        sizes.lines().map(|size| u64::from_str_radix(size, 16).unwrap()).sum::<u64>()
    };
    for (label, bytes) in [
        ("device code|gfx942", 9000),
        ("device code|gfx1100", 9000),
        ("device code|", sections("hip_fatbin") - 18000),
        ("host debug information|", sections("^.debug")),
        ("symbol tables|", sections("^.s(ym|tr)tab")),
        ("static library|", s.size("t/libf.a")),
        ("sources and headers|", 10),
        ("kernel database|gfx942", 5),
        ("other|", 3),
    ] {
        assert_eq!(by_kind[label], bytes, "{label}");
    }
    let total = s.size("t/x.so") + s.size("t/libf.a") + 18;
    for keys in ["kind", "kernel,file", "layer,package,file,kind,gpu,template,kernel", "file,gpu --top 1"] {
        assert_eq!(rows(&s, &format!("t --by {keys}")).values().sum::<u64>(), total, "{keys}");
    }
    assert_eq!(labels(&rows(&s, "t --by file --top 1")), ["(4 more)", "x.so"]);
    s.sh("kpack inspect t").prints("host debug information").prints("symbol tables").prints("static library");
    s.run("kpack inspect t --by gpu,gpu").exits(2).says("gpu twice");
}

#[test]
fn packages_come_from_the_lists_of_pip_conda_and_dpkg() {
    let s = Sandbox::new();
    for (path, size) in
        [("usr/lib/libz.so", 1000), ("opt/c/lib/libc.so", 200), ("opt/c/site/My_Pkg/a.py", 30), ("stray", 4)]
    {
        s.write(&format!("t/{path}"), vec![b'x'; size]);
    }
    list_package(&s, "t/opt/c/site", "My_Pkg", "1.0");
    s.write("t/opt/c/conda-meta/c-lib-1.2-h0_0.json", r#"{"files": ["lib/libc.so", "site/My_Pkg/a.py"]}"#);
    s.write("t/var/lib/dpkg/info/zlib1g:amd64.list", "/.\r\n/lib/libz.so\r\n");
    s.write("t/broken-1.dist-info/RECORD", "\0");
    s.sh("ln -s usr/lib t/lib");
    let found = rows(&s, "t --by package,file");
    for (label, bytes) in [
        ("zlib1g|usr/lib/libz.so", 1000),
        ("c-lib|opt/c/lib/libc.so", 200),
        ("my-pkg|opt/c/site/My_Pkg/a.py", 30),
        ("|stray", 4),
    ] {
        assert_eq!(found.get(label), Some(&bytes), "{label} in {found:?}");
    }
    s.sh("kpack inspect t").prints("Largest packages").prints("zlib1g");

    s.write("deb/DEBIAN/control", "Package: my-deb\nVersion: 1\n");
    s.write("deb/DEBIAN/md5sums", format!("{}  usr/a\n", "0".repeat(32)));
    s.write("deb/usr/a", "12345");
    s.write("conda/info/index.json", r#"{"name": "my-conda"}"#);
    s.write("conda/info/files", "lib/a\n");
    s.write("conda/lib/a", "123456");
    s.sh("tar -cf deb.tar -C deb .; tar -cf conda.tar -C conda .");
    assert_eq!((rows(&s, "deb.tar --by package")["my-deb"], rows(&s, "conda.tar --by package")["my-conda"]), (5, 6));
}

#[test]
fn a_download_is_shared_by_what_each_member_compresses_to() {
    if !has("zip zstd xz") {
        return;
    }
    let s = Sandbox::new();
    s.write("t/a/a-zeros", vec![0; 2_000_000]);
    s.write("t/a/b-noise", noise("", 1_000_000));
    s.write("t/a/c-zeros", vec![0; 2_000_000]);
    list_package(&s, "t", "a", "1");
    zip(&s, "t", "a.whl");
    s.sh("tar --sort=name -cf a.tar -C t .; gzip -k a.tar; zstd -q a.tar; xz -k a.tar; mkdir n; cp a.tar n/k.tar; cp \"$PROJECT/testdata/fat.dll\" t; tar -rf n/k.tar -C t fat.dll; tar -czf n.tgz -C n .");
    for (input, file) in
        [("a.whl", "a/"), ("a.tar.gz", "a/"), ("a.tar.zst", "a/"), ("a.tar.xz", "a/"), ("n.tgz", "k.tar/a/")]
    {
        let found = rows(&s, &format!("{input} --by file --size download --nested"));
        assert_eq!(found.values().sum::<u64>(), s.size(input), "{input}");
        // A tarball in another is compressed as a whole, so its members can only share that evenly.
        let expected = if input == "n.tgz" { 190_000..210_000 } else { 850_000..1_010_000 };
        assert!(expected.contains(&found[&format!("{file}b-noise")]), "{input}: {found:?}");
    }
    assert_eq!(rows(&s, "a.whl --by file")["a/a-zeros"], 2_000_000);
    s.sh("kpack inspect a.whl --size download").prints("These are download sizes");
}

#[test]
fn layers_have_their_own_sizes_and_waste_names_what_is_hidden_or_there_twice() {
    let s = Sandbox::new();
    let file = |seed, size| Item::File(noise(seed, size));
    let first = tarball(&[("old", file("a", 5000)), ("one", file("b", 700)), ("unlike", file("c", 700))]);
    let image = Layout(&s, "image");
    image.fill(&[first, tarball(&[("old", file("a", 5000)), ("two", file("b", 700))])], "+gzip");
    assert_eq!(Vec::from_iter(rows(&s, "image --by layer").into_values()), [6400, 5700]);
    let downloads = rows(&s, "image --by layer --size download");
    for layer in 0..2 {
        assert_eq!(image.manifest(0)["layers"][layer]["size"], downloads[&format!("layer {}", layer + 1)]);
    }
    let waste = &s.sh("kpack inspect image --waste --json").json()["waste"];
    let expected = serde_json::json!({"bytes": 5700, "items": [
        {"kind": "identical-files", "bytes": 700, "file": "one", "copies": 2, "other_files": ["two"], "layer": "layer 1"},
        {"kind": "hidden-file", "bytes": 5000, "file": "old", "layer": "layer 1"},
    ]});
    assert_eq!(*waste, expected);
    s.sh("kpack inspect image --waste").prints("one, also as two").prints("old in layer 1");

    s.sh("mkdir t; echo same | tee t/a >t/b; echo else >t/c; ln t/c t/d");
    assert_eq!(s.sh("kpack inspect t --waste --json").json()["waste"]["bytes"], 5);
    s.sh("rm t/b; kpack inspect t --waste").prints("Waste: none");
}

#[test]
fn a_size_budget_counts_each_package_as_it_is_stored() {
    let s = Sandbox::new();
    s.write("t/zeros", vec![0; 2048]);
    s.sh("tar -czf a.tgz -C t .; cp a.tgz b.tgz");
    let stored = s.size("a.tgz");
    s.sh(&format!("kpack inspect a.tgz b.tgz --max-size {stored}B; kpack inspect t --max-size 2KiB"));
    assert_eq!(
        s.fails(&format!("kpack inspect a.tgz --json --max-size {}", stored - 1)).says("1 B more").json()["totals"]["size"],
        2048
    );
    s.fails("kpack inspect a.tgz --size unpacked --max-size 2kB --markdown")
        .prints("**Over budget:**")
        .prints("| total | 2.05 kB |");
    s.fails("exec 3> >(:); wait $!; kpack inspect t --max-size '0.002 mb' >&3");
    for size in ["big", "-1", "5%", "''"] {
        s.run(&format!("kpack inspect t --max-size={size}")).exits(2).says("such as 250MB");
    }
}

#[test]
fn padding_between_segments_is_not_host_code() {
    let s = Sandbox::new();
    Library { flags: "-shared -Wl,-z,max-page-size=0x200000", ..Library::of(&["gfx942"]) }.build(&s, "x.so");
    let kinds = rows(&s, "x.so --by kind");
    assert!(kinds["host code"] < 100_000 && kinds["other"] > 1_000_000, "{kinds:?}");
}
