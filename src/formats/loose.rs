//! Code for several GPUs that no bundle holds together, read as if one did.

#![cfg(feature = "tools")]

use std::ops::Range;

use super::bare;
use super::bundle::{Bundle, BundleEntry, Framing, Purpose};
use super::clang::{offloading, table};
use super::cuda::Coding;
use crate::base::error::{Result, ensure};
use crate::base::limits;
use crate::gpu::nvidia::Capability;
use crate::gpu::{Target, Vendor};

/// The images of `.llvm.offloading`. Nothing marks where a unit ends, so a bundle ends where the vendor changes or a
/// target comes again.
pub fn of_offloading(file: &[u8], section: Range<u64>) -> Result<Vec<Bundle>> {
    let mut bundles = Vec::<Bundle>::new();
    for image in offloading::read_all(file, section)? {
        let mut target = Target::parse(&image.arch);
        if let Some(capability) = target.as_ref().and_then(Target::capability) {
            target = Some(Capability { is_ptx: image.is_ptx, ..capability }.into());
        }
        let vendor = target.as_ref().map_or(Vendor::Amd, Target::vendor);
        let id = format!("offloading-{}", image.arch);
        let continues = |last: &Bundle| {
            last.vendor == vendor
                && (last.entries.len() as u64) < limits::BUNDLE_ENTRIES
                && last.entries.iter().all(|entry| entry.id != id)
        };
        if !bundles.last().is_some_and(continues) {
            bundles.push(Bundle::new(image.range.clone(), Vec::new(), vendor, Framing::Loose));
        }
        let bundle = bundles.last_mut().expect("there is one");
        bundle.range.end = image.range.end;
        let range = image.range.start - bundle.range.start..image.range.end - bundle.range.start;
        let entry = BundleEntry::new(id, target.map_or(Purpose::Unknown, Purpose::Device), range);
        bundle.entries.push(BundleEntry {
            coding: Some(Coding::plain(image.code)),
            is_bitcode: image.is_bitcode,
            ..entry
        });
    }
    Ok(bundles)
}

/// The ID of the entry that a section of this name is. `-fgpu-rdc` gives each target's bitcode such a section.
pub fn entry_id(section_name: &[u8]) -> Option<&[u8]> {
    section_name.strip_prefix(table::MAGIC)
}

/// `sections` has each entry's ID and its range of the file, in the file's order. `None` if there are none.
pub fn of_sections(file: &[u8], sections: &[(&[u8], Range<u64>)]) -> Result<Option<Bundle>> {
    let (Some((_, first)), Some((_, last))) = (sections.first(), sections.last()) else { return Ok(None) };
    ensure!(sections.len() as u64 <= limits::BUNDLE_ENTRIES, Malformed, "more than {} entries", limits::BUNDLE_ENTRIES);
    let are_neighbours = sections.windows(2).all(|pair| pair[0].1.end == pair[1].1.start);
    ensure!(are_neighbours, Obstacle, "its sections of device code lie apart");
    let entry = |(id, range): &(&[u8], Range<u64>)| {
        let row = table::TableEntry {
            id: String::from_utf8_lossy(id).into_owned(),
            range: range.start - first.start..range.end - first.start,
        };
        BundleEntry { is_bitcode: file[range.start as usize..].starts_with(b"BC\xc0\xde"), ..row.into() }
    };
    Ok(Some(Bundle::new(first.start..last.end, sections.iter().map(entry).collect(), Vendor::Amd, Framing::Loose)))
}

/// A member of a static library that is one GPU's code. It stays, as every member does.
pub fn of_member(file: &[u8], range: Range<u64>) -> Option<Bundle> {
    let target = bare::target(&file[range.start as usize..range.end as usize])?;
    let vendor = target.vendor();
    let entry = BundleEntry::new(target.to_string(), Purpose::Device(target), 0..range.end - range.start);
    Some(Bundle { is_pinned: true, ..Bundle::new(range, vec![entry], vendor, Framing::Loose) })
}
