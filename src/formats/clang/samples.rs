//! Bundles for tests, written from the format's description and sharing no code with the reader.

use std::io::Write;

pub fn plain(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut offset = 32 + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>();
    let mut bundle = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &(entries.len() as u64).to_le_bytes()].concat();
    for (id, code) in entries {
        for field in [offset, code.len(), id.len()] {
            bundle.extend((field as u64).to_le_bytes());
        }
        bundle.extend(id.as_bytes());
        offset += code.len();
    }
    for (_, code) in entries {
        bundle.extend(*code);
    }
    bundle
}

pub fn compressed(plain: &[u8], version: u16, method: u16) -> Vec<u8> {
    let stream = if method == 1 {
        zstd::bulk::compress(plain, 3).unwrap()
    } else {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let sizes = match version {
        1 => (plain.len() as u32).to_le_bytes().to_vec(),
        2 => [24 + stream.len() as u32, plain.len() as u32].map(u32::to_le_bytes).concat(),
        _ => [32 + stream.len() as u64, plain.len() as u64].map(u64::to_le_bytes).concat(),
    };
    [&b"CCOB"[..], &version.to_le_bytes(), &method.to_le_bytes(), &sizes, &[0; 8], &stream].concat()
}
