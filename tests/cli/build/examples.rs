//! The example projects, built with real compilers, and run.

use super::*;

const CLANG: &str = "cmake make git clang++-22 ld.lld-22 clang-offload-bundler-22";

fn example(name: &str, tools: &str) -> Option<Sandbox> {
    has(tools).then(Sandbox::new).inspect(|s| {
        _ = s.sh(&format!("cp -r \"$PROJECT/testdata/recipes/{name}\" p; rm -rf p/kpack-build p/kpack-out"))
    })
}

#[test]
fn each_has_a_dry_run_on_a_machine_with_nothing() {
    let s = Sandbox::new();
    for (recipe, placeholder) in
        [("hip-library", "<gpus>"), ("extension", "<torch_prefix>"), ("runtime --platform board", "<BOARD_SDK>")]
    {
        let build = format!(
            "k=$(command -v kpack); KPACK_SYSFS=/nowhere PATH=/nowhere $k build --dry-run \"$PROJECT\"/testdata/recipes/{recipe}"
        );
        s.sh(&build).prints(placeholder).says("was not found");
    }
}

#[test]
fn the_hip_library_is_built_from_git_packed_and_loaded() {
    let Some(s) = example("hip-library", CLANG) else { return };
    s.sh(&format!(
        "{GIT} mv p origin; commit origin; git -C origin tag v1; mkdir p
         printf '[source]\\ngit = \"../origin\"\\nrev = \"v1\"\\n' | cat origin/kpack.toml - >p/kpack.toml
         kpack build p --arch gfx90a,gfx1100 -o o; kpack verify o --arch gfx90a,gfx1100"
    ));
    let code = |gpu| s.launch("o/lib/libsaxpy.so.1", gpu).pop().unwrap();
    // The low byte of `e_flags` names the processor.
    assert_eq!([code("gfx90a").unwrap()[48], code("gfx1100").unwrap()[48]], [0x3f, 0x41]);

    let compiles = |flags: &str| {
        s.sh(&format!("kpack build p -o o {flags}"));
        s.text("p/kpack-build/logs/library.build.log").contains("Building")
    };
    assert!(!compiles("--arch gfx1100,gfx90a"));
    assert!(compiles("--arch gfx942"));
    assert!(code("gfx942").is_some() && code("gfx1100").is_none());
    s.sh("kpack build p --arch gfx942 --prefix usr");
    assert_eq!(s.launch("usr/lib/libsaxpy.so", "gfx942"), [code("gfx942")]);

    s.sh("sed -i 's/\"pack\"/\"slim\"/; s/${gpus}/gfx90a;gfx942/' p/kpack.toml; kpack build p --arch gfx942 -o slim");
    assert_eq!(s.sh("kpack inspect slim --json").json()["files"][0]["code_objects"].as_array().unwrap().len(), 1);
    s.fails("sed -i /finish/d p/kpack.toml; kpack build p --arch gfx1100 -o x").says("but none for gfx1100");
}

#[test]
fn a_hip_compile_is_sanitized_on_the_host_only() {
    let Some(s) = example("hip-library", CLANG) else { return };
    s.write("p/saxpy.cpp", [s.read("p/saxpy.cpp"), b"int host_read(int *p) { return *p; }\n".to_vec()].concat());
    s.sh("kpack build p --arch gfx90a:xnack+ --sanitizer asan -o o; kpack extract o -o code
          grep -q __asan_report o/lib/libsaxpy.so; grep -q saxpy_kernel code/lib/*; ! grep -q 'asan\\|ubsan' code/lib/*");
}

#[test]
fn the_extension_is_installed_into_a_virtual_environment_and_imported() {
    let Some(s) = example("extension", &format!("{CLANG} python3")) else { return };
    if !require(s.run("python3 -c 'import setuptools, wheel'").status.success(), "setuptools and wheel") {
        return;
    }
    s.write(
        "site/torch/__init__.py",
        "import ctypes\nctypes.CDLL('libamdhip64.so', ctypes.RTLD_GLOBAL)\nclass version: hip = '7.0'",
    );
    s.write("site/torch/utils.py", "cmake_prefix_path = '/torch/cmake'");
    s.sh("mkdir -p rocm/lib; cc -shared -fPIC \"$PROJECT/tests/matrix/fakehip.c\" -o rocm/lib/libamdhip64.so");
    let build = "export PYTHONPATH=$PWD/site; kpack build p --rocm rocm --venv v";
    let launch = "LD_LIBRARY_PATH=rocm/lib v/bin/python -c 'import demo_ext; print(demo_ext.launch())'";
    let gpus = || {
        s.sh("kpack verify v/lib/*/site-packages/demo_ext")
            .out
            .lines()
            .find(|line| line.starts_with("GPUs"))
            .unwrap()
            .to_owned()
    };
    s.sh(&format!("{build} --arch gfx1100; {launch}")).prints("HIPF").prints("launch fill\nkernel");
    assert_eq!(gpus(), "GPUs: gfx1100");
    s.sh(&format!(
        "sed -i '1a finish = \"split-wheel\"' p/kpack.toml; {build} --arch gfx90a,gfx942 -o split; {launch}"
    ))
    .prints("HIPK");
    assert_eq!((s.list("split").len(), &*gpus()), (3, "GPUs: gfx90a, gfx942"));
    assert!(!s.path("p/build").exists());
}

#[test]
fn the_runtime_is_built_for_the_host_with_a_sanitizer_and_for_aarch64() {
    let Some(s) = example("runtime", "cmake make git gcc aarch64-linux-gnu-gcc qemu-aarch64") else { return };
    s.sh("kpack build p --sanitizer ubsan -o o; grep -q __ubsan_handle o/lib/sim/ring/controller; o/lib/sim/ring/controller")
        .prints("ring: after task 3 comes 0");
    s.sh("p/make-sdk.sh sdk; BOARD_SDK=$PWD/sdk kpack build p --platform board --variant graph --sanitizer ubsan -o o
          cd o/lib/board; cat graph/kernel.bin; qemu-aarch64 -L /usr/aarch64-linux-gnu graph/controller; ! grep -q ubsan graph/controller")
        .prints("ISA_LANES")
        .prints("graph: after task 3 comes 7");
    assert_eq!(s.list("o/lib/sim"), ["graph", "libcontext.so", "liblog.so", "ring"]);
    assert_eq!(s.list("o/lib/board"), ["graph", "libdispatcher.so", "liblog.so"]);
}
