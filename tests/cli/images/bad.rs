//! An image that is not whole gets an error that names the place, and no output.

use serde_json::{Value, json};

use super::{SLIM, file, sample, three_layers};
use crate::support::image::{INDEX, Item, Layout, MANIFEST, blob_name, tagged, tarball};
use crate::support::*;

#[track_caller]
fn assert_refused(s: &Sandbox, input: &str, words: &str) {
    s.sh("mkdir -p tmp");
    let before = s.list(".");
    for command in [&format!("{SLIM} -o out"), "kpack inspect", "kpack verify", "kpack extract -o out"] {
        s.fails(&format!("TMPDIR=tmp {command} {input}")).says(words);
    }
    assert!(s.list(".") == before && s.list("tmp").is_empty());
}

fn with_manifest(change: impl FnOnce(&Layout<'_>, &mut Value)) -> Sandbox {
    let s = sample("+gzip");
    let layout = Layout(&s, "in");
    let mut manifest = layout.manifest(0);
    change(&layout, &mut manifest);
    layout.list(&[layout.add(MANIFEST, manifest.to_string())]);
    s
}

#[test]
fn wrong_digests_and_missing_blobs() {
    for (compression, words) in [("", "in > layer 2: wrong digest: expected sha256:"), ("+gzip", "in > layer 2: ")] {
        let s = sample(compression);
        let manifest = Layout(&s, "in").manifest(0);
        let [layer, config] =
            [&manifest["layers"][1], &manifest["config"]].map(|blob| format!("in/{}", blob_name(blob)));
        s.edit(&layer, |bytes| bytes[5000] ^= 1);
        assert_refused(&s, "in", words);
        s.edit(&layer, |bytes| bytes.truncate(9000));
        assert_refused(&s, "in", "it has 9000 bytes");
        s.sh(&format!("rm {layer}"));
        assert_refused(&s, "in", &format!("in > layer 2: {} is missing", &layer[3..]));
        s.edit(&config, |bytes| bytes[3] ^= 1);
        assert_refused(&s, "in", "has the wrong digest");
    }
    let swapped = with_manifest(|_, manifest| manifest["layers"].as_array_mut().unwrap().swap(0, 2));
    assert_refused(&swapped, "in", "wrong digest once expanded");
    assert_refused(
        &with_manifest(|_, manifest| manifest["layers"] = json!([])),
        "in",
        "lists 3 layers, but its image has 0",
    );
}

#[test]
fn truncated_streams() {
    let s = Sandbox::new();
    let mut layers = three_layers(&s);
    layers[1].truncate(10_000);
    Layout(&s, "in").fill(&layers, "+zstd");
    assert_refused(&s, "in", "in > layer 2: member 'opt/lib/x.so': the tarball is truncated");
    if has("tar") {
        let s = sample("");
        s.sh("tar -cf cut.tar -C in .; tar -czf cut.tgz -C in .; truncate -s 20000 cut.tar cut.tgz");
        assert_refused(&s, "cut.tar", "cut.tar: member './blobs/sha256/");
        assert_refused(&s, "cut.tgz", "cut.tgz: the tarball is truncated");
    }
}

#[test]
fn layers_that_we_cannot_see_into() {
    for (kind, words) in [
        ("application/vnd.oci.image.layer.v1.tar+gzip+encrypted", "in > layer 1: it is encrypted"),
        ("application/vnd.docker.image.rootfs.foreign.diff.tar.gzip", "in > layer 1: it is a foreign layer"),
        ("application/vnd.oci.image.layer.nydus.blob.v1", "is not a tarball"),
    ] {
        assert_refused(&with_manifest(|_, manifest| manifest["layers"][0]["mediaType"] = kind.into()), "in", words);
    }
    for (digest, words) in [("sha512:00", "is not SHA-256"), ("sha256:../../../etc/passwd", "is not a digest")] {
        assert_refused(&with_manifest(|_, manifest| manifest["layers"][0]["digest"] = digest.into()), "in", words);
    }
}

#[test]
fn input_past_the_limits() {
    let s = sample("");
    let layout = Layout(&s, "in");
    let image = layout.json("index.json")["manifests"][0].clone();
    for (width, depth, words) in [(1, 9, "nest more than 8 deep"), (8, 6, "more than 1024 manifests")] {
        let wrap = |inner: Value, _| layout.add(INDEX, json!({"manifests": vec![inner; width]}).to_string());
        layout.list(&[tagged((0..depth).fold(image.clone(), wrap), "app")]);
        assert_refused(&s, "in", words);
    }
    layout.fill(&[tarball(&[("n/".repeat(2100) + "n", file(""))])], "");
    assert_refused(&s, "in", "longer than 4096 bytes");
}

#[test]
fn no_name_of_a_member_reaches_the_file_system() {
    let s = Sandbox::new();
    let mut layer = tarball(&[
        ("link".to_owned(), Item::Symlink(s.path("").display().to_string())),
        ("link/through.co".to_owned(), file(bundle(0, "gfx942 gfx1100"))),
        ("xx/xx/xx/up.co".to_owned(), file(bundle(1, "gfx942 gfx1100"))),
    ]);
    let at = find(&layer, b"xx/xx/xx/up.co");
    let mut header = tar::Header::from_byte_slice(&layer[at..at + 512]).clone();
    header.as_old_mut().name[..8].copy_from_slice(b"../../..");
    header.set_cksum();
    layer[at..at + 512].copy_from_slice(header.as_bytes());
    Layout(&s, "in").fill(&[layer], "");
    s.sh(&format!(
        "mkdir tmp; export TMPDIR=tmp; {SLIM} in -o out; kpack extract out -o code; test -f code/up.co.0.gfx1100.hsaco"
    ));
    assert!(s.list(".") == ["code", "in", "out", "tmp"] && s.list("tmp").is_empty());
}
