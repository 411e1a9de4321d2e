//! What the OCI image specification calls a descriptor: the type, digest and size of a blob, as JSON.

use serde_json::Value;

use crate::base::error::{Result, ensure, error};
use crate::containers::format::digest_in;

pub const REF_NAME: &str = "org.opencontainers.image.ref.name";
pub const CONTAINERD_NAME: &str = "io.containerd.image.name";

/// What a signature, an attestation or another attachment is about.
#[derive(Clone, PartialEq, Eq)]
pub enum Subject {
    /// The manifest or index with this digest.
    Digest(String),
    /// `cosign save` stores only one image, and does not name it.
    TheImage,
}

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

/// `document` is the manifest or index that the descriptor names, or null if that is not there.
pub fn subject_of(descriptor: &Value, document: &Value) -> Option<Subject> {
    const KEYS: [&str; 3] =
        ["vnd.docker.reference.digest", "io.containerd.manifest.subject", "com.amazon.soci.image-manifest-digest"];
    let named = document["subject"]["digest"].as_str().or(KEYS.iter().find_map(|key| annotation(descriptor, key)));
    // cosign's tags are `sha256-DIGITS.sig`, and so on.
    let tagged = tag_of(descriptor).and_then(|tag| digest_in(tag.rsplit_once("sha256-")?.1));
    if let Some(digits) = named.and_then(digest_in).or(tagged) {
        return Some(Subject::Digest(digits.to_owned()));
    }
    matches!(annotation(descriptor, "kind"), Some("dev.cosignproject.cosign/sigs" | "dev.cosignproject.cosign/atts"))
        .then_some(Subject::TheImage)
}

pub fn is_image_config(descriptor: &Value) -> bool {
    const TYPES: [&str; 2] =
        ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];
    descriptor["mediaType"].as_str().is_some_and(|kind| TYPES.contains(&kind))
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
    ensure!(kind.is_empty() || kind.contains(".tar"), Unsupported, "its type, {kind}, is not a tarball");
    Ok(())
}

/// Points a descriptor at another blob, and takes out what describes the old one's bytes.
pub fn retarget(descriptor: &mut Value, digits: &str, size: u64) {
    /// Indexes for pulling parts of a layer, and copies of digests.
    const STALE: [&str; 8] = [
        "containerd.io/snapshot/",
        "containerd.io/uncompressed",
        "containerd.io/distribution.source",
        "io.containers.estargz.",
        "io.containers.zstd-chunked.",
        "io.github.containers.",
        "com.amazon.soci.",
        "config.digest",
    ];
    let Some(fields) = descriptor.as_object_mut() else { return };
    fields.insert("digest".to_owned(), format!("sha256:{digits}").into());
    fields.insert("size".to_owned(), size.into());
    fields.remove("data");
    fields.remove("urls");
    if let Some(annotations) = fields.get_mut("annotations").and_then(Value::as_object_mut) {
        annotations.retain(|key, _| !STALE.iter().any(|start| key.starts_with(start)));
    }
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
