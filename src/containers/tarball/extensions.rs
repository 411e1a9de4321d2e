//! The headers that come before a member's own and overrule it: PAX records, and GNU's long names.
//!
//! A member normally has one at most, and then all readers agree. With several, each reader has its own order:
//!
//! | Reader | Takes a name from |
//! |---|---|
//! | GNU tar | The last PAX header, or else the last long name |
//! | Go | The last long name, or else the last PAX header. It forgets both at a global header |
//! | Python | The first header that has one |
//!
//! We work out all three answers, and refuse the tarball if they differ. Owners, times and extended attributes need no
//! such check: their headers are copied, so each reader finds in the output what it found in the input.

use super::block::{disputed, flag, until_nul};
use crate::base::error::Result;

pub const SPARSE_PREFIX: &[u8] = b"GNU.sparse.";

/// The key and the value of a PAX record.
pub type PaxRecord = (Vec<u8>, Vec<u8>);

/// Each record is `LENGTH KEY=VALUE\n`. Only the length says where it ends, since a value may hold newlines.
pub fn parse_records(mut text: &[u8]) -> Result<Vec<PaxRecord>> {
    let mut records = Vec::new();
    let mut next = || {
        let space = memchr::memchr(b' ', text)?;
        let (record, rest) = text.split_at_checked(decimal(&text[..space])?.try_into().ok()?)?;
        let record = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = memchr::memchr(b'=', record).filter(|&equals| equals > 0)?;
        text = rest;
        Some((record[..equals].to_vec(), record[equals + 1..].to_vec()))
    };
    while let Some(record) = next() {
        check_record(&record)?;
        records.push(record);
    }
    if text.is_empty() { Ok(records) } else { Err(disputed("a record of its PAX header is malformed")) }
}

pub fn decimal(text: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(text).ok().filter(|text| !text.starts_with(['+', '-']))?;
    digits.parse::<i64>().ok().map(i64::unsigned_abs)
}

/// The whole seconds of a time such as `-1.25`.
fn seconds(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit.is_ascii_digit()))
}

/// Go or GNU tar fails at a value that makes no sense, and Python reads on.
fn check_record((key, value): &PaxRecord) -> Result<()> {
    let is_valid = match &key[..] {
        b"size" | b"uid" | b"gid" => decimal(value).is_some(),
        b"mtime" | b"atime" | b"ctime" => seconds(value).is_some(),
        b"path" | b"linkpath" | b"uname" | b"gname" | b"GNU.sparse.name" => !value.contains(&0),
        _ => !key.contains(&0),
    };
    if is_valid { Ok(()) } else { Err(disputed(format!("its PAX record '{}' is not valid", key.escape_ascii()))) }
}

/// Of several records with one key, all readers take the last.
pub fn value_of<'a>(records: &'a [PaxRecord], key: &str) -> Option<&'a [u8]> {
    records.iter().rfind(|(own, _)| own == key.as_bytes()).map(|(_, value)| &value[..])
}

pub fn is_about_holes((key, _): &PaxRecord) -> bool {
    key.starts_with(SPARSE_PREFIX)
}

struct ExtensionHeader {
    flag: u8,
    /// A long name or link counts as the one record `path` or `linkpath`.
    records: Vec<PaxRecord>,
}

/// Those of one member, in their order.
#[derive(Default)]
pub struct Extensions(Vec<ExtensionHeader>);

impl Extensions {
    pub fn takes(flag: u8) -> bool {
        matches!(flag, flag::PAX | flag::GLOBAL_PAX | flag::LONG_NAME | flag::LONG_LINK)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, flag: u8, content: &[u8]) -> Result<()> {
        let records = match flag {
            flag::LONG_NAME => vec![(b"path".to_vec(), until_nul(content).to_vec())],
            flag::LONG_LINK => vec![(b"linkpath".to_vec(), until_nul(content).to_vec())],
            _ => parse_records(content)?,
        };
        let shapes_members =
            |record: &&PaxRecord| is_about_holes(record) || matches!(&record.0[..], b"path" | b"linkpath" | b"size");
        if let Some((key, _)) = records.iter().find(shapes_members).filter(|_| flag == flag::GLOBAL_PAX) {
            return Err(disputed(format!("a global PAX header sets '{}', which Go ignores", key.escape_ascii())));
        }
        self.0.push(ExtensionHeader { flag, records });
        Ok(())
    }

    /// Those that Go still knows of when it reaches the member.
    fn since_global(&self) -> &[ExtensionHeader] {
        self.0.rsplit(|extension| extension.flag == flag::GLOBAL_PAX).next().unwrap_or_default()
    }

    /// The member's `path`, `linkpath` or `size`. `own` is what its own header says.
    pub fn agreed<'a>(&'a self, key: &str, own: &'a [u8]) -> Result<&'a [u8]> {
        let from_pax =
            |all: &'a [ExtensionHeader]| value_of(&all.iter().rfind(|one| one.flag == flag::PAX)?.records, key);
        let from_long = |all: &'a [ExtensionHeader]| {
            all.iter().rev().filter(|one| one.flag != flag::PAX).find_map(|one| value_of(&one.records, key))
        };
        let gnu = from_pax(&self.0).or(from_long(&self.0)).unwrap_or(own);
        let known_to_go = [from_long(self.since_global()), from_pax(self.since_global())];
        let go = known_to_go.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or(own);
        let python = self.0.iter().find_map(|one| value_of(&one.records, key)).unwrap_or(own);
        if gnu == go && go == python {
            return Ok(gnu);
        }
        let [gnu, go, python] = [gnu, go, python].map(String::from_utf8_lossy);
        Err(disputed(format!("they read its {key} as '{gnu}', '{go}' and '{python}'")))
    }

    /// The PAX records, if they describe holes.
    pub fn sparse_records(&self) -> Result<Option<&[PaxRecord]>> {
        let has_holes = |extension: &&ExtensionHeader| extension.records.iter().any(is_about_holes);
        let last = self.since_global().iter().rfind(|one| one.flag == flag::PAX).filter(has_holes);
        if self.0.iter().filter(has_holes).count() > usize::from(last.is_some()) {
            return Err(disputed("another PAX header follows the one that describes its holes"));
        }
        Ok(last.map(|last| &last.records[..]))
    }

    pub fn time(&self) -> Option<i64> {
        self.0.iter().rev().find_map(|one| seconds(value_of(&one.records, "mtime")?))
    }
}
