//! The records of a zip file, as they are stored.

use std::time::SystemTime;

use bytemuck::{Pod, Zeroable};

use crate::base::bytes::{Le16, Le32, Le64};
use crate::base::error::{Error, error};

/// In a field of 32 bits, this means that the value is in a Zip64 record.
pub const IN_ZIP64: u64 = u32::MAX as u64;

/// The bits of a header's flags.
pub mod flag {
    pub const ENCRYPTED: u16 = 1 | 1 << 6;
    /// LZMA data ends with a mark.
    pub const END_MARK: u16 = 1 << 1;
    /// The checksum and the sizes follow the content, and are not in the local header.
    pub const DESCRIPTOR: u16 = 1 << 3;
    pub const PATCH: u16 = 1 << 5;
    pub const UTF8: u16 = 1 << 11;
}

/// The IDs of extra fields.
pub mod extra {
    pub const ZIP64: u16 = 1;
    /// The name in UTF-8, with the checksum of the header's own name.
    pub const UNICODE_NAME: u16 = 0x7075;
}

/// The part that a member's two headers have in common.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Fields {
    pub version_needed: Le16,
    pub flags: Le16,
    pub method: Le16,
    pub time: ZipTime,
    pub crc32: Le32,
    pub stored_size: Le32,
    pub size: Le32,
    pub name_length: Le16,
    pub extra_length: Le16,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LocalHeader {
    pub signature: [u8; 4],
    pub fields: Fields,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DirectoryHeader {
    pub signature: [u8; 4],
    pub version_made_by: u8,
    /// The system that the attributes are for.
    pub system: u8,
    pub fields: Fields,
    pub comment_length: Le16,
    pub disk: Le16,
    pub internal_attributes: Le16,
    pub attributes: Le32,
    pub offset: Le32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EndRecord {
    pub signature: [u8; 4],
    pub disk: Le16,
    pub directory_disk: Le16,
    pub count_on_disk: Le16,
    pub count: Le16,
    pub directory_size: Le32,
    pub directory_offset: Le32,
    pub comment_length: Le16,
}

/// Zip64's end record and its locator, which come right before [`EndRecord`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Zip64EndRecord {
    pub signature: [u8; 4],
    pub rest_size: Le64,
    pub version_made_by: Le16,
    pub version_needed: Le16,
    pub disk: Le32,
    pub directory_disk: Le32,
    pub count_on_disk: Le64,
    pub count: Le64,
    pub directory_size: Le64,
    pub directory_offset: Le64,
    pub locator_signature: [u8; 4],
    pub own_disk: Le32,
    pub own_offset: Le64,
    pub disks: Le32,
}

pub mod signature {
    pub const LOCAL: [u8; 4] = *b"PK\x03\x04";
    pub const DIRECTORY: [u8; 4] = *b"PK\x01\x02";
    pub const END: [u8; 4] = *b"PK\x05\x06";
    pub const END64: [u8; 4] = *b"PK\x06\x06";
    pub const LOCATOR: [u8; 4] = *b"PK\x06\x07";
    pub const DESCRIPTOR: [u8; 4] = *b"PK\x07\x08";
}

/// A time and a date in the form of MS-DOS.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ZipTime {
    time: Le16,
    date: Le16,
}

impl Default for ZipTime {
    fn default() -> Self {
        SystemTime::UNIX_EPOCH.into()
    }
}

/// Zip has local times; this gives UTC. A time that the form cannot hold becomes its earliest, the start of 1980.
impl From<SystemTime> for ZipTime {
    fn from(time: SystemTime) -> Self {
        let utc = jiff::Timestamp::try_from(time).ok().map(|time| jiff::tz::Offset::UTC.to_datetime(time));
        let utc = utc.filter(|utc| (1980..2108).contains(&utc.year())).unwrap_or(jiff::civil::date(1980, 1, 1).into());
        let [month, day, hour, minute, second] =
            [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()].map(|part| part as u16);
        let date = (utc.year() as u16 - 1980) << 9 | month << 5 | day;
        Self { time: (hour << 11 | minute << 5 | (second / 2)).into(), date: date.into() }
    }
}

/// The error for a zip file that its usual readers do not all read in the same way.
pub fn disputed(why: impl std::fmt::Display) -> Error {
    error!(Malformed, "unzip, Go and Python disagree about it: {why}")
        .with_hint("unpack it with the program that it was made for, and zip it again")
}

pub fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!(Malformed, "the zip file is truncated or damaged: {cause}")
}

/// Splits a header's extra fields into their IDs and values. Also gives what is left, such as padding.
pub fn split_extra(mut rest: &[u8]) -> (Vec<(u16, &[u8])>, &[u8]) {
    let mut fields = Vec::new();
    while let [a, b, c, d, after @ ..] = rest
        && let Some((value, after)) = after.split_at_checked(u16::from_le_bytes([*c, *d]).into())
    {
        fields.push((u16::from_le_bytes([*a, *b]), value));
        rest = after;
    }
    (fields, rest)
}

pub fn find_extra(fields: &[u8], id: u16) -> Option<&[u8]> {
    split_extra(fields).0.into_iter().find(|field| field.0 == id).map(|(_, value)| value)
}

/// The extra fields with another value for one of them, or without that one if the value is empty.
pub fn with_extra(fields: &[u8], id: u16, value: &[u8]) -> Vec<u8> {
    let (mut fields, rest) = split_extra(fields);
    let position = fields.iter().position(|field| field.0 == id).unwrap_or(0);
    fields.retain(|field| field.0 != id);
    if !value.is_empty() {
        fields.insert(position, (id, value));
    }
    let bytes = |(id, value): (u16, &[u8])| [&id.to_le_bytes(), &(value.len() as u16).to_le_bytes(), value].concat();
    fields.into_iter().flat_map(bytes).chain(rest.iter().copied()).collect()
}

/// The real values of these fields, in the order of the Zip64 field. `None` if that lacks one.
pub fn widened<const N: usize>(narrow: [Le32; N], extra_fields: &[u8]) -> Option<[u64; N]> {
    let mut wide = find_extra(extra_fields, extra::ZIP64).unwrap_or_default().as_chunks().0.iter();
    let mut values = narrow.map(|value| u64::from(value.get()));
    for value in values.iter_mut().filter(|value| **value == IN_ZIP64) {
        *value = u64::from_le_bytes(*wide.next()?);
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_follow_the_calendar() {
        let parts = |seconds| {
            let ZipTime { time, date } = (SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds)).into();
            let [time, date] = [time.get(), date.get()];
            [1980 + (date >> 9), date >> 5 & 15, date & 31, time >> 11, time >> 5 & 63, (time & 31) * 2]
        };
        assert_eq!(parts(1_709_210_096), [2024, 2, 29, 12, 34, 56]);
        assert_eq!(parts(0), [1980, 1, 1, 0, 0, 0]);
    }
}
