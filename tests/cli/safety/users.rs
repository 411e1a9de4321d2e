//! Users who are not root, strict umasks, directories that are closed to them, and full disks.

use crate::install::VERSIONS;
use crate::support::*;

#[test]
fn what_we_add_is_as_readable_as_what_it_serves_under_any_umask() {
    let s = Sandbox::with_tree();
    s.sh("chmod -R u+w,go=rX tree; cp -a tree private; chmod -R go= private/*");
    for umask in ["077", "777"] {
        let line = format!(
            "rm -rf t out p; cp -a tree t; umask {umask}; kpack pack t -o out; kpack pack t --in-place
             kpack slim t --arch gfx1100 --in-place; kpack install out --arch gfx1100 --prefix p; find t out p ! -perm -444"
        );
        assert!(!as_user(&s, &line).exits(0).out.lines().any(|line| line.starts_with(['t', 'o', 'p'])), "{umask}");
    }
    as_user(&s, "umask 077; kpack pack private --in-place; test -z \"$(find private/.kpack -perm /077)\"").exits(0);
}

#[test]
fn read_only_trees_are_inputs_and_outputs_like_any_other() {
    let s = Sandbox::with_tree();
    let line = "chmod -R a-w tree; kpack pack tree -o out; kpack pack tree -o out --force; kpack verify out
        kpack install tree --arch gfx1100 --prefix p; kpack verify p; kpack uninstall --prefix p
        stat -c %A out out/lib; chmod -R u+w .";
    as_user(&s, line).exits(0).prints("dr-xr-xr-x\ndr-xr-xr-x");
    assert!(s.list("p").is_empty() && !s.list(".").iter().any(|name| name.starts_with('.')));
}

#[test]
fn a_directory_that_we_may_not_read_stops_only_a_copy() {
    let s = Sandbox::with_tree();
    s.sh("mkdir -m 0 tree/lost+found; mkdir -p p; mkdir -m 0 p/private; mkdir -m 300 dropbox");
    as_user(&s, "kpack pack tree -o out").exits(1).says("tree/lost+found: kpack has no permission to read");
    as_user(&s, "kpack pack tree/lib -o dropbox/packed; kpack install dropbox/packed --arch gfx1100 --prefix p")
        .exits(0);
    for command in ["inspect tree", "pack tree --in-place", "verify tree", "slim tree --arch gfx1100 --in-place"] {
        let ran = as_user(&s, &format!("kpack {command}")).exits(0);
        assert!((ran.out + &ran.err).contains("lost+found: "), "{command}");
    }
    as_user(&s, "kpack unpack tree --in-place; ls tree/.kpack/*.kpack").exits(0).says("all archives stay");
    s.sh("chmod 700 tree/lost+found p/private dropbox");
}

#[test]
fn uninstall_frees_a_disk_that_is_full() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::new();
    s.sh(&format!("{VERSIONS}; mkdir other; echo >other/x; kpack install 1/app other --arch gfx942 --prefix p"));
    for (name, left) in [("app", &[".kpack-install", "x"][..]), ("other", &[])] {
        let mut is_full = true;
        let ran = s.holding_calls(&format!("kpack uninstall {name} --prefix p"), |call| {
            is_full &= call.kind != CallKind::Remove || !call.path.is_file();
            (is_full && call.kind != CallKind::Remove).then_some(libc::ENOSPC)
        });
        ran.exits(0);
        assert_eq!(s.list("p"), left);
        s.sh("kpack verify p");
    }
}

#[test]
fn a_dry_run_fails_where_the_real_run_may_not_write() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "binary/lib/x.so");
    s.sh("mkdir -p closed database/rocblas/library; echo >database/rocblas/library/T_gfx942.dat; cp binary/lib/x.so database
          chmod a-w closed binary/lib database/rocblas/library");
    for job in
        ["slim binary --in-place", "pack binary --in-place", "slim database --in-place", "slim binary -o closed/out"]
    {
        for flag in ["--dry-run", ""] {
            as_user(&s, &format!("kpack {job} --arch gfx1100 {flag}")).exits(1).says("Permission denied");
        }
    }
    s.sh("chmod -R u+w .");
}

#[test]
fn a_copy_keeps_extended_attributes_and_names_those_that_it_may_not() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "t/lib/x.so");
    if !has("setfattr setfacl") || !require(s.run("setfattr -n user.a -v b t").status.success(), "extended attributes")
    {
        return;
    }
    let show = |tree: &str| s.sh(&format!("cd {tree}; getfattr -d -m - -e hex . lib lib/x.so tool")).out;
    s.sh("echo >t/tool; setfattr -n user.origin -v 7 t/lib t/lib/x.so t/tool; setfacl -m u:7:r t/lib/x.so; chmod a-w t/lib/x.so");
    for job in ["slim t --arch gfx942", "pack t"] {
        as_user(&s, &format!("kpack {job} -o out --force")).exits(0);
        assert_eq!(show("out"), show("t"), "{job}");
    }
    // A default ACL would let in a user who cannot read the original.
    s.sh("mkdir open; setfacl -d -m u:8:rx open; kpack slim t --arch gfx942 -o open/out");
    assert_eq!(show("open/out"), show("t"));
    // Only root can set a capability, and a change of owner removes it.
    let capability = "setfattr -n security.capability -v 0x0100000200400000000000000000000000000000 t/tool t/lib/x.so";
    if require(s.run(capability).status.success(), "the right to set capabilities") {
        s.sh("kpack slim t --arch gfx942 -o as-root");
        assert_eq!(show("as-root"), show("t"));
        s.sh("setpriv --reuid=65534 --regid=65534 --clear-groups bin/kpack slim t --arch gfx942 -o as-user")
            .says("as-user/tool: its extended attribute security.capability could not be copied")
            .says("as-user/lib/x.so: its extended");
    }
}

#[test]
fn the_new_version_of_a_private_file_is_private_while_it_is_written() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "x.so");
    let mut modes = std::collections::BTreeSet::new();
    let ran = s.holding_calls("chmod 600 x.so; umask 022; kpack slim x.so --arch gfx942 --in-place", |call| {
        if call.kind == CallKind::Write && call.path.to_string_lossy().contains(".kpack-tmp-") {
            modes.insert(std::os::unix::fs::MetadataExt::mode(&call.path.metadata().unwrap()) & 0o777);
        }
        None
    });
    ran.exits(0);
    assert_eq!(Vec::from_iter(modes), [0o600]);
}
