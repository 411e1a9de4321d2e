//! Which files go whole, and which must stay for the kept GPU.

use serde_json::Value;

use crate::support::cuda::{Codec, container};
use crate::support::*;

/// A tree with a fat library and these other files, as bash expands them.
fn tree(targets: &str, files: &str) -> Sandbox {
    let s = Sandbox::new();
    Library::of(&[targets]).build(&s, "t/lib/libx.so");
    s.sh(&format!("cd t; for file in {files}; do mkdir -p $(dirname $file); echo $file >$file; done"));
    s
}

fn row<'a>(summary: &'a Value, cause: &str) -> &'a Value {
    summary["shares"].as_array().unwrap().iter().find(|row| row["cause"] == cause).expect(cause)
}

#[test]
fn versioned_directories_and_new_suffixes_are_databases_but_shared_models_stay() {
    let s = tree(
        "gfx1100 gfx942",
        "lib/rocblas/5.1.0/library/T_gfx{1100,942}.dat lib/hipblaslt/library/T_gfx{1100,942}.dat.zlib \
         share/miopen/db/{gfx908{,_metadata}.tn.model,gfx90a.tn.model,gfx90878.db,gfx942130.db}",
    );
    s.sh("kpack slim t --arch gfx1100 -o o; kpack pack t --arch gfx1100 -o p");
    for out in ["o", "p"] {
        assert_eq!(s.list(&format!("{out}/lib/rocblas/5.1.0/library")), ["T_gfx1100.dat"]);
        assert_eq!(s.list(&format!("{out}/lib/hipblaslt/library")), ["T_gfx1100.dat.zlib"]);
        assert_eq!(s.list(&format!("{out}/share/miopen/db")), ["gfx908.tn.model", "gfx908_metadata.tn.model"]);
    }
}

#[test]
fn a_base_gpus_code_stays_only_where_the_gpu_has_none() {
    let s = tree("gfx1100", "{rocblas/library/T_gfx{1030,942},hipblaslt/library/T_gfx{1030,1031}}.dat");
    Library::of(&["gfx1030 gfx942", "gfx1030 gfx1031 gfx942"]).build(&s, "t/y.so");
    s.sh("kpack pack t -o packed; kpack slim packed --arch gfx1031,gfx1100 --in-place");
    assert_eq!(s.launch("packed/y.so", "gfx1030"), [Some(code(0, "gfx1030")), None]);

    s.sh("kpack slim t --arch gfx1031,gfx1100 --in-place")
        .says("gfx1030's code stays in 2 files, where gfx1031 has none");
    s.assert_holds("t/y.so", &[(0, "gfx1030"), (1, "gfx1031")]);
    assert_eq!([s.list("t/rocblas/library"), s.list("t/hipblaslt/library")], [["T_gfx1030.dat"], ["T_gfx1031.dat"]]);
    s.fails("kpack verify t --arch gfx1031").prints("falls back to");
}

#[test]
fn bare_code_for_other_gpus_goes_by_its_content_and_headers_never_by_their_names() {
    let s = tree("gfx1100 gfx942", "include/rocblas/library/gfx942/k.hpp");
    s.sh("kpack extract \"$PROJECT/testdata/install\" -o code; mkdir t/k
          cp code/lib/*.0.gfx942.hsaco t/k/a.bin; cp code/lib/*.0.gfx1100.hsaco t/k/b.bin; ln -s a.bin t/k/link");
    s.write("t/k/c.co", bundle(0, "gfx942 gfx90a"));
    s.write("t/k/d.fatbin", container(0, "sm_90", Codec::Plain));
    s.sh("kpack slim t --arch gfx1100 -o o; kpack slim t --arch gfx1100,sm_80 -o both");
    assert_eq!(s.list("o/k"), ["b.bin", "d.fatbin"]);
    assert_eq!(s.list("both/k"), ["b.bin"]);
    assert_eq!(s.list("o/include/rocblas/library/gfx942"), ["k.hpp"]);
    s.sh("kpack slim t --arch gfx1100 -o all --keep-databases; diff -r t/k all/k").prints("by --keep-databases");
}

#[test]
fn large_files_without_a_rule_are_listed_with_a_drop_that_takes_them() {
    let s = tree("gfx1100", "n/x_sm_{80,90}.h");
    for gpu in ["sm_80", "sm_90", "sm_100"] {
        s.write(&format!("t/n/x_{gpu}.bc"), vec![1; 2_000_000]);
    }
    let slim = "kpack slim t --arch gfx1100,sm_89 --force";
    s.sh(slim).prints("2 files named for other GPUs; to remove them, add --drop '**/x_{arch}.bc'");
    let summary = s.sh(&format!("{slim} --json")).json();
    assert_eq!(row(&summary, "no-rule")["bytes"], 4_000_000);
    let total: u64 = summary["shares"].as_array().unwrap().iter().map(|row| row["bytes"].as_u64().unwrap()).sum();
    assert_eq!(summary["bytes_before"], total);

    s.sh(&format!("{slim} --drop '**/x_{{arch}}.*'")).says("--drop never removes headers or sources");
    assert_eq!(s.list("t-slim/n"), ["x_sm_80.bc", "x_sm_80.h", "x_sm_90.h"]);
}

#[test]
fn excluded_paths_stay_in_every_command() {
    let s = tree("gfx1100 gfx942", "lib/rocblas/library/T_gfx942.dat");
    Library::of(&["gfx1100 gfx942"]).build(&s, "t/y.so");
    let flags = "t --arch gfx1100 --exclude lib/";
    let summary = s.sh(&format!("kpack pack {flags} -o p -q; kpack slim {flags} -o o --json")).json();
    s.sh("diff -r t/lib o/lib; diff -r t/lib p/lib");
    s.assert_holds("o/y.so", &[(0, "gfx1100")]);
    assert_eq!(row(&summary, "excluded")["files"], 2);
    let saving = summary["bytes_before"].as_u64().unwrap() - summary["bytes_after"].as_u64().unwrap();
    assert_eq!(s.sh(&format!("kpack inspect {flags} --json")).json()["saving"], saving);
    s.sh("ln -s y.so t/link.so; kpack slim t --arch gfx1100 --exclude link.so -o linked; cmp t/y.so linked/y.so");
}

#[test]
fn a_bad_pattern_is_wrong_usage_and_an_idle_one_a_warning() {
    let s = tree("gfx1100 gfx942", "x");
    for command in ["slim --force", "pack --force", "inspect"] {
        let line = format!("kpack {command} t --arch gfx1100");
        s.run(&format!("{line} --exclude 'a['")).exits(2).says("--exclude 'a[': it is not a glob");
        s.run(&format!("{line} --drop '*.bc'")).exits(2).says("has no {arch}");
        s.sh(&format!("{line} --exclude nothing --drop 'k_{{arch}}'"))
            .says("--exclude 'nothing': it matches nothing")
            .says("--drop 'k_{arch}': it matches nothing");
    }
}

#[test]
fn verify_warns_of_a_database_without_the_gpu_and_of_a_tegra_without_its_own_code() {
    let s = tree("gfx906 gfx942", "lib/rocblas/library/T_gfx942.dat");
    s.sh("kpack verify t --arch gfx906").prints("nothing for gfx906, only files for gfx942").prints("with 1 warning");
    s.sh("kpack verify t --arch gfx942").prints("\nOK\n");
    s.write("cubin.fatbin", container(0, "sm_80", Codec::Plain));
    s.write("ptx.fatbin", container(0, "sm_80 compute_80", Codec::Plain));
    s.sh("kpack verify cubin.fatbin --arch sm_87").prints("does not promise to run on a Tegra");
    s.sh("kpack verify ptx.fatbin --arch sm_87").prints("\nOK\n");
}

#[test]
fn gfx950_keeps_the_tuning_models_of_gfx942_and_rocfft_keeps_one_cache() {
    let files = "miopen/db/{gfx942_Conv_encoder.ktn.model,gfx942130.db,gfx950130.db} rocfft/rocfft_kernel_cache{,_gfx942,_gfx950}.db";
    let s = tree("gfx950 gfx1100", files);
    s.sh("kpack slim t --arch gfx950 -o o; kpack slim t --arch gfx1100 -o other; test ! -e other/miopen");
    assert_eq!(s.list("o/miopen/db"), ["gfx942_Conv_encoder.ktn.model", "gfx950130.db"]);
    assert_eq!(s.list("o/rocfft"), ["rocfft_kernel_cache.db", "rocfft_kernel_cache_gfx950.db"]);
}
