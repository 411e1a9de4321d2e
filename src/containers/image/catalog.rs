//! Reads the lists, manifests and configurations of an image file, and checks each against its digest.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::attachments::{self, Subject};
use super::descriptor::{self, CONTAINERD_NAME, blob_name, digits_of};
use super::files::{DOCKER_LIST, Files, INDEX, LAYOUT};
use crate::base::bytes::without_bom;
use crate::base::digest::Hashing;
use crate::base::error::{InFile, Result, THROUGH, ensure, error};
use crate::base::limits;
use crate::containers::format::digest_in;
use crate::containers::tarball::{ExpectedDigests, TarVolume};
use crate::system::stream::Slice;

#[derive(Default)]
pub struct Catalog {
    /// Each once, however many images have it.
    pub layers: Vec<LayerFile>,
    pub images: Vec<Image>,
    /// `index.json`, and what it lists.
    pub index: Option<(Value, Vec<ManifestReference>)>,
    /// The entries of `manifest.json`, each with its image.
    pub docker: Option<Vec<(Value, usize)>>,
}

pub struct LayerFile {
    pub name: String,
    pub tarball: TarVolume,
}

pub struct Image {
    pub config: Document,
    /// Positions in [`Catalog::layers`].
    pub layers: Vec<usize>,
    pub tag: Option<String>,
}

impl Image {
    /// The `NAME=value` strings of its configuration.
    pub fn environment(&self) -> Vec<String> {
        let variables = self.config.json["config"]["Env"].as_array().into_iter().flatten();
        variables.filter_map(Value::as_str).map(str::to_owned).collect()
    }
}

pub struct Document {
    /// The name of its file.
    pub name: String,
    pub digest: String,
    pub json: Value,
}

/// An entry of an index.
pub struct ManifestReference {
    pub descriptor: Value,
    pub digest: String,
    /// Set if it is an attachment.
    pub subject: Option<Subject>,
    /// The names of the blobs that it needs, its own among them. Those of an index's entries are theirs.
    pub files: Vec<String>,
    pub target: ReferenceTarget,
}

pub enum ReferenceTarget {
    Index(Value, Vec<ManifestReference>),
    /// A manifest, and its position in [`Catalog::images`].
    Image(Value, usize),
    /// A SOCI index, with the digests of the layers that it describes.
    LayerIndex(Vec<String>),
    /// An image that its index lists, but that the file does not hold in full.
    Unsaved,
    /// An attachment, or another kind of artifact.
    Other,
}

/// The references, and all below them.
pub fn flatten(references: &[ManifestReference]) -> Vec<&ManifestReference> {
    let mut all: Vec<_> = references.iter().collect();
    for reference in references {
        if let ReferenceTarget::Index(_, entries) = &reference.target {
            all.extend(flatten(entries));
        }
    }
    all
}

/// What ties an image's manifest to a SOCI index.
struct ImageLinks {
    digest: String,
    soci_index: Option<String>,
    /// Their descriptors.
    layers: Vec<Value>,
}

/// A SOCI index need not name its image. It then belongs to the images that name it, or else to those whose layers it
/// describes.
fn attach_layer_indexes(references: &mut [ManifestReference], images: &[ImageLinks]) {
    for reference in references {
        match &mut reference.target {
            ReferenceTarget::Index(_, entries) => attach_layer_indexes(entries, images),
            ReferenceTarget::LayerIndex(described) if reference.subject.is_none() => {
                let is_described = |layer: &Value| described.iter().any(|digest| layer["digest"] == **digest);
                let mut owners =
                    Vec::from_iter(images.iter().filter(|image| image.soci_index.as_ref() == Some(&reference.digest)));
                if owners.is_empty() {
                    owners.extend(images.iter().filter(|image| image.layers.iter().any(is_described)));
                }
                let digests = owners.iter().map(|image| image.digest.clone()).collect();
                reference.subject = (!owners.is_empty()).then_some(Subject::Digests(digests));
            }
            _ => {}
        }
    }
}

impl Catalog {
    /// `path` is the file's name in errors.
    pub fn read(files: &Files, path: &Path) -> Result<Self> {
        let is_dockers = files.find(DOCKER_LIST)?.is_some();
        let mut reader = CatalogReader {
            files,
            path,
            may_lack_platforms: is_dockers,
            catalog: Self::default(),
            layers: HashMap::new(),
            image_links: Vec::new(),
            manifests: 0,
            bytes: 0,
        };
        if is_dockers {
            let Value::Array(entries) = reader.document(DOCKER_LIST, None)?.json else {
                return Err(error!(Malformed, "{DOCKER_LIST} is not a list of images"));
            };
            let entries = entries.into_iter().map(|entry| reader.docker_image(&entry).map(|image| (entry, image)));
            reader.catalog.docker = Some(entries.collect::<Result<_>>()?);
        }
        if files.find(LAYOUT)?.is_some() {
            let index = reader.document(INDEX, None)?.json;
            let mut entries = reader.entries(&index, None, 0)?;
            attach_layer_indexes(&mut entries, &reader.image_links);
            reader.catalog.index = Some((index, entries));
        }
        ensure!(!reader.catalog.images.is_empty(), Malformed, "it lists no image");
        Ok(reader.catalog)
    }

    /// The names of all files that these images need.
    pub fn files_of(&self, images: impl Iterator<Item = usize>) -> BTreeSet<String> {
        let files = |image: usize| {
            let Image { config, layers, .. } = &self.images[image];
            layers.iter().map(|&layer| self.layers[layer].name.clone()).chain([config.name.clone()])
        };
        images.flat_map(files).collect()
    }

    /// All entries of all indexes.
    pub fn references(&self) -> Vec<&ManifestReference> {
        self.index.as_ref().map(|(_, entries)| flatten(entries)).unwrap_or_default()
    }

    /// The names of all files that the lists lead to.
    pub fn all_files(&self) -> BTreeSet<String> {
        let mut files = self.files_of(0..self.images.len());
        files.extend(self.references().iter().flat_map(|reference| reference.files.iter().cloned()));
        files
    }
}

struct CatalogReader<'a> {
    files: &'a Files,
    path: &'a Path,
    /// Docker and containerd save the whole index of an image, but only the platforms that they have pulled.
    may_lack_platforms: bool,
    catalog: Catalog,
    /// The position of each layer, by the name of its file.
    layers: HashMap<String, usize>,
    image_links: Vec<ImageLinks>,
    manifests: usize,
    bytes: u64,
}

fn list<'a>(document: &'a Value, what: &str) -> Result<&'a [Value]> {
    match document {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(&[]),
        _ => Err(error!(Malformed, "{what} is not a list")),
    }
}

fn check_size(descriptor: &Value, name: &str, content: &Slice) -> Result<()> {
    let stated = descriptor["size"].as_u64().unwrap_or(content.size());
    ensure!(
        stated == content.size(),
        Damaged,
        "{name} is truncated or damaged: it has {} bytes, not {stated}",
        content.size()
    );
    Ok(())
}

/// The names of a manifest's configuration and layers.
fn blobs_of(manifest: &Value) -> Vec<String> {
    let descriptors = manifest["layers"].as_array().into_iter().flatten().chain([&manifest["config"]]);
    descriptors.filter_map(|blob| digits_of(&blob["digest"]).ok()).map(blob_name).collect()
}

impl CatalogReader<'_> {
    fn has_all(&self, names: &[String]) -> Result<bool> {
        names.iter().try_fold(true, |all, name| Ok(all && self.files.find(name)?.is_some()))
    }

    fn count_manifest(&mut self) -> Result<()> {
        self.manifests += 1;
        ensure!(
            self.manifests <= limits::IMAGE_MANIFESTS,
            Malformed,
            "it has more than {} manifests",
            limits::IMAGE_MANIFESTS
        );
        Ok(())
    }

    /// A file that is named for a digest must have that.
    fn document(&mut self, given: &str, descriptor: Option<&Value>) -> Result<Document> {
        let (name, content) = self.files.require(given)?;
        descriptor.map(|descriptor| check_size(descriptor, given, &content)).transpose()?;
        self.bytes += content.size();
        let most = limits::IMAGE_TEXT_BYTES;
        ensure!(self.bytes <= most, Malformed, "with {given}, its manifests and configurations pass {most} bytes");
        let mut text = Vec::new();
        let mut hashing = Hashing::new(content);
        hashing.read_to_end(&mut text)?;
        let digest = hashing.sum().hex();
        ensure!(
            digest_in(given).is_none_or(|stated| stated == digest),
            Damaged,
            "{given} has the wrong digest, sha256:{digest}"
        );
        let json = serde_json::from_slice(without_bom(&text));
        let json = json.map_err(|cause| error!(Malformed, "{given} is not JSON in UTF-8: {cause}"))?;
        Ok(Document { name, digest, json })
    }

    fn docker_image(&mut self, entry: &Value) -> Result<usize> {
        self.count_manifest()?;
        let lacks = |what| error!(Malformed, "an entry of {DOCKER_LIST} does not name its {what}");
        let config = self.document(entry["Config"].as_str().ok_or_else(|| lacks("Config"))?, None)?;
        let mut layers = Vec::new();
        for (position, name) in list(entry.get("Layers").ok_or_else(|| lacks("Layers"))?, "Layers")?.iter().enumerate()
        {
            let source = config.json["rootfs"]["diff_ids"][position]
                .as_str()
                .map_or(&Value::Null, |id| &entry["LayerSources"][id]);
            // The source is the layer as a registry has it, which may be compressed when this one is not.
            let descriptor = serde_json::json!({"mediaType": source["mediaType"]});
            layers.push((name.as_str().ok_or_else(|| lacks("Layers"))?.to_owned(), descriptor));
        }
        self.image(config, &layers, entry["RepoTags"][0].as_str())
    }

    /// `tag` is that of the index itself.
    fn entries(&mut self, index: &Value, tag: Option<&str>, depth: usize) -> Result<Vec<ManifestReference>> {
        ensure!(
            depth < limits::IMAGE_INDEX_DEPTH,
            Malformed,
            "its indexes nest more than {} deep",
            limits::IMAGE_INDEX_DEPTH
        );
        list(&index["manifests"], "`manifests`")?.iter().map(|entry| self.reference(entry, tag, depth)).collect()
    }

    fn reference(&mut self, descriptor: &Value, tag: Option<&str>, depth: usize) -> Result<ManifestReference> {
        self.count_manifest()?;
        let digest = digits_of(&descriptor["digest"])?.to_owned();
        let name = blob_name(&digest);
        let subject = attachments::subject_of(descriptor, &Value::Null);
        let mut reference = ManifestReference {
            descriptor: descriptor.clone(),
            digest,
            subject,
            files: vec![name.clone()],
            target: ReferenceTarget::Other,
        };
        self.may_lack_platforms |= descriptor::annotation(descriptor, CONTAINERD_NAME).is_some();
        let may_be_unsaved = self.may_lack_platforms && depth > 0;
        let kind = descriptor["mediaType"].as_str().unwrap_or("manifest");
        if !["manifest", "index"].iter().any(|word| kind.contains(word)) {
            return Ok(reference);
        }
        if may_be_unsaved && !self.has_all(&reference.files)? {
            return Ok(ManifestReference { target: ReferenceTarget::Unsaved, ..reference });
        }

        let document = self.document(&name, Some(descriptor))?.json;
        let tag = descriptor::tag_of(descriptor).or(tag);
        reference.subject =
            attachments::subject_of(descriptor, &document).filter(|_| !attachments::has_file_system(&document));
        ensure!(
            document["schemaVersion"] != 1,
            Unsupported,
            "{name} is a manifest of version 1; convert the image with `skopeo copy`"
        );
        if document.get("manifests").is_some() {
            let entries = self.entries(&document, tag, depth + 1)?;
            // An index with an image is no attachment, whatever its tag.
            if flatten(&entries).iter().any(|entry| matches!(entry.target, ReferenceTarget::Image(..))) {
                reference.subject = None;
            }
            reference.target = ReferenceTarget::Index(document, entries);
            return Ok(reference);
        }
        let config = &document["config"];
        let descriptors = list(&document["layers"], "`layers`")?;
        if reference.subject.is_some() || !descriptor::is_image_config(config) {
            reference.files.extend(blobs_of(&document));
            let described = attachments::layers_indexed_by(&document);
            if !described.is_empty() {
                reference.target = ReferenceTarget::LayerIndex(described);
            }
            return Ok(reference);
        }
        // containerd saves a manifest without its blobs if it lacks one of them. Another platform may have brought some.
        if may_be_unsaved && !self.has_all(&blobs_of(&document))? {
            return Ok(ManifestReference { target: ReferenceTarget::Unsaved, ..reference });
        }
        let soci_index = attachments::soci_index_of(descriptor, &document).map(str::to_owned);
        // No index has to list that, and its blobs then belong to the image.
        if let Some(name) = soci_index.as_deref().map(blob_name)
            && self.files.find(&name)?.is_some()
        {
            reference.files.extend(blobs_of(&self.document(&name, None)?.json).into_iter().chain([name]));
        }
        self.image_links.push(ImageLinks {
            digest: reference.digest.clone(),
            soci_index,
            layers: descriptors.to_vec(),
        });
        let config = self.document(&blob_name(digits_of(&config["digest"])?), Some(config))?;
        let mut layers = Vec::new();
        for layer in descriptors {
            layers.push((blob_name(digits_of(&layer["digest"])?), layer.clone()));
        }
        let image = self.image(config, &layers, tag)?;
        reference.target = ReferenceTarget::Image(document, image);
        Ok(reference)
    }

    /// `layers` has each one's file and descriptor. Gives the image's position.
    fn image(&mut self, config: Document, layers: &[(String, Value)], tag: Option<&str>) -> Result<usize> {
        ensure!(
            layers.len() <= limits::IMAGE_LAYERS,
            Malformed,
            "an image has more than {} layers",
            limits::IMAGE_LAYERS
        );
        let ids = list(&config.json["rootfs"]["diff_ids"], "`diff_ids`")?;
        ensure!(
            ids.len() == layers.len(),
            Malformed,
            "{} lists {} layers, but its image has {}",
            config.name,
            ids.len(),
            layers.len()
        );
        let mut positions = Vec::new();
        for ((name, descriptor), id) in layers.iter().zip(ids) {
            let path = format!("{}{THROUGH}layer {}", self.path.display(), positions.len() + 1);
            positions.push(self.layer(name, descriptor, id).in_file(path)?);
        }
        let images = &mut self.catalog.images;
        let known = images.iter().position(|image| image.config.name == config.name && image.layers == positions);
        Ok(known.unwrap_or_else(|| {
            images.push(Image { config, layers: positions, tag: tag.map(str::to_owned) });
            images.len() - 1
        }))
    }

    /// `id` is the digest of the layer once it is expanded.
    fn layer(&mut self, given: &str, descriptor: &Value, id: &Value) -> Result<usize> {
        descriptor::check_layer(descriptor)?;
        let (name, content) = self.files.require(given)?;
        check_size(descriptor, given, &content)?;
        let digest = digest_in(given).filter(|_| given.contains("blobs/sha256/")).map(str::to_owned);
        let expanded_digest = Some(digits_of(id)?.to_owned());
        if let Some(&position) = self.layers.get(&name) {
            let expected = &mut self.catalog.layers[position].tarball.expected;
            expected.digest = expected.digest.take().or(digest.clone());
            let agrees = expected.expanded_digest == expanded_digest && (digest.is_none() || expected.digest == digest);
            ensure!(agrees, Damaged, "wrong digest: {name} is listed with two different ones");
            return Ok(position);
        }
        let tarball = TarVolume::new(content, ExpectedDigests { digest, expanded_digest, crc32: None })?;
        self.layers.insert(name.clone(), self.catalog.layers.len());
        self.catalog.layers.push(LayerFile { name, tarball });
        Ok(self.catalog.layers.len() - 1)
    }
}
