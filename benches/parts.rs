//! The parts of `pack`, on files from `testdata`: `cargo bench --features internals --bench parts`.

use criterion::Criterion;
use kpack::internals::parts;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let elf = include_bytes!("../testdata/fuzz/elf/lld.so");
    let pe = include_bytes!("../testdata/fat.dll");
    criterion.bench_function("read bundles", |b| b.iter(|| parts::bundles(elf, None).unwrap()));
    criterion.bench_function("plan ELF", |b| b.iter(|| parts::packed_size(elf).unwrap()));
    criterion.bench_function("plan PE", |b| b.iter(|| parts::packed_size(pe).unwrap()));

    let objects = vec![&include_bytes!("../testdata/fuzz/bundle/plain")[4096..]; 1000];
    criterion.bench_function("write 1,000 objects", |b| b.iter(|| parts::archive(&objects, true).unwrap()));
    let archive = parts::archive(&objects, true).unwrap();
    criterion.bench_function("open and fetch one of 1,000", |b| b.iter(|| parts::fetch(&archive, 999).unwrap()));
    criterion.final_summary();
}
