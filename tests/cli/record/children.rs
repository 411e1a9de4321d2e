//! `record` sees every process of its command, or says that the profile is incomplete.

use super::recording::{RECORD, assert_has_code, profile};
use super::*;

const FIRST: &str = "./run memory code/0-gfx942";

#[test]
fn children_are_seen_whatever_environment_they_are_given() {
    let s = install();
    s.sh(&format!("cc -shared -fPIC {INCLUDE} {SOURCES}/tool.c -o tool.so"));
    let children = "env -i ./run memory code/1-gfx942; env -u HSA_TOOLS_LIB sh -c './run memory code/2-gfx942'
        env -i A='b c' HSA_TOOLS_LIB=./tool.so ./run memory code/3-gfx942; env -i A='b c' printenv A";
    s.write("job", format!("{FIRST}; {children}"));
    assert_eq!(s.sh(&format!("{RECORD} sh job")).out, s.sh("sh job").out);
    assert_has_code(&s, "code/[0-3]-gfx942");
    assert!(profile(&s)["incomplete"].is_null());
}

#[test]
fn a_child_that_ends_soon_after_the_command_is_waited_for() {
    let s = install();
    // The child starts its work only once the command's own process is gone.
    s.write(
        "job",
        format!("{FIRST}; setsid sh -c \"while kill -0 $$; do sleep 0.1; done; ./run memory code/1-gfx942\" &"),
    );
    s.sh(&format!("{RECORD} sh job"));
    assert_has_code(&s, "code/[01]-gfx942");
    assert!(profile(&s)["incomplete"].is_null());
}

#[test]
fn the_helpers_of_pythons_multiprocessing_leave_the_profile_complete() {
    if has("python3") {
        let s = install();
        s.write("job.py", "import multiprocessing, os\nif __name__ == '__main__':\n    with multiprocessing.get_context('spawn').Pool(1) as pool: pool.map(os.system, ['./run memory code/1-gfx942'])");
        s.sh(&format!("{RECORD} python3 job.py"));
        assert_has_code(&s, "code/1-gfx942");
        assert!(profile(&s)["incomplete"].is_null());
    }
}

#[test]
fn a_server_that_stays_makes_the_profile_incomplete_and_runs_on() {
    let s = install();
    s.write("job", format!("{FIRST}; setsid sleep 600 >/dev/null 2>&1 & echo $! >pid"));
    s.sh(&format!("{RECORD} sh job"))
        .says("waiting for the processes")
        .says("sleep (process")
        .says("was still running");
    s.sh("grep -q 'TracerPid:.0$' /proc/$(cat pid)/status; kill $(cat pid)");
    s.fails("kpack slim t --profile p.json").says("p.json is incomplete");
}

#[test]
fn a_process_that_hides_from_the_recorder_makes_the_profile_incomplete() {
    let s = install();
    s.write("idle.c", "#include <stdlib.h>\nint main(int count, char **words) { if (count > 1) unsetenv(words[1]); }");
    s.sh("cc -shared -x c /dev/null -o libhsa-runtime64.so.1; cc idle.c -Wl,--no-as-needed ./libhsa-runtime64.so.1 -o idle");
    // Loading the runtime without starting it hides nothing.
    s.sh(&format!("{RECORD} sh -c '{FIRST}; ./idle; ./idle HOME'"));
    assert!(profile(&s)["incomplete"].is_null());
    s.sh(&format!("{RECORD} sh -c '{FIRST}; ./idle HSA_TOOLS_LIB'")).says("idle (process").says("removed the recorder");
    assert!(profile(&s)["incomplete"].is_string());
}

#[test]
fn a_process_is_watched_until_its_last_thread_ends() {
    let s = install();
    s.write(
        "late.c",
        "#include <dlfcn.h>\n#include <pthread.h>\n#include <stdlib.h>\npthread_t first;
         void *work(void *none) {
             pthread_join(first, 0); unsetenv(\"HSA_TOOLS_LIB\"); dlopen(\"./libhsa-runtime64.so.1\", RTLD_NOW); exit(0);
         }
         int main(void) { pthread_t other; first = pthread_self(); pthread_create(&other, 0, work, 0); pthread_exit(0); }",
    );
    s.sh("cc -shared -x c /dev/null -o libhsa-runtime64.so.1; cc late.c -pthread -ldl -o late");
    s.sh(&format!("{RECORD} sh -c '{FIRST}; ./late'")).says("removed the recorder");
    assert!(profile(&s)["incomplete"].is_string());
}

#[test]
fn a_run_that_cannot_be_traced_is_recorded_as_incomplete() {
    if has("strace") {
        let s = install();
        s.sh(&format!("strace -f -o /dev/null -e trace=none {RECORD} {FIRST}")).says("ptrace could not follow");
        assert_has_code(&s, "code/0-gfx942");
        assert!(profile(&s)["incomplete"].is_string());
    }
}

#[test]
fn a_stopped_child_stays_stopped_until_it_is_continued() {
    let s = install();
    s.write(
        "job",
        format!(
            "{FIRST}; sh -c 'touch ready; kill -STOP $$; touch woke' &
             until [ -e ready ]; do sleep 0.1; done; sleep 0.3; [ ! -e woke ]
             until [ -e woke ]; do kill -CONT $! || :; sleep 0.1; done"
        ),
    );
    s.sh(&format!("{RECORD} sh -e job"));
}

#[test]
fn miopen_starts_with_cold_caches_unless_the_user_names_them() {
    let s = install();
    s.write("job", format!("{FIRST}; ls -d \"$MIOPEN_USER_DB_PATH\"; ls \"$MIOPEN_USER_DB_PATH\" | wc -l; echo $MIOPEN_CUSTOM_CACHE_DIR"));
    s.sh(&format!("MIOPEN_CUSTOM_CACHE_DIR=mine {RECORD} sh -e job")).prints("/caches\n0\nmine\n");
}
