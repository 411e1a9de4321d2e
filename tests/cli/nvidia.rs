//! Beside NVIDIA's compiler, `cuobjdump` and cuBLAS, which `KPACK_CUDA` names; and on its GPU, if there is one.

use std::collections::BTreeSet;
use std::env;

use crate::smoke::{assert_works, trees};
use crate::support::*;

fn has_tools() -> bool {
    require(env::var_os("KPACK_CUDA").is_some(), "KPACK_CUDA; see scripts/nvidia-tools.sh")
}

fn gpu(s: &Sandbox) -> Option<String> {
    let gpu = s.sh("kpack detect").out.lines().find(|target| target.starts_with("sm_")).map(str::to_owned);
    gpu.or_else(|| skip("it needs an NVIDIA GPU").then(String::new))
}

/// `fat/libx.so` gets two units, and `run` runs the kernels of whichever `libx.so` it finds.
fn compile(s: &Sandbox, flags: &str) {
    s.write("main.c", "void first(void), second(void); int main(void) { first(); second(); }");
    s.sh(&format!(
        "nvcc() {{ \"$KPACK_CUDA/bin/nvcc\" -Xcompiler -fPIC {flags} \"$@\"; }}
         for unit in first second; do nvcc -DUNIT=$unit -c \"$PROJECT/tests/cli/support/kernels.cu\" -o $unit.o; done
         mkdir -p fat; nvcc -shared -L\"$KPACK_CUDA/lib\" first.o second.o -o fat/libx.so; cc main.c -Lfat -lx -o run"
    ));
}

fn digests(s: &Sandbox, directory: &str) -> BTreeSet<String> {
    s.contents(directory).into_values().collect()
}

fn dumped(s: &Sandbox, path: &str) -> BTreeSet<String> {
    s.sh(&format!("rm -rf dump; mkdir dump; cd dump; for kind in elf ptx; do \"$KPACK_CUDA/bin/cuobjdump\" -all -x$kind all ../{path}; done"));
    digests(s, "dump")
}

#[test]
fn cuobjdump_finds_what_we_extract_and_what_we_keep() {
    let targets = "-gencode arch=compute_75,code=[sm_75,compute_75] -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a";
    for flags in ["--compress-mode=none", "--compress-mode=size", "--compress-mode=speed -rdc=true"]
        .into_iter()
        .filter(|_| has_tools())
    {
        let s = Sandbox::new();
        compile(&s, &format!("{targets} {flags}"));
        s.sh("kpack extract fat -o all; kpack extract fat --arch sm_86 -o kept; kpack slim fat --arch sm_86 --strict -o slim");
        s.sh("kpack verify fat; kpack verify slim --arch sm_86; cmp <(LD_LIBRARY_PATH=slim ./run | wc -l) <(echo 2)");
        assert!(s.list("kept").iter().all(|name| name.ends_with(".sm_80.cubin")) && s.list("kept").len() >= 2);
        assert_eq!(dumped(&s, "fat/libx.so"), digests(&s, "all"), "{flags}");
        assert_eq!(dumped(&s, "slim/libx.so"), digests(&s, "kept"), "{flags}");
    }
}

#[test]
fn cublas_has_every_function_and_its_headers_agree() {
    if has_tools() {
        let s = trees("cublas", "-DHEADERS -I\"$KPACK_CUDA/include\"");
        assert_works(&s);
        // The GPU is looked for only once all functions are resolved.
        s.fails("CUDA_VISIBLE_DEVICES= kpack smoke \"$KPACK_CUDA\"")
            .prints("libcublasLt.so.13")
            .prints("no GPU: ")
            .prints("NOT RUN");
    }
}

#[test]
fn on_a_gpu_cublas_passes_in_every_mode() {
    let s = Sandbox::new();
    if gpu(&s).is_some() && has_tools() {
        s.sh("kpack smoke \"$KPACK_CUDA\" --mode deterministic,fast,pedantic").prints("PASSED");
    }
}

#[test]
fn on_a_gpu_a_slimmed_kernel_gives_the_same_bits() {
    let s = Sandbox::new();
    let Some(gpu) = gpu(&s).filter(|_| has_tools()) else { return };
    let version = &gpu[3..];
    let other = if gpu == "sm_75" { 90 } else { 75 };
    for flags in ["", "-rdc=true"] {
        compile(
            &s,
            &format!(
                "-gencode arch=compute_{version},code={gpu} -gencode arch=compute_{other},code=sm_{other} {flags}"
            ),
        );
        s.sh(&format!(
            "kpack slim fat --arch native --strict --force -o slim; kpack slim fat --arch sm_{other} --force -o wrong"
        ));
        let [fat, slim, wrong] =
            ["fat", "slim", "wrong"].map(|tree| s.sh(&format!("LD_LIBRARY_PATH={tree} ./run")).out);
        assert_eq!((fat.matches("cudaSuccess").count(), &slim), (2, &fat));
        assert!(!wrong.contains("cudaSuccess"), "{wrong}");
    }
}
