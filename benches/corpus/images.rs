//! `slim` on an image with one large layer, beside the floor and the standard tools.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use sha2::{Digest, Sha256};

use crate::measure::{command, files, seconds, size, words};
use crate::{JOBS, KPACK, Member};

/// A run takes a minute.
const RUNS: usize = 2;
const CHUNK: u64 = 1 << 20;

/// Runs a shell script in the member's working directory.
fn script(member: &Member, runs: usize, text: &str) -> f64 {
    let text = format!("set -eo pipefail; cd \"$0\"; kpack=$1 tree=$2; {text}");
    command(runs, &member.work.join("root"), &words!["bash", "-c", text, member.work, KPACK, member.tree]).seconds
}

fn layer_of(image: &Path) -> PathBuf {
    files(image).into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap()
}

fn expanded(layer: &Path, method: &str) -> Box<dyn Read> {
    let file = BufReader::with_capacity(CHUNK as usize, File::open(layer).unwrap());
    match method {
        "gzip" => Box::new(flate2::bufread::GzDecoder::new(file)),
        _ => Box::new(zstd::Decoder::with_buffer(file).unwrap()),
    }
}

/// The seconds that one core spends in reading, and in `work` on what it has read.
fn in_chunks(mut input: impl Read, mut work: impl FnMut(&[u8])) -> (f64, f64) {
    let mut chunk = Vec::new();
    let mut working = 0.0;
    let start = Instant::now();
    while input.by_ref().take(CHUNK).read_to_end(&mut chunk).unwrap() > 0 {
        working += seconds(|| work(&chunk));
        chunk.clear();
    }
    (start.elapsed().as_secs_f64() - working, working)
}

/// Expanding the old layer once, compressing the new one, and the two digests of each, on all jobs.
fn floor(old: &Path, new: &Path, method: &str) -> f64 {
    let mut hasher = Sha256::new();
    let (expanding, mut rest) = in_chunks(expanded(old, method), |chunk| hasher.update(chunk));
    let mut encoder: Box<dyn Write> = match method {
        "gzip" => Box::new(flate2::write::GzEncoder::new(io::sink(), flate2::Compression::default())),
        _ => Box::new(zstd::Encoder::new(io::sink(), 3).unwrap()),
    };
    let (_, compressing) = in_chunks(expanded(new, method), |chunk| {
        hasher.update(chunk);
        encoder.write_all(chunk).unwrap();
    });
    for layer in [old, new] {
        rest += in_chunks(File::open(layer).unwrap(), |chunk| hasher.update(chunk)).1;
    }
    std::hint::black_box(hasher.finalize());
    (expanding + compressing + rest) / JOBS as f64
}

pub fn rows(member: &Member) {
    let Member { name, arch, work, .. } = member;
    let make_images = "umoci init --layout gzip; umoci new --image gzip:x; tar -cf layer -C $tree .
        umoci raw add-layer --image gzip:x layer; rm layer
        skopeo --insecure-policy copy --dest-compress-format zstd oci:gzip:x oci:zstd:x";
    script(member, 1, make_images);
    let slim = format!("--arch {arch} --in-place --allow no-code -j{JOBS}");
    let steps = format!(
        "umoci unpack --rootless --image gzip:x root; $kpack slim root/rootfs {slim}; rm -rf new
         umoci init --layout new; umoci new --image new:x; umoci insert --rootless --image new:x root/rootfs /"
    );
    let with_umoci = script(member, RUNS, &steps);
    for (method, tool) in [("gzip", format!("pigz -p{JOBS}")), ("zstd", format!("zstd -T{JOBS}"))] {
        let image = work.join(method);
        let output = member.output();
        let ours =
            command(RUNS, &output, &words![KPACK, "slim", image, "--arch", arch, format!("-j{JOBS}"), "-o", output]);
        let [old, new] = [&image, &output].map(|image| layer_of(image));
        let floor = floor(&old, &new, method);
        // tee checks the old digests and makes the new ones on the way.
        let steps = format!(
            "sum() {{ tee >(openssl dgst -sha256 >&2); }}; mkdir root; sum <{} | {tool} -d | sum | tar -x -C root
             $kpack slim root {slim}; tar -c -C root . | sum | {tool} | sum >layer",
            old.display()
        );
        let with_tar = script(member, RUNS, &steps);
        fs::remove_file(work.join("layer")).unwrap();
        let [before, after] = [&image, &output].map(|image| size(&files(image)) / 1e6);
        let against = |time: f64| format!("{time:.1} s, {:.1} times ours", time / ours.seconds);
        println!(
            "| {name} for {arch}, {method} | {before:.0} to {after:.0} MB | {:.1} s | {floor:.1} s | {:.2} | {} | {} | {:.0} MiB |",
            ours.seconds,
            ours.seconds / floor,
            if method == "gzip" { against(with_umoci) } else { "Cannot read it".to_owned() },
            against(with_tar),
            ours.peak_mib
        );
    }
}
