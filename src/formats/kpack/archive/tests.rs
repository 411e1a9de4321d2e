use std::io::Cursor;
use std::sync::atomic::{AtomicU64, Ordering};

use super::*;
use crate::ErrorKind;
use crate::base::bytes::ReadAt;

fn code(seed: u8) -> Vec<u8> {
    let mut code = vec![0; 5000];
    blake3::Hasher::new().update(&[seed]).finalize_xof().fill(&mut code);
    code
}

fn archive(compression: Compression, count: u8) -> Vec<u8> {
    let mut writer = Writer::new(Cursor::new(Vec::new()), compression).unwrap();
    for number in 0..count {
        let record = writer.write(&Frame::encode(&code(number), compression).unwrap()).unwrap();
        writer.name(record, &format!("a#{number}"), "gfx90a", Notes::default()).unwrap();
        writer
            .name(
                record,
                &format!("a#{number}"),
                "gfx90a:xnack-",
                Notes { alias_of: Some("gfx90a".into()), metadata: None },
            )
            .unwrap();
    }
    let (output, size) = writer.finish("group", "family").unwrap();
    assert_eq!(size, output.get_ref().len() as u64);
    output.into_inner()
}

#[test]
fn what_is_written_reads_back() {
    for compression in [Compression::None, Compression::Zstd(3)] {
        let bytes = archive(compression, 12);
        let reader = Reader::open(&bytes[..]).unwrap();
        assert_eq!(reader.group, "group");
        assert_eq!(reader.arches, ["gfx90a", "gfx90a:xnack-"]);
        assert_eq!(reader.fetch(reader.find("a#10", "gfx90a").unwrap()).unwrap(), code(10));
        assert_eq!(reader.fetch(reader.find("a#1", "gfx90a:xnack-").unwrap()).unwrap(), code(1));
        assert!(reader.find("a#12", "gfx90a").is_none());
    }
}

#[test]
fn one_entry_costs_the_index_and_that_entry() {
    struct Counting<'a>(&'a [u8], &'a AtomicU64);
    impl ReadAt for Counting<'_> {
        fn size(&self) -> std::io::Result<u64> {
            self.0.size()
        }
        fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> std::io::Result<()> {
            self.1.fetch_add(buffer.len() as u64, Ordering::Relaxed);
            self.0.read_exact_at(buffer, offset)
        }
    }
    let bytes = archive(Compression::Zstd(3), 200);
    let count = AtomicU64::new(0);
    let index_size = bytes.len() as u64 - u64::from_le_bytes(bytes[8..16].try_into().unwrap());
    let reader = Reader::open(Counting(&bytes, &count)).unwrap();
    assert_eq!(reader.fetch(reader.find("a#199", "gfx90a").unwrap()).unwrap(), code(199));
    assert!(count.into_inner() < index_size + 5100);
}

#[test]
fn a_flipped_bit_in_incompressible_code_is_damage() {
    let mut bytes = archive(Compression::Zstd(3), 1);
    bytes[2000] ^= 1;
    let reader = Reader::open(&bytes[..]).unwrap();
    assert_eq!(reader.fetch(&reader.entries()[0]).unwrap_err().kind(), ErrorKind::Damaged);
}

#[test]
fn every_truncation_is_an_error() {
    let bytes = archive(Compression::Zstd(3), 1);
    assert!((0..bytes.len()).all(|size| Reader::open(&bytes[..size]).is_err()));
}

#[test]
fn a_false_size_is_refused_before_allocating() {
    let bytes = archive(Compression::Zstd(3), 1);
    let reader = Reader::open(&bytes[..]).unwrap();
    for (size, words) in [(1 << 63, "the limit is"), (1 << 31, "cannot expand"), (5001, "not 5001")] {
        let error = reader.fetch(&IndexEntry { size: Some(size), ..reader.entries()[0].clone() }).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn an_archive_that_amds_loader_would_refuse_is_not_written() {
    let mut writer = Writer::new(Cursor::new(Vec::new()), Compression::Zstd(3)).unwrap();
    writer.pretend_to_be_at((1 << 32) - 1000);
    let error = writer.write(&Frame::encode(&code(0), Compression::Zstd(3)).unwrap()).err().unwrap();
    assert!(error.to_string().contains("4 GiB"), "{error}");
}
