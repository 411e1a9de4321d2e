//! `--compress`, and `install --fat`. `kernels.rs` runs their results on real runtimes.

use serde_json::Value;

use crate::install::repository;
use crate::support::*;

const DATABASE: &str = "lib/rocblas/library";

/// `t` has a fat library, and real code objects for four GPUs in a database, in one of another library, and loose.
fn tree() -> Sandbox {
    let s = Sandbox::new();
    s.sh(&format!(
        "cp -r \"$PROJECT/testdata/install\" t; kpack extract t -o code; mkdir -p t/{DATABASE} t/loose
         for gpu in gfx90a gfx942 gfx1030 gfx1100; do
           mkdir -p t/aotriton.images/amd-$gpu; echo index >t/{DATABASE}/T_$gpu.dat
           for to in {DATABASE}/T_$gpu.co aotriton.images/amd-$gpu/k.hsaco loose/$gpu.hsaco; do
             cp code/lib/*.0.$gpu.hsaco t/$to
           done
         done"
    ));
    s
}

fn compressed_bundles(s: &Sandbox, path: &str) -> usize {
    memchr::memmem::find_iter(&s.read(path), b"CCOB\x02\0\x01\0").count()
}

/// A library whose units have code that compresses.
fn library(units: &[&[&str]]) -> Library {
    let code = |unit: usize, id: &str| if id.starts_with("host") { Vec::new() } else { code(unit, id).repeat(4) };
    let plain = |(unit, ids): (usize, &&[&str])| {
        let entries: Vec<_> = ids.iter().map(|id| (*id, code(unit, id))).collect();
        bundles::plain(&Vec::from_iter(entries.iter().map(|(id, code)| (*id, &code[..]))))
    };
    Library::with_bundles(units.iter().enumerate().map(plain).collect())
}

/// Builds `t/x.so`, linked to a stand-in for this major release of HIP.
fn linked_to_hip(s: &Sandbox, major: u32, library: Library) {
    s.sh(&format!("cc -shared -x c /dev/null -Wl,-soname,libamdhip64.so.{major} -o hip.so"));
    Library { flags: "-shared -Wl,--no-as-needed hip.so", ..library }.build(s, "t/x.so");
}

fn sum_of(summary: &Value, outcome: &str) -> u64 {
    let rows = summary["shares"].as_array().unwrap().iter().filter(|row| row["outcome"] == outcome);
    rows.map(|row| row["bytes"].as_u64().unwrap()).sum()
}

#[test]
fn binaries_and_known_databases_are_compressed_and_all_else_stays() {
    for arch in ["--arch gfx1100", "", "--arch gfx942 --keep-databases --level 19 --strip-device-debug"] {
        let s = tree();
        let other = arch.trim_end_matches("--strip-device-debug");
        let summary = s
            .sh(&format!(
                "kpack slim t {arch} --compress -o o --json; kpack slim t {other} --strip-device-debug -o plain -q"
            ))
            .json();
        assert_eq!(summary["oldest_hip"], "6.2");
        assert_eq!(summary["warnings"], serde_json::json!([]));
        let [before, after] = ["bytes_before", "bytes_after"].map(|key| summary[key].as_u64().unwrap());
        assert_eq!(sum_of(&summary, "removed") + sum_of(&summary, "kept"), before);
        assert_eq!(sum_of(&summary, "kept") + s.size("o/.kpack-slim.json"), after);

        assert_eq!(compressed_bundles(&s, "o/lib/libdemo.so"), 3);
        assert!(s.read(&format!("o/{DATABASE}/T_gfx1100.co")).starts_with(b"CCOB\x02\0\x01\0"));
        for same in ["aotriton.images/amd-gfx1100/k.hsaco", "loose/gfx1100.hsaco", &format!("{DATABASE}/T_gfx1100.dat")]
        {
            assert_eq!(s.read(&format!("o/{same}")), s.read(&format!("t/{same}")), "{same}");
        }
        s.sh("kpack verify o; kpack extract o -o new; kpack extract plain -o old");
        assert_eq!(s.contents("new"), s.contents("old"));

        let once = s.snapshot("o");
        s.sh(&format!("kpack slim o {arch} --compress --in-place"))
            .prints("Slimmed 0 binaries")
            .prints("HIP 6.2 or later");
        assert!(s.snapshot("o") == once);
        s.sh(&format!("kpack slim t {arch} --compress -j1 -o again"));
        assert_eq!(s.contents("again"), s.contents("o"));
    }
}

#[test]
fn each_wrapper_gets_its_own_code() {
    let s = Sandbox::new();
    let units = ["gfx1100 gfx942:xnack+ gfx942:xnack-", "gfx1100", "gfx942"];
    Library { wrappers: vec![2, 0, 1, 0], ..Library::of(&units) }.build(&s, "t/x.so");
    s.sh("kpack slim t --arch gfx942 --compress -o o; kpack pack t -o packed; kpack unpack packed --arch gfx942 --compress -o u");
    let kept = "gfx942:xnack+ gfx942:xnack-";
    for path in ["o/x.so", "u/x.so"] {
        s.assert_holds(path, &[(2, "gfx942"), (0, kept), (1, ""), (0, kept)]);
        assert_eq!(compressed_bundles(&s, path), 2);
    }
}

#[test]
fn llvm_reads_wrapped_code_and_the_ids_of_old_compilers() {
    if !has("clang-offload-bundler-22") {
        return;
    }
    let s = tree();
    let old = library(&[&["host-x86_64-unknown-linux", "hip-amdgcn-amd-amdhsa-gfx1100"]]);
    s.write("t/old.hipfb", &old.bundles[0]);
    s.sh("kpack slim t --arch gfx1100 --compress -o o");
    let unbundle =
        "clang-offload-bundler-22 --unbundle --type=o --targets=hipv4-amdgcn-amd-amdhsa--gfx1100 --output=out";
    s.sh(&format!("{unbundle} --input=o/{DATABASE}/T_gfx1100.co; cmp out t/{DATABASE}/T_gfx1100.co"));
    s.sh(&format!("{unbundle} --input=o/old.hipfb"));
    assert!(s.read("o/old.hipfb").starts_with(b"CCOB"));
    assert_eq!(s.read("out"), code(0, "hip-amdgcn-amd-amdhsa-gfx1100").repeat(4));
}

#[test]
fn a_runtime_that_is_too_old_stops_the_job() {
    let s = tree();
    s.write("old.c", "void __hipRegisterFatBinary(void) {}");
    s.sh("kpack pack t -o packed; cc -shared old.c -o t/lib/libamdhip64.so.6.1.60100; cp t/lib/libamdhip* packed/lib");
    for job in ["slim t", "slim t --dry-run", "unpack packed"] {
        let refusal = s.fails(&format!("kpack {job} --compress -o o --force --allow no-code"));
        refusal.says("libamdhip64.so.6.1.60100: this HIP").says("needs 6.2").says("--allow old-runtime");
        assert!(!s.path("o").exists());
    }
    s.sh("kpack slim t --compress -o o --allow old-runtime")
        .says("warning: lib/libamdhip64.so.6.1.60100: this HIP runtime is too old");
    s.fails("kpack verify o").prints("libamdhip64.so.6.1.60100: this HIP runtime is too old");
    s.sh("mv t/lib/libamdhip64.so.6.{1.60100,2.60200}; kpack slim t --compress; kpack verify t-slim");
}

/// Gives `t` a stand-in for Debian's comgr, linked to this release of LLVM.
fn add_comgr(s: &Sandbox, llvm: &str) {
    s.write("comgr.c", "const char *texts[] = {\"AMD_COMGR_CACHE\", \"Debian clang version\"};");
    s.sh(&format!(
        "cc -shared -x c /dev/null -Wl,-soname,libLLVM.so.{llvm} -o llvm.so
         cc -shared -fPIC comgr.c -Wl,--no-as-needed llvm.so -o t/lib/libamd_comgr.so.3"
    ));
}

#[test]
fn the_comgr_that_confuses_bundles_stops_every_job_that_compresses() {
    let s = tree();
    s.sh("kpack pack t -o packed");
    add_comgr(&s, "21.1");
    s.sh("cp t/lib/libamd_comgr.so.3 packed/lib");
    for job in ["slim t -o o", "unpack packed -o u", "install t --arch gfx942 --fat --prefix p"] {
        s.fails(&format!("kpack {job} --compress --force")).says("AMD_COMGR_CACHE=0").says("--allow faulty-runtime");
        let allowed = s.sh(&format!("kpack {job} --compress --allow faulty-runtime"));
        assert_eq!(allowed.err.matches("AMD_COMGR_CACHE=0").count(), 1, "{job}: {}", allowed.err);
    }
    s.fails("kpack verify o").prints("fault: lib/libamd_comgr.so.3: this comgr's cache");
    assert!(!s.sh("kpack slim t --arch gfx942 --dry-run 2>&1; kpack verify t").out.contains("COMGR"));
    add_comgr(&s, "19.1");
    assert!(!s.sh("kpack slim t --compress -o o --force 2>&1; kpack verify o").out.contains("COMGR"));
}

#[test]
fn an_image_that_switches_the_faulty_cache_off_is_sound() {
    let s = tree();
    add_comgr(&s, "21.1");
    s.sh("kpack slim t --compress -o o --allow faulty-runtime");
    let files = ["lib/libdemo.so", "lib/libamd_comgr.so.3"];
    s.write(
        "image/layer.tar",
        image::tarball(&files.map(|name| (name, image::Item::File(s.read(&format!("o/{name}")))))),
    );
    s.write("image/manifest.json", r#"[{"Config": "config.json", "Layers": ["layer.tar"]}]"#);
    let digest = format!("sha256:{}", &s.sh("sha256sum image/layer.tar").out[..64]);
    for (values, code) in [("", 1), ("0", 0), ("1", 1), ("0 1", 1), ("1 0", 0)] {
        let pairs: Vec<_> = values.split_whitespace().map(|value| format!("AMD_COMGR_CACHE={value}")).collect();
        let config = serde_json::json!({"config": {"Env": pairs}, "rootfs": {"type": "layers", "diff_ids": [digest]}});
        s.write("image/config.json", config.to_string());
        s.run("tar -C image -cf image.tar manifest.json config.json layer.tar; kpack verify image.tar")
            .exits(code)
            .prints("Checked");
    }
}

#[test]
fn a_binary_for_hip_5_is_not_compressed() {
    let s = Sandbox::new();
    linked_to_hip(&s, 5, library(&[&["hipv4-amdgcn-amd-amdhsa--gfx1030"]]));
    for job in ["slim t -o o", "slim t --in-place", "install t --arch gfx1030 --fat --prefix p"] {
        s.fails(&format!("kpack {job} --compress --force"))
            .says("x.so: it is linked to HIP 5")
            .says("--allow old-runtime");
    }
    assert!(compressed_bundles(&s, "t/x.so") == 0 && !s.path("o").exists() && !s.path("p/x.so").exists());
    s.sh("kpack slim t --compress --allow old-runtime").says("warning: x.so: it is linked to HIP 5");
}

#[test]
fn damaged_code_never_gets_a_new_hash_or_loses_its_old_one() {
    let s = Sandbox::new();
    let plain = bundle(0, "gfx942 gfx1100");
    let mut wrong = plain.clone();
    *wrong.last_mut().unwrap() ^= 1;
    for (tree, content) in [("sound", &plain), ("damaged", &wrong)] {
        let mut compressed = bundles::compressed(content, 2, 1);
        compressed[16..24].copy_from_slice(&<md5::Md5 as md5::Digest>::digest(&plain)[..8]);
        Library::with_bundles(vec![compressed]).build(&s, &format!("{tree}/x.so"));
    }
    for job in ["slim", "slim --compress", "pack", "extract"] {
        s.sh(&format!("kpack {job} sound --arch gfx942 -o o --force"));
        s.fails(&format!("kpack {job} damaged --arch gfx942 -o bad"))
            .says("does not have the hash that its header gives");
        assert!(!s.path("bad").exists());
    }
}

#[test]
fn portable_code_needs_hip_7_and_stays_plain_for_hip_6() {
    for portable in ["hipv4-amdgcn-amd-amdhsa--gfx11-generic", "hip-spirv64-amd-amdhsa--amdgcnspirv"] {
        let s = Sandbox::new();
        let library = library(&[&["hipv4-amdgcn-amd-amdhsa--gfx1100", portable]]);
        let oldest =
            |arch: &str| s.sh(&format!("kpack slim t {arch} --compress --dry-run --json")).json()["oldest_hip"].clone();
        linked_to_hip(&s, 7, library.clone());
        assert_eq!(["--arch gfx1100", "--arch gfx1101", ""].map(oldest), ["6.2", "7.0", "7.0"]);
        linked_to_hip(&s, 6, library);
        assert_eq!(["--arch gfx1100", "--arch gfx1101", ""].map(oldest), ["6.2".into(), Value::Null, Value::Null]);
        s.sh("kpack slim t --arch gfx1101 --compress")
            .says("code in x.so stays uncompressed: HIP 6 finds generic code");
        assert_eq!(compressed_bundles(&s, "t-slim/x.so"), 0);
    }
}

#[test]
fn code_that_a_gpu_borrows_and_code_of_openmp_stay_plain() {
    let s = tree();
    library(&[&["openmp-amdgcn-amd-amdhsa--gfx1100"]]).build(&s, "t/omp.so");
    let is_plain = |name: &str| s.read(&format!("o/{DATABASE}/{name}")).starts_with(b"\x7fELF");
    for arch in ["gfx1031,gfx1100", "gfx1030,gfx1031,gfx1100"] {
        s.sh(&format!("kpack slim t --arch {arch} --compress -o o --force"))
            .says("a GPU borrows it from a related GPU")
            .says("code in omp.so stays uncompressed");
        assert!(is_plain("T_gfx1030.co") && !is_plain("T_gfx1100.co"));
        assert_eq!(["o/lib/libdemo.so", "o/omp.so"].map(|path| compressed_bundles(&s, path)), [0, 0]);
    }
    s.sh("ROCM_BOOTSTRAP_FORCE_GFX_ARCH=gfx1031 kpack slim t --compress -o o --force");
    assert!(is_plain("T_gfx1030.co") && !is_plain("T_gfx1100.co"));
    s.sh(&format!("(cd t/{DATABASE}; ln -s T_gfx1100.co T_gfx1103.co; cp T_gfx90a.co T_gfx908.co); kpack slim t --compress -o o --force"));
    assert!(
        is_plain("T_gfx1100.co") && is_plain("T_gfx908.co") && !is_plain("T_gfx90a.co") && !is_plain("T_gfx1030.co")
    );
}

#[test]
fn damage_stops_the_job_and_verify_checks_hashes() {
    let s = tree();
    let file = format!("{DATABASE}/T_gfx1100.co");
    s.sh(&format!("kpack slim t --compress -o good; truncate -s -100 t/{file}"));
    let before = s.contents("t");
    s.fails("kpack slim t --compress --in-place").says("T_gfx1100.co: this code object is truncated");
    assert_eq!(s.contents("t"), before);
    s.sh("kpack slim t --compress --arch gfx942");

    s.sh(&format!("head -c -9 good/{file} >t/{file}"));
    s.fails("kpack slim t --compress -o o").says("T_gfx1100.co");
    assert!(!s.path("o").exists());

    // This code does not shrink, so zstd stores it as it is, and cannot tell that a byte has changed.
    s.write(&format!("b/{file}"), bundle(0, "gfx1100 gfx942"));
    s.edit(&format!("b/{file}"), |bundle| bundle.extend([0; 5000]));
    s.sh("kpack slim b --compress --in-place; kpack verify b");
    s.edit(&format!("b/{file}"), |bundle| bundle[5000] ^= 1);
    s.fails("kpack verify b").prints("T_gfx1100.co").prints("does not have the hash");
    s.fails(&format!("kpack slim b/{file} --compress --arch gfx1100 -o o")).says("does not have the hash");
}

#[test]
fn inspect_gives_the_saving_and_hints_at_a_large_one() {
    let s = tree();
    for arch in ["--arch gfx1100", ""] {
        let forecast = s.sh(&format!("kpack inspect t {arch} --compress --json")).json();
        assert_eq!(forecast["files"], s.sh(&format!("kpack inspect t {arch} --json")).json()["files"]);
        let summary = s.sh(&format!("kpack slim t {arch} --compress --dry-run --json")).json();
        let saved = summary["bytes_before"].as_u64().unwrap() - summary["bytes_after"].as_u64().unwrap();
        assert_eq!((&forecast["saving"], &forecast["oldest_hip"]), (&saved.into(), &summary["oldest_hip"]));
    }
    assert!(!s.sh("kpack inspect t").out.contains("--compress"));
    s.sh(&format!("cd t/{DATABASE}; for n in {{1..300}}; do cp T_gfx1100.co ${{n}}_gfx1100.co; done"));
    s.sh("kpack inspect t --arch gfx1100").prints("of the kept AMD code is not compressed; add --compress");
    let forecast = s.sh("kpack inspect t --compress --json").json();
    let summary = s.sh("kpack slim t --compress --json").json();
    let saved = summary["bytes_before"].as_u64().unwrap() - summary["bytes_after"].as_u64().unwrap();
    assert!(
        forecast["saving_is_estimate"] == true && forecast["saving"].as_u64().unwrap().abs_diff(saved) < saved / 20
    );
    assert!(!s.sh("kpack inspect t-slim").out.contains("--compress"));
}

#[test]
fn unpack_compresses_databases_too_and_drops_none() {
    let s = tree();
    s.sh(&format!("ln t/{DATABASE}/{{T,U}}_gfx942.co; kpack pack t -o packed; kpack unpack packed --arch gfx1100 --compress --in-place"))
        .prints("HIP 6.2 or later");
    assert_eq!(compressed_bundles(&s, "packed/lib/libdemo.so"), 3);
    assert!(s.read(&format!("packed/{DATABASE}/U_gfx942.co")).starts_with(b"CCOB"));
    s.sh(&format!(
        "test packed/{DATABASE}/T_gfx942.co -ef packed/{DATABASE}/U_gfx942.co; kpack verify packed --arch gfx1100"
    ));
    assert!(Vec::from_iter(s.contents("packed").into_keys()) == Vec::from_iter(s.contents("t").into_keys()));
}

#[test]
fn a_fat_install_takes_more_gpus_and_upgrades_and_stays_fat() {
    for (flag, compressed) in [("", 0), ("--compress", 2)] {
        let s = repository();
        let Server { url, log } = Server::files(&s, 1, None);
        let holds = |targets| {
            s.assert_holds("p/lib/libx.so.1", &[(0, targets), (1, targets)]);
            assert_eq!(compressed_bundles(&s, "p/lib/libx.so.1"), compressed);
            s.sh("kpack verify p; test -z \"$(find p -name '*.kpack')\"; test -L p/lib/libx.so");
        };
        s.sh(&format!("kpack install {url}/repo --prefix p --arch gfx1100 --fat {flag}"));
        holds("gfx1100");
        log.lock().unwrap().clear();
        s.sh(&format!("kpack install {url}/repo --prefix p --arch gfx1100")).prints("Nothing to do");
        assert!(!log.lock().unwrap().iter().any(|path| path.ends_with(".zst")));

        // The other parts come from where they came before.
        s.sh("kpack install repo/*_gfx942*.zst --prefix p --arch gfx942");
        holds("gfx1100 gfx942:xnack+");
        s.sh("kpack uninstall --prefix p --arch gfx942").says("fat binaries keep their code for gfx942");
        s.sh("kpack install repo --prefix p --arch gfx1100");
        holds("gfx1100");

        Library::with_bundles(vec![bundle(7, "gfx1100"), bundle(8, "gfx1100")])
            .build(&s, "in/math/blas/stage/lib/libx.so.1");
        s.sh(&format!(
            "kpack split --artifact-dir in -o new {} --archive; kpack install new --prefix p --arch gfx1100",
            crate::artifacts::SPLIT
        ));
        s.assert_holds("p/lib/libx.so.1", &[(7, "gfx1100"), (8, "gfx1100")]);
        s.sh("mv new moved");
        s.fails("kpack install moved/*_gfx942*.zst --prefix p --arch gfx942").says("is gone").says("among the sources");
        s.sh("kpack uninstall --prefix p");
        assert!(s.list("p").is_empty());
    }
}

#[test]
fn install_looks_at_the_prefixs_own_runtime() {
    let s = repository();
    s.write("p/lib/libamdhip64.so.6.1.60100", "__hipRegisterFatBinary");
    s.fails("kpack install repo --prefix p --arch gfx1100 --force").says("cannot load archives").says("install --fat");
    s.sh("kpack install repo --prefix p --arch gfx1100 --allow old-runtime").says("cannot load archives");
    let packed = s.snapshot("p/lib");
    s.fails("kpack install repo --prefix p --arch gfx1100 --fat --compress")
        .says("too old to read the compressed code");
    assert!(s.snapshot("p/lib") == packed);
    assert_eq!(s.sh("kpack install repo --prefix p --arch gfx1100 --fat; test ! -e p/.kpack").err, "");
    s.assert_holds("p/lib/libx.so.1", &[(0, "gfx1100"), (1, "gfx1100")]);
    s.run("kpack install repo --prefix p --compress").exits(2);
}

#[test]
fn a_packed_tree_installs_fat_with_its_databases_compressed() {
    let s = tree();
    s.sh("kpack pack t -o packed; kpack install packed --prefix p --arch gfx1100 --fat --compress; kpack verify p --arch gfx1100")
        .prints("needs HIP 6.2");
    assert_eq!(compressed_bundles(&s, "p/lib/libdemo.so"), 3);
    assert_eq!(s.list(&format!("p/{DATABASE}")), ["T_gfx1100.co", "T_gfx1100.dat"]);
    assert!(s.read(&format!("p/{DATABASE}/T_gfx1100.co")).starts_with(b"CCOB") && !s.path("p/.kpack").exists());
}
