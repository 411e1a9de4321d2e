//! The forms that images come in, and their manifests.

use serde_json::json;

use super::{SLIM, file, sample, three_layers};
use crate::support::image::{INDEX, Layout, MANIFEST, TAG, blob_name, tagged, tarball};
use crate::support::*;

const COPY: &str = "skopeo --insecure-policy --tmpdir . copy -q";

/// Adds what `docker save` has beside an OCI layout since Docker 25, and packs it as it does.
fn save_as_docker(s: &Sandbox, manifest: &serde_json::Value) {
    let layers = Vec::from_iter(manifest["layers"].as_array().unwrap().iter().map(blob_name));
    let sources = serde_json::Map::from_iter(
        manifest["layers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|layer| (layer["digest"].as_str().unwrap().to_owned(), layer.clone())),
    );
    let entry = json!({"Config": blob_name(&manifest["config"]), "RepoTags": ["app:1"], "Layers": layers, "LayerSources": sources});
    s.write("in/manifest.json", json!([entry]).to_string());
    s.write("in/repositories", json!({"app": {"1": layers.last().unwrap()[13..]}}).to_string());
    s.sh("tar -cf saved.tar --sort=name -C in blobs index.json manifest.json oci-layout repositories");
}

#[test]
fn every_form_unpacks_to_what_slim_makes_of_the_unpacked_input() {
    if !has("skopeo umoci tar zstd") {
        return;
    }
    for compression in ["", "+gzip", "+zstd"] {
        let s = sample(compression);
        s.unpack_image("oci:in:app", "fat");
        s.sh(&format!("{SLIM} fat/rootfs -o expected; tar -cf oci.tar -C in ."));
        s.assert_holds("expected/opt/lib/x.so", &[(0, "gfx1100")]);
        let mut forms = vec![("in", "oci:out:app"), ("oci.tar", "oci-archive:out:app")];
        if compression.is_empty() {
            s.sh(&format!("{COPY} oci:in:app docker-archive:old.tar"));
            save_as_docker(&s, &Layout(&s, "in").manifest(0));
            s.sh("gzip -k saved.tar");
            // Docker before 25 names a layer for its directory.
            s.sh("mkdir older; cd older; tar -xf ../old.tar; for link in */layer.tar; do
                    name=$(basename \"$(readlink $link)\"); rm $link; mv $name $link; sed -i \"s,$name,$link,\" manifest.json
                  done; tar -cf ../older.tar *");
            forms.extend(
                ["old.tar", "older.tar", "saved.tar", "saved.tar.gz"].map(|input| (input, "docker-archive:out")),
            );
            forms.push(("saved.tar", "oci-archive:out:app"));
        }
        for (input, output) in forms {
            s.sh(&format!("rm -rf out again; {SLIM} {input} -o out"))
                .prints("Layers:    1 of 3 rewritten")
                .prints("Download: ");
            // Debian 12's skopeo reads no compressed archive.
            if input.ends_with(".gz") {
                s.sh("gzip -d <out >out.tar");
            }
            s.unpack_image(&output.replace(":out", if input.ends_with(".gz") { ":out.tar" } else { ":out" }), "slim");
            assert_eq!(s.files("slim/rootfs"), s.files("expected"), "{input}{compression}");
            s.sh(&format!("{SLIM} {input} -o again -j1; diff -r out again; kpack verify out --arch gfx1100"))
                .prints("1 fat binary");
            s.fails("kpack verify out --arch gfx942")
                .prints("layer 2 > opt/lib/x.so: no code for gfx942")
                .prints("slimmed for gfx1100");
            assert_eq!(s.path("out").is_file() && s.read("out").starts_with(b"\x1f\x8b"), input.ends_with(".gz"));
        }
    }
}

#[test]
fn only_the_changed_layer_has_a_new_digest_and_the_summary_is_true() {
    let s = sample("+gzip");
    let report = s.sh("kpack inspect in --arch gfx1100 --json").json();
    let dry = s.sh(&format!("{SLIM} in -o out --json --dry-run")).json();
    let mut summary = s.sh(&format!("{SLIM} in -o out --json")).json();
    let [old, new] = ["in", "out"].map(|name| Layout(&s, name).manifest(0));
    let is_kept = |position: usize| old["layers"][position] == new["layers"][position];
    assert_eq!([0, 1, 2].map(is_kept), [true, false, true]);
    assert_eq!(new["layers"][1]["mediaType"], old["layers"][1]["mediaType"]);
    assert!(s.read(&format!("out/{}", blob_name(&new["layers"][1]))).starts_with(b"\x1f\x8b"));
    assert_eq!(s.list("out/blobs/sha256").len(), 5);

    let mut config = Layout(&s, "in").open(&old["config"]);
    let new_config = Layout(&s, "out").open(&new["config"]);
    config["config"]["Labels"] = json!({"kpack.gpus": "gfx1100"});
    config["rootfs"]["diff_ids"][1] = new_config["rootfs"]["diff_ids"][1].clone();
    assert_eq!(new_config, config);

    let size = |name: &str| s.snapshot(name).values().map(|(_, _, content)| content.len()).sum::<usize>();
    assert_eq!(summary["download_bytes"], json!([size("in"), size("out")]));
    assert_eq!(report["saving"], summary["bytes_before"].as_u64().unwrap() - summary["bytes_after"].as_u64().unwrap());
    summary["dry_run"] = true.into();
    assert_eq!(summary, dry);
    let layers = report["layers"].as_array().unwrap();
    assert_eq!(Vec::from_iter(layers.iter().map(|layer| layer["device_size"] != 0)), [false, true, false]);
    assert_eq!((&layers[1]["digest"], &layers[1]["created_by"]), (&old["layers"][1]["digest"], &"RUN step 2".into()));

    s.sh(&format!("{SLIM} out -o twice; diff -r out twice")).prints("0 of 3 rewritten");
    s.sh(&format!("{SLIM} in --in-place; diff -r in out"));
    s.sh("kpack extract in -o code");
    assert!(s.read("code/opt/lib/x.so.0.gfx1100.hsaco") == code(0, "gfx1100"));
}

#[test]
fn images_go_through_pipes() {
    if !has("tar") {
        return;
    }
    let s = sample("");
    s.sh(&format!("tar -cf in.tar -C in .; mkdir tmp; {SLIM} in.tar -o out.tar"));
    s.sh(&format!("cat in.tar | TMPDIR=tmp {SLIM} - -o - | cmp - out.tar")).says("into stdout");
    s.sh(&format!("{SLIM} - -o piped.tar <in.tar; cmp piped.tar out.tar"));
    s.sh("kpack inspect - --json <in.tar").prints("\"stdin > layer 2\"");
    s.sh("kpack verify - <out.tar; kpack extract - -o code <out.tar");
    assert_eq!(s.fails(&format!("head -c 30000 in.tar | TMPDIR=tmp {SLIM} - -o -")).says("stdin: member").out, "");
    s.fails(&format!("true | {SLIM} - -o -")).says("stdin: it is empty");
    s.fails(&format!("echo text | {SLIM} - -o -")).says("not a binary, a package or an image");
    s.run(&format!("{SLIM} - <in.tar")).exits(2).says("add -o FILE");
    s.run(&format!("{SLIM} in -o -")).exits(2).says("only one file to stdout");
    s.sh(&format!("mkfifo never; TMPDIR=tmp timeout 1 {SLIM} - -o x <>never || test $? = 124"));
    assert!(s.list("tmp").is_empty());
}

#[test]
fn a_new_tag_takes_the_place_of_the_old_ones() {
    if !has("skopeo umoci tar") {
        return;
    }
    let s = sample("");
    s.sh(&format!("{SLIM} in --tag small -o out; {COPY} oci:out:small dir:copy; ! {COPY} oci:out:app dir:copy"));
    save_as_docker(&s, &Layout(&s, "in").manifest(0));
    s.sh(&format!(
        "{SLIM} saved.tar --tag me/app:small -o out.tar; {COPY} docker-archive:out.tar:me/app:small dir:copy"
    ));
    s.sh("mkdir x; tar -xf out.tar -C x");
    let new = Layout(&s, "x");
    assert_eq!(
        new.json("index.json")["manifests"][0]["annotations"],
        json!({TAG: "small", "io.containerd.image.name": "docker.io/me/app:small"})
    );
    assert!(new.json("repositories")["me/app"]["small"].is_string());
    assert_eq!(new.json("manifest.json")[0]["LayerSources"].as_object().unwrap().len(), 2);
    s.run(&format!("{SLIM} in --tag App -o no")).exits(2).says("lower case");
    s.run(&format!("{SLIM} build/x.so --tag app -o no")).exits(2).says("needs one image");
    s.run(&format!("tar -cf t.tar build; {SLIM} t.tar --tag app -o no")).exits(2).says("this input is not an image");
}

#[test]
fn several_images_go_on_sharing_their_layers() {
    if !has("skopeo umoci") {
        return;
    }
    let s = Sandbox::new();
    let mut layers = three_layers(&s);
    let layout = Layout(&s, "in");
    let base = layout.add_image(&layers[..2], "+gzip", "amd64");
    layers[2] = tarball(&[("app/k.co", file(bundle(1, "gfx942 gfx1100")))]);
    layout.list(&[
        tagged(base.clone(), "base"),
        tagged(layout.add_image(&layers, "+gzip", "amd64"), "app"),
        tagged(base, "same"),
    ]);
    s.sh(&format!("{SLIM} in -o out -v")).prints("2 of 3 rewritten").prints("app > layer 3 > app/k.co");
    let [base, app, same] = [0, 1, 2].map(|position| Layout(&s, "out").manifest(position));
    assert_eq!((&base["layers"][1], &base), (&app["layers"][1], &same));
    assert_eq!(s.list("out/blobs/sha256").len(), 7);
    for tag in ["base", "app"] {
        s.unpack_image(&format!("oci:out:{tag}"), "x");
        s.assert_holds("x/rootfs/opt/lib/x.so", &[(0, "gfx1100")]);
    }
    s.sh("kpack extract out -o code; test -f code/base/opt/lib/x.so.0.gfx1100.hsaco");
    s.run(&format!("{SLIM} in --tag x -o no")).exits(2).says("this has 2");
}

#[test]
fn a_platform_without_device_code_keeps_its_digest_and_its_attestation() {
    if !has("skopeo umoci") {
        return;
    }
    let s = Sandbox::new();
    let layers = three_layers(&s);
    let layout = Layout(&s, "in");
    let attachment = |text: &str, subject: Option<&serde_json::Value>| {
        let config = layout.add("application/vnd.oci.image.config.v1+json", json!({"comment": text}).to_string());
        let mut manifest =
            json!({"schemaVersion": 2, "config": config, "layers": [layout.add("application/vnd.in-toto+json", text)]});
        if let Some(subject) = subject {
            manifest["subject"] = subject.clone();
        }
        layout.add(MANIFEST, manifest.to_string())
    };
    let mut entries = Vec::new();
    for (architecture, count) in [("amd64", 3), ("arm64", 1)] {
        let mut image = layout.add_image(&layers[..count], "+gzip", architecture);
        image["platform"] = json!({"os": "linux", "architecture": architecture});
        let mut attestation = attachment(architecture, None);
        attestation["annotations"]["vnd.docker.reference.digest"] = image["digest"].clone();
        attestation["platform"] = json!({"os": "unknown", "architecture": "unknown"});
        entries.extend([image, attestation]);
    }
    let index = layout.add(INDEX, json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}).to_string());
    let cosign_tag = index["digest"].as_str().unwrap().replace(':', "-") + ".sig";
    let sbom = attachment("sbom", Some(&entries[0]));
    layout.list(&[
        attachment("signed sbom", Some(&sbom)),
        sbom,
        tagged(attachment("cosign", None), &cosign_tag),
        tagged(index, "app"),
    ]);

    s.sh(&format!("{SLIM} in -o out -v"))
        .says("4 signatures and attestations are dropped")
        .prints("linux/amd64 > layer 2 >");
    let new = Layout(&s, "out").manifest(0)["manifests"].as_array().unwrap().clone();
    assert_eq!((&new[0]["platform"], &new[1..]), (&entries[0]["platform"], &entries[2..]));
    assert_eq!(s.list("out/blobs/sha256").len(), 1 + 5 + 2 + 3);
    s.unpack_image("--override-arch amd64 oci:out:app", "x");
    s.assert_holds("x/rootfs/opt/lib/x.so", &[(0, "gfx1100")]);
    s.sh("kpack verify out --arch gfx1100");

    // Docker saves only the platforms that it has.
    s.sh(&format!("rm in/{}", blob_name(&entries[2])));
    s.fails("kpack inspect in").says("is missing");
    s.write("in/repositories", "");
    save_as_docker(&s, &layout.open(&entries[0]));
    s.sh(&format!("{SLIM} saved.tar -o out.tar; {COPY} docker-archive:out.tar dir:copy"));
}
