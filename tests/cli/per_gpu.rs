//! `slim --per-gpu`, with the real uv and pip as installers.

use serde_json::json;

use crate::nvidia::{has_tools, with_nvcc};
use crate::python::{CHECK_RECORD, package};
use crate::support::cuda::{self, Codec, container};
use crate::support::*;

const FAT: &str = "demo-1-py3-none-any.whl";
const UV: &str =
    "uv pip install -q --preview-features wheel-variants --no-config --no-cache --offline --no-index --python python3";

/// Zips `site`, which has a library for each vendor and a script, into the fat wheel.
fn fat_wheel(cuda_targets: &str) -> Sandbox {
    let s = package("", "\n");
    cuda::library(&s, "site/demo/cuda.so", &[(".nv_fatbin", container(0, cuda_targets, Codec::Plain))], "");
    s.write("site/demo-1.data/scripts/demo-tool", "#!python\nprint('tool')\n");
    s.write("check.py", CHECK_RECORD);
    s.sh(&format!("chmod +x site/*/scripts/*; rm site/*/RECORD; python3 -m wheel pack site; test -f {FAT}"));
    s
}

/// Installs from `dist` as uv does on a machine with this NVIDIA GPU, and returns the label of the wheel that it took.
fn install_with_uv(s: &Sandbox, version: u32) -> String {
    let (major, minor) = (version / 10, version % 10);
    s.sh(&format!(
        "rm -rf got; NV_VARIANT_PROVIDER_FORCE_SM_ARCH={major}.{minor} NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION=13.0 \
         {UV} --find-links dist --target got demo"
    ));
    if !s.path("got/demo-1.dist-info/variant.json").exists() {
        return "fat".to_owned();
    }
    let metadata = s.sh("cat got/demo-1.dist-info/variant.json").json();
    metadata["variants"].as_object().unwrap().keys().next().unwrap().clone()
}

#[test]
fn uv_gives_every_gpu_a_wheel_with_all_the_code_that_it_would_load() {
    if !has("uv python3") || !has_tools() {
        return;
    }
    let s = fat_wheel("sm_75 sm_80 sm_86 sm_89 sm_90 sm_90a sm_100 sm_103 sm_120 sm_121 compute_75");
    // The second run adds to the index of the first. It has no wheels for 8.9, 10.3 and 12.1, which have code of their own.
    s.sh(&format!("kpack slim {FAT} --per-gpu variant --arch sm_80,sm_86,sm_90 -o dist"))
        .prints("demo-1-variants.json");
    s.sh(&format!("kpack slim {FAT} --per-gpu variant --arch sm_100,sm_120 -o dist"));
    s.sh(&format!("cmp {FAT} dist/{FAT}; for wheel in dist/*.whl; do python3 check.py $wheel; done"));
    let listed = with_nvcc(&s, "", "command nvcc --list-gpu-code").out;
    let versions: Vec<u32> = listed.lines().map(|line| line["sm_".len()..].parse().unwrap()).collect();
    assert!(versions.len() > 8);
    for version in versions {
        let label = install_with_uv(&s, version);
        let expected = match version {
            80 => "sm80",
            86..=89 => "sm86",
            90 => "sm90",
            100..=109 => "sm100",
            120..=129 => "sm120",
            _ => "fat",
        };
        assert_eq!(label, expected, "sm_{version}");
        let wheel = if label == "fat" { FAT.to_owned() } else { FAT.replace(".whl", &format!("-{label}.whl")) };
        assert!(label == "fat" || s.size("got/demo/cuda.so") < s.size("site/demo/cuda.so"));
        s.sh(&format!("kpack verify dist/{wheel} --against {FAT} --arch sm_{version}"));
    }
    s.fails(&format!("kpack verify dist/demo-1-py3-none-any-sm80.whl --against {FAT} --arch sm_86"));
}

#[test]
fn without_arch_each_gpu_that_has_machine_code_gets_a_wheel() {
    if !has("uv python3") {
        return;
    }
    let s = fat_wheel("sm_80 sm_90 sm_90a compute_120");
    let planned = s.sh(&format!("kpack slim {FAT} --per-gpu variant -o dist --dry-run --json")).json();
    assert!(!s.path("dist").exists());
    // The output may be the directory of the fat wheel.
    let written =
        s.sh(&format!("mkdir dist; cp {FAT} dist; kpack slim dist/{FAT} --per-gpu variant -o dist --json")).json();
    assert_eq!(planned["wheels"], written["wheels"]);
    for wheel in written["wheels"].as_array().unwrap() {
        assert_eq!(wheel["size"], s.size(&format!("dist/{}", wheel["path"].as_str().unwrap())));
    }
    let expected = json!({
        "gfx1100": {"amd": {"gfx_arch": ["gfx1100"]}},
        "gfx942": {"amd": {"gfx_arch": ["gfx942"]}},
        "sm80": {"nvidia": {"sm_arch": ["80_real"]}},
        "sm90": {"nvidia": {"sm_arch": ["90_real"]}},
    });
    assert_eq!(s.sh("cat dist/demo-1-variants.json").json()["variants"], expected);
    s.sh(&format!(
        "python3 -m zipfile -e dist/*-gfx942.whl amd; kpack verify dist/*-gfx942.whl --against {FAT} --arch gfx942"
    ));
    s.assert_holds("amd/demo/a,b.so", &[(0, "gfx942")]);
    // AMD's variants in the same index do not stop uv on a machine with NVIDIA's GPU.
    assert_eq!(install_with_uv(&s, 90), "sm90");
}

#[test]
fn the_wheels_of_one_release_share_an_index() {
    if !has("python3") {
        return;
    }
    let s = fat_wheel("sm_80 sm_90");
    s.sh(&format!("cp {FAT} demo-1-7-py2-none-any.whl; kpack slim *.whl --per-gpu variant --arch sm_80 -o dist"));
    let expected = [
        "demo-1-7-py2-none-any-sm80.whl",
        "demo-1-7-py2-none-any.whl",
        "demo-1-py3-none-any-sm80.whl",
        FAT,
        "demo-1-variants.json",
    ];
    assert_eq!(s.list("dist"), expected);
    let before = s.contents("dist");
    s.fails(&format!("kpack slim {FAT} --per-gpu variant --arch sm_80,sm_90 -o dist")).says("--force");
    s.sh(&format!("kpack slim {FAT} --per-gpu variant --arch sm_80 -o dist --force"));
    assert_eq!(s.contents("dist"), before);

    // An index that an editor has saved keeps its variants, and one in another format is not overwritten.
    s.sh(&format!(
        r"sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' dist/*.json; kpack slim {FAT} --per-gpu variant --arch sm_90 -o dist"
    ));
    assert_eq!(s.sh("cat dist/*.json").json()["variants"].as_object().unwrap().len(), 2);
    for (text, cause) in [("[]", "does not follow"), ("{", "not JSON")] {
        s.write("other/demo-1-variants.json", text);
        s.fails(&format!("kpack slim {FAT} --per-gpu variant -o other")).says(cause);
        assert_eq!(s.list("other"), ["demo-1-variants.json"]);
    }
}

#[test]
fn a_new_build_leaves_no_variant_of_the_old_one() {
    if !has("python3") {
        return;
    }
    let s = fat_wheel("sm_80 sm_90");
    let cut = format!("kpack slim {FAT} --per-gpu variant -o dist --force --arch");
    s.sh(&format!("{cut} sm_80,sm_90; echo >>site/demo/__init__.py; python3 -m wheel pack site"));
    let before = s.contents("dist");
    s.fails(&format!("{cut} sm_80")).says("sm90.whl is in the output");
    assert_eq!(s.contents("dist"), before);
    s.sh(&format!("{cut} sm_80,sm_90; cmp {FAT} dist/{FAT}"));
}

#[test]
fn names_as_real_wheels_have_them_give_wheels_that_install() {
    if !has("uv python3") {
        return;
    }
    let s = fat_wheel("sm_80 sm_90");
    let platforms = "manylinux_2_17_$(uname -m).manylinux_2_24_$(uname -m)";
    s.sh(&format!(
        "cp {FAT} Demo-1-py3-none-{platforms}.whl; kpack slim Demo-* --per-gpu variant --arch sm_80 -o dist"
    ));
    s.sh("test -f dist/demo-1-variants.json; test -f dist/Demo-1-py3-none-manylinux_2_17_$(uname -m)-sm80.whl");
    assert_eq!(install_with_uv(&s, 80), "sm80");

    // Only the name has the local version.
    s.sh(&format!(
        "cp {FAT} demo-1+cu12-py3-none-any.whl; kpack slim demo-1+* --per-gpu local-version --arch sm_80 -o local
         {UV} -f local/sm80 --target by-uv demo; python3 -m pip install -q --no-index -f local/sm80 --target by-pip demo
         grep -x 'Version: 1+cu12.sm80' by-uv/*/METADATA; test -d by-pip/demo-1+cu12.sm80.dist-info"
    ));
    s.fails(&format!("cp {FAT} demo-1+sm_80-py3-none-any.whl; kpack slim demo-1+sm* --per-gpu variant -o refused"))
        .says("for one GPU already");
}

#[test]
fn pip_installs_upgrades_and_uninstalls_a_local_version() {
    if !has("python3") {
        return;
    }
    let s = fat_wheel("sm_80 sm_86 sm_90");
    s.sh(&format!(
        "kpack slim {FAT} --per-gpu local-version --arch sm_80,sm_90 -o dist; python3 -m venv --without-pip env"
    ));
    assert_eq!(s.list("dist/sm80"), ["demo-1+sm80-py3-none-any.whl"]);
    s.sh(&format!("python3 check.py dist/sm80/*; kpack verify dist/sm80/*.whl --against {FAT} --arch sm_80"));
    let pip = "python3 -m pip -q --python env/bin/python";
    let version = "env/bin/python -c 'import importlib.metadata as m; print(m.version(\"demo\"))'";
    s.sh(&format!("{pip} install --no-index {FAT}; {pip} install --no-index -f dist/sm80 -U demo==1; {version}"))
        .prints("1+sm80");
    s.sh(&format!("{pip} install --no-index -f dist/sm90 -U demo; {version}; env/bin/demo-tool"))
        .prints("1+sm90\ntool");
    s.fails("kpack verify env --arch sm_80").prints("--no-deps demo==1`");
    assert_eq!(s.sh(&format!("{pip} uninstall -y demo; find env -name 'demo*'")).out, "");

    s.sh("sed -i 's/^Version: 1/&+cu130/' site/*/METADATA; mv site/demo-1{,+cu130}.dist-info; mv site/demo-1{,+cu130}.data
          python3 -m wheel pack site; kpack slim demo-1+cu130-*.whl --per-gpu local-version --arch sm_86 -o next");
    assert_eq!(s.list("next/sm86"), ["demo-1+cu130.sm86-py3-none-any.whl"]);
    s.fails(&format!("{pip} install --no-index -f next/sm86 demo==1+cu130")).says("No matching distribution");
}

#[test]
fn what_no_installer_could_pick_is_refused() {
    if !has("python3") {
        return;
    }
    let s = fat_wheel("sm_80 sm_90");
    s.sh(&format!(
        "kpack slim {FAT} --per-gpu variant --arch sm_80 -o dist; kpack slim {FAT} --per-gpu local-version --arch sm_80 -o dist"
    ));
    for (arguments, cause) in [
        (format!("{FAT} --arch sm_80+PTX"), "takes no +PTX"),
        (format!("{FAT} --arch gfx942:xnack-"), "which features"),
        (format!("{FAT} --arch sm_80,sm_75"), "sm_75"),
        ("dist/*-sm80.whl".to_owned(), "a variant wheel already"),
        ("dist/sm80/*.whl".to_owned(), "for one GPU already"),
        ("site".to_owned(), "needs wheel files"),
    ] {
        s.sh(&format!("! kpack slim {arguments} --per-gpu variant -o refused")).says(cause);
        assert_eq!(s.sh("find . -path './refused/*'").out, "");
    }
    s.sh(&format!("kpack slim {FAT} --per-gpu local-version --arch gfx110X -o family")).says("get no wheel");
    assert_eq!(s.list("family"), ["gfx1100"]);
}
