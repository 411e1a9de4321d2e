//! An image file as a [`Container`]: its volumes are layers, and it has a stack for each image.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use super::catalog::{Catalog, Image};
use super::descriptor::platform_of;
use super::files::{Files, ImageTarball};
use super::journal;
use super::rewrite::rewrite;
use super::sink::BlobDestination;
use super::tag::Tag;
use crate::base::error::{Result, error};
use crate::containers::compression::StreamCompression;
use crate::containers::container::{Container, Rebuild, Rebuilt};
use crate::containers::members::{Listing, MemberFilter, Stack};
use crate::system::files::{Store, Tree};
use crate::system::stream::{Slice, Watched};
use crate::system::workers::Workers;

pub struct ImageFile {
    files: Files,
    catalog: Catalog,
}

impl ImageFile {
    /// `path` is its name in errors.
    pub fn in_directory(tree: &Tree, path: &Path) -> Result<Self> {
        Self::of(Files::Directory(Box::new(tree.clone())), path)
    }

    /// `None` if the tarball is no image.
    pub fn in_tarball(file: &Slice, path: &Path, store: &Store, workers: &Workers<'_>) -> Result<Option<Self>> {
        ImageTarball::open(file, store, workers)?.map(|archive| Self::of(Files::Archive(archive), path)).transpose()
    }

    fn of(files: Files, path: &Path) -> Result<Self> {
        Ok(Self { catalog: Catalog::read(&files, path)?, files })
    }

    /// For each image, as little as tells it from the others.
    fn names(&self) -> Vec<String> {
        let images = &self.catalog.images;
        let tag = |image: &Image| image.tag.clone().unwrap_or_default();
        let platform = |image: &Image| platform_of(&image.config.json);
        let choices: [&dyn Fn(&Image) -> String; 4] =
            [&|_| String::new(), &tag, &platform, &|image| format!("{} {}", tag(image), platform(image))];
        for choice in choices {
            let names: Vec<_> = images.iter().map(|image| choice(image).trim().to_owned()).collect();
            let is_distinct = HashSet::<&String>::from_iter(&names).len() == names.len();
            if is_distinct && (names.len() == 1 || names.iter().all(|name| !name.is_empty())) {
                return names;
            }
        }
        (1..=images.len()).map(|number| format!("image {number}")).collect()
    }
}

impl Container for ImageFile {
    fn volume_sizes(&self) -> Vec<u64> {
        self.catalog.layers.iter().map(|layer| layer.tarball.bytes.size()).collect()
    }

    fn stacks(&self) -> Vec<Stack> {
        self.names()
            .into_iter()
            .zip(&self.catalog.images)
            .map(|(name, image)| Stack::of_image(name, &image.layers, image.environment()))
            .collect()
    }

    fn list(&self, volume: usize, filter: &MemberFilter<'_>) -> Result<Listing> {
        self.catalog.layers[volume].tarball.list(filter)
    }

    fn rebuild(&self, job: &Rebuild<'_>) -> Result<Rebuilt> {
        let archive = match &self.files {
            Files::Directory(tree) => {
                return rewrite(&self.catalog, &self.files, BlobDestination::Directory(tree, job.place.output), job);
            }
            Files::Archive(archive) => archive,
        };
        let mut file = job.place.create()?;
        let mut rebuilt = Rebuilt::default();
        if archive.compression == StreamCompression::None {
            rebuilt = rewrite(&self.catalog, &self.files, BlobDestination::Archive(archive, &mut file), job)?;
        } else {
            // A header comes before its file, and is written after it.
            let plain = job.store.add(|plain| {
                rebuilt = rewrite(&self.catalog, &self.files, BlobDestination::Archive(archive, plain), job)?;
                Ok(())
            })?;
            job.workers.expect(plain.size);
            let input = &mut Watched::new(plain.open()?, |bytes| job.workers.step(bytes.len() as u64));
            archive.compression.encode(input, &mut file.writer(), job.zstd_level, job.workers)?;
            plain.remove();
        }
        Ok(Rebuilt { size: file.size(), file: Some(file), ..rebuilt })
    }

    fn is_unfinished(&self) -> bool {
        matches!(&self.files, Files::Directory(tree) if journal::is_in(tree))
    }

    fn describe(&self, stack: usize, layer: usize) -> Option<(String, String)> {
        let image = &self.catalog.images[stack];
        let expected = &self.catalog.layers[image.layers[layer]].tarball.expected;
        let digest = expected.digest.as_ref().or(expected.expanded_digest.as_ref())?;
        let history = image.config.json["history"].as_array().into_iter().flatten();
        let step = history.filter(|step| step["empty_layer"] != true).nth(layer).unwrap_or(&Value::Null);
        Some((format!("sha256:{digest}"), step["created_by"].as_str().unwrap_or_default().to_owned()))
    }

    fn check_tag(&self, _: &Tag) -> Result<()> {
        let count = match &self.catalog.index {
            Some((_, entries)) => HashSet::<&String>::from_iter(
                entries.iter().filter(|entry| entry.subject.is_none()).map(|entry| &entry.digest),
            )
            .len(),
            None => self.catalog.images.len(),
        };
        if count > 1 {
            return Err(error!(InvalidArgument, "--tag names one image, and this has {count}")
                .with_hint("save each by itself, or leave out --tag"));
        }
        Ok(())
    }
}
