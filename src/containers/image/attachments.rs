//! Signatures, attestations and indexes of layers, which an image file lists beside its images. Each describes exact
//! bytes, so it is dropped when those change.

use serde_json::Value;

use super::descriptor::{annotation, is_image_config, is_tarball, tag_of};
use crate::containers::format::digest_in;

/// On an image, this names its SOCI index, which has the offsets of the files in its layers.
const SOCI_INDEX: &str = "com.amazon.soci.index-digest";
/// On a part of a SOCI index, this names the layer that it describes.
const SOCI_LAYER: &str = "com.amazon.soci.image-layer-digest";

/// What an attachment is about.
#[derive(Clone, PartialEq, Eq)]
pub enum Subject {
    /// The manifests or indexes with these digests. The attachment holds while one of them stays.
    Digests(Vec<String>),
    /// `cosign save` stores only one image, and does not name it.
    TheImage,
}

/// `document` is the manifest or index that the descriptor names, or null if that is not there.
pub fn subject_of(descriptor: &Value, document: &Value) -> Option<Subject> {
    const KEYS: [&str; 3] =
        ["vnd.docker.reference.digest", "io.containerd.manifest.subject", "com.amazon.soci.image-manifest-digest"];
    let annotated = KEYS.iter().find_map(|key| annotation(descriptor, key)).and_then(digest_in);
    if let Some(digits) = subject_field(document).or(annotated).or(tag_of(descriptor).and_then(digest_in_tag)) {
        return Some(Subject::Digests(vec![digits.to_owned()]));
    }
    let kind = annotation(descriptor, "kind").and_then(|kind| kind.strip_prefix("dev.cosignproject.cosign/"));
    matches!(kind, Some("sigs" | "atts")).then_some(Subject::TheImage)
}

/// The digest in the document's own `subject`.
pub fn subject_field(document: &Value) -> Option<&str> {
    digest_in(document["subject"]["digest"].as_str()?)
}

/// cosign's tags are `sha256-DIGITS.sig` and so on. The list of an image's referrers has the same without a suffix.
fn digest_in_tag(name: &str) -> Option<&str> {
    let tag = name.rsplit(':').next()?.strip_prefix("sha256-")?;
    digest_in(tag).filter(|digits| matches!(&tag[digits.len()..], "" | ".sig" | ".att" | ".sbom"))
}

/// cosign and BuildKit give their attachments the configuration of an image, but their layers are not tarballs. A
/// manifest whose layers are all tarballs is an image, whatever its tag or its `subject` says.
pub fn has_file_system(manifest: &Value) -> bool {
    let layers = manifest["layers"].as_array().filter(|layers| !layers.is_empty());
    is_image_config(&manifest["config"]) && layers.is_some_and(|layers| layers.iter().all(is_tarball))
}

/// The digest of the SOCI index that an image names, in its descriptor or its manifest.
pub fn soci_index_of<'a>(descriptor: &'a Value, manifest: &'a Value) -> Option<&'a str> {
    digest_in(annotation(manifest, SOCI_INDEX).or(annotation(descriptor, SOCI_INDEX))?)
}

/// The digests of the layers that the manifest describes, if it is a SOCI index.
pub fn layers_indexed_by(manifest: &Value) -> Vec<String> {
    let parts = manifest["layers"].as_array().into_iter().flatten();
    parts.filter_map(|part| annotation(part, SOCI_LAYER)).map(str::to_owned).collect()
}
