//! The `rocm_kpack` Python package, as TheRock runs it; and completions and man pages.

use serde_json::json;

use crate::peer::{PYTHON, has_peer};
use crate::support::*;

const MODULE: &str = "PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$PROJECT/python python3 -m rocm_kpack.tools";
const SCRIPT: &str = "PYTHONDONTWRITEBYTECODE=1 python3 $PROJECT/python/rocm_kpack/tools";

#[test]
fn therocks_command_lines_run_unchanged() {
    if !has("python3") {
        return;
    }
    let s = Sandbox::with_tree();
    s.write("config.json", r#"{"primary_shard": "a", "architecture_groups": {"g": {"architectures": ["gfx1100"]}}}"#);
    s.sh(&format!("mkdir in; cp -r tree in/stage; echo stage >in/artifact_manifest.txt
        {SCRIPT}/split_artifacts.py --artifact-dir in --output-dir shards/a/ --artifact-prefix blas_lib --clang-offload-bundler /none \\
          --split-databases rocblas hipblaslt hipsparselt miopen hipkernelprovider hotswap_cache --gpu-targets gfx1100 gfx1101
        {MODULE}.recombine_artifacts --input-shards-dir shards --config config.json --output-dir out --verbose
        {MODULE}.verify_artifacts --artifacts-dir out --verbose; {MODULE}.split_python_wheels --help
        {MODULE}.bulk_unbundle --gfx-arch gfx1101 --output-dir deep/unbundled tree/bin/test_kernel_multi.exe
        ls $PROJECT/python/rocm_kpack/{{database_handlers,binutils,ccob_parser}}.py"))
        .prints("Unbundled deep/unbundled: hipv4-amdgcn-amd-amdhsa--gfx1101.hsaco");
    s.fails(&format!("{MODULE}.bulk_unbundle --gfx-arch gfx942 tree/bin/test_kernel_multi.exe"))
        .says("it holds no code for gfx942");
    s.run(&format!("{MODULE}.verify_artifacts --artifacts-dir absent"))
        .exits(2)
        .says("absent: not a directory of artifacts");
    s.fails(&format!("{MODULE}.verify_artifacts --artifacts-dir tree")).prints("artifact_manifest.txt");
}

#[test]
fn pack_tree_writes_into_a_directory_and_deletes_nothing() {
    if !has("python3") {
        return;
    }
    let s = Sandbox::with_tree();
    let pack = format!(
        "{MODULE}.pack_tree --input tree --output out --group-name blas --gfx-arch-family gfx100X --gfx-arches 'gfx1100, gfx1030' --max-workers 0"
    );
    s.sh(&format!("mkdir -p out/lib; echo mine >out/lib/mine; {pack}; echo new >tree/config.txt; {pack}"))
        .says("also has code for gfx1101");
    assert_eq!((s.read("out/lib/mine"), s.read("out/config.txt")), (b"mine\n".to_vec(), b"new\n".to_vec()));
    let archive = Archive::read(&s.path("out/.kpack/blas-gfx100X.kpack"));
    assert_eq!(archive.index["gfx_arches"], json!(["gfx1100", "gfx1030", "gfx1101"]));

    let tool = format!("{SCRIPT}/kpack_tool.py");
    s.sh(&format!("{tool} list out/.kpack/*.kpack; {tool} list -s out/.kpack/*.kpack"))
        .prints("Arch family: gfx100X")
        .prints("Total kernels: 3");
    s.sh(&format!("{tool} extract out/.kpack/*.kpack ./bin/test_kernel_multi.exe gfx1101 -o a/b/code"));
    assert_eq!(Some(s.read("a/b/code")), archive.get("bin/test_kernel_multi.exe#0", "gfx1101"));
    s.fails(&format!("{tool} extract out/.kpack/*.kpack bin/test_kernel_multi.exe gfx942 -o c"))
        .says("only for gfx1100, gfx1101");
    s.fails(&tool).says("Usage: kpack compat kpack_tool");
}

#[test]
fn bulk_unbundle_names_files_as_amds_does() {
    let s = Sandbox::new();
    Library::of(&["gfx942:xnack+ gfx1100", "gfx1100"]).build(&s, "ours/x.so");
    s.write("ours/y.co", bundle(0, "gfx942"));
    s.sh("cp -r ours theirs; kpack compat bulk_unbundle ours/x.so ours/y.co");
    assert_eq!(s.read("ours/x.unbundled/hipv4-amdgcn-amd-amdhsa--gfx1100_2.hsaco"), code(1, "gfx1100"));
    if has_peer() {
        s.sh(&format!("{PYTHON} -m rocm_kpack.tools.bulk_unbundle theirs/x.so theirs/y.co"));
        assert_eq!(s.list("ours/x.unbundled"), s.list("theirs/x.unbundled"));
        assert_eq!(s.contents("ours/y.unbundled"), s.contents("theirs/y.unbundled"));
    }
}

#[test]
fn completions_and_man_pages_come_from_the_definition() {
    let s = Sandbox::new();
    s.sh("kpack completions bash >script; bash -n script; grep -q -- --keep-databases script; kpack man man1; grep -q overlay man1/kpack-split-wheel.1");
}
