//! Reads a zip file's directory, and checks each member's own header against it.
//!
//! We read a zip file as unzip, Go's `archive/zip` and Python's `zipfile` do. The format says most things twice, and each
//! of those trusts another copy. Where the copies differ so that they would find different members, we refuse.
//! `tests/cli/readers` compares us with them.

use std::io::{BufReader, Read};
use std::ops::Range;

use bytemuck::Pod;

use super::member::{Headers, ZipMember, decode_name};
use super::method::ZipMethod;
use super::records::{
    DirectoryHeader, EndRecord, IN_ZIP64, LocalHeader, Zip64EndRecord, disputed, extra, find_extra, flag, signature,
    split_extra, unreadable, widened,
};
use crate::base::error::{Result, damaged, ensure, error};
use crate::base::limits;
use crate::system::stream::Slice;

/// What a zip file has besides its members.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// How many bytes come before the first member, such as the script that starts an executable jar.
    pub prefix_size: u64,
    /// The position in the file that offsets count from. Some writers count the prefix, and others do not.
    pub origin: u64,
    pub comment_length: u16,
    /// All that follows the end record. It starts with the comment.
    pub tail: Vec<u8>,
}

fn read_bytes(input: &mut impl Read, count: impl Into<usize>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count.into()];
    input.read_exact(&mut bytes).map_err(|cause| damaged("the zip file", cause))?;
    Ok(bytes)
}

fn read_record<T: Pod>(input: &mut impl Read) -> Result<T> {
    Ok(bytemuck::pod_read_unaligned(&read_bytes(input, size_of::<T>())?))
}

fn rest_from(file: &Slice, offset: u64) -> Result<Slice> {
    file.part(offset, file.size().saturating_sub(offset)).map_err(unreadable)
}

/// The position of the last end record, that record, and all that follows it.
fn find_end(file: &Slice) -> Result<(u64, EndRecord, Vec<u8>)> {
    let size = file.size().min(size_of::<EndRecord>() as u64 + u64::from(u16::MAX));
    let mut bytes = read_bytes(&mut rest_from(file, file.size() - size)?, size as usize)?;
    let searched = &bytes[..(bytes.len() + signature::END.len()).saturating_sub(size_of::<EndRecord>())];
    let at = memchr::memmem::rfind(searched, &signature::END).ok_or_else(|| unreadable("it has no end record"))?;
    let tail = bytes.split_off(at + size_of::<EndRecord>());
    Ok((file.size() - size + at as u64, bytemuck::pod_read_unaligned(&bytes[at..]), tail))
}

/// How many bytes follow the end record and its comment. `None` if the file does not end as a zip file does.
pub fn bytes_after_end(file: &Slice) -> Option<usize> {
    let (_, end, tail) = find_end(file).ok()?;
    tail.len().checked_sub(end.comment_length.get().into())
}

struct Directory {
    range: Range<u64>,
    /// How many members the end record claims.
    count: u64,
    surroundings: Surroundings,
}

fn find_directory(file: &Slice) -> Result<Directory> {
    let (mut stop, end, tail) = find_end(file)?;
    let comment_length = end.comment_length.get();
    if usize::from(comment_length) > tail.len() {
        return Err(disputed("the file ends within its comment, which Go refuses"));
    }
    let mut values = [end.count.get().into(), end.directory_size.get().into(), end.directory_offset.get().into()];
    let mut is_split = ![0, u16::MAX].contains(&end.disk.get());
    let before = stop.checked_sub(size_of::<Zip64EndRecord>() as u64);
    let end64 = before.map(|start| read_record::<Zip64EndRecord>(&mut rest_from(file, start)?)).transpose()?;
    if let Some(end64) = end64.filter(|end64| end64.locator_signature == signature::LOCATOR) {
        stop -= size_of::<Zip64EndRecord>() as u64;
        if end64.signature != signature::END64 || end64.own_offset.get() != stop {
            return Err(disputed("its Zip64 end record is not where both Go and Python look for it"));
        }
        let wide = [end64.count, end64.directory_size, end64.directory_offset].map(|value| value.get());
        let is_too_large = [u16::MAX.into(), IN_ZIP64, IN_ZIP64];
        if values != wide && values.iter().zip(is_too_large).all(|(&value, marker)| value != marker) {
            return Err(disputed("its two end records name different directories"));
        }
        values = wide;
        is_split = end64.disk.get() != 0 || end64.disks.get() > 1;
    }
    ensure!(!is_split, Unsupported, "it is one part of a split zip file; join them with `zip -s 0 x.zip --out y.zip`");
    let [count, size, offset] = values;
    let start = stop.checked_sub(size).filter(|&start| start >= offset);
    let start = start.ok_or_else(|| unreadable("its directory is not where its end record says"))?;
    if start != offset && read_record(&mut rest_from(file, offset)?).ok() == Some(signature::DIRECTORY) {
        return Err(disputed("it has two directories, and Go reads the first"));
    }
    let surroundings = Surroundings { prefix_size: start, origin: start - offset, comment_length, tail };
    Ok(Directory { range: start..stop, count, surroundings })
}

/// The members are in the order of the directory.
pub fn read(file: &Slice) -> Result<(Vec<ZipMember>, Surroundings)> {
    let Directory { range, count, mut surroundings } = find_directory(file)?;
    let mut input = BufReader::with_capacity(64 << 10, rest_from(file, range.start)?).take(range.end - range.start);
    let mut members = Vec::new();
    let mut header_bytes = 0;
    while input.limit() > 0 {
        let most = limits::ZIP_MEMBERS;
        ensure!(members.len() < most, Malformed, "it has more than {most} members");
        let headers = read_headers(&mut input)?;
        let name = decode_name(&headers.name);
        let member = read_member(file, members.len(), headers, surroundings.origin);
        let member = member.map_err(|error| error.within(format!("member '{name}'")))?;
        let Headers { name, extra, local_extra, comment, .. } = &member.headers;
        header_bytes += (name.len() + extra.len() + local_extra.len() + comment.len()) as u64;
        let most = limits::MEMBER_NAMES_BYTES;
        ensure!(header_bytes <= most, Malformed, "its names, comments and extra fields pass {most} bytes");
        members.push(member);
    }
    // A writer without Zip64 lets the count wrap around.
    if count as u16 != members.len() as u16 {
        return Err(disputed(format!(
            "its end record counts {count} members, and its directory has {}",
            members.len()
        )));
    }

    let mut in_file: Vec<_> = members.iter_mut().collect();
    in_file.sort_by_key(|member| member.whole.start);
    for member in in_file.into_iter().rev() {
        let next = std::mem::replace(&mut surroundings.prefix_size, member.whole.start);
        ensure!(member.data.end <= next, Malformed, "its members overlap");
        member.whole.end = member.whole.end.min(next);
    }
    Ok((members, surroundings))
}

fn read_headers(input: &mut impl Read) -> Result<Headers> {
    let fixed: DirectoryHeader = read_record(input)?;
    if fixed.signature != signature::DIRECTORY {
        return Err(unreadable("its directory has a record that is no header"));
    }
    let name = read_bytes(input, fixed.fields.name_length.get())?;
    let extra = read_bytes(input, fixed.fields.extra_length.get())?;
    let comment = read_bytes(input, fixed.comment_length.get())?;
    Ok(Headers { fixed, name, extra, local_extra: Vec::new(), comment })
}

fn read_member(file: &Slice, index: usize, mut headers: Headers, origin: u64) -> Result<ZipMember> {
    let fields = headers.fixed.fields;
    check_name(&headers)?;
    if split_extra(&headers.extra).1.len() >= 4 {
        return Err(disputed("one of its extra fields is cut short, which Python refuses"));
    }
    let wide = widened([fields.size, fields.stored_size, headers.fixed.offset], &headers.extra);
    let [size, stored_size, offset] = wide.ok_or_else(|| unreadable("its Zip64 field lacks a value"))?;
    let start = origin.saturating_add(offset);
    let mut input = BufReader::with_capacity(512, rest_from(file, start)?);
    let local: LocalHeader = read_record(&mut input)?;
    if local.signature != signature::LOCAL {
        return Err(unreadable("its header is not where the directory says"));
    }
    let local_name = read_bytes(&mut input, local.fields.name_length.get())?;
    headers.local_extra = read_bytes(&mut input, local.fields.extra_length.get())?;
    let flags = fields.flags.get() | local.fields.flags.get();
    ensure!(flags & flag::ENCRYPTED == 0, Unsupported, "it is encrypted");
    ensure!(flags & flag::PATCH == 0, Unsupported, "it is a patch for another file");
    let method = ZipMethod::of(fields.method.get())?;
    check_local_header(&local, &local_name, &headers, stored_size)?;

    let data_start = start + (size_of::<LocalHeader>() + local_name.len() + headers.local_extra.len()) as u64;
    let data = file.part(data_start, stored_size).map(|_| data_start..data_start + stored_size).map_err(unreadable)?;
    if fields.flags.get() & flag::DESCRIPTOR != 0 && !headers.name.ends_with(b"/") {
        let [first, second]: [[u8; 4]; 2] = read_record(&mut rest_from(file, data.end)?)?;
        if u32::from_le_bytes(if first == signature::DESCRIPTOR { second } else { first }) != fields.crc32.get() {
            return Err(disputed("the checksum after its content is not the directory's, which Go refuses"));
        }
    }
    /// A descriptor has no more than this. The next member may start sooner.
    const DESCRIPTOR_BYTES: u64 = 24;
    let whole = start..data.end + if flags & flag::DESCRIPTOR != 0 { DESCRIPTOR_BYTES } else { 0 };
    let member = ZipMember { index, name: decode_name(&headers.name), size, headers, method, data, whole };
    check_size_and_type(&member)?;
    Ok(member)
}

/// Readers also differ in the encoding that they assume, and in whether a backslash separates. That does no harm, since
/// a name keeps its bytes.
fn check_name(Headers { fixed, name, extra, .. }: &Headers) -> Result<()> {
    if name.contains(&0) {
        return Err(disputed("its name has a NUL, and only Go reads past that"));
    }
    let is_marked = fixed.fields.flags.get() & flag::UTF8 != 0;
    if is_marked && str::from_utf8(name).is_err() {
        return Err(disputed("its name is marked as UTF-8 but is not, which Python refuses"));
    }
    let start = [&[1][..], &crc32fast::hash(name).to_le_bytes()].concat();
    let other = find_extra(extra, extra::UNICODE_NAME).and_then(|field| field.strip_prefix(&start[..]));
    match other.filter(|other| name.is_ascii() && !other.is_empty() && other != name) {
        Some(other) => Err(disputed(format!("an extra field names it '{}', which Go ignores", decode_name(other)))),
        None => Ok(()),
    }
}

/// unzip trusts a member's own header, and the others trust the directory.
fn check_local_header(local: &LocalHeader, name: &[u8], headers: &Headers, stored_size: u64) -> Result<()> {
    let (own, listed) = (local.fields, headers.fixed.fields);
    let has_other_encoding = (own.flags.get() ^ listed.flags.get()) & flag::UTF8 != 0 && !name.is_ascii();
    let has_values = own.flags.get() & flag::DESCRIPTOR == 0;
    let own_size = widened([own.size, own.stored_size], &headers.local_extra).map(|[_, stored]| stored);
    let differences = [
        ("names", name != headers.name || has_other_encoding),
        ("methods", own.method.get() != listed.method.get()),
        ("checksums", has_values && own.crc32.get() != listed.crc32.get()),
        ("sizes", has_values && own_size != Some(stored_size)),
    ];
    match differences.iter().find(|(_, differs)| *differs) {
        Some((what, _)) => Err(disputed(format!("its own header and the directory give different {what}"))),
        None => Ok(()),
    }
}

fn check_size_and_type(member: &ZipMember) -> Result<()> {
    /// Deflate expands no further.
    const EXPANSION: u64 = 1040;
    let stored_size = member.data.end - member.data.start;
    let is_possible = match member.method {
        ZipMethod::STORED => member.size == stored_size,
        ZipMethod::Deflate => member.size / EXPANSION <= stored_size,
        _ => true,
    };
    if !is_possible || member.size >= 1 << 40 {
        return Err(error!(Malformed, "it has a false size"));
    }
    if member.is_directory() && member.size > 0 {
        return Err(disputed("it has the name of a directory, and the content of a file"));
    }
    if !member.is_directory() && member.has_attributes_of_directory() {
        return Err(disputed("it has the name of a file, and only Go goes by its attributes, which are a directory's"));
    }
    Ok(())
}
