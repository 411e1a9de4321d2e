//! The files that images are made of, in a tarball or in a directory.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::base::bytes::without_bom;
use crate::base::error::{Result, ensure, error};
use crate::base::relative_path::RelativePath;
use crate::base::{limits, open};
use crate::containers::compression::{StreamCompression, decoder};
use crate::containers::format::digest_in;
use crate::containers::members::{check_name, path_of};
use crate::containers::tarball::{TarMemberKind, copy_rest, damaged, walk};
use crate::system::files::{Store, Tree, os, resolve, slashed};
use crate::system::stream::{Sequential, Slice, Watched};
use crate::system::workers::Workers;

pub const LAYOUT: &str = "oci-layout";
pub const INDEX: &str = "index.json";
pub const DOCKER_LIST: &str = "manifest.json";
pub const REPOSITORIES: &str = "repositories";

pub enum Files {
    Archive(ImageTarball),
    Directory(Box<Tree>),
}

pub struct ImageTarball {
    /// The tarball, expanded.
    pub bytes: Slice,
    pub compression: StreamCompression,
    pub members: Vec<ArchiveMember>,
    /// The position of the last member of each name.
    by_name: HashMap<String, usize>,
}

pub struct ArchiveMember {
    pub name: String,
    /// Its name in the tarball starts with `./`.
    has_dot: bool,
    pub form: TarMemberKind,
    /// What a link leads to. That of a hard link starts from the root.
    link: PathBuf,
    /// With its headers.
    pub range: Range<u64>,
    content: Range<u64>,
}

pub fn is_layout(tree: &Tree) -> bool {
    [LAYOUT, INDEX].iter().all(|name| tree.entry(name.as_ref()).is_some())
}

/// The names of the layers that a `manifest.json` lists. Other programs have such a file too, and then there are none.
pub fn layers_in_docker_list(text: &[u8]) -> Vec<String> {
    let images: Vec<Value> = serde_json::from_slice(without_bom(text)).unwrap_or_default();
    let layers = images.iter().filter_map(|image| image["Layers"].as_array()).flatten();
    layers.filter_map(Value::as_str).map(str::to_owned).collect()
}

/// skopeo's `dir:` and podman's `docker-dir` would look like a tree without device code.
pub fn refuse_directory_transport(tree: &Tree) -> Result<()> {
    let version = tree.entry("version".as_ref()).filter(|_| tree.entry(DOCKER_LIST.as_ref()).is_some());
    if version.is_some_and(|file| tree.peek(file).is_ok_and(|(_, start)| start.starts_with(b"Directory Transport"))) {
        let refused = error!(Unsupported, "this is an image in skopeo's own directory form, which kpack does not read");
        return Err(refused.with_hint("convert it with `skopeo copy dir:OLD oci:NEW:latest`").in_file(&tree.path));
    }
    Ok(())
}

fn is_typical(name: &str) -> bool {
    let top = name.split('/').next().unwrap_or_default();
    [LAYOUT, INDEX, DOCKER_LIST, REPOSITORIES].contains(&name)
        || name.starts_with("blobs/sha256")
        || digest_in(top).is_some()
}

/// Whether a compressed tarball starts as an image does. Only expanding all of it could show more.
fn may_be_image(file: &Slice) -> bool {
    const MEMBERS: usize = 16;
    const BYTES: u64 = 16 << 20;
    let Ok((decoded, _)) = decoder(file.clone()) else { return false };
    let mut count = 0;
    let mut is_found = false;
    // Damage is reported when the tarball is read in earnest.
    let _ = walk(&mut Sequential::new(decoded), |member| {
        count += 1;
        is_found = is_typical(&slashed(&path_of("", member.name)));
        let is_enough = is_found || count == MEMBERS || member.span.end > BYTES;
        Ok(if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    is_found
}

impl ImageTarball {
    /// `None` if the tarball is no image.
    pub fn open(file: &Slice, store: &Store, workers: &Workers<'_>) -> Result<Option<Self>> {
        /// A tarball with more holds something else.
        const MOST_MEMBERS: usize = 16 * limits::IMAGE_LAYERS;
        let (compression, _) = StreamCompression::of_reader(&mut file.clone())?;
        if compression != StreamCompression::None && !may_be_image(file) {
            return Ok(None);
        }
        let expanded =
            (compression != StreamCompression::None).then(|| store.add(|to| expand(file, &mut to.writer(), workers)));
        let expanded = expanded.transpose()?;
        let bytes = match &expanded {
            Some(expanded) => Slice::whole(expanded.open()?)?,
            None => file.clone(),
        };

        let mut members = Vec::new();
        let end = walk(&mut bytes.clone(), |member| {
            check_name(member.name, member.link)?;
            let link = os::path_of_bytes(member.link);
            members.push(ArchiveMember {
                name: slashed(&path_of("", member.name)),
                has_dot: member.name.starts_with(b"./"),
                // A file with holes cannot be read where it lies.
                form: if member.has_holes { TarMemberKind::Special } else { member.form },
                link: if member.form == TarMemberKind::HardLink { Path::new("/").join(link) } else { link },
                range: member.span.header..member.span.end,
                content: member.span.data..member.span.data + member.size,
            });
            workers.step(0)?;
            Ok(if members.len() > MOST_MEMBERS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let by_name = members.iter().enumerate().map(|(position, member)| (member.name.clone(), position)).collect();
        let archive = Self { bytes, compression, members, by_name };
        if !archive.is_image() {
            drop(archive);
            expanded.into_iter().for_each(|expanded| expanded.remove());
            return Ok(None);
        }
        ensure!(archive.members.len() <= MOST_MEMBERS, Malformed, "the image has more than {MOST_MEMBERS} files");
        end.check_last_block()?;
        Ok(Some(archive))
    }

    /// Other programs have a `manifest.json` too.
    fn is_image(&self) -> bool {
        let lists_layers = |(_, list): (String, Slice)| {
            let mut start = Vec::new();
            let is_read = list.take(1 << 20).read_to_end(&mut start).is_ok();
            is_read
                && [r#""Layers""#, r#""Config""#]
                    .iter()
                    .all(|key| memchr::memmem::find(&start, key.as_bytes()).is_some())
        };
        let has_blobs = self.members.iter().any(|member| digest_in(&member.name).is_some());
        self.by_name.contains_key(LAYOUT)
            || (has_blobs && self.by_name.contains_key(DOCKER_LIST) && self.by_name.contains_key(REPOSITORIES))
            || self.find(DOCKER_LIST).is_some_and(lists_layers)
    }

    /// The name without links.
    pub fn real_name(&self, name: &str) -> Option<String> {
        let link_at = |path: &Path| {
            let member = &self.members[*self.by_name.get(&slashed(path))?];
            matches!(member.form, TarMemberKind::Symlink | TarMemberKind::HardLink).then(|| member.link.clone())
        };
        Some(slashed(&resolve(name.as_ref(), link_at)?))
    }

    /// The regular file that the name leads to.
    pub fn file(&self, name: &str) -> Option<&ArchiveMember> {
        Some(&self.members[*self.by_name.get(&self.real_name(name)?)?])
            .filter(|member| member.form == TarMemberKind::File)
    }

    fn find(&self, name: &str) -> Option<(String, Slice)> {
        let ArchiveMember { name, content, .. } = self.file(name)?;
        Some((name.clone(), self.bytes.part(content.start, content.end - content.start).ok()?))
    }

    pub fn headers_of(&self, member: &ArchiveMember) -> Result<Vec<u8>> {
        let mut headers = Vec::new();
        self.bytes.part(member.range.start, member.content.start - member.range.start)?.read_to_end(&mut headers)?;
        Ok(headers)
    }

    /// The name in the tarball for a new file. It is spelled as that of `model` is, and passes through no symlink.
    pub fn name_like(&self, model: &ArchiveMember, name: &str) -> String {
        let real = name.rsplit_once('/').and_then(|(parent, own)| Some(format!("{}/{own}", self.real_name(parent)?)));
        format!("{}{}", if model.has_dot { "./" } else { "" }, real.as_deref().unwrap_or(name).trim_start_matches('/'))
    }
}

/// Layers are read twice, and not in their order.
fn expand(file: &Slice, output: &mut dyn std::io::Write, workers: &Workers<'_>) -> Result<()> {
    workers.expect(file.size());
    let watched = Watched::new(file.clone(), |bytes| workers.step(bytes.len() as u64));
    let (mut decoded, _) = decoder(watched).map_err(damaged)?;
    copy_rest(&mut decoded, output)
}

impl Files {
    /// The name without links. `None` if the links lead out of the image.
    pub fn real_name(&self, name: &str) -> Option<String> {
        match self {
            Self::Archive(archive) => archive.real_name(name),
            Self::Directory(tree) => {
                let real = fs::canonicalize(tree.root.join(&*RelativePath::new(name)?)).ok()?;
                Some(slashed(real.strip_prefix(fs::canonicalize(&tree.root).ok()?).ok()?))
            }
        }
    }

    /// The file's name without links, and its content. `None` if there is no such file.
    pub fn find(&self, name: &str) -> Result<Option<(String, Slice)>> {
        let tree = match self {
            Self::Archive(archive) => return Ok(archive.find(name)),
            Self::Directory(tree) => tree,
        };
        let path = RelativePath::new(name).ok_or_else(|| error!(Malformed, "'{name}' leads out of the image"))?;
        match open::regular_file(&tree.root.join(&*path)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(crate::Error::from(cause).within(name)),
            Ok(file) => Ok(Some((slashed(&path), Slice::whole(file)?))),
        }
    }

    pub fn require(&self, name: &str) -> Result<(String, Slice)> {
        self.find(name)?.ok_or_else(|| error!(Malformed, "{name} is missing"))
    }
}
