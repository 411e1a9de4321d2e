//! Platforms, variants, toolchains and sanitizers.

use super::*;

const PLATFORMS: &str = "
    toolchains.dev = { kind = 'device', paths.DC = '${env.SDK}/dc', defines.MODE = 7 }
    targets.a = { output = 'out.txt', after = ['z'], defines.Z = '${outputs.z}' }
    targets.z = { output = 'out.txt', shared = true }
    platforms.sim.targets.only = { output = 'out.txt', into = 'only', shared = true }
    platforms.board.targets.a = { toolchain = 'dev', source = 'sub', output = 'a.bin' }
    variants.v.a.DIRS = ['.', 'sub']
    variants.w = {}\n";

fn with_platforms() -> Option<Sandbox> {
    Sandbox::with_project(PLATFORMS).inspect(|s| _ = s.sh("mkdir p/sub"))
}

fn order(s: &Sandbox, flags: &str) -> Vec<Value> {
    s.steps(&format!("kpack build p {flags}")).iter().step_by(2).map(|step| step["target"].clone()).collect()
}

#[test]
fn a_platform_maps_targets_and_unknown_names_list_the_known() {
    let Some(s) = with_platforms() else { return };
    s.run("kpack build p").exits(2).says("--platform from board, sim");
    s.fails("kpack build p --platform fpga").says("unknown platform 'fpga'; choose from board, sim");
    s.fails("kpack build p --platform sim --target b").says("choose from a, only, z");
    s.fails("kpack build p --platform sim --variant x").says("choose from v, w");
    s.sh("kpack build p --platform board --dry-run").prints("p/sub -B").prints("lib/board/v/a.bin");
    s.fails("rmdir p/sub; kpack build p --platform sim").says("p/sub: sim/v/a needs this directory");
    assert!(!s.path("runs").exists());
}

#[test]
fn a_variant_gives_absolute_lists_of_directories() {
    let Some(s) = with_platforms() else { return };
    let output = "Z=~/p/kpack-build/targets/sim/_shared/z/out.txt";
    assert_eq!(s.defines("kpack build p --platform sim", "sim/v/a"), ["DIRS=~/p;~/p/sub", output]);
    assert_eq!(s.defines("kpack build p --platform sim", "sim/w/a"), [output]);
}

#[test]
fn a_device_toolchain_gives_its_own_defines_and_its_paths_must_exist() {
    let Some(s) = with_platforms() else { return };
    let defines = s.defines("CC=gcc CXX=g++ SDK=/sdk kpack build p --platform board", "board/w/a");
    assert_eq!(defines[..defines.len() - 1], ["DC=/sdk/dc", "MODE=7"]);
    s.fails("SDK=/sdk kpack build p --platform board").says("the file /sdk/dc was not found");
    s.fails("kpack build p --platform board").says("the environment variable SDK is not set");
}

#[test]
fn cc_and_cxx_are_split_as_a_shell_would() {
    let Some(s) = Sandbox::with_project(&format!("{TARGET}defines.CMAKE_CXX_FLAGS = '-Wall'")) else { return };
    assert_eq!(
        s.defines(r#"CC='"/a b/cc" -pthread' CXX="my++ -B '/c d'" CXXFLAGS=-g kpack build p"#, "main"),
        [
            "CMAKE_C_FLAGS=-pthread",
            "CMAKE_CXX_COMPILER=my++",
            "CMAKE_C_COMPILER=/a b/cc",
            "CMAKE_CXX_FLAGS=-B '/c d' -g -Wall"
        ]
    );
    s.fails("CC='\"cc' kpack build p").says("CC has a quote that is not closed");
}

#[test]
fn sanitizers_have_presets_and_reach_only_host_toolchains() {
    let Some(s) = with_platforms() else { return };
    let flags = |choice: &str, target| {
        let defines = s.defines(&format!("kpack build p --platform board --sanitizer {choice}"), target);
        defines
            .iter()
            .find_map(|define| Some(define.strip_prefix("CMAKE_C_FLAGS=-fsanitize=")?.split(' ').next()?.to_owned()))
    };
    for (choice, list) in
        [("ASan", "address,undefined"), ("ubsan", "undefined"), ("tsan", "thread"), ("leak,bounds", "leak,bounds")]
    {
        assert_eq!(flags(choice, "board/z").unwrap(), list);
    }
    assert_eq!([flags("none", "board/z"), flags("asan", "board/v/a")], [None, None]);
    for rival in ["address", "leak", "memory"] {
        s.run(&format!("kpack build p --platform sim --sanitizer thread,{rival}")).exits(2).says("exclude each other");
    }
}

#[test]
fn a_sanitizer_pins_the_compiler_and_keeps_its_flags() {
    let Some(s) = Sandbox::with_project(&format!("toolchains.t.sanitizer-cxx = 'g++-95'\n{TARGET}toolchain = 't'"))
    else {
        return;
    };
    for (given, sanitizer, used) in [
        ("clang++-95", "asan", "g++-95"),
        ("/x/g++-95", "asan", "/x/g++-95"),
        ("arm-linux-g++-95", "asan", "arm-linux-g++-95"),
        ("clang++-95", "none", "clang++-95"),
    ] {
        let defines = s.defines(&format!("CXX='{given} -m64' kpack build p --sanitizer {sanitizer}"), "main");
        assert!(defines.contains(&format!("CMAKE_CXX_COMPILER={used}")), "{defines:?}");
        assert!(defines.iter().any(|define| define.starts_with("CMAKE_CXX_FLAGS=-m64")), "{defines:?}");
    }
}

#[test]
fn shared_targets_are_built_once_in_order_and_only_where_they_exist() {
    let Some(s) = with_platforms() else { return };
    assert_eq!(order(&s, "--platform sim"), ["sim/z", "sim/v/a", "sim/w/a", "sim/only"]);
    assert_eq!(order(&s, "--platform sim,board --target a --variant w"), ["board/z", "board/w/a", "sim/z", "sim/w/a"]);
    s.fails("kpack build p --platform board --target only").says("exists only on sim, not on board");
}

#[test]
fn defines_come_in_their_order_and_verbose_reaches_cmake() {
    let recipe = "config = 'Debug'\ntoolchains.t.defines.ZT = true\nvariants.v.main.YD = ['.']\n";
    let Some(s) = Sandbox::with_project(&format!("{recipe}{TARGET}toolchain = 't'\ndefines = {{ X = 1, A = 2 }}"))
    else {
        return;
    };
    let defines = s.defines("kpack build p --sanitizer ubsan", "v/main");
    let names = Vec::from_iter(defines.iter().map(|define| define.split('=').next().unwrap()));
    assert_eq!(names, ["ZT", "YD", "A", "CMAKE_BUILD_TYPE", "X", "CMAKE_CXX_FLAGS", "CMAKE_C_FLAGS"]);
    s.write("p/extra.cmake", "message(VERBOSE \"in detail ${CMAKE_EXPORT_COMPILE_COMMANDS}\")");
    s.sh("kpack build p -v -j3").says("in detail ON").says("--config Debug --parallel 3 --verbose").says("cat ");
    assert!(!s.sh("kpack build p").err.contains("in detail"));
}
