//! What the sources of an install offer.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::http;
use crate::base::error::{ErrorKind, InFile, Result, ensure, error};
use crate::containers::tarball;
use crate::gpu::{Target, members_of};
use crate::packaging::artifact;
use crate::packaging::artifact::repository::{CHECKSUM_EXTENSION, INDEX, Index};
use crate::packaging::artifact::{GENERIC, MANIFEST};
use crate::system::files;

/// What a file's name cannot have in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');

#[derive(Clone, PartialEq)]
pub enum Shape {
    /// A tree or a flat tarball, with any GPUs' code.
    Flat,
    Generic,
    /// Its targets and families. None are known for a group with a name of its own and no index.
    Device(Vec<String>),
}

pub struct Offer {
    pub name: String,
    pub component: String,
    pub shape: Shape,
    /// A path or a URL.
    pub location: String,
    /// `None` for a directory.
    pub tarball: Option<String>,
    pub size: Option<u64>,
    pub sha256: Option<String>,
    /// It comes from a listing, which has all that its component has.
    pub is_listed: bool,
}

impl Offer {
    fn artifact(name: &str, location: String, tarball: Option<&str>) -> Self {
        let (component, target) =
            artifact::split_name(name).or_else(|| name.rsplit_once('_')).unwrap_or((name, GENERIC));
        let family = [target.to_owned(), format!("{target}-all")].into_iter().find(|name| members_of(name).is_some());
        let known = family.or_else(|| Target::parse(target).map(|_| target.to_owned()));
        let shape = if target == GENERIC { Shape::Generic } else { Shape::Device(known.into_iter().collect()) };
        let name = name.to_owned();
        let component = component.to_owned();
        let tarball = tarball.map(str::to_owned);
        Self { name, component, shape, location, tarball, size: None, sha256: None, is_listed: false }
    }

    fn flat(self) -> Self {
        // Every version and family of TheRock's distribution takes the place of any other.
        let name = if self.name.starts_with("therock-dist-") { "therock-dist".to_owned() } else { self.name };
        Self { component: name.clone(), name, shape: Shape::Flat, ..self }
    }

    fn of_tarball(file: &str, location: String) -> Option<Self> {
        let name = tarball::stem(file)?.0;
        let is_artifact = (file.ends_with(".zst") || file.ends_with(".xz"))
            && (name.matches('_').count() >= 2 || artifact::split_name(name).is_some());
        let offer = Self::artifact(name, location, Some(file));
        Some(if is_artifact && !name.starts_with("therock-dist-") { offer } else { offer.flat() })
    }

    /// Looks beside a tarball for its checksum, unless an index has given that.
    pub fn find_checksum(&mut self) -> Result<()> {
        if self.tarball.is_none() || self.sha256.is_some() {
            return Ok(());
        }
        let is_remote = http::is_url(&self.location);
        let (path, query) =
            self.location.split_at(self.location.find('?').filter(|_| is_remote).unwrap_or(self.location.len()));
        let location = format!("{path}{CHECKSUM_EXTENSION}{query}");
        let text = match if is_remote { http::text(&location) } else { files::read_text(location.as_ref()) } {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            text => text?,
        };
        let digest =
            text.trim_start_matches('\u{feff}').split_whitespace().next().unwrap_or_default().to_ascii_lowercase();
        let is_digest = digest.len() == 64 && digest.bytes().all(|c| c.is_ascii_hexdigit());
        self.sha256 = Some(
            is_digest
                .then_some(digest)
                .ok_or_else(|| error!(Malformed, "it does not start with a SHA-256 digest"))
                .in_file(http::public(&location))?,
        );
        Ok(())
    }
}

pub fn all_offers(sources: &[String]) -> Result<Vec<Offer>> {
    let mut all = Vec::<Offer>::new();
    for offer in sources.iter().map(|source| offers(source)).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
        match all.iter().find(|other| other.name == offer.name) {
            Some(other)
                if other.location == offer.location || (other.sha256.is_some() && other.sha256 == offer.sha256) => {}
            Some(other) => {
                let first = http::public(&other.location);
                let second = http::public(&offer.location);
                let twins = error!(
                    Refused,
                    "{first} and {second} are both called {}, so one would replace the other", offer.name
                );
                return Err(twins.with_hint("rename one of them, or install only one"));
            }
            None => all.push(offer),
        }
    }
    // A group's name may have underscores of its own, so its component is that of the generic artifact beside it.
    let components: Vec<_> =
        all.iter().filter(|offer| offer.shape == Shape::Generic).map(|offer| offer.component.clone()).collect();
    for offer in all
        .iter_mut()
        .filter(|offer| matches!(offer.shape, Shape::Device(_)) && artifact::split_name(&offer.name).is_none())
    {
        let owners = components.iter().filter(|component| offer.name.starts_with(&format!("{component}_")));
        offer.component = owners.max_by_key(|component| component.len()).unwrap_or(&offer.component).clone();
    }
    Ok(all)
}

fn offers(source: &str) -> Result<Vec<Offer>> {
    if http::is_url(source) {
        let public = http::public(source);
        let file = percent_decode_str(public.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
        if let Some(offer) = Offer::of_tarball(&file, source.to_owned()) {
            return Ok(vec![offer]);
        }
        let base = source.trim_end_matches(INDEX).trim_end_matches('/');
        let index = http::text(&format!("{base}/{INDEX}")).and_then(|text| Index::parse(&text).in_file(&public));
        let index = index.map_err(|error| {
            error.with_hint("name a tarball, or a directory that `kpack split --archive` has written")
        })?;
        return Ok(listed(index, |file| format!("{base}/{}", utf8_percent_encode(file, RESERVED))));
    }

    let path = Path::new(source).canonicalize().in_file(source)?;
    let local = |path: &Path| {
        let name = path.file_name()?.to_str()?;
        let location = path.to_str()?.to_owned();
        match path.is_dir() {
            true => path.join(MANIFEST).is_file().then(|| Offer::artifact(name, location, None)),
            false => Offer::of_tarball(name, location)
                .map(|offer| Offer { size: path.metadata().ok().map(|file| file.len()), ..offer }),
        }
    };
    if let Some(offer) = local(&path) {
        return Ok(vec![offer]);
    }
    ensure!(path.is_dir(), Malformed, "{source} is not a tarball, an artifact or a tree");
    // A tarball is preferred to a directory, and zstd to xz.
    let mut found = BTreeMap::new();
    let mut children: Vec<_> = files::children(&path)?.iter().filter_map(|path| local(path)).collect();
    children.sort_by_key(|offer| offer.tarball.as_deref().and_then(tarball::stem).map_or(usize::MAX, |(_, rank)| rank));
    if path.join(INDEX).exists() {
        let index = Index::parse(&files::read_text(&path.join(INDEX))?).in_file(path.join(INDEX))?;
        children.splice(0..0, listed(index, |file| path.join(file).to_string_lossy().into_owned()));
    }
    for offer in children.into_iter().filter(|offer| offer.shape != Shape::Flat) {
        found.entry(offer.name.clone()).or_insert(Offer { is_listed: true, ..offer });
    }
    if !found.keys().any(|name| artifact::split_name(name).is_some()) && !path.join(INDEX).exists() {
        let name = files::name_of(&path);
        return Ok(vec![Offer::artifact(&name, path.to_string_lossy().into_owned(), None).flat()]);
    }
    Ok(found.into_values().collect())
}

fn listed(index: Index, locate: impl Fn(&str) -> String) -> Vec<Offer> {
    let offers = index.artifacts.into_iter().filter_map(|listed| {
        let offer = Offer::artifact(tarball::stem(&listed.file)?.0, locate(&listed.file), Some(&listed.file));
        let shape = if listed.architectures.is_empty() { Shape::Generic } else { Shape::Device(listed.architectures) };
        Some(Offer {
            shape,
            size: Some(listed.size),
            sha256: Some(listed.sha256.to_ascii_lowercase()),
            is_listed: true,
            ..offer
        })
    });
    offers.collect()
}
