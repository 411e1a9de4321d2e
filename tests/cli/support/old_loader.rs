//! A second reader and writer of archives, and the search of AMD's July 2026 loader. It shares no code with `kpack`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

pub struct Archive {
    pub index: Value,
    /// Decoded.
    pub records: Vec<Vec<u8>>,
}

impl Archive {
    pub fn read(path: &Path) -> Self {
        let data = fs::read(path).unwrap();
        assert_eq!(data[..8], *b"KPAK\x01\0\0\0");
        let index: Value =
            rmp_serde::from_slice(&data[u64::from_le_bytes(data[8..16].try_into().unwrap()) as usize..]).unwrap();
        let number = |value: &Value| value.as_u64().unwrap() as usize;
        if index["compression_scheme"] == "none" {
            let records = index["blobs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|b| data[number(&b["offset"])..][..number(&b["size"])].to_vec());
            return Self { records: records.collect(), index };
        }
        let mut blob = &data[number(&index["zstd_offset"])..][..number(&index["zstd_size"])];
        let length = |blob: &mut &[u8]| u32::from_le_bytes(blob.split_off(..4).unwrap().try_into().unwrap()) as usize;
        let records = (0..length(&mut blob)).map(|_| {
            let size = length(&mut blob);
            zstd::decode_all(blob.split_off(..size).unwrap()).unwrap()
        });
        Self { records: records.collect(), index }
    }

    /// An archive as AMD's tools write it: no frame checksums, and none of our keys.
    pub fn write(path: &Path, arches: &[&str], entries: &[(&str, &str, &[u8])]) {
        let mut blob = (entries.len() as u32).to_le_bytes().to_vec();
        let mut toc = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (ordinal, (key, arch, code)) in entries.iter().enumerate() {
            let frame = zstd::bulk::compress(code, 3).unwrap();
            blob.extend([&(frame.len() as u32).to_le_bytes()[..], &frame].concat());
            let entry =
                json!({"type": "hsaco", "ordinal": ordinal, "original_size": code.len(), "metadata": {"target": arch}});
            toc.entry(key).or_default().insert(arch, entry);
        }
        let index = json!({
            "format_version": 1, "group_name": "g", "gfx_arch_family": "f", "gfx_arches": arches, "toc": toc,
            "compression_scheme": "zstd-per-kernel", "zstd_offset": 64, "zstd_size": blob.len(),
        });
        let offset = (64 + blob.len() as u64).to_le_bytes();
        fs::write(
            path,
            [&b"KPAK\x01\0\0\0"[..], &offset, &[0; 48], &blob, &rmp_serde::to_vec(&index).unwrap()].concat(),
        )
        .unwrap();
    }

    pub fn get(&self, key: &str, arch: &str) -> Option<Vec<u8>> {
        let entry = &self.index["toc"][key][arch];
        let code = &self.records[entry["ordinal"].as_u64()? as usize];
        assert_eq!(entry["original_size"], code.len());
        Some(code.clone())
    }
}

/// `request` is what HIP asks for, with spaces between the items. The first archive that lists a candidate decides.
pub fn july_loader(binary: &Path, marker: &[u8], index: &str, request: &str) -> Option<Vec<u8>> {
    let marker: Value = rmp_serde::from_slice(marker).unwrap();
    let candidates = request.split(' ').flat_map(|item| match item.split(':').collect::<Vec<_>>()[..] {
        [name, a, b] => vec![item.to_owned(), format!("{name}:{a}"), format!("{name}:{b}"), name.to_owned()],
        [name, _] => vec![item.to_owned(), name.to_owned()],
        _ => vec![item.to_owned()],
    });
    let candidates: Vec<_> = candidates.collect();
    let patterns = marker["kpack_search_paths"].as_array().unwrap().iter().map(|pattern| pattern.as_str().unwrap());
    let paths = patterns.flat_map(|pattern| {
        candidates.iter().map(|candidate| binary.with_file_name(pattern.replacen("@GFXARCH@", candidate, 1)))
    });
    let archives: Vec<_> = paths.filter(|path| path.is_file()).map(|path| Archive::read(&path)).collect();
    let lists = |archive: &&Archive, candidate: &str| {
        archive.index["gfx_arches"].as_array().unwrap().contains(&json!(candidate))
    };
    let (archive, candidate) =
        candidates.iter().find_map(|name| Some((archives.iter().find(|a| lists(a, name))?, name)))?;
    archive.get(&format!("{}#{index}", marker["kernel_name"].as_str().unwrap()), candidate)
}
