//! Edits the headers of one member. Owner, mode, times and extended attributes keep their bytes.

use tar::{EntryType, Header};

use super::block::{BLOCK_BYTES, PREFIX, TarBlock, flag};
use super::extensions::{Extensions, PaxRecord, is_about_holes, parse_records, value_of};
use crate::base::error::{Result, error};

pub const END_MARK: [u8; 2 * BLOCK_BYTES] = [0; _];
/// The room for a name, or for what a link leads to, in the header itself.
const NAME_BYTES: usize = 100;
const SPARSE_NAME: &str = "GNU.sparse.name";

/// The zeros that follow content of this size.
pub fn padding(size: u64) -> &'static [u8] {
    &END_MARK[..(size.wrapping_neg() % BLOCK_BYTES as u64) as usize]
}

/// What a member is to be.
#[derive(Clone, Copy)]
pub enum NewMemberKind<'a> {
    File { size: u64 },
    HardLink(&'a [u8]),
    Symlink(&'a [u8]),
}

/// The header of a file that is root's and has no time.
pub fn new_header(name: &[u8], size: u64) -> Result<Vec<u8>> {
    let mut header = Header::new_ustar();
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    edited(header.as_bytes(), Some(name), NewMemberKind::File { size })
}

/// Gives each header that extends a member's own to `visit`, with its content, and returns the member's own.
fn split(mut headers: &[u8], mut visit: impl FnMut(&TarBlock, &[u8]) -> Result<()>) -> Result<TarBlock> {
    let changed = || error!(Io, "it has changed since it was read");
    loop {
        let (bytes, rest) = headers.split_first_chunk().ok_or_else(changed)?;
        let block = TarBlock(*bytes);
        if !Extensions::takes(block.flag()) {
            return Ok(block);
        }
        let size = block.size()?;
        let content = rest.get(..size as usize).ok_or_else(changed)?;
        headers = rest.get(content.len() + padding(size).len()..).ok_or_else(changed)?;
        visit(&block, content)?;
    }
}

/// The global headers among those of a member. They are about the later members too, so they outlive it.
pub fn globals(old: &[u8]) -> Result<Vec<u8>> {
    let mut kept = Vec::new();
    split(old, |block, content| {
        if block.flag() == flag::GLOBAL_PAX {
            add_record(&mut kept, Header::from_byte_slice(&block.0).clone(), content);
        }
        Ok(())
    })?;
    Ok(kept)
}

/// `old` is all that comes before a member's content: records with long names and PAX attributes, the header, and the
/// rest of a map of holes. The result has no holes.
pub fn edited(old: &[u8], name: Option<&[u8]>, shape: NewMemberKind<'_>) -> Result<Vec<u8>> {
    // A sparse member's other names are made up, so they go with its holes.
    let mut has_made_up_name = false;
    split(old, |block, content| {
        has_made_up_name |= block.flag() == flag::PAX && value_of(&parse_records(content)?, SPARSE_NAME).is_some();
        Ok(())
    })?;
    let keeps_name = name.is_none() && !has_made_up_name;
    let mut new = Vec::new();
    let mut own = split(old, |block, content| {
        let header = Header::from_byte_slice(&block.0).clone();
        match block.flag() {
            flag::PAX => {
                let kept = parse_records(content)?.into_iter().filter_map(|(key, value)| match &key[..] {
                    b"size" | b"linkpath" => None,
                    key if is_digest_of_content(key) && matches!(shape, NewMemberKind::File { .. }) => None,
                    b"path" if !keeps_name => None,
                    key if key == SPARSE_NAME.as_bytes() && name.is_none() => Some((b"path".to_vec(), value)),
                    _ => Some((key, value)).filter(|record| !is_about_holes(record)),
                });
                add_record(&mut new, header, &kept.flat_map(record_text).collect::<Vec<_>>());
            }
            flag::GLOBAL_PAX => add_record(&mut new, header, content),
            flag::LONG_NAME if keeps_name => add_record(&mut new, header, content),
            _ => {}
        }
        Ok(())
    })?;

    if name.is_some() && own.is_ustar() {
        own.0[PREFIX].fill(0);
    }
    let mut header = Header::from_byte_slice(&own.0).clone();
    if own.flag() == flag::SPARSE
        && let Some(gnu) = header.as_gnu_mut()
    {
        gnu.sparse.iter_mut().for_each(|stretch| (stretch.offset, stretch.numbytes) = Default::default());
        gnu.isextended = [0];
        gnu.realsize = [0; _];
    }
    if let Some(name) = name {
        set_text(&mut new, &mut header.as_old_mut().name, EntryType::GNULongName, name);
    }
    // Several types stand for a file, and a file that stays one keeps its own.
    let keeps_type = keeps_name && !matches!(own.flag(), flag::SPARSE | flag::HARD_LINK | flag::SYMLINK);
    let (kind, size, link) = match shape {
        NewMemberKind::File { size } => (if keeps_type { own.flag() } else { flag::FILE }, size, &[][..]),
        NewMemberKind::HardLink(link) => (flag::HARD_LINK, 0, link),
        NewMemberKind::Symlink(link) => (flag::SYMLINK, 0, link),
    };
    set_text(&mut new, &mut header.as_old_mut().linkname, EntryType::GNULongLink, link);
    header.as_old_mut().linkflag = [kind];
    header.set_size(size);
    header.set_cksum();
    new.extend(header.as_bytes());
    Ok(new)
}

/// Linux refuses to open a file whose IMA or EVM attribute is for other bytes. Alpine's packages have a record of their own.
fn is_digest_of_content(key: &[u8]) -> bool {
    key.ends_with(b".xattr.security.ima")
        || key.ends_with(b".xattr.security.evm")
        || key.starts_with(b"APK-TOOLS.checksum.")
}

/// A record starts with its length, which counts its own digits.
fn record_text((key, value): PaxRecord) -> Vec<u8> {
    let rest = [b" ", &key[..], b"=", &value, b"\n"].concat();
    let digits = (rest.len() + rest.len().to_string().len()).to_string().len();
    [(rest.len() + digits).to_string().into_bytes(), rest].concat()
}

/// A longer text goes into a record of GNU's form, which dpkg reads too.
fn set_text(records: &mut Vec<u8>, field: &mut [u8; NAME_BYTES], kind: EntryType, text: &[u8]) {
    let start = &text[..text.len().min(NAME_BYTES)];
    field.fill(0);
    field[..start.len()].copy_from_slice(start);
    if text.len() > NAME_BYTES {
        const NAME: &[u8] = b"././@LongLink";
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..NAME.len()].copy_from_slice(NAME);
        header.set_mode(0o644);
        header.set_entry_type(kind);
        add_record(records, header, &[text, b"\0"].concat());
    }
}

fn add_record(records: &mut Vec<u8>, mut header: Header, content: &[u8]) {
    if content.is_empty() {
        return;
    }
    header.set_size(content.len() as u64);
    header.set_cksum();
    records.extend([header.as_bytes(), content, padding(content.len() as u64)].concat());
}
