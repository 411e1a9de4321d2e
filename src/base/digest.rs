//! SHA-256, which `RECORD` files and repositories ask for. Digests of our own use BLAKE3, which is quicker.

#![cfg(feature = "tools")]

use std::io::{self, Read, Write};

use base64::Engine;
use sha2::{Digest, Sha256};

/// The SHA-256 of some bytes.
#[derive(Clone, Copy, Default)]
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

    fn add(&mut self, bytes: &[u8]) {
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
