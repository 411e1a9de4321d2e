//! Real kernels from our output, under real HIP runtimes. `docs/testing.md` says what these tests need.

mod runtime;
mod workloads;

use std::env;

use runtime::{Runtime, USUAL_GPU};

use crate::support::*;

/// What `unit.hip` computes, by hand: UNIT * lane² + 1000 * UNIT + 100.
const UNITS: &str = "first: 1100 1101 1104 1109 1116 1125 1136 1149\nsecond: 2100 2102 2108 2118 2132 2150 2172 2198\n";
const MODULES: &str = "module: 0 3 6 9 12 15 18 21\nmodule: 0 5 10 15 20 25 30 35\n";
const DATABASE: &str = "lib/rocblas/library";
/// Version 3 of compressed bundles, which is the default, is too new for HIP 6.3.
const CLANG: &str = "COMPRESSED_BUNDLE_FORMAT_VERSION=2 clang-22 -O1 -g -nogpuinc -nogpulib -mcode-object-version=5";
const SOURCES: &str = "\"$PROJECT\"/tests/cli/kernels";

/// Makes `t` with a program, a shared library and a database, each for two GPUs; and `open`, which loads the last two.
fn build(hip: &Runtime, flags: &str) -> Sandbox {
    let s = Sandbox::new();
    let gpus = [&hip.gpu, hip.other_gpu()];
    let arches = format!("--offload-arch={} --offload-arch={}", gpus[0], gpus[1]);
    let link = hip.link_flags();
    let linker =
        if flags.contains("rdc") { format!("{CLANG} --hip-link -no-hip-rt {arches} {flags}") } else { "cc".to_owned() };
    s.sh(&format!(
        "mkdir -p t/bin t/{DATABASE}
         for unit in 1 2; do {CLANG} -fPIC {arches} {flags} -DUNIT=$unit -c {SOURCES}/unit.hip -o $unit.o; done
         cc -x c++ -w -DLINKED -fno-exceptions -c {SOURCES}/main.cpp -o main.o
         {linker} main.o 1.o 2.o {link} -o t/bin/program
         {linker} -shared 1.o 2.o {link} -o t/lib/libunits.so
         cc -x c++ -w -fno-exceptions {SOURCES}/main.cpp -x none {link} -ldl -o open
         for gpu in {}; do for factor in 3 5; do
           {CLANG} --offload-arch=$gpu --offload-device-only --no-gpu-bundle-output -DFACTOR=$factor \\
             {SOURCES}/module.hip -o t/{DATABASE}/${{factor}}_$gpu.co
         done; done",
        gpus.join(" ")
    ));
    s
}

/// Each way to reach the code of a tree, with what it must print. The library is opened before and after HIP starts.
fn uses(hip: &Runtime, tree: &str) -> [(String, String); 3] {
    let modules = format!("{tree}/{DATABASE}/3_{0}.co {tree}/{DATABASE}/5_{0}.co", hip.gpu);
    [
        (format!("{tree}/bin/program"), UNITS.to_owned()),
        (format!("./open {tree}/lib/libunits.so"), UNITS.to_owned()),
        (format!("./open start {tree}/lib/libunits.so {modules}"), format!("{UNITS}{MODULES}")),
    ]
}

#[track_caller]
fn assert_runs(s: &Sandbox, hip: &Runtime, first: &str, tree: &str) {
    for (line, expected) in uses(hip, tree) {
        let ran = hip.run(s, first, &line);
        assert!(ran.status.success() && ran.out == expected, "{line} on {}: {ran:?}", hip.directory.display());
    }
}

/// No kernel of the tree may give its result.
#[track_caller]
fn assert_fails(s: &Sandbox, hip: &Runtime, tree: &str) {
    for (line, _) in uses(hip, tree) {
        let ran = hip.run(s, "", &line);
        assert!(
            !UNITS.lines().any(|result| ran.out.contains(result)),
            "{line} on {}: {ran:?}",
            hip.directory.display()
        );
        assert!(shows_failure(&ran), "{line}: {ran:?}");
    }
}

/// HIP has returned an error, or ended the program.
fn shows_failure(ran: &Ran) -> bool {
    ran.out.contains("error") || ran.status.code().is_none_or(|code| code > 128)
}

/// Each job writes `o` for the GPU `$A`, in a form that any runtime loads.
const FAT_JOBS: [&str; 9] = [
    "kpack slim t --arch $A --strict -o o",
    "kpack slim t --arch $A --strict --strip-device-debug -o o",
    "kpack slim t --arch $A --strict --compress -o o",
    "kpack slim t --arch $A --strict --compress --strip-device-debug --level 19 -o o; strip o/bin/* o/lib/*.so",
    "kpack pack t --arch $A --strict -o p; kpack unpack p --strict -o o",
    "kpack pack t --strict -o p; kpack unpack p --arch $A --strict --compress -o o",
    "split; kpack install repo --arch $A --fat --prefix o",
    "split; kpack install repo --arch $A --fat --compress --prefix o",
    "kpack slim t --strict --compress -o p; kpack slim p --arch $A --strict -o o",
];

const PACKING_JOBS: [&str; 4] = [
    "kpack pack t --arch $A --strict -o o",
    "kpack pack t --strict --family all -o p; strip p/bin/* p/lib/*.so; kpack slim p --arch $A --strip-device-debug -o o",
    "kpack slim t --strict --compress -o p; kpack pack p --arch $A --strict -o o",
    "split; kpack install repo --arch $A --prefix o",
];

fn run_job(s: &Sandbox, job: &str, gpu: &str) {
    s.sh(&format!(
        "split() {{
           mkdir a; cp -a t a/stage; echo stage >a/artifact_manifest.txt
           kpack split --artifact-dir a --artifact-prefix x_lib --split-databases rocblas -o repo
         }}
         rm -rf a repo p o; A={gpu}; {job}"
    ));
}

/// Each job's result must run, and must not once the job is for another GPU.
fn assert_jobs_work(flags: &str, jobs: &[&str]) {
    for hip in runtime::all(USUAL_GPU) {
        let s = build(&hip, flags);
        assert_runs(&s, &hip, "", "t");
        for job in jobs.iter().chain(PACKING_JOBS.iter().filter(|_| hip.loads_archives)) {
            println!("{job}");
            run_job(&s, job, &hip.gpu);
            assert_runs(&s, &hip, "", "o");
            run_job(&s, job, hip.other_gpu());
            assert_fails(&s, &hip, "o");
        }
    }
}

#[test]
fn from_plain_bundles() {
    assert_jobs_work("", &FAT_JOBS);
}

#[test]
fn from_compressed_bundles() {
    assert_jobs_work("--offload-compress", &FAT_JOBS[..6]);
}

#[test]
fn with_managed_variables() {
    assert_jobs_work("-DMANAGED", &FAT_JOBS[..6]);
}

#[test]
fn with_relocatable_device_code() {
    assert_jobs_work("-fgpu-rdc", &FAT_JOBS[..6]);
}

#[test]
fn an_exact_unpack_runs_and_a_packed_tree_needs_a_runtime_that_loads_archives() {
    for hip in runtime::all(USUAL_GPU) {
        let s = build(&hip, "");
        s.sh("kpack pack t -o packed; kpack unpack packed -o back").prints("2 binaries identical");
        assert_runs(&s, &hip, "", "back");
        if hip.loads_archives {
            s.sh("\"$PROJECT/capi/install.sh\" ours");
            assert_runs(&s, &hip, "ours/lib", "packed");
            assert!(
                hip.run(&s, "ours/lib", "LD_TRACE_LOADED_OBJECTS=1 packed/bin/program")
                    .out
                    .contains("ours/lib/librocm_kpack")
            );
            s.sh("rm -r packed/.kpack");
        }
        assert_fails(&s, &hip, "packed");
    }
}

#[test]
fn we_refuse_exactly_the_comgr_whose_cache_confuses_bundles() {
    for hip in runtime::all(USUAL_GPU) {
        let s = build(&hip, "");
        let copy = format!("cp -L '{}'/libamd_comgr.so.? t/lib", hip.directory.display());
        let is_refused = s.run(&format!("{copy}; kpack slim t --compress -o o")).err.contains("lib/libamd_comgr");
        s.sh("kpack slim t --compress --allow faulty-runtime --force -o o");
        let ran = hip.run(&s, "", "AMD_COMGR_CACHE=1 AMD_COMGR_CACHE_DIR=$PWD/cache o/bin/program");
        assert_eq!(ran.out != UNITS, is_refused, "{}: {ran:?}", hip.directory.display());
    }
}

#[test]
fn rocblas_gives_the_same_bits() {
    if env::var_os("KPACK_ROCBLAS").is_none() {
        skip("it needs KPACK_ROCBLAS");
        return;
    }
    // Debian's rocBLAS has no code for gfx942, and needs Debian's C library.
    for hip in runtime::all("gfx90a").iter().filter(|hip| hip.own_loader().is_some()) {
        let s = Sandbox::new();
        hip.copy_program(&s, "$(which kpack)", "tester");
        // It is linked to HIP 6, for which HIP 7 can stand in.
        s.sh(&format!("mkdir alias; ln -s '{}'/libamdhip64.so.? alias/libamdhip64.so.6", hip.directory.display()));
        let smoke = |job: &str| {
            s.sh(&format!("kpack {job} \"$KPACK_ROCBLAS\" --force -o o"));
            hip.run(&s, "alias", "./tester smoke \"$KPACK_ROCBLAS\" o --mode pedantic --timeout 400")
        };
        let job = if hip.loads_archives { "pack" } else { "slim" };
        smoke(&format!("{job} --arch {}", hip.gpu)).exits(0).prints("PASSED");
        smoke(&format!("slim --compress --strip-device-debug --arch {}", hip.gpu)).exits(0).prints("PASSED");
        smoke(&format!("slim --compress --arch {}", hip.other_gpu())).exits(1).prints("FAILED");
        if has("umoci") {
            s.sh(&format!(
                "umoci init --layout in; umoci new --image in:app; tar -cf layer.tar -C \"$KPACK_ROCBLAS\" .
                 umoci raw add-layer --image in:app layer.tar; rm layer.tar
                 kpack slim in --arch {} --compress -o out; umoci unpack --rootless --image out:app x",
                hip.gpu
            ));
            let line = "./tester smoke \"$KPACK_ROCBLAS\" x/rootfs --mode pedantic --timeout 400";
            hip.run(&s, "alias", line).exits(0).prints("PASSED");
        }
    }
}
