//! What describes an image's old bytes is dropped, and nothing else is.

use serde_json::{Value, json};

use super::{SLIM, sample, three_layers};
use crate::support::image::{INDEX, Layout, MANIFEST, blob_name, tagged};
use crate::support::*;

#[test]
fn buildkits_inline_cache_is_dropped() {
    const KEY: &str = "moby.buildkit.cache.v0";
    let s = sample("");
    let [old, new] = ["in", "out"].map(|name| Layout(&s, name));
    let mut manifest = old.manifest(0);
    let mut config = old.open(&manifest["config"]);
    config[KEY] = "W10=".into();
    manifest["config"] = old.add(manifest["config"]["mediaType"].as_str().unwrap(), config.to_string());
    old.list(&[old.add(MANIFEST, manifest.to_string())]);
    s.sh(&format!("{SLIM} in -o out"));
    let new_config = new.open(&new.manifest(0)["config"]);
    assert_eq!((new_config.get(KEY), &new_config["history"]), (None, &config["history"]));
}

#[test]
fn a_soci_index_is_dropped_however_it_is_tied_to_its_image() {
    for (is_named, is_listed, layer) in [(true, true, 0), (false, true, 1), (true, false, 1)] {
        let s = Sandbox::new();
        let layout = Layout(&s, "in");
        let first = layout.add_image(&three_layers(&s), "", "amd64");
        let mut manifest = layout.open(&first);
        s.sh(&format!("rm in/{}", blob_name(&first)));
        let mut table = layout.add("application/octet-stream", "offsets");
        table["annotations"]["com.amazon.soci.image-layer-digest"] = manifest["layers"][layer]["digest"].clone();
        let config = layout.add("application/vnd.amazon.soci.index.v2+json", "{}");
        let soci = layout.add(MANIFEST, json!({"schemaVersion": 2, "config": config, "layers": [table]}).to_string());
        manifest["annotations"]["author"] = "me".into();
        if is_named {
            manifest["annotations"]["com.amazon.soci.index-digest"] = soci["digest"].clone();
        }
        layout.list(&[layout.add(MANIFEST, manifest.to_string()), soci][..1 + usize::from(is_listed)]);
        s.sh(&format!("{SLIM} in -o out"));
        assert_eq!(Layout(&s, "out").manifest(0)["annotations"], json!({"author": "me"}));
        assert_eq!(Layout(&s, "out").json("index.json")["manifests"].as_array().unwrap().len(), 1);
        assert_eq!(s.list("out/blobs/sha256").len(), 5);
    }
}

#[test]
fn an_image_is_no_signature_whatever_its_tag_or_its_subject() {
    let s = Sandbox::new();
    let layers = three_layers(&s);
    let [old, new] = ["in", "out"].map(|name| Layout(&s, name));
    let base = old.add_image(&layers[..2], "", "amd64");
    let tag = base["digest"].as_str().unwrap().replace(':', "-");
    let app = old.add_image(&layers, "", "amd64");
    let mut without_code = old.open(&old.add_image(&layers[..1], "", "amd64"));
    let unchanged = without_code.clone();
    without_code["subject"] = base.clone();
    let model = json!({"schemaVersion": 2, "config": old.add("text/plain", "model"), "layers": []});
    let entries = [
        base,
        tagged(app.clone(), &format!("{tag}.sig")),
        tagged(old.add(INDEX, json!({"schemaVersion": 2, "manifests": [app]}).to_string()), &tag),
        old.add(MANIFEST, without_code.to_string()),
        tagged(old.add(MANIFEST, model.to_string()), &format!("{tag}-weights")),
    ];
    old.list(&entries);
    assert_eq!(s.sh(&format!("{SLIM} in -o out")).err, "");
    let annotations = |entries: &[Value]| Vec::from_iter(entries.iter().map(|entry| entry["annotations"].clone()));
    assert_eq!(annotations(new.json("index.json")["manifests"].as_array().unwrap()), annotations(&entries));
    assert_eq!(new.manifest(1)["layers"][1], new.manifest(0)["layers"][1]);
    assert_eq!([new.manifest(3), new.manifest(4)], [unchanged, model]);
}

#[test]
fn a_platform_that_containerd_saved_without_its_blobs_is_named() {
    for missing in ["/config", "/layers/1"] {
        let s = Sandbox::new();
        let layers = three_layers(&s);
        let layout = Layout(&s, "in");
        let mut other = layout.add_image(&layers[1..], "", "arm64");
        other["platform"] = json!({"os": "linux", "architecture": "arm64"});
        s.sh(&format!("rm in/{}", blob_name(layout.open(&other).pointer(missing).unwrap())));
        let entries = [layout.add_image(&layers[..2], "", "amd64"), other];
        let mut index = layout.add(INDEX, json!({"schemaVersion": 2, "manifests": entries}).to_string());
        layout.list(std::slice::from_ref(&index));
        s.fails(&format!("{SLIM} in -o out")).says("is missing");

        index["annotations"]["io.containerd.image.name"] = "docker.io/library/app:1".into();
        layout.list(&[index]);
        s.sh(&format!("{SLIM} in -o out")).says("the file lacks their layers: linux/arm64");
        assert_eq!(Layout(&s, "out").manifest(0)["manifests"][1], entries[1]);
        let fat_layer = blob_name(&layout.open(&entries[0])["layers"][1]);
        s.sh(&format!("kpack verify out --arch gfx1100; test ! -e out/{fat_layer}"));
    }
}
