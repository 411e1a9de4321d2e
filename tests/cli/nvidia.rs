//! Beside NVIDIA's compiler, `cuobjdump` and cuBLAS, which `KPACK_CUDA` names; and on its GPU, if there is one.

use std::collections::BTreeSet;
use std::env;

use crate::smoke::{assert_works, trees};
use crate::support::*;

pub fn has_tools() -> bool {
    require(env::var_os("KPACK_CUDA").is_some(), "KPACK_CUDA; see scripts/nvidia-tools.sh")
}

fn gpu(s: &Sandbox) -> Option<String> {
    let gpu = s.sh("kpack detect").out.lines().find(|target| target.starts_with("sm_")).map(str::to_owned);
    gpu.or_else(|| skip("it needs an NVIDIA GPU to run kernels").then(String::new))
}

const TARGETS: &str = "-gencode arch=compute_75,code=[sm_75,compute_75] -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a";

/// Runs a line in which `nvcc` has these flags.
pub fn with_nvcc(s: &Sandbox, flags: &str, line: &str) -> Ran {
    s.sh(&format!(
        "PATH=$KPACK_CUDA/bin:$PATH; KERNELS=$PROJECT/tests/cli/support/kernels.cu
         nvcc() {{ command nvcc -Xcompiler -fPIC -L\"$KPACK_CUDA/lib\" {flags} \"$@\"; }}; {line}"
    ))
}

/// `fat/libx.so` and `libx.a` get two units, and `run` runs the kernels of whichever `libx.so` it finds.
fn compile(s: &Sandbox, flags: &str) {
    s.write("main.c", "void first(void), second(void); int main(void) { first(); second(); }");
    let line = "for unit in first second; do nvcc -DUNIT=$unit -c \"$KERNELS\" -o $unit.o; done; ar rcs libx.a first.o second.o
        mkdir -p fat; nvcc -shared first.o second.o -o fat/libx.so; cc -c main.c; cc main.o -Lfat -lx -o run";
    with_nvcc(s, flags, line);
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
    let all = ["--compress-mode=none", "--compress-mode=size --concat", "--compress-mode=speed -rdc=true"];
    for flags in all.into_iter().filter(|_| has_tools()) {
        let s = Sandbox::new();
        compile(&s, &format!("{TARGETS} {flags}"));
        s.sh("kpack extract fat -o all; kpack extract fat --arch sm_86 -o kept; kpack slim fat --arch sm_86 --strict -o slim");
        s.sh("kpack verify fat; kpack verify slim --arch sm_86; cmp <(LD_LIBRARY_PATH=slim ./run | wc -l) <(echo 2)");
        assert!(s.list("kept").iter().all(|name| name.ends_with(".sm_80.cubin")) && s.list("kept").len() >= 2);
        assert_eq!(dumped(&s, "fat/libx.so"), digests(&s, "all"), "{flags}");
        assert_eq!(dumped(&s, "slim/libx.so"), digests(&s, "kept"), "{flags}");

        s.sh("kpack extract libx.a -o all --force; kpack extract libx.a --arch sm_86 -o kept --force
              kpack slim libx.a --arch sm_86 --strict -o slim.a; kpack slim libx.a --arch sm_75,sm_80 -o two.a; kpack extract two.a -o two");
        for (library, code) in [("libx.a", "all"), ("slim.a", "kept"), ("two.a", "two")] {
            assert_eq!(dumped(&s, library), digests(&s, code), "{library} {flags}");
        }
    }
}

#[test]
fn nvlink_makes_the_same_code_from_a_slimmed_library() {
    let lto = "-gencode arch=compute_80,code=[sm_80,lto_80] -gencode arch=compute_90,code=[sm_90,lto_90]";
    for (flags, job, linking) in [(TARGETS, "--compress", ""), (lto, "", "-dlto")].into_iter().filter(|_| has_tools()) {
        let s = Sandbox::new();
        s.write("main.c", "void first(void); int main(void) { first(); }");
        with_nvcc(
            &s,
            flags,
            "nvcc -DUNIT=first -dc --compress-mode=none \"$KERNELS\" -o first.o; ar rcs libx.a first.o; cc -c main.c",
        );
        s.sh(&format!("kpack slim libx.a --arch sm_86 {job} --strict -o slim/; kpack verify slim --arch sm_86"));
        let report = s.sh("kpack inspect slim --json").json();
        let kept: Vec<_> = report["totals"]["targets"].as_object().unwrap().keys().cloned().collect();
        assert_eq!(kept, if linking.is_empty() { &["sm_80"][..] } else { &["lto_80", "sm_80"] });
        let [before, after] = [".", "slim"].map(|directory| {
            let line = format!("cp {directory}/libx.a used.a; nvcc -arch=sm_86 {linking} main.o used.a -o app; ./app; cuobjdump -res-usage app");
            with_nvcc(&s, "", &line).prints("iterate").out
        });
        let linked = |printed: &str| {
            Vec::from_iter(printed.lines().filter(|line| line.contains("REG:")).take(1).map(str::to_owned))
        };
        assert_eq!((before.lines().next(), linked(&before)), (after.lines().next(), linked(&after)));
    }
}

#[test]
fn relocatable_code_links_without_a_suffix_and_beside_a_cubin() {
    if has_tools() {
        let s = Sandbox::new();
        s.write("k.cu", "__global__ void k(int *p) { __shared__ int s[9000]; s[*p] = 1; __syncthreads(); *p = s[1]; }");
        let line = "nvcc -DUNIT=first -dc -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_80,code=[sm_80,compute_80] \"$KERNELS\"
            nvcc -cubin -rdc=true -arch=sm_90 k.cu; ar rcs libx.a kernels.o k.cubin
            kpack slim libx.a --arch sm_90 --strict -o slim.a; kpack verify slim.a --arch sm_90; kpack inspect slim.a
            ar x slim.a kernels.o; nvlink -arch=sm_90 kernels.o -o linked.cubin; cuobjdump -res-usage linked.cubin";
        with_nvcc(&s, "", line)
            .prints("iterate")
            .prints("sm_90a")
            .prints("  sm_90 ")
            .says("relocatable code such as libx.a must be built only for sm_90");
    }
}

#[test]
fn compressed_code_has_the_bytes_of_nvccs_own_mode_for_size() {
    if has_tools() {
        let s = Sandbox::new();
        let line = "for mode in none speed size; do nvcc -DUNIT=first -fatbin --compress-mode=$mode \"$KERNELS\" -o $mode; done
            for mode in none speed; do kpack slim $mode --compress -o $mode.small; cmp $mode.small size; done";
        with_nvcc(&s, &format!("{TARGETS} -gencode arch=compute_100f,code=sm_100f"), line);
    }
}

#[test]
fn bare_files_and_kernels_are_what_nvidias_tools_say() {
    if has_tools() {
        let s = Sandbox::new();
        s.write(
            "k.cu",
            "__global__ void k(int *p, int n) { __shared__ int s[300]; volatile int l[100];
            for (int i = 0; i < 100; i++) l[i] = i; s[threadIdx.x] = l[n]; __syncthreads(); *p = s[n]; }",
        );
        let line = "mkdir tree; for gpu in 80 90a 120; do nvcc -cubin -arch=sm_$gpu k.cu -o tree/$gpu; done
            nvcc -ptx -arch=sm_100f k.cu -o tree/text; nvcc -ltoir -dlto -arch=sm_89 k.cu -o tree/ir; cuobjdump -res-usage tree/80";
        let usage = with_nvcc(&s, "", line);
        let report = s.sh("kpack inspect tree --kernels --json").json();
        let objects: Vec<_> = report["files"].as_array().unwrap().iter().map(|file| &file["code_objects"][0]).collect();
        assert_eq!(
            Vec::from_iter(objects.iter().map(|object| &object["arch"])),
            ["sm_120", "sm_80", "sm_90a", "lto_89", "compute_100f"]
        );
        let kernel = &objects[1]["kernels"][0];
        usage.prints(&format!("REG:{} STACK:{} SHARED:{} ", kernel["vgprs"], kernel["scratch"], kernel["lds"]));
        assert_eq!([&kernel["name"], &objects[4]["kernels"][0]["name"]], ["k(int*, int)"; 2]);
    }
}

#[test]
fn verify_names_the_driver_for_ptx_and_a_kernel_of_a_unit_without_code() {
    for optimised in ["-O0", "-O2"].into_iter().filter(|_| has_tools()) {
        let s = Sandbox::new();
        s.write("new.cu", "__global__ void only_new(int *p) { *p = 1; }");
        let line = "nvcc -DUNIT=first -gencode arch=compute_75,code=compute_75 -c \"$KERNELS\"; nvcc -gencode arch=compute_90,code=sm_90 -c new.cu
            nvcc -shared --no-device-link kernels.o new.o -o x.so; kpack slim x.so --arch sm_86 -o y.so";
        with_nvcc(&s, optimised, line);
        for library in ["x.so", "y.so"] {
            s.sh(&format!("kpack verify {library} --arch sm_86"))
                .prints("sm_86 has only PTX, so the driver compiles it on loading. It is PTX 9.5, which needs the NVIDIA driver of CUDA 13.5")
                .prints("NVIDIA driver 550 (CUDA 12.4) or later, to read the compressed code")
                .prints("wrapper 1 is for the kernel only_new(int*)");
        }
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
fn on_a_gpu_slimmed_cublas_passes_in_every_mode() {
    let s = Sandbox::new();
    if gpu(&s).is_some() && has_tools() {
        s.sh("kpack slim \"$KPACK_CUDA/lib\" --arch native --compress -o small");
        s.sh("kpack smoke \"$KPACK_CUDA/lib\" small --mode deterministic,fast,pedantic").prints("PASSED");
    }
}

#[test]
fn the_check_for_real_hardware_passes_only_if_every_kernel_has_run_and_agrees() {
    if !has_tools() {
        return;
    }
    let s = Sandbox::new();
    let check = "PATH=$KPACK_CUDA/bin:$PATH PYTHON=true \"$PROJECT/scripts/check-nvidia.sh\" kpack";
    s.fails(&format!("CUDA_VISIBLE_DEVICES= {check}")).says("no NVIDIA GPU can be used here");
    s.sh("cc -w -fPIC -c \"$PROJECT/tests/cli/support/cuda_runtime.c\"; ar rcs libcudart_static.a cuda_runtime.o");
    let with_stand_in = format!("NVCC_PREPEND_FLAGS=-L$PWD {check}");
    let ran = s.sh(&with_stand_in).prints("not run: true has no PyTorch").prints("PASSED");
    assert_eq!(ran.out.matches("ok: ").count(), 28);
    s.fails(&format!("FAULT=results {with_stand_in}")).says("a shared library: the results differ");
}

#[test]
fn on_a_gpu_the_check_for_real_hardware_passes() {
    let s = Sandbox::new();
    if gpu(&s).is_some() && has_tools() {
        s.sh("PATH=$KPACK_CUDA/bin:$PATH \"$PROJECT/scripts/check-nvidia.sh\" kpack").prints("PASSED");
    }
}

#[test]
fn every_gpu_that_nvcc_builds_for_is_known() {
    if has_tools() {
        let s = Sandbox::new();
        s.write("x.fatbin", cuda::container(0, "compute_50", cuda::Codec::Plain));
        let line = "kpack slim x.fatbin --in-place --arch \"$(command nvcc --list-gpu-code | xargs)\"";
        assert_eq!(with_nvcc(&s, "", line).err, "");
    }
}

#[test]
fn nvlink_gets_the_same_code_from_a_slimmed_object_and_a_slimmed_fatbin() {
    let cases = [
        (
            "121",
            "-gencode arch=compute_90,code=sm_90 -gencode arch=compute_120f,code=sm_120f -gencode arch=compute_121a,code=sm_121a",
            "sm_120f sm_121a",
        ),
        (
            "89",
            "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_86,code=compute_86",
            "compute_86 sm_80",
        ),
    ];
    for (gpu, targets, kept) in cases.into_iter().filter(|_| has_tools()) {
        let s = Sandbox::new();
        s.write("k.cu", "__global__ void k(int *p) { *p = 1; }");
        with_nvcc(&s, targets, "nvcc -dc --no-compress k.cu; nvcc -rdc=true -fatbin k.cu");
        for file in ["k.o", "k.fatbin"] {
            let link = |directory: &str| {
                format!("cp {directory}/{file} in-{file}; nvlink -arch=sm_{gpu} in-{file} -o {directory}/linked")
            };
            let line = format!(
                "kpack slim {file} --arch sm_{gpu} -o slim/; {}; {}; cmp linked slim/linked",
                link("."),
                link("slim")
            );
            with_nvcc(&s, "", &(line + "; cuobjdump -res-usage linked")).prints("_Z1kPi");
            let report = s.sh(&format!("kpack inspect slim/{file} --json")).json();
            assert_eq!(
                Vec::from_iter(report["totals"]["targets"].as_object().unwrap().keys().cloned()).join(" "),
                kept
            );
        }
    }
}

#[test]
fn rdc_code_is_checked_unit_by_unit_and_may_have_been_removed_by_objcopy() {
    if has_tools() {
        let s = Sandbox::new();
        s.write("k.cu", "__device__ int TABLE[9000] = {1}; __global__ void NAME(int *p) { *p = TABLE[*p]; }");
        let both = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90";
        let line = format!(
            "nvcc {both} -DNAME=a -DTABLE=x -dc k.cu -o a.o; nvcc -arch=sm_90 -DNAME=only_new -DTABLE=y -dc k.cu -o b.o
             nvcc {both} -shared a.o b.o -o partial.so; nvcc {both} -dlink a.o -o link.o
             objcopy --remove-relocations .nvFatBinSegment --remove-section __nv_relfatbin a.o
             nvcc --no-device-link -shared a.o link.o -o removed.so"
        );
        with_nvcc(&s, "--no-compress", &line);
        s.sh("kpack verify partial.so --arch sm_80").prints("no code for sm_80 in the relocatable code of wrapper");
        s.sh("kpack verify partial.so --arch sm_90 --strict");
        s.sh("kpack slim removed.so --arch sm_80 --strict -o slim.so; kpack verify slim.so --arch sm_80 --strict");
        s.load("slim.so");
        assert_eq!(dumped(&s, "slim.so").len(), 1);
    }
}

#[test]
fn tile_code_is_named_as_cuobjdump_names_it_and_slimmed_with_its_own_wrappers() {
    if has_tools() {
        let s = Sandbox::new();
        s.write("t.cu", "#include <cuda_tile.h>\n__tile_global__ void fill(float *a) { a[0] = 1; }\n");
        let targets = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_100,code=[sm_100,compute_100] -gencode arch=compute_120,code=sm_120";
        with_nvcc(
            &s,
            targets,
            "mkdir fat; nvcc -std=c++20 --enable-tile -c t.cu -o fat/t.o; nvcc --no-device-link -shared fat/t.o -o fat/t.so",
        );
        s.sh("kpack slim fat --arch sm_100 --strict -o slim; kpack verify slim --arch sm_100 --strict");
        s.load("slim/t.so");
        for file in ["t.o", "t.so"] {
            let report = s.sh(&format!("kpack inspect slim/{file} --json")).json();
            let kept = Vec::from_iter(report["totals"]["targets"].as_object().unwrap().keys());
            assert_eq!(kept, ["sm_100", "sm_100a", "tile_100"], "{file}");
            with_nvcc(&s, "", &format!("cuobjdump -lelf slim/{file}")).prints(".sm_100a.cubin");
        }
    }
}
