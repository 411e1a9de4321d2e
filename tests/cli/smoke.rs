//! `smoke`, on a stand-in library that fails on cue.

use serde_json::{Value, json};

use crate::support::*;

/// The trees `old` and `new`, each with the stand-in. `flags` go to the compiler.
pub fn trees(library: &str, flags: &str) -> Sandbox {
    let s = Sandbox::new();
    let vendor = library.to_uppercase();
    s.sh(&format!(
        "mkdir -p old/lib; cd old/lib
         cc -O1 -shared -fPIC -Wl,-Bsymbolic -D{vendor} {flags} \"$PROJECT/tests/cli/support/blas.c\" -o lib{library}.so.5.1 -ldl
         ln -s lib{library}.so.5.1 lib{library}.so; cp lib{library}.so libcuda.so.1; cp -a ../../old ../../new"
    ));
    s
}

/// All modes agree across the trees, and the library's refusal of one is understood.
pub fn assert_works(s: &Sandbox) {
    let report = s.sh("kpack smoke old new --json").json();
    let results = report["results"].as_array().unwrap();
    assert_eq!((&report["verdict"], results.len()), (&json!("passed"), 12));
    assert!(results.iter().all(|result| result["same_bits"] == true && result["within_bound"] == true));
    s.sh("kpack smoke old").prints("lost the low bit, so TF32 was used");
    s.write("old/lib/cues", "set-math#1=unsupported");
    s.fails("kpack smoke old --mode fast").prints("NOT RUN");
}

fn cued(s: &Sandbox, cues: &str, arguments: &str) -> Ran {
    s.write("new/lib/cues", cues);
    s.run(&format!("kpack smoke {arguments}"))
}

#[test]
fn each_library_passes_and_reports_what_it_mapped() {
    for library in ["rocblas", "hipblas", "cublas"] {
        let s = trees(library, "");
        let ran =
            s.sh("ROCBLAS_USE_HIPBLASLT=0 kpack smoke old new").prints(&format!("new: {library} on Stand-in GPU"));
        let ran = ran
            .prints(&format!("/new/lib/lib{library}.so.5.1"))
            .prints("With ROCBLAS_USE_HIPBLASLT=0")
            .prints("\nPASSED\n");
        assert_eq!(ran.out.contains("AMD has no pedantic mode"), library != "cublas");
        s.sh(&format!(
            "kpack smoke old/lib/lib{library}.so new/lib/lib{library}.so --library {}",
            library.to_uppercase()
        ));
        assert_works(&s);
    }
}

#[test]
fn modes_come_from_the_flag_or_the_environment() {
    let s = trees("rocblas", "");
    let modes = |line: &str| {
        Value::from_iter(s.sh(line).json()["sides"][0]["modes"].as_array().unwrap().iter().map(|m| m["mode"].clone()))
    };
    assert_eq!(modes("KPACK_GEMM_MODE=' cublas-fast\r' kpack smoke old --json"), json!(["fast"]));
    assert_eq!(
        modes("KPACK_GEMM_MODE=x kpack smoke old --json --mode cublas-pedantic --mode fast,pedantic"),
        json!(["pedantic", "fast"])
    );
    s.run("kpack smoke old --mode Fast")
        .exits(2)
        .says("'Fast'")
        .says("deterministic, fast (or cublas-fast) and pedantic");
    s.run("KPACK_GEMM_MODE=tf32 kpack smoke old").exits(2).says("KPACK_GEMM_MODE: 'tf32'");
    cued(&s, "gemm#*=crash axpy#*=crash", "new --mode deterministic")
        .exits(0)
        .prints("no kernel of the library was tried");
}

/// Each row changes to `fast` and then to `pedantic`, on a handle in math mode 0 with atomics on.
#[test]
fn a_change_of_mode_is_a_transaction() {
    let s = trees("cublas", "");
    let set = "cublasSetMathMode gave status 41";
    let get = "cublasGetMathMode gave status 41";
    let lost = "the math mode was not restored: expected 0";
    for (cues, state, message, updates) in [
        ("capture#1=on", "recoverable", "its stream is being captured".to_owned(), ""),
        ("get-math#1=fail", "recoverable", get.to_owned(), ""),
        ("set-math#1=fail", "recoverable", set.to_owned(), "set-math 3"),
        (
            "set-math#1=ignore",
            "unsupported",
            "not supported on this device: the math mode stays 0 when set to 3".to_owned(),
            "set-math 3",
        ),
        ("set-math#1=fail-late", "recoverable", set.to_owned(), "set-math 3, set-math 0"),
        ("set-math#1=fail get-math#2=fail", "recoverable", set.to_owned(), "set-math 3, set-math 0"),
        ("get-math#2=fail", "recoverable", get.to_owned(), "set-math 3, set-math 0"),
        (
            "set-math#1=garble set-math#2=fail-late",
            "recoverable",
            "the math mode became 9 when set to 3".to_owned(),
            "set-math 3, set-math 0",
        ),
        (
            "set-math#1=fail-late set-math#2=ignore",
            "unusable",
            format!("{set}; {lost}, found 3"),
            "set-math 3, set-math 0",
        ),
        (
            "get-math#2=fail get-math#3=fail set-math#2=fail",
            "unusable",
            format!("{get}; {lost}, but {get}; in restoring it, {set}"),
            "set-math 3, set-math 0",
        ),
        (
            "set-atomics#1=fail",
            "recoverable",
            "cublasSetAtomicsMode gave status 41".to_owned(),
            "set-math 3, set-atomics 0, set-math 0",
        ),
        (
            "set-atomics#1=fail set-math#2=ignore",
            "unusable",
            format!("cublasSetAtomicsMode gave status 41; {lost}, found 3"),
            "set-math 3, set-atomics 0, set-math 0",
        ),
        (
            "set-atomics#*=garble",
            "unusable",
            "the atomics mode became 9 when set to 0; the atomics mode was not restored: expected 1, found 9"
                .to_owned(),
            "set-math 3, set-atomics 0, set-atomics 1",
        ),
    ] {
        let side = cued(&s, cues, "new --json --mode fast,pedantic").exits(1).json()["sides"][0].take();
        let [fast, pedantic] = [0, 1].map(|number| &side["modes"][number]);
        assert_eq!(
            (&fast["state"], &fast["message"], &fast["cases"]),
            (&json!(state), &json!(message), &json!([])),
            "{cues}"
        );
        let mut calls: Vec<_> = updates.split(", ").filter(|call| !call.is_empty()).collect();
        if state == "unusable" {
            assert_eq!((&pedantic["state"], &pedantic["message"]), (&fast["state"], &fast["message"]));
        } else {
            assert_eq!(pedantic["cases"].as_array().unwrap().len(), 4, "{cues}");
            calls.extend(["set-math 2", "set-atomics 0"]);
        }
        assert_eq!(side["printed"], json!(calls), "{cues}");
    }
    let report = cued(&s, "", "new --json --mode deterministic,pedantic").exits(0).json();
    assert_eq!(report["sides"][0]["printed"], json!(["set-math 2", "set-atomics 0"]));
}

#[test]
fn a_gpu_without_the_fast_mode_passes_unless_that_was_asked_for() {
    let s = trees("rocblas", "");
    cued(&s, "set-math#*=ignore", "new").exits(0).prints("no fast mode (recoverable): not supported on this device");
    cued(&s, "set-math#*=ignore", "new --mode fast,pedantic").exits(1).prints("NOT RUN");
    cued(&s, "set-math#*=ignore", "old new").exits(1).prints("did not run the same modes");
}

#[test]
fn wrong_results_are_faults() {
    let s = trees("rocblas", "");
    for (cues, fault) in [
        ("gemm#3=flip gemm#4=flip", "'random' in pedantic mode gives other bits than before"),
        ("gemm#4=flip", "new: 'random' in pedantic mode gives other bits each time"),
        ("gemm#*=flip", "new: 'integers' in pedantic mode is off by"),
        ("gemm#*=round", "new: 'low-bit' in pedantic mode is off by 2.4e-4"),
        ("gemm#*=ignore", "new: 'random' in pedantic mode has values that are not finite"),
        ("axpy#*=ignore", "new: 'saxpy' in pedantic mode is off by"),
        ("gemm#1=fail", "new: while computing 'integers' in pedantic mode: rocblas_sgemm gave status 41"),
        ("create#1=fail", "new: while creating a handle: rocblas_create_handle gave status 41"),
    ] {
        cued(&s, cues, "old new --mode pedantic").exits(1).prints(&format!("fault: {fault}")).prints("FAILED");
    }
}

#[test]
fn a_crash_or_a_hang_is_a_result() {
    let s = trees("hipblas", "");
    let ran = cued(&s, "gemm#3=crash", "old new")
        .exits(1)
        .prints("while computing 'random' in fast mode, it crashed with signal 6");
    ran.prints("no kernel file was found").prints("/new/lib/libhipblas.so.5.1").prints("not compared");
    cued(&s, "destroy#1=exit", "new").exits(1).prints("while destroying the handle, it crashed with exit code 0");
    cued(&s, "init#1=hang", "new --timeout 3").exits(1).prints("it hung: it was stopped after 3 s");
}

#[test]
fn no_device_is_never_a_pass() {
    let s = trees("rocblas", "");
    cued(&s, "init#1=fail", "new")
        .exits(1)
        .prints("not run: new: no GPU: hipInit gave status 100")
        .prints("\nNOT RUN\n");
    assert_eq!(cued(&s, "device#1=fail", "new --mode deterministic --json").exits(1).json()["verdict"], "not-run");
}

#[test]
fn a_side_that_loads_the_others_files_proves_nothing() {
    let s = trees("hipblas", "");
    s.sh("cc -shared -xc /dev/null -o old/lib/librocblas.so; cp old/lib/librocblas.so new/lib");
    let link = "-Wl,--no-as-needed,--disable-new-dtags,-rpath,$PWD/old/lib -Lold/lib -lrocblas";
    s.sh(&format!("cc -shared -fPIC -Wl,-Bsymbolic -DHIPBLAS \"$PROJECT/tests/cli/support/blas.c\" {link} -o new/lib/libhipblas.so.5.1"));
    s.fails("kpack smoke old new --library hipblas").prints("/old/lib/librocblas.so, which is not its own");
    s.fails("kpack smoke new --library hipblas").prints("which is not its own");
    s.fails("ln -sf $PWD/old/lib/libhipblas.so.5.1 new/lib; kpack smoke old new --library hipblas")
        .prints("which is not its own");
    s.fails("mkdir system; cp old/lib/librocblas.so system; rm new/lib/lib{roc,hip}blas.so*
             cc -shared -fPIC -Wl,-Bsymbolic,--no-as-needed -DHIPBLAS \"$PROJECT/tests/cli/support/blas.c\" -Lsystem -lrocblas -o new/lib/libhipblas.so
             LD_LIBRARY_PATH=$PWD/system kpack smoke old new --library hipblas").prints("/system/librocblas.so, which is not its own");
    s.sh("LD_LIBRARY_PATH=$PWD/old/lib kpack smoke old/lib/libhipblas.so new/lib/libhipblas.so");
    s.run("kpack smoke old old/.").exits(2).says("the same tree");
}

#[test]
fn sides_that_could_not_differ_are_not_run() {
    let s = trees("rocblas", "");
    s.fails("ROCM_KPACK_PATH=x.kpack kpack smoke old new").prints("not run: ROCM_KPACK_PATH gives both sides the same");
    s.fails("kpack smoke old new --mode deterministic").prints("not run: only the fast and pedantic");
    s.fails("mkdir a b; for tree in a b; do ln -s ../old/lib/librocblas.so $tree; done; kpack smoke a b")
        .prints("not run: both sides mapped");
}

#[test]
fn a_library_that_is_missing_doubled_or_broken_is_named() {
    let s = trees("rocblas", "");
    s.fails("kpack smoke old --library cublas").says("old: no libcublas.so is there");
    s.fails("kpack smoke .").says("more than one librocblas.so").says("/new/lib/librocblas.so.5.1");
    s.fails("cc -shared -xc /dev/null -o new/lib/librocblas.so.5.1; kpack smoke new")
        .prints("it has no function rocblas_create_handle");
    s.fails("echo text >new/lib/librocblas.so.5.1; kpack smoke new")
        .prints("while loading the library: ")
        .prints("too short");
}

#[test]
fn amds_headers_agree() {
    let Ok(include) = std::env::var("KPACK_ROCM_INCLUDE") else {
        skip("KPACK_ROCM_INCLUDE does not name the headers of rocBLAS and hipBLAS");
        return;
    };
    ["rocblas", "hipblas"]
        .into_iter()
        .for_each(|library| assert_works(&trees(library, &format!("-DHEADERS -I'{include}'"))));
}
