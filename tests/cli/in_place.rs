//! `--in-place`, and packing what is packed already.

use crate::support::*;

fn tree() -> Sandbox {
    let s = Sandbox::new();
    Library { wrappers: vec![1, 0, 0], ..Library::of(&["gfx90a gfx1100", "gfx90a gfx1100"]) }
        .build(&s, "fat/tree/a.so");
    Library::of(&["gfx90a:xnack-"]).build(&s, "fat/tree/lib/b.so");
    s.sh("echo text >fat/tree/lib/notes; cp -a fat/tree .");
    s
}

#[track_caller]
fn assert_runs(s: &Sandbox) {
    let units: [(_, &[_]); 2] =
        [("a.so", &[(1, "gfx90a"), (0, "gfx90a"), (0, "gfx90a")]), ("lib/b.so", &[(0, "gfx90a:xnack-")])];
    for (name, expected) in units {
        if s.read(&format!("tree/{name}")) != s.read(&format!("fat/tree/{name}")) {
            s.assert_launches(&format!("tree/{name}"), "gfx90a:sramecc+:xnack-", expected);
        }
    }
}

#[test]
fn it_gives_the_same_tree_and_spares_hard_links() {
    let s = tree();
    s.sh("ln tree/a.so cached.so; chmod 555 tree/a.so; kpack pack tree -o copy; kpack pack tree --in-place");
    assert_eq!(s.contents("tree"), s.contents("copy"));
    assert_eq!(s.snapshot("tree")["a.so"], s.snapshot("copy")["a.so"]);
    assert_eq!(s.read("cached.so"), s.read("fat/tree/a.so"));
}

#[test]
fn after_a_fault_at_any_step_the_tree_runs_and_a_second_run_finishes() {
    if !can_hold_calls() {
        return;
    }
    let s = tree();
    s.sh("kpack pack tree -o whole");
    for fault in ["kill", "full", "term"] {
        let mut half_packed = 0;
        for step in 1.. {
            s.sh("rm -rf tree; cp -a fat/tree .");
            if s.with_fault(fault, step, "kpack pack tree -j1 --in-place").status.success() {
                break;
            }
            assert_runs(&s);
            let now = s.contents("tree");
            assert!(fault == "kill" || !now.keys().any(|name| name.contains(".kpack-tmp")), "{fault} at step {step}");
            let is_packed = |name: &str| now[name] == s.contents("whole")[name];
            half_packed += usize::from(is_packed("a.so") != is_packed("lib/b.so"));
            s.sh("kpack pack tree --in-place");
            assert_eq!(s.contents("tree"), s.contents("whole"), "{fault} at step {step}");
        }
        assert!(half_packed > 0 || fault == "term");
    }
}

#[test]
fn packing_a_packed_tree_changes_nothing() {
    let s = tree();
    s.sh("kpack pack tree -o once; kpack pack once -o twice").prints("2 already packed");
    s.sh("kpack pack twice --in-place --arch gfx1100");
    assert_eq!(s.contents("twice"), s.contents("once"));
}

#[test]
fn a_library_that_is_added_or_replaced_later_joins_the_archives() {
    for flags in ["--group g", "--group g --family f", "--group g --compression none"] {
        let s = tree();
        s.sh(&format!("rm tree/lib/b.so; kpack pack tree --in-place {flags}; cp fat/tree/lib/b.so tree/lib"));
        s.sh(&format!(
            "kpack pack tree -o out {flags}; kpack pack tree --in-place {flags}; kpack verify tree --arch gfx90a:xnack-"
        ));
        assert_eq!(s.contents("tree"), s.contents("out"));
        assert_runs(&s);

        Library::of(&["gfx942"]).build(&s, "tree/a.so");
        s.sh(&format!("kpack pack tree --in-place {flags}"));
        assert_eq!(s.launch("tree/a.so", "gfx1100"), [None], "stale code is left");
        s.assert_launches("tree/lib/b.so", "gfx90a:xnack-", &[(0, "gfx90a:xnack-")]);
    }
}

#[test]
fn a_renamed_library_keeps_its_key() {
    let s = tree();
    s.sh("kpack pack tree --in-place --group g; mv tree/a.so tree/a.so.old; cp fat/tree/lib/b.so tree/a.so");
    s.fails("kpack pack tree --in-place --group g").says("a.so.old: it was packed as a.so");
}

#[test]
fn a_single_file_is_changed_behind_its_symlink() {
    let s = tree();
    s.sh("ln -s lib/b.so tree/link.so; cd tree; kpack pack link.so --in-place; kpack pack a.so --in-place; test -L link.so");
    s.assert_launches("tree/lib/b.so", "gfx90a:xnack-", &[(0, "gfx90a:xnack-")]);
    s.sh("kpack verify tree/link.so; kpack verify tree/a.so");
}

#[test]
fn two_runs_do_not_change_one_tree_at_once() {
    let s = tree();
    let lock = std::fs::File::open(s.path("tree")).unwrap();
    lock.lock().unwrap();
    s.fails("kpack pack tree --in-place").says("another kpack");
}

#[test]
fn single_files_that_share_archives_take_turns() {
    let s = tree();
    s.sh(
        "mkdir many; for n in {1..6}; do cp tree/lib/b.so many/$n.so; done
          for n in {1..6}; do kpack pack many/$n.so --group g --in-place & done; wait; kpack verify many --arch gfx90a",
    )
    .prints("6 archived code objects");
}

#[test]
fn a_single_file_does_not_take_its_renamed_predecessors_key() {
    let s = tree();
    s.sh("cd tree; kpack pack a.so --in-place; mv a.so a.so.old; cp lib/b.so a.so");
    s.fails("cd tree; kpack pack a.so --in-place").says("a.so.old: it was packed as a.so");
    s.sh("cd tree; rm a.so.old; kpack pack a.so --in-place");
}
