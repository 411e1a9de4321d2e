//! Container images, put together from tarballs by the OCI specification, and unpacked by skopeo and umoci.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Sandbox, Snapshot};

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const TAG: &str = "org.opencontainers.image.ref.name";

/// A member of a layer.
#[derive(Clone, Debug)]
pub enum Item {
    File(Vec<u8>),
    Directory,
    Symlink(String),
    HardLink(String),
}

pub fn tarball(members: &[(impl AsRef<str>, Item)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, item) in members {
        let (kind, content) = match item {
            Item::File(content) => (tar::EntryType::Regular, &content[..]),
            Item::Directory => (tar::EntryType::Directory, &[][..]),
            Item::Symlink(_) => (tar::EntryType::Symlink, &[][..]),
            Item::HardLink(_) => (tar::EntryType::Link, &[][..]),
        };
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        match item {
            Item::Symlink(link) | Item::HardLink(link) => builder.append_link(&mut header, name.as_ref(), link),
            _ => builder.append_data(&mut header, name.as_ref(), content),
        }
        .unwrap();
    }
    builder.into_inner().unwrap()
}

fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

pub fn blob_name(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))
}

pub fn tagged(mut descriptor: Value, tag: &str) -> Value {
    descriptor["annotations"][TAG] = tag.into();
    descriptor
}

/// An OCI layout in a sandbox.
pub struct Layout<'a>(pub &'a Sandbox, pub &'a str);

impl Layout<'_> {
    /// Gives the blob's descriptor.
    pub fn add(&self, kind: &str, bytes: impl AsRef<[u8]>) -> Value {
        let descriptor = json!({"mediaType": kind, "digest": digest(bytes.as_ref()), "size": bytes.as_ref().len()});
        self.0.write(&format!("{}/{}", self.1, blob_name(&descriptor)), bytes);
        descriptor
    }

    /// `compression` is "", "+gzip" or "+zstd". Gives the manifest's descriptor.
    pub fn add_image(&self, layers: &[Vec<u8>], compression: &str, architecture: &str) -> Value {
        let add_layer = |layer: &Vec<u8>| {
            let mut bytes = Vec::new();
            match compression {
                "+gzip" => {
                    drop(std::io::copy(&mut flate2::read::GzEncoder::new(&layer[..], Default::default()), &mut bytes))
                }
                "+zstd" => bytes = zstd::encode_all(&layer[..], 1).unwrap(),
                _ => bytes.clone_from(layer),
            }
            self.add(&format!("application/vnd.oci.image.layer.v1.tar{compression}"), bytes)
        };
        let steps = (1..=layers.len()).map(|number| json!({"created_by": format!("RUN step {number}")}));
        let config = json!({
            "architecture": architecture, "os": "linux", "config": {"Env": ["A=b"], "Labels": null},
            "rootfs": {"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|layer| digest(layer)))},
            "history": Vec::from_iter([json!({"created_by": "ENV A=b", "empty_layer": true})].into_iter().chain(steps)),
        });
        let config = self.add("application/vnd.oci.image.config.v1+json", config.to_string());
        let layers = Vec::from_iter(layers.iter().map(add_layer));
        self.add(
            MANIFEST,
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}).to_string(),
        )
    }

    pub fn list(&self, manifests: &[Value]) {
        self.0.write(&format!("{}/oci-layout", self.1), r#"{"imageLayoutVersion": "1.0.0"}"#);
        self.0
            .write(&format!("{}/index.json", self.1), json!({"schemaVersion": 2, "manifests": manifests}).to_string());
    }

    /// Makes it one image, with the tag `app`.
    pub fn fill(&self, layers: &[Vec<u8>], compression: &str) {
        self.list(&[tagged(self.add_image(layers, compression, "amd64"), "app")]);
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.0.read(&format!("{}/{name}", self.1))).unwrap()
    }

    /// The document that a descriptor names.
    pub fn open(&self, descriptor: &Value) -> Value {
        self.json(&blob_name(descriptor))
    }

    pub fn manifest(&self, position: usize) -> Value {
        self.open(&self.json("index.json")["manifests"][position])
    }
}

impl Sandbox {
    /// Unpacks an image as `directory/rootfs`. skopeo checks the digests of its blobs, and umoci those of their content.
    /// The way through plain layers is for umoci, which reads no zstd.
    pub fn unpack_image(&self, source: &str, directory: &str) {
        self.sh(&format!(
            "rm -rf {directory} via plain; copy() {{ skopeo --insecure-policy --tmpdir . copy -q \"$@\"; }}
             copy --dest-decompress {source} dir:plain; copy dir:plain oci:via:x
             umoci unpack --rootless --image via:x {directory}"
        ));
    }

    /// The files and symlinks below a directory, with their modes.
    pub fn files(&self, directory: &str) -> BTreeMap<String, (u32, String)> {
        let snapshot: Snapshot = self.snapshot(directory);
        let files = snapshot.into_iter().filter(|(_, (mode, ..))| mode & libc::S_IFMT != libc::S_IFDIR);
        files.map(|(name, (mode, _, content))| (name, (mode, digest(&content)[7..19].to_owned()))).collect()
    }
}
