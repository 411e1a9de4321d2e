//! Code is never dropped in silence.

use std::fs;

use crate::support::*;

/// What an archive holds, or `None` if it is refused.
fn entries(s: &Sandbox, archive: &[u8]) -> Option<Vec<String>> {
    s.write("trial.kpack", archive);
    let archive = kpack::Archive::open(s.path("trial.kpack")).ok()?;
    Some(archive.entries().map(|entry| format!("{} {}", entry.key(), entry.arch())).collect())
}

#[test]
fn no_flipped_bit_in_an_index_changes_its_entries_unnoticed() {
    let s = Sandbox::with_tree();
    s.sh("kpack pack tree --group g");
    let mut archive = s.read("tree-packed/.kpack/g_gfx1100.kpack");
    let sound = entries(&s, &archive).unwrap();
    for at in find(&archive, b"format_version")..archive.len() {
        archive[at] ^= 1 << (at % 8);
        assert!(entries(&s, &archive).is_none_or(|entries| entries == sound), "byte {at}");
        archive[at] ^= 1 << (at % 8);
    }
}

#[test]
fn an_index_without_a_checksum_is_checked_against_itself() {
    let s = Sandbox::new();
    let sample = fs::read(format!("{PROJECT}/testdata/formats/v1-zstd/.kpack/sample_gfx1100.kpack")).unwrap();
    for back in [0, 1, 4] {
        let mut archive = sample.clone();
        archive[find(&sample, b".exe#0") + 5 - back] ^= 1;
        s.sh("rm -rf t; cp -r \"$PROJECT/testdata/formats/v1-zstd\" t");
        s.write("t/.kpack/sample_gfx1100.kpack", archive);
        s.fails("kpack verify t").prints("the index is damaged");
        s.fails("kpack unpack t --in-place").says("the index is damaged");
    }
}

#[test]
fn merging_into_a_group_keeps_the_other_binaries_code_and_drops_what_is_stale() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "one/a.so");
    Library::of(&["gfx1100"]).build(&s, "two/b.so");
    s.sh("for input in one two; do kpack pack $input -o out --merge --group g; done");
    s.assert_launches("out/a.so", "gfx1100", &[(0, "gfx1100")]);
    s.assert_launches("out/b.so", "gfx1100", &[(0, "gfx1100")]);
    s.fails("kpack pack two --group g; kpack pack two-packed -o out --merge").says("it has the code of a.so");
    s.fails("mkdir out/d; ln out/a.so out/d/a.old; kpack pack one -o out --merge --group g")
        .says("a.old: it was packed as a.so");
    s.sh("rm -r out/d; cp out/a.so two; kpack pack two -o out --merge --group g; kpack verify out");
    s.sh("cp two/b.so one/a.so; kpack pack one/a.so -o out --merge --group g; kpack verify out");
    assert!(!s.path("out/.kpack/g_gfx942.kpack").exists());
}

#[test]
fn unpack_keeps_the_archives_and_records_of_other_binaries() {
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "fat/lib/a.so");
    Library::of(&["gfx1100"]).build(&s, "other/b.so");
    s.sh("kpack pack fat -o packed --group g");
    for change in ["cp other/b.so t/lib/a.so", "rm t/lib/a.so; cp fat/lib/a.so t"] {
        s.sh(&format!("rm -rf t; cp -a packed t; {change}; kpack pack other -o t --merge; kpack unpack t --in-place"));
        assert_eq!(s.contents("t/.kpack"), s.contents("packed/.kpack"), "{change}");
    }
    s.sh("rm -r t; cp -a packed t; rm t/.kpack/*.kpack; kpack pack other -o t --merge; kpack unpack t --in-place");
    assert_eq!(s.list("t/.kpack").len(), 1);
}

#[test]
fn merges_into_one_directory_take_turns() {
    let s = Sandbox::new();
    Library::of(&["gfx1100"]).build(&s, "a.so");
    s.sh("for n in {1..6}; do mkdir $n; cp a.so $n/$n.so; echo >$n/LICENSE; done
          seq 6 | xargs -P6 -I{} kpack pack {} -o out --merge --group g; kpack verify out")
        .prints("6 archived code objects");
}

#[test]
fn a_program_with_no_room_for_a_header_unpacks_all_the_same_or_pack_says_so() {
    if !has("strip readelf") {
        return;
    }
    let s = Sandbox::new();
    s.sh("mkdir t; cp \"$PROJECT/testdata/fuzz/elf/fixed\" t/a; kpack pack t -o p; strip p/a
          kpack unpack p -o u --strict; kpack verify u; readelf -n u/a")
        .prints("Build ID");
    // Without notes, there is no header to give up.
    s.edit("t/a", |file| retype_notes(file, 0x6000_0001));
    let ran = s.sh("kpack pack t -o again");
    assert!(ran.err.contains("can undo this only while") || ran.err.contains("no room"), "{}", ran.err);
}
