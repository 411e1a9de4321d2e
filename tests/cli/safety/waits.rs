//! A wait says what it is for, and a signal ends it. A test that breaks here hangs, until its `timeout`.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use crate::install::repository;
use crate::support::*;

fn interrupt(s: &Sandbox, mut child: Child, signal: i32) {
    s.sh(&format!("kill -{signal} {}", child.id()));
    assert_eq!(child.wait().unwrap().signal(), Some(signal));
}

#[test]
fn a_wait_for_a_lock_is_announced_and_ends_with_the_lock_or_a_signal() {
    let s = Sandbox::with_tree();
    s.sh("kpack install tree --arch gfx1100 --prefix p");
    let before = s.snapshot("");
    let locks = ["p", "tree/lib"].map(|path| File::open(s.path(path)).unwrap());
    locks.iter().for_each(|lock| lock.lock().unwrap());
    s.sh("timeout 60 kpack install --list --prefix p; timeout 60 kpack uninstall --prefix p --dry-run");
    for command in ["uninstall --prefix p", "pack tree/lib/libtest_kernel_single.so --in-place"] {
        let waiting = s.start_until(&format!("exec kpack {command}"), "waiting for another process that has locked");
        interrupt(&s, waiting, libc::SIGINT);
    }
    assert!(s.snapshot("") == before);
    let mut waiting = s.start_until("exec kpack uninstall --prefix p", "waiting for");
    drop(locks);
    assert!(waiting.wait().unwrap().success() && s.list("p").is_empty());
}

#[test]
fn a_stalled_download_is_announced_and_a_signal_ends_it_without_another_attempt() {
    let s = repository();
    let site = Server::files(&s, 0, None);
    let url = format!("{}/stalling/repo/blas_lib_generic.tar.zst", site.url);
    let waiting =
        s.start_until(&format!("exec kpack install {url} --arch gfx1100 --prefix p"), &format!("waiting for {url}"));
    site.take_log();
    interrupt(&s, waiting, libc::SIGTERM);
    assert!(s.list("p").is_empty() && site.take_log().is_empty());
}

#[test]
fn a_signal_ends_our_children_too() {
    let s = Sandbox::new();
    s.write("bin/nvidia-smi", "#!/bin/sh\ntrap '' TERM; sleep 600 & echo $! >child; kill -USR1 $PPID; wait\n");
    let ran = s.run("chmod +x bin/*; PATH=$PWD/bin:$PATH exec kpack detect");
    assert_eq!(ran.status.signal(), Some(libc::SIGUSR1));
    s.sh("timeout 60 sh -c 'while grep -qs \"State:.[^Z]\" /proc/$(cat child)/status; do sleep .01; done'");
}

#[test]
fn no_command_opens_a_pipe() {
    let s = Sandbox::with_tree();
    s.sh("mkdir -p p/.kpack-install q/.kpack-install repo art; kpack pack tree -o packed --group g; rm packed/.kpack/*
          mkfifo x.tar x.whl kpack.toml p/.kpack-install/receipt.json q/.kpack-install/journal.json repo/kpack-index.json \\
            art/artifact_manifest.txt packed/.kpack/g_gfx1100.kpack");
    for command in [
        "install x.tar --arch gfx942 --prefix new",
        "install repo --arch gfx942 --prefix new",
        "install tree --arch gfx1100 --prefix x.tar",
        "uninstall --prefix x.tar",
        "uninstall --prefix p",
        "uninstall --prefix q",
        "verify p",
        "verify packed",
        "pack tree -o packed --merge --group g",
        "slim x.whl --arch gfx942",
        "split --artifact-dir art --artifact-prefix x -o out",
        "recombine --input-shards-dir tree --config x.tar -o out",
        "build .",
    ] {
        let ran = s.run(&format!("timeout -s KILL 60 kpack {command}"));
        assert!(matches!(ran.status.code(), Some(1 | 2)), "{command}: {:?}", ran.status);
    }
}
