//! Compiles the recorder, the small shared library that `kpack record` carries and has ROCr load.

fn main() {
    println!("cargo::rerun-if-changed=src/workload/recorder");
    #[cfg(feature = "tools")]
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        compile_recorder();
    }
}

#[cfg(feature = "tools")]
fn compile_recorder() {
    let directory = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let compiler = cc::Build::new().opt_level(2).debug(false).inherit_rustflags(false).get_compiler();
    let run = |flags: &[&str], input: &std::path::Path, output: &str| {
        let status = std::process::Command::new(compiler.path())
            .args(compiler.args().iter().filter(|flag| *flag != "-static"))
            .args(flags)
            .args([input, "-o".as_ref(), &directory.join(output)])
            .status();
        assert!(status.is_ok_and(|status| status.success()), "cannot build {output}");
    };
    // These are two steps because Zig, which builds the release, has no C headers under -nostdlib.
    let source = "src/workload/recorder/recorder.c".as_ref();
    run(&["-c", "-fPIC", "-fno-stack-protector", "-U_FORTIFY_SOURCE"], source, "recorder.o");
    // The library names no C library and no version of one, so it loads beside whichever the recorded program has.
    // It is never unloaded, because HIP keeps pointers to its functions after ROCr has closed it.
    run(&["-shared", "-nostdlib", "-s", "-Wl,-z,nodelete"], &directory.join("recorder.o"), "recorder.so");
}
