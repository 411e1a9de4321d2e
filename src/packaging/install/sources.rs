//! What the sources of an install offer.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::http;
use crate::base::error::{Error, ErrorKind, InFile, Result, ensure, error};
use crate::base::progress::Progress;
use crate::containers::artifact::{GENERIC, MANIFEST, split_name};
use crate::containers::receipt::InstalledPart;
use crate::containers::tarball;
use crate::gpu::{Target, members_of};
use crate::packaging::artifact::repository::{CHECKSUM_EXTENSION, INDEX, RepositoryIndex};
use crate::system::files;

/// The characters of a file's name that must be escaped in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');

/// Whose code an offer holds.
#[derive(Clone, PartialEq)]
pub enum OfferKind {
    /// A tree or a flat tarball, with any GPUs' code.
    Flat,
    /// An artifact with host code only.
    Generic,
    /// An artifact for these targets and families. None are known for a group with a name of its own and no index.
    Device(Vec<String>),
}

/// One artifact, tarball or tree that a source has, and that may be installed.
pub struct Offer {
    pub name: String,
    pub component: String,
    pub shape: OfferKind,
    /// A path or a URL.
    pub location: String,
    /// The tarball's file name, or `None` for a directory.
    pub tarball: Option<String>,
    pub size: Option<u64>,
    pub sha256: Option<String>,
    /// Whether the offer comes from an index or a directory of artifacts, and so with all the others of its component.
    pub is_listed: bool,
}

impl Offer {
    fn artifact(name: &str, location: String, tarball: Option<&str>) -> Self {
        let (component, target) = split_name(name).or_else(|| name.rsplit_once('_')).unwrap_or((name, GENERIC));
        let shape = if target == GENERIC { OfferKind::Generic } else { OfferKind::Device(targets_named(target)) };
        let name = name.to_owned();
        let component = component.to_owned();
        let tarball = tarball.map(str::to_owned);
        Self { name, component, shape, location, tarball, size: None, sha256: None, is_listed: false }
    }

    /// An installed artifact, where it came from and as it was then.
    pub fn recalled(name: &str, part: &InstalledPart) -> Self {
        let file = percent_decode_str(part.source.rsplit(['/', '\\']).next().unwrap_or_default()).decode_utf8_lossy();
        let tarball = tarball::stem(&file).map(|_| &*file);
        let shape =
            if part.is_device { OfferKind::Device(part.gpus.iter().cloned().collect()) } else { OfferKind::Generic };
        let offer = Self::artifact(name, part.source.clone(), tarball);
        Self { component: part.component.clone(), shape, sha256: part.sha256.clone(), ..offer }
    }

    fn flat(self) -> Self {
        // Every version and family of TheRock's distribution takes the place of any other.
        let name = if self.name.starts_with("therock-dist-") { "therock-dist".to_owned() } else { self.name };
        Self { component: name.clone(), name, shape: OfferKind::Flat, ..self }
    }

    fn of_tarball(file: &str, location: String) -> Option<Self> {
        let name = tarball::stem(file)?.0;
        let has_artifact_extension = file.ends_with(".zst") || file.ends_with(".xz");
        let has_artifact_name = name.matches('_').count() >= 2 || split_name(name).is_some();
        let is_artifact = has_artifact_extension && has_artifact_name && !name.starts_with("therock-dist-");
        let offer = Self::artifact(name, location, Some(file));
        Some(if is_artifact { offer } else { offer.flat() })
    }

    /// Returns `None` unless the path is a tarball, or a directory with a manifest.
    fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let location = path.to_str()?.to_owned();
        if !path.is_dir() {
            let mut offer = Self::of_tarball(name, location)?;
            offer.size = path.metadata().ok().map(|metadata| metadata.len());
            Some(offer)
        } else if path.join(MANIFEST).is_file() {
            Some(Self::artifact(name, location, None))
        } else {
            None
        }
    }

    /// Looks beside a tarball for its checksum, unless an index has given that.
    pub fn find_checksum(&mut self, progress: &dyn Progress) -> Result<()> {
        if self.tarball.is_none() || self.sha256.is_some() {
            return Ok(());
        }
        let (location, text) = if http::is_url(&self.location) {
            let (path, query) = http::split_query(&self.location);
            let url = format!("{path}{CHECKSUM_EXTENSION}{query}");
            let text = http::text(&url, progress);
            (url, text)
        } else {
            let path = format!("{}{CHECKSUM_EXTENSION}", self.location);
            let text = files::read_text(path.as_ref());
            (path, text)
        };
        match text {
            Ok(text) => self.sha256 = Some(parse_checksum(&text).in_file(http::public(&location))?),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// The family or target that the end of an artifact's name stands for, if it stands for one.
fn targets_named(name: &str) -> Vec<String> {
    for family in [name.to_owned(), format!("{name}-all")] {
        if members_of(&family).is_some() {
            return vec![family];
        }
    }
    if Target::parse(name).is_some() { vec![name.to_owned()] } else { Vec::new() }
}

fn parse_checksum(text: &str) -> Result<String> {
    let digest = text.trim_start_matches('\u{feff}').split_whitespace().next().unwrap_or_default();
    let is_digest = digest.len() == 64 && digest.bytes().all(|c| c.is_ascii_hexdigit());
    ensure!(is_digest, Malformed, "it does not start with a SHA-256 digest");
    Ok(digest.to_ascii_lowercase())
}

/// What all the sources offer, each offer once.
pub fn all_offers(sources: &[String], progress: &dyn Progress) -> Result<Vec<Offer>> {
    let mut offers = Vec::new();
    for source in sources {
        if http::is_url(source) {
            offers.extend(remote_offers(source, progress)?);
        } else {
            offers.extend(local_offers(source)?);
        }
    }
    let mut offers = without_repeats(offers)?;
    correct_components(&mut offers);
    Ok(offers)
}

/// Two offers may have one name only if they are the same file.
fn without_repeats(offers: Vec<Offer>) -> Result<Vec<Offer>> {
    let mut distinct = Vec::<Offer>::new();
    let mut positions = HashMap::new();
    for offer in offers {
        let position = *positions.entry(offer.name.clone()).or_insert(distinct.len());
        let Some(other) = distinct.get(position) else {
            distinct.push(offer);
            continue;
        };
        let is_same = other.location == offer.location || (other.sha256.is_some() && other.sha256 == offer.sha256);
        if !is_same {
            let first = http::public(&other.location);
            let second = http::public(&offer.location);
            let name = &offer.name;
            let clash = error!(Refused, "{first} and {second} are both called {name}, so one would replace the other");
            return Err(clash.with_hint("rename one of them, or install only one"));
        }
    }
    Ok(distinct)
}

/// A group's name may have underscores of its own, so its component is that of the generic artifact beside it.
fn correct_components(offers: &mut [Offer]) {
    let components: HashSet<_> =
        offers.iter().filter(|offer| offer.shape == OfferKind::Generic).map(|offer| offer.component.clone()).collect();
    for offer in offers {
        let is_named_group = matches!(offer.shape, OfferKind::Device(_)) && split_name(&offer.name).is_none();
        if !is_named_group {
            continue;
        }
        let mut starts = offer.name.rmatch_indices('_').map(|(end, _)| &offer.name[..end]);
        if let Some(longest) = starts.find_map(|start| components.get(start)) {
            offer.component = longest.clone();
        }
    }
}

/// The URL is that of a tarball, of an index, or of a directory with an index.
fn remote_offers(url: &str, progress: &dyn Progress) -> Result<Vec<Offer>> {
    let public = http::public(url);
    let file = percent_decode_str(public.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
    if let Some(offer) = Offer::of_tarball(&file, url.to_owned()) {
        return Ok(vec![offer]);
    }
    // A query may be a token that opens all of the repository.
    let (base, query) = http::split_query(url);
    let base = base.trim_end_matches(INDEX).trim_end_matches('/');
    let add_hint =
        |error: Error| error.with_hint("name a tarball, or a directory that `kpack split --archive` has written");
    let text = http::text(&format!("{base}/{INDEX}{query}"), progress).map_err(add_hint)?;
    let index = RepositoryIndex::parse(&text).in_file(&public).map_err(add_hint)?;
    Ok(indexed_offers(index, |file| format!("{base}/{}{query}", utf8_percent_encode(file, RESERVED))))
}

/// The source is a tarball, an artifact, a directory of those, or else a tree.
fn local_offers(source: &str) -> Result<Vec<Offer>> {
    let path = Path::new(source).canonicalize().in_file(source)?;
    if let Some(offer) = Offer::of_path(&path) {
        return Ok(vec![offer]);
    }
    ensure!(path.is_dir(), Malformed, "{source} is not a tarball, an artifact or a tree");
    let artifacts = artifacts_in(&path)?;
    let has_artifact_name = artifacts.iter().any(|offer| split_name(&offer.name).is_some());
    if has_artifact_name || path.join(INDEX).exists() {
        return Ok(artifacts);
    }
    let tree = Offer::artifact(&files::name_of(&path), path.to_string_lossy().into_owned(), None).flat();
    Ok(vec![tree])
}

/// Of the forms that an artifact may have there, the indexed one is preferred, then a tarball, then a directory.
fn artifacts_in(directory: &Path) -> Result<Vec<Offer>> {
    let mut children: Vec<_> = files::children(directory)?.iter().filter_map(|path| Offer::of_path(path)).collect();
    children.sort_by_key(|offer| match offer.tarball.as_deref().and_then(tarball::stem) {
        Some((_, rank)) => rank,
        None => usize::MAX,
    });
    let mut candidates = Vec::new();
    let index_path = directory.join(INDEX);
    if index_path.exists() {
        let index = RepositoryIndex::parse(&files::read_text(&index_path)?).in_file(&index_path)?;
        candidates = indexed_offers(index, |file| directory.join(file).to_string_lossy().into_owned());
    }
    candidates.extend(children);

    let mut by_name = BTreeMap::new();
    for offer in candidates {
        if offer.shape != OfferKind::Flat {
            by_name.entry(offer.name.clone()).or_insert(Offer { is_listed: true, ..offer });
        }
    }
    Ok(by_name.into_values().collect())
}

/// `locate` gives the path or URL of a file beside the index.
fn indexed_offers(index: RepositoryIndex, locate: impl Fn(&str) -> String) -> Vec<Offer> {
    let mut offers = Vec::new();
    for listed in index.artifacts {
        let Some((name, _)) = tarball::stem(&listed.file) else { continue };
        let mut offer = Offer::artifact(name, locate(&listed.file), Some(&listed.file));
        offer.shape =
            if listed.architectures.is_empty() { OfferKind::Generic } else { OfferKind::Device(listed.architectures) };
        offer.size = Some(listed.size);
        offer.sha256 = Some(listed.sha256.to_ascii_lowercase());
        offer.is_listed = true;
        offers.push(offer);
    }
    offers
}
