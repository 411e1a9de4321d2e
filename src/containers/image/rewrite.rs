//! Writes the changed layers, and then all that refers to them by digest: configurations, manifests, indexes and lists.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::Read;

use serde_json::{Value, json};

use super::attachments::{Subject, subject_field};
use super::catalog::{Catalog, ManifestReference, ReferenceTarget, flatten};
use super::descriptor::{self, CONTAINERD_NAME, REF_NAME, blob_name, retarget, set};
use super::files::{DOCKER_LIST, Files, INDEX, REPOSITORIES};
use super::journal;
use super::sink::{Blob, BlobDestination, Sink};
use super::tag::Tag;
use crate::base::error::Result;
use crate::base::limits;
use crate::containers::container::{Rebuild, Rebuilt};
use crate::containers::format::digest_in;
use crate::containers::members::Edits;
use crate::system::files::Phase;

/// Has the GPUs that a changed image was slimmed for.
const LABEL: &str = "kpack.gpus";
/// In a configuration, this says which build step made the layer at each position. `--cache-from` would take a slimmed
/// layer for the result of that step.
const INLINE_CACHE: &str = "moby.buildkit.cache.v0";

#[derive(Clone)]
struct NewLayer {
    blob: Blob,
    /// The digest of the layer once it is expanded.
    id: String,
}

struct NewImage {
    config: Blob,
    /// `None` for a layer that stays.
    layers: Vec<Option<NewLayer>>,
}

struct Rewriter<'a> {
    catalog: &'a Catalog,
    job: &'a Rebuild<'a>,
    sink: Sink<'a>,
    /// `None` for an image that stays.
    images: Vec<Option<NewImage>>,
    /// The old files that are still needed.
    needed: BTreeSet<String>,
    /// The name of the first new file for each old one.
    successors: HashMap<String, String>,
    /// The new form of each manifest and index, by its old digest.
    documents: HashMap<String, Blob>,
    /// Those of the configurations and layers that have been replaced, and of those layers once expanded.
    old_digests: Vec<String>,
}

pub fn rewrite<'a>(
    catalog: &'a Catalog,
    files: &Files,
    home: BlobDestination<'a>,
    job: &'a Rebuild<'a>,
) -> Result<Rebuilt> {
    let is_changed = |image: usize| job.edits[image].iter().any(|edits| !edits.is_empty());
    let mut needed = catalog.files_of((0..catalog.images.len()).filter(|&image| !is_changed(image)));
    for (image, edits) in catalog.images.iter().zip(job.edits) {
        let staying = image.layers.iter().zip(edits).filter(|(_, edits)| edits.is_empty());
        needed.extend(staying.map(|(&layer, _)| catalog.layers[layer].name.clone()));
    }
    let sink = Sink::start(home, job.workers)?;
    let mut rewriter = Rewriter {
        catalog,
        job,
        sink,
        images: Vec::new(),
        needed,
        successors: HashMap::new(),
        documents: HashMap::new(),
        old_digests: Vec::new(),
    };
    let mut rebuilt = Rebuilt { layers: rewriter.write_images()?, ..Rebuilt::default() };

    if let Some((index, entries)) = &catalog.index {
        let all = flatten(entries);
        let (stale, dropped) = stale_digests(&all, &is_changed);
        rewriter.write_index(index, entries, &stale)?;
        if dropped > 0 {
            let what = if dropped == 1 {
                "1 signature or attestation is".to_owned()
            } else {
                format!("{dropped} signatures and attestations are")
            };
            rebuilt.notes.push(format!("{what} dropped, because the image has changed; sign the new image"));
        }
        rebuilt.notes.extend(note_on_unsaved(&all));
    }
    if let Some(entries) = &catalog.docker {
        rewriter.write_docker_lists(entries, files)?;
    }
    let Rewriter { sink, needed, successors, .. } = rewriter;
    let mut old_files = catalog.all_files();
    if let Files::Directory(tree) = files {
        old_files.extend(journal::read(tree)?);
    }
    let with_link_targets = |names: BTreeSet<String>| {
        BTreeSet::from_iter(names.into_iter().flat_map(|name| [files.real_name(&name), Some(name)]).flatten())
    };
    rebuilt.size = sink.finish(&(&with_link_targets(old_files) - &with_link_targets(needed)), &successors)?;
    Ok(rebuilt)
}

fn note_on_unsaved(all: &[&ManifestReference]) -> Option<String> {
    let is_unsaved =
        |entry: &&&ManifestReference| matches!(entry.target, ReferenceTarget::Unsaved) && entry.subject.is_none();
    let name = |entry: &&ManifestReference| match descriptor::platform_of(&entry.descriptor["platform"]) {
        platform if platform.is_empty() => format!("sha256:{}", entry.digest),
        platform => platform,
    };
    let names: BTreeSet<_> = all.iter().filter(is_unsaved).map(name).collect();
    (!names.is_empty())
        .then(|| format!("not slimmed, because the file lacks their layers: {}", crate::gpu::list(&names)))
}

/// The digests that no longer hold: those of changed images, of what is attached to a stale one, and of the indexes that
/// list a stale one. Also counts the signatures and attestations among them.
fn stale_digests<'a>(all: &[&'a ManifestReference], is_changed: &dyn Fn(usize) -> bool) -> (HashSet<&'a str>, usize) {
    let mut stale = HashSet::<&str>::new();
    let mut attachments = 0;
    loop {
        let count = stale.len();
        for reference in all.iter().rev() {
            let is_stale = match (&reference.subject, &reference.target) {
                (Some(Subject::Digests(digests)), _) => digests.iter().all(|digest| stale.contains(digest.as_str())),
                (Some(Subject::TheImage), _) => !stale.is_empty(),
                (None, ReferenceTarget::Image(manifest, image)) => {
                    is_changed(*image) || has_stale_subject(manifest, &stale)
                }
                (None, ReferenceTarget::Index(index, entries)) => {
                    has_stale_subject(index, &stale)
                        || entries.iter().any(|entry| stale.contains(entry.digest.as_str()))
                }
                (None, _) => false,
            };
            if is_stale && stale.insert(&reference.digest) && reference.subject.is_some() {
                attachments += usize::from(!matches!(
                    reference.target,
                    ReferenceTarget::Index(..) | ReferenceTarget::LayerIndex(_)
                ));
            }
        }
        if stale.len() == count {
            return (stale, attachments);
        }
    }
}

fn has_stale_subject(document: &Value, stale: &HashSet<&str>) -> bool {
    subject_field(document).is_some_and(|digest| stale.contains(digest))
}

fn to_json(document: &Value) -> impl FnOnce(&mut dyn std::io::Write) -> Result<()> {
    move |output| Ok(output.write_all(document.to_string().as_bytes())?)
}

impl Rewriter<'_> {
    /// Gives the name, by its digest, of the file that takes the place of `old`.
    fn namer(&self, old: &str, extension: &'static str) -> impl Fn(&str) -> String + use<> {
        let old = old.to_owned();
        let is_free = !self.needed.contains(&old) && !self.sink.has_written(&old);
        // An index finds a blob only by this name. The old one may have been a link to another.
        let is_blob = self.catalog.index.is_some();
        move |digest| match digest_in(&old) {
            _ if is_blob => blob_name(digest),
            Some(old_digest) => old.replace(old_digest, digest),
            None if is_free => old.clone(),
            None => format!("{digest}.{extension}"),
        }
    }

    /// Returns how many of the old layers have been rewritten.
    fn write_images(&mut self) -> Result<u64> {
        let job = self.job;
        // Images that share a layer may need different edits of it.
        let mut forms = HashMap::<usize, Vec<(&Edits, NewLayer)>>::new();
        for (image, edits) in self.catalog.images.iter().zip(job.edits) {
            let mut layers = Vec::new();
            for (&layer, edits) in image.layers.iter().zip(edits) {
                if edits.is_empty() {
                    layers.push(None);
                    continue;
                }
                let forms = forms.entry(layer).or_default();
                let new = match forms.iter().find(|(other, _)| *other == edits) {
                    Some((_, new)) => new.clone(),
                    None => forms.push_mut((edits, self.write_layer(layer, edits)?)).1.clone(),
                };
                layers.push(Some(new));
            }
            if layers.iter().all(Option::is_none) {
                self.images.push(None);
                continue;
            }

            let mut config = image.config.json.clone();
            for (position, new) in layers.iter().enumerate() {
                if let Some(new) = new {
                    config["rootfs"]["diff_ids"][position] = format!("sha256:{}", new.id).into();
                }
            }
            descriptor::remove(&mut config, INLINE_CACHE);
            if !job.labels.gpus.is_empty() {
                set(&mut config, &["config", "Labels", LABEL], job.labels.gpus.into());
            } else if config["config"]["Labels"][LABEL].is_null() {
                set(&mut config, &["config", "Labels", LABEL], "all".into());
            }
            let old = &image.config.name;
            let config = self.sink.add(Phase::Dependencies, old, self.namer(old, "json"), to_json(&config))?;
            self.successors.entry(old.clone()).or_insert_with(|| config.name.clone());
            self.old_digests.push(image.config.digest.clone());
            self.images.push(Some(NewImage { config, layers }));
        }
        Ok(forms.len() as u64)
    }

    fn write_layer(&mut self, layer: usize, edits: &Edits) -> Result<NewLayer> {
        let job = self.job;
        let old = &self.catalog.layers[layer];
        let mut id = None;
        let blob = self.sink.add(Phase::Dependencies, &old.name, self.namer(&old.name, "tar"), |output| {
            id = old.tarball.rebuild(&job.listings[layer], edits, output, job.zstd_level, job.workers)?;
            Ok(())
        })?;
        self.successors.entry(old.name.clone()).or_insert_with(|| blob.name.clone());
        let expected = &old.tarball.expected;
        self.old_digests.extend([&expected.digest, &expected.expanded_digest].into_iter().flatten().cloned());
        Ok(NewLayer { id: id.map_or_else(|| blob.digest.clone(), |id| id.hex()), blob })
    }

    fn write_index(&mut self, index: &Value, entries: &[ManifestReference], stale: &HashSet<&str>) -> Result<()> {
        let mut descriptors = self.descriptors(entries, stale)?;
        if let Some(tag) = self.job.labels.tag {
            // All that is no attachment is the one image, under each of its old tags.
            let mut is_tagged = false;
            descriptors
                .retain(|(reference, _)| reference.subject.is_some() || !std::mem::replace(&mut is_tagged, true));
            if let Some((_, descriptor)) = descriptors.iter_mut().find(|(reference, _)| reference.subject.is_none()) {
                self.set_tag(descriptor, tag);
            }
        }
        let mut index = index.clone();
        set(&mut index, &["manifests"], descriptors.into_iter().map(|(_, descriptor)| descriptor).collect());
        self.write_list(INDEX, &index)
    }

    fn write_list(&mut self, name: &str, list: &Value) -> Result<()> {
        self.sink.add(Phase::PackageLists, name, |_| name.to_owned(), to_json(list)).map(drop)
    }

    fn set_tag(&self, descriptor: &mut Value, tag: &Tag) {
        if self.catalog.docker.is_some() || descriptor::annotation(descriptor, CONTAINERD_NAME).is_some() {
            set(descriptor, &["annotations", CONTAINERD_NAME], tag.full().into());
            set(descriptor, &["annotations", REF_NAME], tag.version.clone().into());
        } else {
            set(descriptor, &["annotations", REF_NAME], tag.text.clone().into());
        }
    }

    /// The new descriptor of each reference that stays.
    fn descriptors<'r>(
        &mut self,
        references: &'r [ManifestReference],
        stale: &HashSet<&str>,
    ) -> Result<Vec<(&'r ManifestReference, Value)>> {
        let mut descriptors = Vec::new();
        for reference in references {
            let mut descriptor = reference.descriptor.clone();
            if !stale.contains(reference.digest.as_str()) {
                let all = flatten(std::slice::from_ref(reference));
                self.needed.extend(all.iter().flat_map(|reference| reference.files.iter().cloned()));
            } else if let Some(blob) = self.write_document(reference, stale)? {
                retarget(&mut descriptor, &blob.digest, blob.size, &self.old_digests);
            } else {
                continue;
            }
            descriptors.push((reference, descriptor));
        }
        Ok(descriptors)
    }

    /// Writes a stale manifest or index anew. `None` if it is dropped.
    fn write_document(&mut self, reference: &ManifestReference, stale: &HashSet<&str>) -> Result<Option<Blob>> {
        if let Some(blob) = self.documents.get(&reference.digest) {
            return Ok(Some(blob.clone()));
        }
        let mut document = match &reference.target {
            ReferenceTarget::Image(manifest, image) => {
                let mut manifest = manifest.clone();
                if let Some(new) = &self.images[*image] {
                    retarget(&mut manifest["config"], &new.config.digest, new.config.size, &self.old_digests);
                    for (position, layer) in new.layers.iter().enumerate() {
                        if let Some(NewLayer { blob, .. }) = layer {
                            retarget(&mut manifest["layers"][position], &blob.digest, blob.size, &self.old_digests);
                        }
                    }
                }
                manifest
            }
            ReferenceTarget::Index(index, entries) if reference.subject.is_none() => {
                let mut index = index.clone();
                index["manifests"] =
                    self.descriptors(entries, stale)?.into_iter().map(|(_, descriptor)| descriptor).collect();
                index
            }
            _ => return Ok(None),
        };
        descriptor::remove_stale_annotations(&mut document, &self.old_digests);
        if has_stale_subject(&document, stale) {
            descriptor::remove(&mut document, "subject");
        }
        let blob = self.sink.add(Phase::Dependencies, &blob_name(&reference.digest), blob_name, to_json(&document))?;
        self.documents.insert(reference.digest.clone(), blob.clone());
        Ok(Some(blob))
    }

    fn write_docker_lists(&mut self, entries: &[(Value, usize)], files: &Files) -> Result<()> {
        // What Docker's lists call an image or a layer, old and new.
        let mut renamed = HashMap::new();
        for (old, new) in self.catalog.images.iter().zip(&self.images) {
            let Some(new) = new else { continue };
            renamed.insert(format!("sha256:{}", old.config.digest), format!("sha256:{}", new.config.digest));
            if let Some((&old, Some(new))) = old.layers.last().zip(new.layers.last()) {
                renamed.extend(
                    digest_in(&self.catalog.layers[old].name).map(|old| (old.to_owned(), new.blob.digest.clone())),
                );
            }
        }
        let rename = |value: &mut Value| {
            if let Some(new) = value.as_str().and_then(|old| renamed.get(old)) {
                *value = new.as_str().into();
            }
        };

        let tag = self.job.labels.tag;
        let tagged = entries.iter().position(|(entry, _)| !entry["RepoTags"][0].is_null()).unwrap_or(0);
        let mut list = Vec::new();
        for (position, (entry, image)) in entries.iter().enumerate() {
            let mut entry = self.docker_entry(entry, *image);
            entry.get_mut("Parent").map(rename);
            if let Some(tag) = tag {
                entry["RepoTags"] = if position == tagged { json!([tag.short()]) } else { Value::Null };
            }
            list.push(entry);
        }
        self.write_list(DOCKER_LIST, &list.into())?;

        // Only Docker before 1.10 reads this. It has the top layer for each name and tag.
        let Some((_, content)) = files.find(REPOSITORIES)? else { return Ok(()) };
        let Ok(mut names) =
            serde_json::from_reader::<_, Value>(std::io::BufReader::new(content.take(limits::TEXT_BYTES)))
        else {
            return Ok(());
        };
        let tags =
            names.as_object_mut().into_iter().flat_map(|names| names.values_mut()).filter_map(Value::as_object_mut);
        let mut top = None;
        for layer in tags.flat_map(|tags| tags.values_mut()) {
            rename(layer);
            top = Some(layer.clone());
        }
        if let Some((tag, top)) = tag.zip(top) {
            names = json!({tag.familiar_repository(): {&tag.version: top}});
        }
        self.write_list(REPOSITORIES, &names)
    }

    fn docker_entry(&self, old: &Value, image: usize) -> Value {
        let mut entry = old.clone();
        let Some(new) = &self.images[image] else { return entry };
        entry["Config"] = new.config.name.as_str().into();
        let old_ids = &self.catalog.images[image].config.json["rootfs"]["diff_ids"];
        for (position, layer) in new.layers.iter().enumerate() {
            let Some(NewLayer { blob, .. }) = layer else { continue };
            entry["Layers"][position] = blob.name.as_str().into();
            // This says where else the old layer can be had.
            if let Some(sources) = entry.get_mut("LayerSources").and_then(Value::as_object_mut) {
                sources.remove(old_ids[position].as_str().unwrap_or_default());
            }
        }
        entry
    }
}
