//! SHA-256 and MD5, which manifests, images and repositories ask for. Digests of our own use BLAKE3, which is quicker.

#![cfg(feature = "tools")]

use std::io::{self, Read, Write};

use base64::Engine;
use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The SHA-256 of some bytes. In JSON it is hexadecimal, and is read in either letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Sha256Sum([u8; 32]);

impl Sha256Sum {
    pub fn hex(&self) -> String {
        super::bytes::hex(&self.0)
    }

    /// URL-safe, and without padding.
    pub fn base64(&self) -> String {
        base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(self.0)
    }
}

impl From<Sha256Sum> for String {
    fn from(sum: Sha256Sum) -> Self {
        sum.hex()
    }
}

impl TryFrom<String> for Sha256Sum {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let digits: Option<Vec<_>> = text.chars().take(65).map(|digit| digit.to_digit(16)).collect();
        let digits = digits.filter(|digits| digits.len() == 64).ok_or("a SHA-256 has 64 hexadecimal digits")?;
        Ok(Self(std::array::from_fn(|at| (digits[2 * at] * 16 + digits[2 * at + 1]) as u8)))
    }
}

/// The two names of a code object in a profile. Code whose size shows that no profile names it has zeros.
#[derive(Clone, Copy, Default)]
pub struct CodeDigests {
    pub exact: Sha256Sum,
    /// Of the code without its debug information.
    pub stripped: Sha256Sum,
}

/// The digests that manifests give for a file. One that nobody wants is zeros.
#[derive(Clone, Copy, Default)]
pub struct Digests {
    pub sha256: Sha256Sum,
    pub md5: [u8; 16],
}

/// Which of the [`Digests`] to work out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Wanted {
    pub sha256: bool,
    pub md5: bool,
}

impl Wanted {
    pub const NONE: Self = Self { sha256: false, md5: false };
    pub const ALL: Self = Self { sha256: true, md5: true };

    pub fn add(&mut self, other: Self) {
        self.sha256 |= other.sha256;
        self.md5 |= other.md5;
    }

    /// The digests of what `write` writes. If none is wanted, it is not called.
    pub fn digests_of<E>(self, write: impl FnOnce(&mut dyn Write) -> Result<(), E>) -> Result<Digests, E> {
        let mut hashers = Hashers { sha256: self.sha256.then(Sha256::new), md5: self.md5.then(Md5::new) };
        if self != Self::NONE {
            write(&mut hashers)?;
        }
        Ok(Digests {
            sha256: hashers.sha256.map(|hasher| Sha256Sum(hasher.finalize().into())).unwrap_or_default(),
            md5: hashers.md5.map(|hasher| hasher.finalize().into()).unwrap_or_default(),
        })
    }
}

struct Hashers {
    sha256: Option<Sha256>,
    md5: Option<Md5>,
}

impl Write for Hashers {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(hasher) = &mut self.sha256 {
            hasher.update(bytes);
        }
        if let Some(hasher) = &mut self.md5 {
            hasher.update(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A reader or writer that counts and hashes what passes through it.
pub struct Hashing<T> {
    inner: T,
    size: u64,
    hasher: Sha256,
}

impl<T> Hashing<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, size: 0, hasher: Sha256::new() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn sum(&self) -> Sha256Sum {
        Sha256Sum(self.hasher.clone().finalize().into())
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.hasher.update(bytes);
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.add(&buffer[..count]);
        Ok(count)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.add(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_and_writing_give_the_standards_digest_of_abc() {
        let mut reader = Hashing::new(&b"abc"[..]);
        let mut writer = Hashing::new(io::sink());
        io::copy(&mut reader, &mut writer).unwrap();
        assert_eq!(reader.sum().hex(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
        assert_eq!(writer.sum().base64(), "ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0");
        assert_eq!(writer.size(), 3);
    }
}
