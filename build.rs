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
    let output = std::path::Path::new(&std::env::var_os("OUT_DIR").expect("cargo sets it")).join("recorder.so");
    let compiler = cc::Build::new().opt_level(2).debug(false).inherit_rustflags(false).get_compiler();
    let status = std::process::Command::new(compiler.path())
        .args(compiler.args().iter().filter(|flag| *flag != "-static"))
        // It names no C library and no version of one, so it loads beside whichever the recorded program has.
        .args(["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-s"])
        // HIP keeps pointers to its functions after ROCr has closed it.
        .args(["-Wl,-z,nodelete", "src/workload/recorder/recorder.c", "-o"])
        .arg(output)
        .status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile the recorder");
}
