//! `split-wheel`

use crate::artifacts::described;
use crate::peer::{PYTHON, has_peer};
use crate::python::CHECK_RECORD;
use crate::support::*;

const WHEEL: &str = "demo-1.0+rocm-py3-none-any.whl";
const FLAGS: &str = "--device-package-prefix demo-device --overlay-root demo/ --wheel-type torch-fat";

/// The directory `unpacked`, and `WHEEL` made from it.
fn wheel(units: &[&str]) -> Sandbox {
    let s = Sandbox::new();
    Library::of(units).build(&s, "unpacked/demo/lib/x.so");
    s.write("check.py", CHECK_RECORD);
    s.write("unpacked/demo/__init__.py", "");
    s.write("unpacked/demo/lib/rocblas/library/T_gfx1100.dat", "data");
    s.write("unpacked/demo/lib/aotriton.images/amd-gfx11xx/k", "k");
    s.write(
        "unpacked/demo-1.0+rocm.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
    );
    s.write(
        "unpacked/demo-1.0+rocm.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: demo\nVersion: 1.0+rocm\n\nBody\n\nName: no\n",
    );
    s.write("unpacked/demo-1.0+rocm.dist-info/RECORD", "");
    zip(&s);
    s
}

fn zip(s: &Sandbox) {
    s.sh(&format!("cd unpacked; python3 -m zipfile -c ../{WHEEL} *"));
}

fn text(s: &Sandbox, path: &str) -> String {
    String::from_utf8(s.read(path)).unwrap()
}

#[test]
fn pip_installs_one_gpus_wheels_and_uninstalling_leaves_nothing() {
    if !has("python3") {
        return;
    }
    let s = wheel(&["gfx1100 gfx942:sramecc+:xnack- gfx11-generic"]);
    Library { wrappers: vec![1, 0], ..Library::of(&["gfx1100", "gfx1100"]) }.build(&s, "unpacked/demo/a,b/x.so");
    s.sh("chmod 751 unpacked/demo/lib/x.so");
    zip(&s);
    s.sh(&format!("kpack split-wheel --input {WHEEL} --output-dir dist {FLAGS} --tmp-dir tmp; kpack split-wheel --input {WHEEL} -o again {FLAGS} -j1"));
    let names = ["demo", "demo_device_gfx11", "demo_device_gfx1100", "demo_device_gfx942"]
        .map(|name| format!("{name}-1.0+rocm-py3-none-any.whl"));
    assert_eq!((s.list("dist"), s.list("tmp"), s.contents("again")), (names.to_vec(), vec![], s.contents("dist")));
    s.sh("for wheel in dist/*; do python3 check.py $wheel; done; kpack verify dist --arch gfx1100");
    s.fails(&format!("kpack verify dist/{WHEEL} dist/*gfx942* --arch gfx1100"))
        .prints("its device wheel is not among those named");

    s.write("b/rocm_bootstrap-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: rocm-bootstrap\nVersion: 1\n");
    s.sh("cd b; cp ../unpacked/*/WHEEL *-info; : >rocm_bootstrap-1.dist-info/RECORD; python3 -m zipfile -c ../dist/rocm_bootstrap-1-py3-none-any.whl *");
    s.sh("python3 -m venv --without-pip env; pip() { python3 -m pip --python env/bin/python -q \"$@\"; }
          pip install --no-index -f dist --dry-run 'demo[device-all,device-gfx942]'; pip install --no-index -f dist 'demo[device-gfx1100]'
          cp -a env/lib/*/site-packages site; kpack verify site --arch gfx1100; test -x site/demo/lib/x.so
          pip uninstall -y demo-device-gfx1100 demo-device-gfx11 demo rocm-bootstrap; find env/lib/*/site-packages -mindepth 1 >left");
    assert_eq!(text(&s, "left"), "");
    assert_eq!(s.list("site/demo/.kpack"), ["demo_gfx11-generic.kpack", "demo_gfx1100.kpack"]);
    s.assert_launches("site/demo/lib/x.so", "gfx1100", &[(0, "gfx1100")]);
    s.assert_launches("site/demo/a,b/x.so", "gfx1100", &[(1, "gfx1100"), (0, "gfx1100")]);
}

#[test]
fn metadata_keeps_its_own_lines_tags_and_line_ends() {
    if !has("python3") {
        return;
    }
    let s = wheel(&["gfx1200"]);
    let own = "Name: demo\r\nversion: 1.0+rocm\r\nRequires-Dist: a == 1; extra == \"opt\"\r\n";
    s.write("unpacked/demo-1.0+rocm.dist-info/METADATA", format!("\u{feff}{own}\r\nBody\r\n"));
    s.write("unpacked/demo-1.0+rocm.dist-info/WHEEL", "Build: 2\r\nTag: py3-none-linux_a\r\nTag: py3-none-linux_b\r\n");
    s.sh("rm -r unpacked/demo/lib/rocblas; ln -s lib unpacked/demo/lib64; ln -s x.so unpacked/demo/lib/link.so");
    s.sh(&format!(
        "kpack split-wheel --input unpacked -o dist {FLAGS} --output-format directory --generate-variant-wheel"
    ))
    .says("demo/lib64: left out")
    .says("demo-device-gfx11: none of its GPUs");
    let host = "dist/demo-1.0+rocm-2-py3-none-linux_a.linux_b";
    let requires = |key: &str, marker: &str| format!("Requires-Dist: demo-device-{key} == 1.0+rocm; {marker}\r\n");
    let expected = [
        own,
        "Requires-Dist: rocm-bootstrap\r\nProvides-Extra: device-gfx1200\r\n",
        &requires("gfx1200", "extra == \"device-gfx1200\""),
        &requires("gfx1200", "\"amd :: gfx_arch :: gfx1200\" in variant_properties"),
        "Provides-Extra: device-all\r\n",
        &requires("gfx11", "extra == \"device-all\""),
        &requires("gfx1200", "extra == \"device-all\""),
        "\r\nBody\r\n",
    ];
    assert_eq!(text(&s, &format!("{host}-variant/demo-1.0+rocm.dist-info/METADATA")), expected.concat());
    let variant = text(&s, &format!("{host}-variant/demo-1.0+rocm.dist-info/variant.json"));
    let by_pep_850 = serde_json::json!({
        "$schema": "https://variants-schema.wheelnext.dev/peps/850/v0.2.0.json",
        "default-priorities": {"namespace": ["amd"]},
        "providers": {"amd": {"requires": ["rocm-bootstrap"], "plugin-api": "rocm_bootstrap.variant_provider:AMDVariantPlugin"}},
        "variants": {"variant": {"amd": {"gfx_arch": ["gfx1200"]}}},
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&variant).unwrap(), by_pep_850);
    s.sh(&format!("kpack split-wheel --input unpacked -o odd {FLAGS} --generate-variant-wheel --variant-label My-GPU"))
        .says("installers will refuse this variant label");
    assert!(s.path(&format!("{host}/demo/lib/link.so")).is_symlink());
    s.sh("for tree in dist/*; do python3 check.py $tree; done");
    s.sh(&format!("kpack split-wheel --input unpacked -o zipped {FLAGS}; python3 -m zipfile -e zipped/demo-* host; cmp host/demo/lib/{{x,link}}.so"));
}

#[test]
fn what_cannot_be_split_is_refused_and_nothing_is_published() {
    if !has("python3") {
        return;
    }
    let s = wheel(&["gfx1100"]);
    let before = s.read(WHEEL);
    s.fails(&format!("kpack split-wheel --input {WHEEL} -o . {FLAGS}")).says("would replace this");
    assert!(s.read(WHEEL) == before && s.list(".").iter().filter(|name| name.ends_with(".whl")).count() == 1);
    s.fails(&format!(
        "kpack split-wheel --input {WHEEL} -o dist {FLAGS}; kpack split-wheel --input dist/{WHEEL} -o none {FLAGS}"
    ))
    .says("already split");
    s.fails(&format!("kpack split-wheel --input {WHEEL} -o none {FLAGS} --databases nope"))
        .says("is not a kind of kernel database");
    s.fails(&format!("kpack split-wheel --input {WHEEL} -o none --device-package-prefix d --overlay-root torch"))
        .says("no directory 'torch'");
    s.write("unpacked/demo-1.0+rocm.dist-info/METADATA", "Name: ../up\nVersion: 1\n");
    s.fails(&format!("kpack split-wheel --input unpacked -o none {FLAGS}")).says("the Name in its METADATA");
    assert!(s.list("none").is_empty());
}

#[test]
fn our_wheels_are_amds() {
    if !(has_peer() && has("python3")) {
        return;
    }
    let s = wheel(&["gfx1100 gfx942:xnack+ gfx1201"; 2]);
    let flags =
        format!("--input {WHEEL} {FLAGS} --generate-variant-wheel --device-requires-dist 'sdk-@GFXARCH@ == 7' other");
    s.sh(&format!("kpack split-wheel {flags} --output-dir ours; {PYTHON} -m rocm_kpack.tools.split_python_wheels {flags} --output-dir theirs
                   kpack verify theirs/*.whl; rm -rf theirs/.kpack_staging
                   for wheel in {{ours,theirs}}/*.whl; do python3 -m zipfile -e $wheel $wheel.d; rm -f $wheel $wheel.d/*/{{RECORD,variant.json}}; done; rm ours/*-variants.json"));
    assert_eq!(described(&s, "ours"), described(&s, "theirs"));
}
