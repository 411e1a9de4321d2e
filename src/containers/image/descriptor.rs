//! What the OCI image specification calls a descriptor: the type, digest and size of a blob, as JSON.

use serde_json::Value;

use crate::base::error::{Result, ensure, error};

pub const REF_NAME: &str = "org.opencontainers.image.ref.name";
pub const CONTAINERD_NAME: &str = "io.containerd.image.name";

/// The digits of `sha256:...`.
pub fn digits_of(digest: &Value) -> Result<&str> {
    let digest = digest.as_str().ok_or_else(|| error!(Malformed, "a digest is missing"))?;
    let digits =
        digest.strip_prefix("sha256:").ok_or_else(|| error!(Unsupported, "the digest '{digest}' is not SHA-256"))?;
    let is_whole = digits.len() == 64 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    ensure!(is_whole, Malformed, "'{digest}' is not a digest: that has 64 digits in lower case");
    Ok(digits)
}

pub fn blob_name(digits: &str) -> String {
    format!("blobs/sha256/{digits}")
}

pub fn annotation<'a>(descriptor: &'a Value, key: &str) -> Option<&'a str> {
    descriptor["annotations"][key].as_str()
}

pub fn tag_of(descriptor: &Value) -> Option<&str> {
    annotation(descriptor, CONTAINERD_NAME).or(annotation(descriptor, REF_NAME))
}

/// Such as `linux/arm64/v8`, from a configuration or from a descriptor's `platform`.
pub fn platform_of(fields: &Value) -> String {
    Vec::from_iter(["os", "architecture", "variant"].iter().filter_map(|key| fields[key].as_str())).join("/")
}

pub fn is_image_config(descriptor: &Value) -> bool {
    const TYPES: [&str; 2] =
        ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];
    descriptor["mediaType"].as_str().is_some_and(|kind| TYPES.contains(&kind))
}

pub fn is_tarball(descriptor: &Value) -> bool {
    descriptor["mediaType"].as_str().is_some_and(|kind| kind.contains(".tar"))
}

/// Refuses a layer whose files we cannot know. Without them, no decision about the other layers is safe.
pub fn check_layer(descriptor: &Value) -> Result<()> {
    let kind = descriptor["mediaType"].as_str().unwrap_or_default();
    if kind.contains("encrypted") {
        return Err(
            error!(Unsupported, "it is encrypted").with_hint("decrypt the image with `skopeo copy --decryption-key`")
        );
    }
    if kind.contains("foreign") || kind.contains("nondistributable") {
        let hint = "unpack the image, and slim the directory";
        return Err(error!(Unsupported, "it is a foreign layer, which registries do not store").with_hint(hint));
    }
    ensure!(kind.is_empty() || is_tarball(descriptor), Unsupported, "its type, {kind}, is not a tarball");
    Ok(())
}

/// Points a descriptor at another blob, and takes out what describes the old one's bytes.
pub fn retarget(descriptor: &mut Value, digits: &str, size: u64, old_digests: &[String]) {
    let Some(fields) = descriptor.as_object_mut() else { return };
    let new = format!("sha256:{digits}");
    let old = fields.insert("digest".to_owned(), new.clone().into());
    fields.insert("size".to_owned(), size.into());
    fields.remove("data");
    fields.remove("urls");
    // An image that was pulled by its digest has that in its name.
    let annotations = fields.get_mut("annotations").and_then(Value::as_object_mut);
    for value in annotations.into_iter().flat_map(|annotations| annotations.values_mut()) {
        if let (Value::String(text), Some(Value::String(old))) = (value, &old) {
            *text = text.replace(old, &new);
        }
    }
    remove_stale_annotations(descriptor, old_digests);
}

/// For a descriptor, a manifest or an index whose content has changed. `old_digests` are those of the layers and
/// configurations that have been replaced.
pub fn remove_stale_annotations(document: &mut Value, old_digests: &[String]) {
    /// Indexes for pulling parts of a layer, and copies of digests.
    const STALE: [&str; 9] = [
        "containerd.io/snapshot/",
        "containerd.io/uncompressed",
        "containerd.io/distribution.source",
        "containerd.io/gc.ref.",
        "io.containers.estargz.",
        "io.containers.zstd-chunked.",
        "io.github.containers.zstd-chunked.",
        "com.amazon.soci.",
        "config.digest",
    ];
    if let Some(annotations) = document.get_mut("annotations").and_then(Value::as_object_mut) {
        let has_old_digest =
            |value: &Value| old_digests.iter().any(|old| value.as_str().is_some_and(|text| text.contains(old)));
        let is_stale =
            |key: &str, value: &Value| STALE.iter().any(|start| key.starts_with(start)) || has_old_digest(value);
        annotations.retain(|key, value| key == REF_NAME || key == CONTAINERD_NAME || !is_stale(key, value));
    }
}

pub fn remove(document: &mut Value, key: &str) {
    document.as_object_mut().map(|fields| fields.remove(key));
}

/// Sets a key of the object at `path`, which is made if it is absent or null.
pub fn set(mut document: &mut Value, path: &[&str], value: Value) {
    for key in path {
        if !document.is_object() {
            *document = Value::Object(Default::default());
        }
        document = &mut document[key];
    }
    *document = value;
}
