//! Thin static libraries, whose members are the files that they name.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::manifests::{Change, Changes};
use crate::base::error::{InFile, Result, ensure};
use crate::base::limits;
use crate::base::plan::Piece;
use crate::formats::static_library::{LibraryMember, StaticLibrary, THIN_MAGIC};
use crate::system::files::{Entry, Mapped, Store, Tree, slashed};
use crate::system::workers::Workers;

/// Members are named from the library's own directory.
fn member_path(library: &Path, name: &[u8]) -> PathBuf {
    library.with_file_name(&*String::from_utf8_lossy(name))
}

/// Whether the tree is one thin library.
pub fn is_thin(tree: &Tree) -> Result<bool> {
    Ok(!tree.is_directory() && tree.peek(&tree.entries[0])?.1.starts_with(THIN_MAGIC))
}

/// Writes the ordinary library with the same members into the store, under the same name, and returns its path.
pub fn filled(path: &Path, store: &Store, workers: &Workers<'_>) -> Result<PathBuf> {
    let data = Mapped::open(path)?;
    let real = fs::canonicalize(path)?;
    let mut members = Vec::new();
    let plan = StaticLibrary::read(&data)?.rewrite(|member| {
        let path = member_path(&real, member.name);
        let size = fs::metadata(&path).in_file(&path)?.len();
        members.push(path);
        Ok(Some(Piece::Later(size).into()))
    })?;
    ensure!(plan.size() <= limits::TAR_BYTES, Malformed, "its members have more than {} bytes", limits::TAR_BYTES);
    let mut members = members.into_iter();
    let stored = store.add(|file| {
        for piece in plan.pieces() {
            let Piece::Later(size) = piece else {
                piece.chunks(&data).try_for_each(|bytes| file.writer().write_all(bytes))?;
                continue;
            };
            let path = members.next().expect("each member has its piece");
            let member = crate::base::open::regular_file(&path).in_file(&path)?;
            file.splice(&[Piece::Copy(0..*size)], &member, workers)?;
        }
        Ok(())
    })?;
    let named = store.new_path()?.join(path.file_name().unwrap_or_default());
    fs::create_dir(named.parent().expect("it was joined"))?;
    fs::rename(&stored.path, &named)?;
    fs::set_permissions(&named, fs::metadata(path)?.permissions())?;
    Ok(named)
}

/// The library with its members' new sizes. `None` if none of them has changed.
pub fn updated(tree: &Tree, library: &Entry, changes: &Changes) -> Result<Option<Vec<u8>>> {
    let data = tree.map(library)?;
    StaticLibrary::read(&data)?.resized(|name| {
        match changes.get(&slashed(&tree.resolve(&member_path(&library.path, name))?))? {
            Change::Rewritten(new) => Some(new.size),
            Change::Removed | Change::Added(_) => None,
        }
    })
}

/// A file of the tree that a thin library names.
pub struct ThinMember {
    pub path: PathBuf,
    /// It is a library itself, and the thin one knows where its members lie in it.
    pub is_nested: bool,
}

pub fn named_files(tree: &Tree, library: &Entry, data: &[u8]) -> Result<Vec<ThinMember>> {
    let root = tree.root.canonicalize().ok().filter(|_| !tree.holds_members);
    let named = |member: &LibraryMember<'_>| {
        let path = member_path(&library.path, member.name);
        let inside = root.as_ref().and_then(|root| path.strip_prefix(root).ok()).unwrap_or(&path);
        Some(ThinMember { path: tree.resolve(inside)?, is_nested: member.is_nested() })
    };
    Ok(StaticLibrary::read(data)?.members().filter_map(named).collect())
}
