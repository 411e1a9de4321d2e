//! What a failed step says.

use super::*;

fn with_cmake(body: &str) -> Option<Sandbox> {
    Sandbox::with_project(TARGET).inspect(|s| s.script("bin/cmake", body))
}

const BUILD: &str = "PATH=$PWD/bin:$PATH kpack build p";

#[test]
fn the_status_decides_and_the_line_that_matters_is_quoted() {
    let noise = "echo 'OSError: No such file or directory: rocminfo' >&2; seq 500";
    let Some(s) = with_cmake(&format!(
        "{noise}; [ $1 = -S ] && exit; printf 'k.hip:3: \\033[31merror:\\033[0m bad\\n'; seq 500; exit 2"
    )) else {
        return;
    };
    let ran = s
        .fails(BUILD)
        .says("main: build failed")
        .says("has 'error:', 'Error:', 'No such file or directory'")
        .says("  k.hip:3: error: bad\n");
    assert!(!ran.err.contains("rocminfo") && ran.err.lines().count() < 8, "{}", ran.err);
    assert_eq!(s.text("p/kpack-build/logs/main.build.log").lines().count(), 1002);
    for sign in ["CMake Error", "FAILED:", "fatal error:", "undefined reference", "Permission denied"] {
        s.script("bin/cmake", &format!("echo 'a {sign} b' >&2; seq 20; exit 1"));
        s.fails(BUILD).says(&format!("'{sign}'")).says(&format!("  a {sign} b\n"));
    }
    let ran = s.fails(&format!("mkdir tmp; TMPDIR=$PWD/tmp {BUILD} --temporary")).says("main: configure failed");
    assert!(
        std::fs::read_to_string(ran.err.rsplit("the whole log is ").next().unwrap().trim()).unwrap().contains("denied")
    );
    s.write("p/extra.cmake", "message(FATAL_ERROR \"the reason\")");
    s.fails("kpack build p").says("CMake Error at").says("the reason");
}

#[test]
fn a_failure_names_target_step_and_code_and_shows_the_output() {
    let Some(s) = with_cmake("exit 3") else { return };
    s.fails(BUILD).says("main: configure failed with exit code 3; it printed nothing");
    s.script("bin/cmake", "echo last words; kill -9 $$");
    s.fails(BUILD).says("failed with signal 9; none of the usual signs").says("  last words");
    s.write("bin/cmake", "#!/no/interpreter\n");
    s.fails(BUILD).says("main: configure: cannot start cmake");
}
