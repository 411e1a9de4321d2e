//! `kpack.exe` under wine. `KPACK_EXE` names it; `.ci/run` builds it.

use crate::support::*;

#[test]
fn it_writes_the_same_bytes_as_on_linux() {
    if !(require(std::env::var_os("KPACK_EXE").is_some(), "KPACK_EXE") && has("wine")) {
        return;
    }
    let s = Sandbox::with_tree();
    let deep = format!("tree/bibliothèque/{}", "a-long-directory-name/".repeat(14));
    Library::of(&["gfx90a:xnack- gfx1100", "gfx90a"]).build(&s, &format!("{deep}库.so"));
    // Wine's services would hold a pipe open.
    s.sh("cp \"$PROJECT/testdata/fat.dll\" tree/bin; cp -r tree linux; mkdir windows; cp -r tree windows
          export LC_ALL=C.UTF-8 WINEDEBUG=-all
          exe() { wine \"$KPACK_EXE\" \"$@\" >log 2>&1 || { cat log; false; }; }
          kpack pack tree -o linux-packed; kpack extract tree -o linux-code
          exe pack tree -j5 -o windows-packed; exe verify windows-packed; exe extract windows-packed -o windows-code
          exe pack 'windows\\tree' --in-place -j1; exe inspect windows-packed");
    assert_eq!(s.contents("windows-packed"), s.contents("linux-packed"));
    assert_eq!(s.contents("windows/tree"), s.contents("linux-packed"));
    assert_eq!(s.contents("windows-code"), s.contents("linux-code"));
}
