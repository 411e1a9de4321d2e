//! Running out of memory is an error like any other.

use crate::support::*;

#[test]
fn under_any_limit_a_command_succeeds_or_says_so_and_cleans_up() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "t/a.so");
    s.sh("kpack pack t -o packed; mkdir w");
    let fits = |megabytes: u32| s.run(&format!("ulimit -v {}; kpack --version", megabytes << 10)).status.success();
    let least = (1..).map(|step| step * 8).find(|&megabytes| fits(megabytes)).unwrap();
    for command in ["pack t", "unpack packed", "slim t --arch gfx942"] {
        let mut failures = 0;
        for megabytes in (least..).step_by(2) {
            let ran = s.run(&format!("ulimit -v {}; exec kpack {command} -j2 -o w/out", megabytes << 10));
            if ran.status.success() {
                break;
            }
            failures += 1;
            assert!(ran.status.code() == Some(1) && s.list("w").is_empty(), "{command} in {megabytes} MB: {}", ran.err);
        }
        assert!(failures > 0);
        s.sh("rm -r w/out");
    }
}
