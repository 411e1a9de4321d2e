//! Other programs change inputs, and what a killed command has left. `every_step` has those that change outputs.

use std::fs::File;

use crate::install::VERSIONS;
use crate::support::*;

/// Runs `rival` just before the first write of `command`.
fn race(s: &Sandbox, command: &str, rival: &str) -> Ran {
    let mut rival = Some(rival);
    s.holding_calls(command, |call| {
        if let Some(rival) = rival.take_if(|_| call.kind == CallKind::Write) {
            s.sh(&format!("sleep .02; {rival}"));
        }
        None
    })
}

#[test]
fn an_input_that_changes_meanwhile_is_an_error_and_stays() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "fat/a.so");
    for command in [
        "pack t -o out",
        "pack t --in-place",
        "slim t --arch gfx942 --in-place",
        "extract t -o out",
        "install t --arch gfx942 --prefix ../p",
    ] {
        for rival in [
            "cp -p a.so new; mv new a.so",
            "cp -p a.so same; printf X | dd of=a.so seek=99 bs=1 conv=notrunc; touch -r same a.so; rm same",
            ": >a.so",
            "rm a.so",
            "rm a.so; mkfifo a.so",
        ] {
            s.sh("rm -rf w after; mkdir w; cp -a fat w/t");
            let ran = race(
                &s,
                &format!("cd w; kpack -j1 {command}"),
                &format!("cd w/t; {rival}; mkdir ../../after; [ ! -e a.so ] || cp -a a.so ../../after"),
            );
            assert!(ran.err.contains("t/a.so: "), "{command}, {rival}: {}", ran.err);
            ran.exits(1);
            assert!(s.list("w") == ["t"] && s.contents("w/t") == s.contents("after"), "{command}, {rival}");
        }
    }
}

#[test]
fn a_mapped_file_that_is_cut_short_is_an_error_and_no_signal() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "fat.so");
    s.sh("kpack pack fat.so -o t");
    // `unpack` copies from its mapping of the binary after it has begun to write.
    let mut is_cut = false;
    let ran = s.holding_calls("kpack unpack t -j1 -o out", |call| {
        if call.kind == CallKind::Write && !std::mem::replace(&mut is_cut, true) {
            File::create(s.path("t/fat.so")).unwrap();
        }
        None
    });
    ran.exits(1).says("t/fat.so: ");
    assert_eq!(s.list("."), ["build", "fat.so", "t"]);
}

#[test]
fn undoing_a_killed_install_spares_what_was_written_since() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::new();
    s.sh(&format!("{VERSIONS}; kpack install 1/app --arch gfx942 --prefix old"));
    for command in ["install 2/app --arch gfx942", "uninstall"] {
        for step in 1.. {
            s.sh("rm -rf p; cp -a old p");
            if s.with_fault("kill", step, &format!("kpack {command} -j1 --prefix p")).status.success() {
                assert!(step > 8);
                break;
            }
            s.sh("mkdir -p p/lib; echo mine | tee p/gone p/lib/changed p/lib/notes; kpack uninstall --prefix p");
            let left = s.snapshot("p");
            assert_eq!(
                Vec::from_iter(left.keys()),
                ["gone", "lib", "lib/changed", "lib/notes"],
                "{command}: step {step}"
            );
            assert!(left.iter().all(|(name, (.., content))| name == "lib" || content == b"mine\n"));
        }
    }
}

#[test]
fn the_scratch_directory_of_a_run_that_lives_is_left_alone() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::with_tree();
    race(&s, "kpack pack tree -j1 -o first", "kpack pack tree -o second").exits(0);
    assert_eq!(s.contents("first"), s.contents("second"));
    race(&s, "kpack pack tree -j1 -o third", "rm -r .kpack-tmp-*").exits(1);
    assert_eq!(s.list("."), ["first", "second", "tree"]);
}

#[test]
fn a_new_hard_link_or_a_run_on_another_file_is_no_change() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::with_tree();
    race(&s, "kpack pack tree -j1", "cp -al tree snapshot").exits(0);
    let mut has_run = false;
    let ran = s.holding_calls("kpack pack tree --in-place", |call| {
        if call.kind == CallKind::Sync
            && call.path.starts_with(s.path("tree/bin"))
            && !std::mem::replace(&mut has_run, true)
        {
            s.sh("cp snapshot/bin/test_kernel_multi.exe tree/bin/new; kpack pack tree/bin/new --in-place");
        }
        None
    });
    assert!(ran.exits(0).out.contains("Packed 2") && has_run);
}

#[test]
fn a_device_or_a_pipe_is_never_replaced() {
    let s = Sandbox::with_tree();
    s.fails("mkfifo out; kpack pack tree -o out --force").says("would replace a device, a pipe or a socket");
}
