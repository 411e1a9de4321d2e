//! Bad input ends in exit 1 and a message with the file and the cause, in bounded memory, and writes nothing.

use crate::support::*;

const COMMANDS: [&str; 6] =
    ["pack -o out", "unpack -o out", "slim --arch gfx1100 -o out", "extract -o out", "inspect", "verify"];

#[track_caller]
fn assert_refused(s: &Sandbox, commands: &[&str], path: &str, cause: &str) {
    let before = s.list(".");
    for command in commands {
        let ran = s.fails(&format!("ulimit -v 4194304; kpack -j2 {command} {path}"));
        let printed = ran.out + &ran.err;
        assert!(printed.contains(path) && printed.contains(cause), "{command}: {printed}");
        assert_eq!(s.list("."), before);
    }
}

#[test]
fn missing_empty_and_foreign_files() {
    let s = Sandbox::new();
    s.sh("echo hello >text; : >empty");
    assert_refused(&s, &COMMANDS, "absent", "No such file");
    assert_refused(&s, &COMMANDS, "text", "this is not a binary");
    assert_refused(&s, &COMMANDS, "empty", "this is not a binary");
}

#[test]
fn truncated_binaries() {
    let s = Sandbox::with_tree();
    s.sh("cp \"$PROJECT/testdata/fat.dll\" .");
    for (source, size) in
        [("tree/lib/libtest_kernel_single.so", 30), ("tree/lib/libtest_kernel_single.so", 9000), ("fat.dll", 40_000)]
    {
        s.write("cut", &s.read(source)[..size]);
        assert_refused(&s, &COMMANDS, "cut", "truncated");
    }
}

#[test]
fn in_a_tree_only_damaged_device_code_stops_the_work() {
    let s = Sandbox::with_tree();
    s.sh("head -c 100 tree/bin/host_only.exe >tree/sample; kpack pack tree").says("sample: left unchanged: truncated");
    s.sh("head -c 9000 tree/lib/libtest_kernel_single.so >tree/cut.so");
    s.fails("kpack pack tree -o out").says("tree/cut.so: truncated");
    assert!(!s.path("out").exists());
}

#[test]
fn bad_bundles() {
    let s = Sandbox::new();
    let sound = bundles::compressed(&bundle(0, "gfx942"), 3, 1);
    let changed = |at: usize, bytes: &[u8], mut bundle: Vec<u8>| {
        bundle[at..][..bytes.len()].copy_from_slice(bytes);
        bundle
    };
    for (bad, cause) in [
        (changed(4, &[9], sound.clone()), "version 9"),
        (changed(16, &(1u64 << 40).to_le_bytes(), sound.clone()), "the limit is"),
        (changed(16, &(7u64 << 30).to_le_bytes(), sound.clone()), "cannot expand"),
        (changed(32, b"junk", sound), "damaged"),
        (changed(24, &[0xff; 8], bundle(0, "gfx942")), "the limit is"),
        (changed(40, &[0xff; 8], bundle(0, "gfx942")), "truncated"),
    ] {
        Library::with_bundles(vec![bad]).build(&s, "x.so");
        assert_refused(&s, &COMMANDS, "x.so", cause);
    }
}

#[test]
fn bad_archives() {
    let s = Sandbox::new();
    let header = |version: u8| [&b"KPAK"[..], &[version, 0, 0, 0], &16u64.to_le_bytes()].concat();
    Archive::write(&s.path("sound"), &["gfx942"], &[("a#0", "gfx942", b"code")]);
    let sound = s.read("sound");
    let size = find(&sound, b"original_size") + 13;
    for (bad, cause) in [
        (b"KPAK".to_vec(), "truncated"),
        (sound[..70].to_vec(), "truncated"),
        ([header(2), vec![0x80]].concat(), "version 2"),
        ([header(1), b"\x81\xa1x".to_vec(), vec![0x91; 1_000_000]].concat(), "depth"),
        ([header(1), b"\x81\xaagfx_arches\xdd\xff\xff\xff\xff".to_vec()].concat(), "damaged"),
        ([&sound[..size], b"\xce\xff\xff\xff\xff", &sound[size + 1..]].concat(), "cannot expand"),
        ([&sound[..64], &[0xff; 4], &sound[68..]].concat(), "records"),
    ] {
        s.write("x.kpack", bad);
        assert_refused(&s, &COMMANDS[3..], "x.kpack", cause);
    }
}

#[test]
fn wrong_usage_is_exit_2() {
    let s = Sandbox::with_tree();
    for flags in
        ["-j0", "--level 23", "--compression lz4", "--group ../up", "--family ''", "-o out --in-place", "--arch ''"]
    {
        s.run(&format!("kpack pack tree {flags}")).exits(2);
        assert_eq!(s.list("."), ["tree"]);
    }
}
