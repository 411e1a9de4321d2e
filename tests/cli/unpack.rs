//! `unpack`, with a restore record and without.

use crate::support::*;

const BOTH: &str = "gfx942 gfx1100";

fn tree() -> Sandbox {
    let s = Sandbox::new();
    Library { wrappers: vec![1, 0, 0], ..Library::of(&[BOTH, BOTH]) }.build(&s, "tree/lib/x.so");
    s
}

fn fidelity(s: &Sandbox, arguments: &str) -> Vec<String> {
    let summary = s.sh(&format!("kpack unpack --json --force {arguments}")).json();
    summary["binaries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|binary| binary["fidelity"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_full_pack_comes_back_byte_for_byte() {
    let s = Sandbox::with_tree();
    Library { wrappers: vec![1, 0, 0], ..Library::of(&["gfx90a gfx11-generic", "gfx90a-xnack- gfx1100"]) }
        .build(&s, "tree/x.so");
    Library::with_bundles(vec![bundles::plain(&[("host-x", b"host bytes"), ("hip-a-b-c--gfx942", b"")])])
        .build(&s, "tree/y.so");
    s.sh("cp \"$PROJECT/testdata/fat.dll\" tree; touch -d 2020-02-02 tree/*");
    for flags in ["", "--family f --compression none"] {
        s.sh(&format!("kpack pack tree -o packed --force {flags}"));
        assert_eq!(fidelity(&s, "packed -o back"), ["identical"; 5]);
        assert_eq!(s.snapshot("back"), s.snapshot("tree"));
        s.sh("kpack unpack packed --in-place").prints("5 binaries identical to the original");
        assert_eq!(s.contents("packed"), s.contents("tree"));
    }
}

#[test]
fn compressed_bundles_come_back_with_the_same_code_and_the_summary_says_so() {
    let s = Sandbox::new();
    Library::with_bundles(vec![bundles::compressed(&bundle(0, BOTH), 2, 1), bundle(1, BOTH)]).build(&s, "tree/x.so");
    s.sh("kpack pack tree -o packed");
    assert_eq!(fidelity(&s, "packed -o back"), ["recompressed"]);
    assert_eq!(s.size("back/x.so"), s.size("tree/x.so"));
    s.sh("kpack extract tree -o before; kpack extract back -o after; kpack pack back -o again");
    assert_eq!(s.contents("after"), s.contents("before"));
    assert_eq!(fidelity(&s, "again -o twice"), ["identical"]);
}

#[test]
fn without_a_usable_record_working_binaries_are_built() {
    for (change, targets) in [
        ("rm packed/.kpack/*.restore", BOTH),
        ("strip packed/lib/x.so", BOTH),
        ("echo junk >>$(ls packed/.kpack/*.restore)", BOTH),
        ("sed -i s/library.c/LIBRARY.c/ packed/lib/x.so", BOTH),
        ("rm packed/.kpack/*gfx942*", "gfx1100"),
        ("kpack pack tree --arch gfx942 -o packed --force", "gfx942"),
    ] {
        let s = tree();
        s.sh(&format!("kpack pack tree -o packed; {change}"));
        assert_eq!(fidelity(&s, "packed -o back"), ["rebuilt"], "{change}");
        assert_eq!(s.list("back"), ["lib"]);
        for next in [
            "kpack verify back",
            "strip back/lib/x.so",
            "kpack pack back --in-place --strict; strip back/lib/x.so; kpack unpack back --in-place",
        ] {
            s.sh(next);
            s.assert_holds("back/lib/x.so", &[(1, targets), (0, targets), (0, targets)]);
        }
    }
}

#[test]
fn arch_chooses_and_a_single_binary_finds_its_archives() {
    let s = tree();
    s.sh("kpack pack tree -o packed; kpack unpack packed/lib/x.so --arch gfx1100 -o one").prints("for gfx942");
    s.assert_holds("one/x.so", &[(1, "gfx1100"), (0, "gfx1100"), (0, "gfx1100")]);
    s.fails("kpack unpack packed --arch gfx1030").says("gfx1100, gfx942");
    s.fails("kpack unpack tree/lib/x.so").says("not a packed binary");
}

#[test]
fn archives_that_something_may_still_need_stay() {
    let s = tree();
    Library::of(&["gfx942"]).build(&s, "tree/y.so");
    s.sh("kpack pack tree -o packed --group g; mv packed/y.so .; kpack unpack packed --in-place; mv y.so packed");
    s.assert_launches("packed/y.so", "gfx942", &[(0, "gfx942")]);
    assert!(!s.path("packed/.kpack/g_gfx1100.kpack").exists());
}

#[test]
fn missing_archives_leave_the_binary_and_damaged_ones_stop_the_job() {
    let s = tree();
    s.sh("kpack pack tree -o packed --group g; mkdir lost; cp -r packed/* lost; kpack unpack lost")
        .says("no archive with its code");
    assert_eq!(s.contents("lost-unpacked"), s.contents("lost"));
    s.edit("packed/.kpack/g_gfx942.kpack", |archive| archive[3000] ^= 1);
    s.fails("kpack unpack packed").says("g_gfx942.kpack").says("damaged");
    assert!(!s.path("packed-unpacked").exists());
}

#[test]
fn amds_numbering_is_trusted_only_where_it_cannot_have_gaps() {
    let s = Sandbox::new();
    Library::of(&["gfx942", BOTH]).build(&s, "tree/x.so");
    s.sh("kpack pack tree -o packed --group g");
    let write = |arch: &str, units: &[usize]| {
        let entries: Vec<_> =
            units.iter().enumerate().map(|(number, unit)| (format!("x.so#{number}"), code(*unit, arch))).collect();
        let entries: Vec<_> = entries.iter().map(|(key, code)| (key.as_str(), arch, &code[..])).collect();
        Archive::write(&s.path(&format!("packed/.kpack/g_{arch}.kpack")), &[arch], &entries);
    };
    write("gfx942", &[0, 1]);
    write("gfx1100", &[1]);
    s.fails("kpack unpack packed --strict").says("packed/x.so: cannot be rewritten: AMD's tool may have misnumbered");
    s.sh("rm packed/.kpack/g_gfx1100.kpack; kpack unpack packed --strict");
    s.assert_holds("packed-unpacked/x.so", &[(0, "gfx942"), (1, "gfx942")]);
}

#[test]
fn killed_in_place_at_any_step_the_tree_runs_and_a_second_run_finishes() {
    if !can_hold_calls() {
        return;
    }
    let s = tree();
    Library::of(&["gfx942"]).build(&s, "tree/y.so");
    s.sh("kpack pack tree -o packed");
    for step in 1.. {
        s.sh("rm -rf work; cp -a packed work");
        if s.with_fault("kill", step, "kpack unpack work -j1 --in-place").status.success() {
            break;
        }
        s.sh("kpack verify work --arch gfx942; kpack unpack work --in-place");
        let mut finished = s.contents("work");
        finished.remove(".kpack");
        assert_eq!(finished, s.contents("tree"), "step {step}");
    }
}
