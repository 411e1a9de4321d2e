//! `inspect --deep` beside one plain search, and static libraries beside `nvprune`.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use rayon::prelude::*;

use crate::measure::{RUNS, best_of, command, files, seconds, size, words};
use crate::{JOBS, KPACK, Member};

pub fn deep(member: &Member) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(JOBS).build().unwrap();
    let search = |path: &Path| {
        #[allow(unsafe_code)]
        // SAFETY: nothing changes the corpus while it is measured.
        let data = unsafe { memmap2::Mmap::map(&File::open(path).unwrap()) }.unwrap();
        memchr::memmem::find_iter(&data, b"\x50\xed\x55\xba\x01\x00\x10\x00").count()
    };
    let search_all = || files(&member.tree).par_iter().with_max_len(1).map(|path| search(path)).sum::<usize>();
    let floor = best_of(|| seconds(|| assert!(pool.install(search_all) > 0)));
    let plain = member.kpack("inspect", &member.tree);
    let deep = member.kpack("inspect --deep", &member.tree);

    let printed = Command::new(KPACK).args(["inspect", "--deep", "--json"]).arg(&member.tree).output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&printed.stdout).unwrap();
    let targets = report["totals"]["targets"].as_object().unwrap();
    let found: f64 = targets.values().map(|total| total["stored"].as_f64().unwrap()).sum();
    println!(
        "| {} | {:.0} MB | {:.2} s | {:.2} s | {floor:.2} s | {:.2} | {:.0} MiB |",
        member.name,
        found / 1e6,
        plain.seconds,
        deep.seconds,
        deep.seconds / floor,
        deep.peak_mib
    );
}

/// The cubins that `cuobjdump` finds in a library, or those that we do if it is not at hand.
fn cubins(library: &Path, work: &Path) -> Vec<Vec<u8>> {
    let directory = tempfile::tempdir_in(work).unwrap();
    let mut dump = match std::env::var_os("KPACK_CUDA") {
        Some(tools) => words![Path::new(&tools).join("bin/cuobjdump"), "-all", "-xelf", "all", library],
        None => words![KPACK, "extract", library, "-o", "code"],
    };
    assert!(Command::new(dump.remove(0)).args(dump).current_dir(&directory).output().unwrap().status.success());
    let mut cubins: Vec<_> = files(directory.path()).iter().map(|path| fs::read(path).unwrap()).collect();
    cubins.sort();
    cubins
}

pub fn beside_nvprune(member: &Member) {
    let nvprune = member.tree.with_file_name("nvprune/bin/nvprune");
    let [ours, theirs] = ["ours.a", "theirs.a"].map(|name| member.work.join(name));
    let row = |name: &str, [before, our_size, their_size, our_time, their_time]: [f64; 5]| {
        println!(
            "| {name} | {:.1} MB | {:.3} MB | {:.3} MB | {:.0} ms | {:.0} ms | {:.2} |",
            before / 1e6,
            our_size / 1e6,
            their_size / 1e6,
            our_time * 1e3,
            their_time * 1e3,
            our_time / their_time
        );
    };
    let mut total = [0.0; 5];
    // The smaller ones have no device code.
    for library in files(&member.tree).into_iter().filter(|path| path.metadata().unwrap().len() > 1 << 20) {
        let slim = words![KPACK, "slim", library, "--arch", member.arch, format!("-j{JOBS}"), "-o", ours];
        let our_time = command(RUNS, &ours, &slim).seconds;
        let their_time = command(RUNS, &theirs, &words![nvprune, "-arch", member.arch, library, "-o", theirs]).seconds;
        assert!(cubins(&ours, &member.work) == cubins(&theirs, &member.work), "{}", library.display());
        let [before, our_size, their_size] = [&library, &ours, &theirs].map(|path| size(std::slice::from_ref(path)));
        let figures = [before, our_size, their_size, our_time, their_time];
        row(&library.file_name().unwrap().to_string_lossy(), figures);
        total.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
    }
    row("All", total);
}
