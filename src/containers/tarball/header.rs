//! Edits the headers of one member. Owner, mode, times and extended attributes keep their bytes.

use std::io;

use tar::{EntryType, Header};

pub const BLOCK_BYTES: usize = 512;
pub const END_MARK: [u8; 2 * BLOCK_BYTES] = [0; _];
/// The room for a name, or for what a link leads to, in the header itself.
const NAME_BYTES: usize = 100;

/// The zeros that follow content of this size.
pub fn padding(size: u64) -> &'static [u8] {
    &END_MARK[..(size.wrapping_neg() % BLOCK_BYTES as u64) as usize]
}

/// What a member is to be.
#[derive(Clone, Copy)]
pub enum Shape<'a> {
    File { size: u64 },
    HardLink(&'a [u8]),
    Symlink(&'a [u8]),
}

/// The header of a file, or with `link` of a symlink, that is root's and has no time.
pub fn new_header(name: &[u8], size: u64, link: Option<&[u8]>) -> io::Result<Vec<u8>> {
    let mut header = Header::new_ustar();
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    edited(header.as_bytes(), Some(name), link.map_or(Shape::File { size }, Shape::Symlink))
}

/// `old` is all that comes before a member's content: records with long names and PAX attributes, the header, and the
/// rest of a map of holes. The result has no holes.
pub fn edited(mut old: &[u8], name: Option<&[u8]>, shape: Shape<'_>) -> io::Result<Vec<u8>> {
    let changed = || io::Error::other("it has changed since it was read");
    let mut new = Vec::new();
    let mut header = loop {
        let (block, rest) = old.split_at_checked(BLOCK_BYTES).ok_or_else(changed)?;
        let header = Header::from_byte_slice(block).clone();
        let kind = header.entry_type();
        if !matches!(kind, EntryType::GNULongName | EntryType::GNULongLink | EntryType::XHeader) {
            break header;
        }
        let size = header.entry_size()?;
        let content = rest.get(..size as usize).ok_or_else(changed)?;
        old = rest.get(content.len() + padding(size).len()..).ok_or_else(changed)?;
        match kind {
            EntryType::XHeader => add_record(&mut new, header, &kept_attributes(content, name.is_some())?),
            EntryType::GNULongName if name.is_none() => add_record(&mut new, header, content),
            _ => {}
        }
    };

    if header.entry_type().is_gnu_sparse()
        && let Some(gnu) = header.as_gnu_mut()
    {
        gnu.sparse.iter_mut().for_each(|stretch| (stretch.offset, stretch.numbytes) = Default::default());
        gnu.isextended = [0];
        gnu.realsize = [0; _];
    }
    if let Some(name) = name {
        set_text(&mut new, &mut header.as_old_mut().name, EntryType::GNULongName, name);
        if let Some(ustar) = header.as_ustar_mut() {
            ustar.prefix = [0; _];
        }
    }
    let (kind, size, link) = match shape {
        Shape::File { size } => (EntryType::Regular, size, &[][..]),
        Shape::HardLink(link) => (EntryType::Link, 0, link),
        Shape::Symlink(link) => (EntryType::Symlink, 0, link),
    };
    set_text(&mut new, &mut header.as_old_mut().linkname, EntryType::GNULongLink, link);
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    new.extend(header.as_bytes());
    Ok(new)
}

/// The PAX records without those that the new header overrules.
fn kept_attributes(records: &[u8], is_renamed: bool) -> io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    let mut real_name = None;
    for record in tar::PaxExtensions::new(records) {
        let record = record?;
        match record.key_bytes() {
            b"size" | b"linkpath" => {}
            b"path" | b"GNU.sparse.name" if is_renamed => {}
            // The `path` of a sparse member is made up.
            b"GNU.sparse.name" => real_name = Some(record.value_bytes()),
            key if key.starts_with(b"GNU.sparse.") => {}
            key => kept.push((key, record.value_bytes())),
        }
    }
    if let Some(name) = real_name {
        kept.retain(|(key, _)| key != b"path");
        kept.push((b"path", name));
    }
    let mut text = Vec::new();
    for (key, value) in kept {
        // A record starts with its length, which counts its own digits.
        let rest = [b" ", key, b"=", value, b"\n"].concat();
        let digits = (rest.len() + rest.len().to_string().len()).to_string().len();
        text.extend((rest.len() + digits).to_string().as_bytes());
        text.extend(rest);
    }
    Ok(text)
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
