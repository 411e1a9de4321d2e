//! The front half of every command: learn what each file of a tree is, and read code objects wherever they are.

mod code;

pub use code::{Location, read_each};

use crate::base::error::{InFile, Result, error};
use crate::formats::content;
use crate::formats::content::{Content, Fat};
use crate::system::files::{Entry, Kind, Tree};
use crate::system::workers::Workers;

pub struct Scanned<'a> {
    pub entry: &'a Entry,
    /// An error here concerns this file alone.
    pub content: Result<Content>,
    /// An error here concerns only those who ask for CUDA code.
    pub cuda: Result<Vec<Fat>>,
}

/// Sees a file and its first bytes.
pub type Filter<'a> = &'a (dyn Fn(&Entry, &[u8]) -> bool + Sync);

/// Files whose first bytes do not interest `wanted` are not looked at further, and count as [`Content::Other`].
pub fn scan<'a>(tree: &'a Tree, wanted: Filter<'_>, workers: &Workers<'_>) -> Result<Vec<Scanned<'a>>> {
    workers.map_largest_first(&tree.entries, Entry::size, |entry| {
        let mut cuda = Ok(Vec::new());
        let content = read(tree, entry, wanted, &mut cuda).map_err(|error| error.in_file(&tree.path_of(entry)));
        Ok(Scanned { entry, content, cuda })
    })
}

fn read(tree: &Tree, entry: &Entry, wanted: Filter<'_>, cuda: &mut Result<Vec<Fat>>) -> Result<Content> {
    if entry.kind != Kind::File {
        return Ok(Content::Other);
    }
    let (file, start) = tree.peek(entry)?;
    let content = if wanted(entry, &start) {
        let data = crate::system::files::Mapped::new(&file)?;
        let content = match Content::read(&data, &|range| data.release(range)) {
            Err(error) if start.starts_with(crate::formats::cuda::MAGIC) => {
                *cuda = Err(error.in_file(&tree.path_of(entry)));
                Content::Bundles(Vec::new())
            }
            content => content?,
        };
        if matches!(content, Content::Host | Content::Fat(_) | Content::Packed(_)) {
            *cuda = content::cuda_sections(&data, &|range| data.release(range)).in_file(tree.path_of(entry));
        }
        content
    } else {
        Content::Other
    };
    // A tree may hold anything, but a file that was named on its own must be one that we can use.
    match content {
        Content::Other if !tree.is_directory() && start.starts_with(b"PK\x03\x04") => {
            Err(error!(Malformed, "a zip file, which this command does not take")
                .with_hint("inspect, slim, verify and split-wheel take wheels"))
        }
        Content::BrokenHost(error) if !tree.is_directory() => Err(error),
        Content::Other if !tree.is_directory() => Err(match content::may_be_known(&start) && !wanted(entry, &start) {
            true => error!(InvalidArgument, "this is device code on its own, not an ELF or PE host binary"),
            false => {
                error!(Malformed, "not an ELF or PE binary, an offload bundle, a code object or a kpack archive")
            }
        }),
        content => Ok(content),
    }
}
