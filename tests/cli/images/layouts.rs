//! Layouts that are private, that link to their blobs, or that a killed run has left.

use super::{SLIM, sample};
use crate::support::image::Layout;
use crate::support::*;

#[test]
fn a_private_layout_stays_private_in_place() {
    let s = sample("");
    s.sh(&format!("chmod -R go= in; umask 022; {SLIM} in --in-place")).prints("1 of 3 rewritten");
    assert_eq!(s.sh("find in -perm /077").out, "");
}

#[test]
fn a_copy_has_the_blobs_that_symlinks_lead_to_and_no_others() {
    for (link, is_directory) in [
        ("mv in/blobs/sha256 store; mkdir in/blobs/sha256; ln -sr store/* in/blobs/sha256", false),
        ("mv in/blobs/sha256 store; mkdir in/blobs/sha256; ln -s $PWD/store/* in/blobs/sha256", false),
        ("mkdir store; mv in/index.json store; ln -s ../store/index.json in", false),
        ("mv in/blobs store; ln -s ../store in/blobs", true),
        ("mv in/blobs/sha256 store; ln -s $PWD/store in/blobs/sha256", true),
    ] {
        let s = sample("");
        s.sh(&format!("{SLIM} in -o expected; cp -a in plain; {link}; echo secret >store/another-image; mkdir new"));
        let store = s.snapshot("store");
        s.sh(&format!("{SLIM} in -o new/out; kpack slim in --arch gfx942,gfx1100 -o new/same"));
        assert_eq!([s.files("new/out"), s.files("new/same")], [s.files("expected"), s.files("plain")], "{link}");
        if is_directory {
            s.fails(&format!("{SLIM} in --in-place")).says("other images may share");
        } else {
            s.sh(&format!("{SLIM} in --in-place; diff -r in expected"));
        }
        assert!(s.snapshot("store") == store, "{link}");
    }
}

#[test]
fn blobs_that_are_links_within_an_archive_get_their_own_names() {
    if !has("tar") {
        return;
    }
    let s = sample("");
    s.sh(&format!(
        "{SLIM} in -o expected; cd in; mv blobs/sha256 store; mkdir blobs/sha256; ln -sr store/* blobs/sha256; cd ..
         tar -cf in.tar -C in .; {SLIM} in.tar -o out.tar; mkdir x; tar -xf out.tar -C x; diff -r x/blobs expected/blobs"
    ));
    assert_eq!(s.list("x/store").len(), 2);
}

#[test]
fn a_second_run_removes_only_the_blobs_that_a_killed_one_left() {
    if !can_hold_calls() {
        return;
    }
    let s = sample("");
    Layout(&s, "in").add("text/plain", "no image lists this blob");
    s.sh(&format!("{SLIM} in -o expected"));
    let old_index = s.read("in/index.json");
    let killed = s.holding_calls(&format!("exec {SLIM} in --in-place"), |call| {
        if s.read("in/index.json") != old_index {
            call.signal(libc::SIGKILL);
        }
        None
    });
    assert!(!killed.status.success() && s.list("in/blobs/sha256").len() > s.list("expected/blobs/sha256").len());
    s.sh(&format!("{SLIM} in -o copy; {SLIM} in --in-place"));
    assert_eq!([s.files("copy"), s.files("in")], [s.files("expected"), s.files("expected")]);
    assert_eq!(s.list("in/blobs/sha256").len(), 6);
}
