use super::*;
use crate::ErrorKind;
use crate::formats::clang::samples::{compressed, plain};

const GFX1100: &str = "hipv4-amdgcn-amd-amdhsa--gfx1100";

fn read_section(data: &[u8]) -> Result<Vec<Bundle>> {
    read_all(data, 0..data.len() as u64, &|_| {})
}

#[test]
fn every_spelling_of_an_entry_id_is_understood() {
    for (id, target) in [
        ("hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-", "gfx90a:xnack-"),
        ("hip-amdgcn-amd-amdhsa--gfx90a", "gfx90a"),
        ("hipv4-amdgcn-amd-amdhsa--gfx11-generic", "gfx11-generic"),
        ("hip-amdgcn-amd-amdhsa-gfx11-generic", "gfx11-generic"),
        ("hip-spirv64-amd-amdhsa--amdgcnspirv", "amdgcnspirv"),
        ("hip-spirv64-amd-amdhsa-unknown-amdgcnspirv", "amdgcnspirv"),
        ("hip-amdgcn-amd-amdhsa-gfx906", "gfx906"),
        ("openmp-amdgcn-amd-amdhsa--gfx1310", "gfx1310"),
    ] {
        assert_eq!(Purpose::of(id), Purpose::Device(Target::parse(target).unwrap()), "{id}");
    }
    assert_eq!(Purpose::of("host-x86_64-unknown-linux-gnu-"), Purpose::Host);
    for id in ["", "hip-nvptx64-nvidia-cuda--sm_90", "hip-amdgcn-amd-amdhsa--", "sycl-amdgcn-amd-amdhsa--gfx90a"] {
        assert_eq!(Purpose::of(id), Purpose::Unknown, "{id}");
    }
}

#[test]
fn plain_and_all_six_compressed_forms_mix_in_one_section() {
    let code = [&b"CCOB\x03\0\x01\0__CLANG_OFFLOAD_BUNDLE__"[..], &[7; 300_000]].concat();
    let one = plain(&[("host-x86_64-unknown-linux-gnu-", b""), (GFX1100, &code), ("hip-a-b-c--gfx942", b"last")]);
    let mut section = one.clone();
    for (index, (version, method)) in [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)].into_iter().enumerate() {
        section.extend(vec![0; index * 3]);
        section.extend(compressed(&one, version, method));
    }
    section.extend([&one[..], &[0; 9]].concat());

    let bundles = read_section(&section).unwrap();
    assert_eq!(bundles.len(), 8);
    for bundle in &bundles[1..7] {
        let range = &bundle.entries[1].range;
        for wanted in [range.end, one.len() as u64] {
            let mut expanded = vec![0; one.len()];
            bundle.compressed.as_ref().unwrap().expand(&section, &mut expanded, wanted).unwrap();
            assert_eq!(expanded[range.start as usize..range.end as usize], code);
        }
    }
}

#[test]
fn unknown_versions_and_methods_are_refused_by_name() {
    let one = plain(&[(GFX1100, b"code")]);
    for (bundle, words) in [(compressed(&one, 4, 1), "version 4"), (compressed(&one, 3, 2), "method 2")] {
        let error = read_section(&bundle).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn every_truncation_is_an_error() {
    let one = plain(&[(GFX1100, b"code")]);
    for bundle in [compressed(&one, 1, 0), compressed(&one, 1, 1), compressed(&one, 3, 1), one] {
        for size in 1..bundle.len() {
            assert!(read_section(&bundle[..size]).is_err(), "{size} of {}", bundle.len());
        }
    }
}

#[test]
fn a_false_expanded_size_is_refused_before_allocating() {
    let mut bundle = compressed(&plain(&[(GFX1100, b"code")]), 3, 1);
    bundle[16..24].copy_from_slice(&(4u64 << 30).to_le_bytes());
    assert!(read_section(&bundle).unwrap_err().to_string().contains("cannot expand"));
}
