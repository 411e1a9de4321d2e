//! Build directories, stamps, and how results reach their place.

use super::*;

const MAIN: &str = "p/kpack-build/targets/default/_shared/main";

#[test]
fn a_build_directory_is_temporary_or_persistent_and_locked() {
    let Some(s) = Sandbox::with_project(TARGET).filter(|_| has("flock")) else { return };
    s.sh("mkdir tmp; TMPDIR=$PWD/tmp kpack build p --temporary");
    assert!(s.list("tmp").is_empty() && !s.path("p/kpack-build").exists());
    s.sh("kpack build p --build-dir b; kpack build p --build-dir b");
    assert_eq!(s.runs(), 2);
    s.sh("exec 9>b/kpack.lock; flock 9; kpack build p --build-dir b --force 2>log 9>&- &
          until grep -q waiting log; do kill -0 $!; sleep 0.02; done
          sleep 0.3; [ $(wc -l <runs) = 2 ]; flock -u 9; wait $!");
    assert_eq!(s.runs(), 3);
}

#[test]
fn another_commit_or_a_damaged_stamp_empties_and_no_stamp_is_refused() {
    let Some(s) = Sandbox::with_project(TARGET) else { return };
    s.sh(&format!("{GIT} commit p; kpack build p"));
    for (change, stays) in [("true", true), ("commit p", false), (&format!("echo x >{MAIN}/kpack-stamp.json"), false)] {
        s.sh(&format!("{GIT} touch {MAIN}/old; {change}; kpack build p"));
        assert_eq!(s.path(&format!("{MAIN}/old")).exists(), stays, "{change}");
    }
    s.fails(&format!("rm {MAIN}/kpack-stamp.json; kpack build p --force")).says("not kpack's to empty");
    assert!(s.path(&format!("{MAIN}/out.txt")).exists());
}

#[test]
fn only_a_used_directory_gets_one_clean_retry() {
    let Some(s) = Sandbox::with_project(TARGET) else { return };
    s.sh(&format!("kpack build p; echo nonsense >{MAIN}/CMakeCache.txt; kpack build p")).says("configure afresh");
    s.write(
        "p/extra.cmake",
        "file(APPEND ${CMAKE_SOURCE_DIR}/tries x)\nfile(READ ${CMAKE_SOURCE_DIR}/tries tries)\nmessage(FATAL_ERROR \"try ${tries}.\")",
    );
    s.fails("kpack build p").says("try x.");
    assert_eq!(s.text("p/tries"), "xx");
    s.fails("rm p/tries; kpack build p --build-dir fresh").says("main: configure failed").says("try x.");
    assert_eq!(s.text("p/tries"), "x");
}

#[test]
fn another_compiler_define_or_sanitizer_starts_afresh() {
    let Some(s) = Sandbox::with_project(&format!("vars.v = 'kept'\n{TARGET}defines.NOTE = '${{v}}'")) else { return };
    s.write("p/extra.cmake", "enable_language(C)");
    for name in ["a", "b"] {
        s.script(name, "exec cc \"$@\"");
    }
    for (line, runs) in [
        ("CC=$PWD/a kpack build p", 1),
        ("CC=$PWD/a kpack build p -j7", 1),
        ("CC=$PWD/b kpack build p", 2),
        ("echo '# upgraded' >>b; CC=$PWD/b kpack build p", 3),
        ("CC=$PWD/b kpack build p --sanitizer ubsan", 4),
    ] {
        s.sh(&format!("touch {MAIN}/old 2>&- || true; {line}"));
        assert_eq!((s.runs(), &*s.text("p/kpack-out/lib/out.txt")), (runs, "one kept"), "{line}");
    }
    s.sh(&format!("touch {MAIN}/old; CC=$PWD/b kpack build p --sanitizer ubsan --set v=new; [ ! -e {MAIN}/old ]"));
}

#[test]
fn the_output_must_exist_and_keeps_its_mode_and_time() {
    let Some(s) = Sandbox::with_project(TARGET) else { return };
    s.sh(&format!("kpack build p; chmod 550 {MAIN}/out.txt; touch -d 2090-01-01 {MAIN}/out.txt; kpack build p -o o"));
    assert_eq!(s.snapshot("o/lib")["out.txt"], s.snapshot(MAIN)["out.txt"]);
    assert_eq!(s.sh("kpack build p -o -").out, "one \n");
    s.recipe("targets.main.output = 'lost.so'");
    s.fails("kpack build p").says(&format!("{MAIN}/lost.so"));
    s.recipe(&format!("{TARGET}into = '../up'"));
    s.fails("kpack build p").says("leaves the output");
    s.recipe(&format!("{TARGET}[targets.twin]\noutput = 'out.txt'"));
    s.fails("kpack build p").says("main and twin both go to lib/out.txt");
}

#[test]
fn side_products_are_shared_and_may_be_missing() {
    let recipe = format!(
        "variants = {{ v = {{}}, w = {{}} }}\n{TARGET}side-products = {{ 'side.txt' = 'share', 'none.txt' = 'share' }}"
    );
    let Some(s) = Sandbox::with_project(&recipe) else { return };
    s.write("p/extra.cmake", "file(WRITE ${CMAKE_BINARY_DIR}/side.txt side)");
    assert_eq!(
        s.sh("kpack build p --json").json()["files"],
        serde_json::json!(["lib/v/out.txt", "lib/w/out.txt", "share/side.txt"])
    );
}

#[test]
fn the_copy_is_stripped_by_the_first_strip_that_is_found() {
    let Some(s) =
        Sandbox::with_project(&format!("toolchains.t.strip = 'cross-strip'\n{TARGET}toolchain = 't'\nstrip = true"))
    else {
        return;
    };
    s.sh("mkdir bin; ln -s $(command -v cmake make sh cat kpack) bin");
    s.fails("PATH=$PWD/bin kpack build p").says("the program strip was not found");
    for name in ["strip", "cross-strip", "llvm-strip"] {
        s.script(&format!("bin/{name}"), &format!("echo {name} $1 >$2"));
        s.sh("PATH=$PWD/bin kpack build p");
        assert_eq!(
            [s.text("p/kpack-out/lib/out.txt"), s.text(&format!("{MAIN}/out.txt"))],
            [format!("{name} -s"), "one".into()]
        );
    }
}

#[test]
fn an_output_is_replaced_by_a_rename_and_its_neighbours_stay() {
    let Some(s) = Sandbox::with_project(TARGET) else { return };
    s.sh("kpack build p -o o; ln o/lib/out.txt mapped; touch o/lib/mine; printf 'two ' >p/in.txt; kpack build p -o o");
    assert_eq!([s.text("mapped"), s.text("o/lib/out.txt")], ["one", "two"]);
    assert_eq!(s.list("o/lib"), ["mine", "out.txt"]);
}

#[test]
fn an_interrupt_stops_the_children_and_leaves_the_outputs_whole() {
    let Some(s) =
        Sandbox::with_project(&format!("{TARGET}[targets.slow]\noutput = 'out.txt'\ninto = 'b'\ndefines.SLOW = true"))
    else {
        return;
    };
    s.sh("kpack build p -o o; printf 'two ' >p/in.txt");
    let before = s.snapshot("o");
    s.script("p/slow", "trap '' TERM; echo $$ >\"$0.pid\"; exec sleep 100");
    s.write("p/extra.cmake", "if(SLOW)\nadd_custom_target(slow ALL ${CMAKE_SOURCE_DIR}/slow)\nendif()");
    s.sh("kpack build p -o o & until [ -s p/slow.pid ]; do kill -0 $!; sleep 0.02; done; kill $!; wait $! || [ $? = 143 ]
          for _ in $(seq 100); do grep -qs 'sleep) [RS]' /proc/$(cat p/slow.pid)/stat || exit 0; sleep 0.05; done; false");
    assert!(s.snapshot("o") == before);
}

#[test]
fn a_tree_without_device_code_is_installed_into_a_prefix() {
    let Some(s) = Sandbox::with_project(&format!("finish = 'install'\n{TARGET}")) else { return };
    s.run("kpack build p").exits(2).says("--prefix");
    s.sh("kpack build p --prefix usr; printf 'two ' >p/in.txt; kpack build p --prefix usr; kpack install --list --prefix usr").prints("  demo  ");
    assert_eq!(s.text("usr/lib/out.txt"), "two");
    s.sh("kpack verify usr; kpack uninstall --prefix usr");
    assert!(s.list("usr").is_empty());
}
