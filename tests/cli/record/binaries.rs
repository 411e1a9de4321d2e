//! `record` of host binaries, and `--drop-unused`.

use serde_json::Value;

use crate::support::image::Layout;
use crate::support::*;

const SLIM: &str = "kpack slim --drop-unused --allow no-gpu-profile";
const LIB: &str = "t/site-packages/p";

/// Builds a binary of over 1 MB that exports the function `name`, which returns 7, and the variables `_NAME_data` and `_NAME_local`.
fn build(s: &Sandbox, compiler: &str, name: &str, path: &str, flags: &str) {
    let source = format!(
        "static const char bulk[1100000] = \"{path}\"; int _{name}_data = 5; __thread int _{name}_local;
         int {name}(void) {{ return 7 + ((volatile const char *)bulk)[900]; }}
         __attribute__((visibility(\"hidden\"))) int main(void) {{ return 0; }}"
    );
    s.write("x.c", source);
    s.write("x.map", format!("{name}_1 {{ global: {name}*; _{name}*; }};"));
    let file = path.rsplit('/').next().unwrap();
    let shared =
        if path.contains(".so") { format!("-shared -Wl,-soname,{file},--version-script=x.map") } else { String::new() };
    s.sh(&format!("mkdir -p \"$(dirname {path})\"; {compiler} -fPIC x.c {shared} {flags} -o {path}"));
}

/// The install `t`, and `host.c` as `host`, which finds the libraries of the tree that the symlink `now` leads to.
fn install() -> Sandbox {
    let s = Sandbox::new();
    for (name, flags) in [
        ("cufft", "-Wl,--build-id"),
        ("cublas", "-Wl,--build-id=none,--hash-style=sysv"),
        ("cusparse", ""),
        ("curand", ""),
        ("plugin", ""),
    ] {
        build(&s, "cc", name, &format!("{LIB}/lib{name}.so.1"), flags);
    }
    build(&s, "cc", "tool", &format!("{LIB}/tool"), "");
    build(&s, "cc", "member", "member.o", "-c");
    s.write(&format!("{LIB}/weights.bin"), vec![1; 2_000_000]);
    s.write(&format!("{LIB}/device.bc"), [&b"BC\xc0\xde"[..], &[1; 2_000_000]].concat());
    s.sh(&format!(
        "ar rcs {LIB}/libx.a member.o; ln -s libx.a {LIB}/liby.a; ln -s t now
         cc -w \"$PROJECT/tests/cli/record/host.c\" {LIB}/libcu{{fft,blas,sparse}}.so.1 -ldl -pthread -Wl,-z,now,-rpath,$PWD/now/site-packages/p -o host"
    ));
    s
}

fn uses(s: &Sandbox, profile: &str) -> Vec<String> {
    let profile: Value = serde_json::from_slice(&s.read(profile)).unwrap();
    let all = profile["host_binaries"].as_object().unwrap().iter().filter(|(_, binary)| binary["use"] != "unopened");
    all.map(|(path, binary)| format!("{} {}", path.rsplit('/').next().unwrap(), binary["use"].as_str().unwrap()))
        .collect()
}

#[track_caller]
fn assert_stops(s: &Sandbox, line: &str, status: i32, words: &str) {
    let ran =
        s.run(&format!("ulimit -c 0; {line} || exit $?")).exits(status).says(words).says("hint: record this use too");
    assert_eq!(ran.out, "");
}

#[test]
fn what_was_recorded_runs_and_any_other_use_stops_with_a_message() {
    if !runs_testdata() {
        return;
    }
    let s = install();
    assert_eq!(s.sh("kpack record t -o p.json -- ./host cublas").says("Recorded without a GPU").out, "7\n");
    assert_eq!(uses(&s, "p.json"), ["libcublas.so.1 used", "libcufft.so.1 loaded", "libcusparse.so.1 data-imported"]);
    s.fails("kpack slim t --profile p.json").says("--drop-unused");
    s.fails("kpack slim t --profile p.json --drop-unused").says("used no GPU").says("--allow no-gpu-profile");
    s.fails(&format!("{SLIM} t --profile p.json --in-place")).says("--force");

    let predicted =
        s.sh("kpack inspect t --profile p.json --drop-unused --allow no-gpu-profile --json").json()["saving"].as_u64();
    let run = s
        .sh(&format!("{SLIM} t --profile p.json -o o --json"))
        .says("keeps libcusparse.so.1, because programs can read data");
    let summary = run.json();
    assert_eq!(predicted, Some(summary["bytes_before"].as_u64().unwrap() - summary["bytes_after"].as_u64().unwrap()));
    let (large, small): (Vec<_>, Vec<_>) =
        s.list("o/site-packages/p").into_iter().partition(|name| s.size(&format!("o/site-packages/p/{name}")) > 5000);
    assert_eq!(large, ["libcublas.so.1", "libcusparse.so.1", "weights.bin"]);
    assert_eq!(small, ["libcufft.so.1", "libcurand.so.1", "libplugin.so.1", "tool"]);

    assert_eq!(s.sh("ln -sfn o now; ./host cublas data").out, "7\n5\n");
    assert_stops(&s, "./host cufft", 134, "libcufft.so.1 was called, but `kpack slim --drop-unused` has removed it");
    assert_stops(&s, "./host open libplugin.so.1", 134, "libplugin.so.1 was loaded");
    assert_stops(&s, "o/site-packages/p/tool", 127, "tool was run");
    // A linker takes a stub too, and a program that imports its variables gets as far as the message.
    s.write("user.c", "extern int _plugin_data; extern __thread int _plugin_local; int main(void) { return _plugin_data + _plugin_local; }");
    s.sh("cc user.c -no-pie o/site-packages/p/libplugin.so.1 -Wl,-rpath,$PWD/o/site-packages/p -o user");
    assert_stops(&s, "./user", 134, "libplugin.so.1 was loaded");
    assert_eq!(
        s.sh("for x in libcufft.so.1 libplugin.so.1 tool; do readelf -aW o/site-packages/p/$x >/dev/null; done").err,
        ""
    );

    s.sh("kpack verify o --profile p.json --against t").prints("all code that p.json did not use");
    s.fails("kpack verify o --against t").prints("libcufft.so.1");
    assert_eq!(
        s.sh(&format!("{SLIM} o --profile p.json -o again")).prints("Slimmed 0").out.matches("Stubs").count(),
        0
    );
    assert_eq!(s.contents("again"), s.contents("o"));
    s.sh(&format!(
        "ln -sfn t now; kpack record t -o q.json -- ./host cufft open libplugin.so.1 run 'ar t {LIB}/libx.a'"
    ));
    let run = s.fails("kpack verify o --profile q.json").prints("libx.a: the profile has used it, and it is gone");
    assert_eq!(run.out.matches("and it is a stub").count(), 2);
    s.sh(&format!(
        "{SLIM} t --profile p.json --profile q.json -o both; ln -sfn both now; ./host cufft cublas open libplugin.so.1"
    ));
}

#[test]
fn a_library_stays_if_dlsym_may_read_its_data() {
    if !runs_testdata() || !has("python3") {
        return;
    }
    let s = install();
    build(&s, "cc -D_curand_data=curand_table", "curand", &format!("{LIB}/libcurand.so.1"), "");
    s.write(
        "w.py",
        "from ctypes import *\nprint(c_int.in_dll(CDLL('now/site-packages/p/libcurand.so.1'), 'curand_table').value)",
    );
    s.sh(&format!("kpack record t -o p.json -- python3 w.py; {SLIM} t --profile p.json -o o"))
        .says("keeps libcurand.so.1");
    assert_eq!(s.sh("ln -sfn o now; python3 w.py").out, "5\n");
}

#[test]
fn calls_are_seen_in_threads_children_and_libraries_that_are_opened_later() {
    if !runs_testdata() {
        return;
    }
    let s = install();
    for (line, output, used) in [
        ("race trap", "56\ntrapped\n", "libcublas.so.1"),
        ("fork cufft", "7\n", "libcufft.so.1"),
        ("run 'env -i ./host cufft'", "7\n", "libcufft.so.1"),
        ("open libcurand.so.1 call libcurand.so.1 curand", "7\n", "libcurand.so.1"),
        ("open libcurand.so.1 open libplugin.so.1", "", "libplugin.so.1"),
    ] {
        assert_eq!(s.sh(&format!("kpack record t -o p.json --force -- ./host {line}")).out, output);
        let all = uses(&s, "p.json");
        assert_eq!(Vec::from_iter(all.iter().filter_map(|it| it.strip_suffix(" used"))), [used], "{line}");
        assert!(!all.iter().any(|it| it.ends_with("unwatched")), "{line}: {all:?}");
    }
    s.sh(&format!("kpack record t -o p.json --force -- cp {LIB}/libcufft.so.1 copy"));
    assert_eq!(uses(&s, "p.json"), ["libcufft.so.1 unwatched"]);

    // A process that outlives the recording has no breakpoint left.
    let run = s.sh(
        "(kpack record t -o p.json --force -- ./host linger cufft call libcurand.so.1 curand; touch go) | cat || true",
    );
    assert_eq!(run.says("marked as incomplete").out, "7\n7\n");
    s.fails(&format!("{SLIM} t --profile p.json")).says("p.json is incomplete");
}

#[test]
fn what_a_profile_cannot_speak_for_stays_with_a_note() {
    let s = install();
    for path in [
        "usr/bin/shell",
        "site-packages/triton/ptxas",
        "site-packages/libmkl_avx2.so.2",
        "site-packages/libmkl_def.so.2",
    ] {
        build(&s, "cc", "x", &format!("t/{path}"), "");
    }
    s.sh(&format!("ln {LIB}/libcurand.so.1 t/usr/bin/linked.so; kpack record t -o p.json -- ./host cublas open t/site-packages/libmkl_def.so.2"));
    build(&s, "cc", "another", &format!("{LIB}/libplugin.so.1"), "");
    build(&s, "cc", "x", &format!("{LIB}/libnew.so"), "");
    s.sh(&format!(
        "{SLIM} t --profile p.json --exclude tool --exclude '*.a' --exclude '*.bc' --keep-proprietary -o proprietary"
    ));
    assert_eq!(s.contents("proprietary"), s.contents("t"));
    s.sh(&format!("{SLIM} t --profile p.json -o o"))
        .says("keeps libplugin.so.1, because another build")
        .says("keeps libnew.so, because at least one recording had no such file")
        .says("keeps linked.so, shell, because only files of Python and conda packages")
        .says("keeps libmkl_avx2.so.2, because a machine with another processor")
        .says("keeps ptxas, because a machine with an empty cache")
        .says("keeps libcurand.so.1, because the same file is needed under another name")
        .prints("2 binaries replaced by stubs");

    s.fails(&format!(
        "mkdir -p other/site-packages; cp {LIB}/libnew.so other/site-packages; {SLIM} other --profile p.json"
    ))
    .says("know none of the large binaries");
    s.fails(&format!("{SLIM} t --profile \"$PROJECT/testdata/formats/v1-profile.json\"")).says("version 1");
    let run = s.sh("kpack record t -o cold.json -- sh -c 'ls -A $TRITON_CACHE_DIR; echo ${TRITON_CACHE_DIR:+set}'");
    assert_eq!(run.says("used no GPU code and no large binary from here").out, "set\n");
    s.sh(&format!("{SLIM} t --profile cold.json --dry-run")).says("did they run with another copy?");
}

#[test]
fn a_profile_names_its_nvidia_gpu_and_fits_a_slimmed_and_stripped_copy() {
    let s = install();
    cuda::library(
        &s,
        &format!("{LIB}/kernels.so"),
        &[(".nv_fatbin", cuda::container(0, "sm_80 sm_90", cuda::Codec::Plain))],
        "",
    );
    build(&s, "cc", "x", &format!("{LIB}/libnvJitLink.so.13"), "");
    s.sh("truncate -s 4096 nvidia-uvm; ROCM_BOOTSTRAP_FORCE_GFX_ARCH=sm_90 kpack record t -o p.json -- ./host map nvidia-uvm cublas").says("Recorded on sm_90");
    s.fails("kpack slim t --profile p.json --drop-unused --arch sm_80").says("no profile was recorded on sm_80");
    s.sh("kpack slim t --strip -o stripped; kpack slim stripped --profile p.json --drop-unused -o o; ln -sfn o now; ./host cublas")
        .prints("code and kernel databases for sm_90")
        .prints("4 binaries replaced by stubs")
        .says("keeps libnvJitLink.so.13, because a machine with an empty cache");
}

#[test]
fn wheels_and_images_lose_the_same_files_and_their_lists_stay_true() {
    if !has("python3 zip tar umoci") {
        return;
    }
    let s = install();
    s.write("t/site-packages/p-1.dist-info/WHEEL", "Wheel-Version: 1.0\n");
    s.sh("rm t/site-packages/p/liby.a; cd t/site-packages; find p -type f | sed 's/$/,,/' >p-1.dist-info/RECORD; zip -qr ../../p-1-py3-none-any.whl .
          cd ../..; tar -cf layer.tar -C t .; kpack record t -o p.json -- ./host cublas");
    s.sh(&format!(
        "{SLIM} t --profile p.json -o o; {SLIM} p-1-*.whl --profile p.json -o wheel/; unzip -q wheel/*.whl -d unzipped
                   kpack verify wheel/*.whl --profile p.json --against p-1-*.whl"
    ));
    assert_eq!(s.contents("unzipped/p"), s.contents("o/site-packages/p"));
    s.sh("! grep libx.a unzipped/*/RECORD; grep -q \"p/tool,sha256=.*,$(stat -c %s unzipped/p/tool)\" unzipped/*/RECORD; grep -q p/libx.a unzipped/*/kpack-slim.json");
    Layout(&s, "in").fill(&[s.read("layer.tar")], "+gzip");
    s.sh(&format!("{SLIM} in --profile p.json -o out; umoci unpack --rootless --image out:app image; ln -sfn image/rootfs now; ./host cublas"));
    assert_eq!(s.contents("image/rootfs"), s.contents("o"));
}

#[test]
fn stubs_for_aarch64_stop_in_the_same_way() {
    if !has("aarch64-linux-gnu-gcc qemu-aarch64") {
        return;
    }
    let s = Sandbox::new();
    let cc = "aarch64-linux-gnu-gcc";
    for name in ["libcufft.so.1", "libplugin.so.1", "tool"] {
        build(&s, cc, "cufft", &format!("{LIB}/{name}"), "");
    }
    s.write("main.c", "int cufft(void); int main(int count, char **words) { return count > 1 ? cufft() : 0; }");
    s.sh(&format!("for x in cufft plugin; do {cc} main.c {LIB}/lib$x.so.1 -o $x; done; kpack record t -o p.json -- cat {LIB}/libcufft.so.1 >/dev/null
                   sed -i s/unwatched/loaded/ p.json; {SLIM} t --profile p.json -o o"));
    let run = "qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=o/site-packages/p";
    s.sh(&format!("{run} ./cufft"));
    assert_stops(&s, &format!("{run} ./cufft call"), 134, "libcufft.so.1 was called");
    assert_stops(&s, &format!("{run} ./plugin"), 134, "libplugin.so.1 was loaded");
    assert_stops(&s, &format!("{run} o/site-packages/p/tool"), 127, "tool was run");
}

#[test]
fn other_file_systems_below_the_root_are_not_walked() {
    let s = Sandbox::new();
    if !require(s.run("unshare -rm true").status.success(), "a mount namespace") {
        return;
    }
    build(&s, "cc", "x", "tool", "");
    s.sh("mkdir -p t/proc t/data; cp tool t; unshare -rm sh -ec 'for x in proc data; do mount -t tmpfs x t/$x; cp tool t/$x; done; kpack record t -o p.json -- t/tool 2>said'");
    assert_eq!(
        s.sh("grep -c '\"id\"' p.json; grep warning said").out,
        "1\nwarning: data: not recorded: another file system is mounted there\n"
    );
}
