//! Measures `kpack` on real libraries, beside the floor and other tools. `docs/performance.md` has the method.

mod cuda;
mod floor;
mod images;
mod library;
mod measure;
mod per_gpu;
mod pipeline;
mod scale;
mod sizes;
mod trees;
mod workloads;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use measure::{Cost, RUNS, command, files, size, words};

const KPACK: &str = env!("CARGO_BIN_EXE_kpack");
const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const JOBS: usize = 2;

/// Members of the corpus, each with the one GPU that it is cut down to.
type Members = &'static [(&'static str, &'static str)];
const ROCSPARSE: (&str, &str) = ("rocsparse", "gfx1030");
const CUPY: (&str, &str) = ("cupy", "gfx1100");
const JAX: (&str, &str) = ("jax", "gfx1100");
const GGML: (&str, &str) = ("ggml", "gfx1100");
const ROCBLAS_6: (&str, &str) = ("rocblas-6", "gfx90a");
const TORCH: (&str, &str) = ("torch", "sm_89");
const VLLM: (&str, &str) = ("vllm", "sm_89");
const INSTALLS: Members = &[("rocblas", "gfx1100"), ROCBLAS_6, TORCH];
const ROCM: Members = &[CUPY, GGML, ROCSPARSE, JAX];
/// `rocblas` has one file of 396 MB for gfx90a.
const HIP: Members = &[CUPY, GGML, ROCSPARSE, JAX, ("rocblas", "gfx1100"), ("rocblas", "gfx90a"), ROCBLAS_6];

struct Member {
    name: &'static str,
    arch: &'static str,
    tree: PathBuf,
    copy_seconds: OnceLock<f64>,
    work: PathBuf,
}

impl Member {
    /// `line` is a command with its flags. A command that writes puts its result at `self.output()`.
    fn kpack(&self, line: &str, input: &Path) -> Cost {
        let mut words = words![KPACK];
        words.extend(line.split_whitespace().map(Into::into).chain([input.into()]));
        // Some members are linked to HIP 5. The result is only measured, and never run.
        if line.contains("--compress") {
            words.extend(words!["--allow", "old-runtime"]);
        }
        if !line.contains(" -j") {
            words.push(format!("-j{JOBS}").into());
        }
        if !["inspect", "verify"].iter().any(|job| line.starts_with(job)) {
            words.extend(words!["-o", self.output()]);
        }
        command(RUNS, &self.output(), &words)
    }

    /// The time of `cp -a`. It is measured only for the tables that need it, since a whole install takes minutes to flush.
    fn copy(&self) -> f64 {
        *self.copy_seconds.get_or_init(|| {
            let copied = self.work.join("copied");
            let seconds = command(RUNS, &copied, &words!["cp", "-a", self.tree, copied]).seconds;
            std::fs::remove_dir_all(copied).unwrap();
            seconds
        })
    }

    fn output(&self) -> PathBuf {
        self.work.join("output")
    }

    fn packed(&self, input: &Path) -> PathBuf {
        let packed = self.work.join("packed");
        command(1, &packed, &words![KPACK, "pack", input, "-o", packed]);
        packed
    }

    /// The least seconds that packing into `self.output()` could take.
    fn floor(&self, arch: Option<&str>) -> f64 {
        (floor::expand_and_compress(&self.tree, arch) + self.write()) / JOBS as f64
    }

    /// The least seconds that making the compressed bundles in `self.output()` could take, if getting their code takes
    /// `expand` on one core.
    fn floor_of_bundles(&self, expand: f64) -> f64 {
        (expand + floor::compress_and_hash(&self.output()) + self.write()) / JOBS as f64
    }

    /// The time of `cp -a`, scaled to the size of `self.output()`.
    fn write(&self) -> f64 {
        self.copy() * size(&files(&self.output())) / size(&files(&self.tree))
    }
}

/// A table's name, its members, its columns, and what prints a member's rows.
type Table = (&'static str, Members, &'static str, fn(&Member));

const TABLES: &[Table] = &[
    ("sizes", &[ROCSPARSE], "Command | Size | Time | Peak RSS", trees::sizes),
    ("pack", ROCM, "Targets | kpack | Floor | Ratio | Peak RSS", trees::pack),
    ("jobs", &[ROCSPARSE, JAX], "Jobs | Time | Against one", trees::jobs),
    ("levels", &[CUPY, ROCSPARSE], "Level | Archive | Time | Archive without debug information | Time", trees::levels),
    ("inspect", ROCM, "kpack | `cp -a` | Ratio", trees::inspect),
    ("slim", ROCM, "Target | kpack | `cp -a` | Ratio | Peak RSS | Size", trees::slim),
    ("compress", HIP, "`slim` | `slim --compress` | `pack` | Time | Floor | Ratio | Peak RSS", trees::compress),
    ("recompress", &[JAX], "Command | kpack | Floor | Ratio | Peak RSS", trees::recompress),
    ("installs", INSTALLS, "Size | kpack | `cp -a` of the output | SHA-256 | Ratio | Peak RSS", trees::installs),
    (
        "strip",
        &[("torch", "sm_90"), VLLM],
        "Size | kpack | Floor | Ratio | `cp -a` and `strip` | Peak RSS",
        trees::strip,
    ),
    (
        "images",
        &[ROCBLAS_6, TORCH],
        "Download | kpack | Floor | Ratio | With `umoci` | With `tar` | Peak RSS",
        images::rows,
    ),
    (
        "profile",
        &[ROCBLAS_6],
        "Command | Size | kpack | Expand and SHA-256 | Write | Ratio | Peak RSS",
        workloads::rows,
    ),
    ("verify", ROCM, "kpack | Decoding alone | Ratio | Peak RSS", trees::verify),
    ("unpack", ROCM, "kpack | Decoding and writing | Ratio | Peak RSS", trees::unpack),
    ("scale", &[ROCSPARSE], "Command | A tenth | All | Ratio | Peak RSS", scale::rows),
    ("cuda", &[("bitsandbytes", "sm_90")], "`inspect` | `cuobjdump -lelf` | `slim` | `cp -a` | Size", trees::cuda),
    ("deep", &[TORCH], "Device code found | `inspect` | `inspect --deep` | `memmem` | Ratio | Peak RSS", cuda::deep),
    (
        "cubloaty",
        &[VLLM],
        "`inspect --by kernel` | cubloaty | Times faster | Kernels within 1% | Our sum against its",
        sizes::beside_cubloaty,
    ),
    ("diff", &[VLLM], "By | `inspect` | Peak RSS | `diff` | Against two `inspect`s | Peak RSS", sizes::views),
    (
        "nvprune",
        &[("cuda-static", "sm_89")],
        "Size | `slim` | `nvprune` | Time | Its time | Ratio",
        cuda::beside_nvprune,
    ),
    (
        "split",
        ROCM,
        "Targets | kpack | Against the floor | Peak RSS | AMD's tool | Its RSS | Our archives against its",
        pipeline::split,
    ),
    (
        "split-wheel",
        &[CUPY],
        "kpack | Peak RSS | AMD's tool | Times faster | Our host wheel against its",
        pipeline::split_wheel,
    ),
    ("per-gpu", &[("onnxruntime", "all")], "Wheels | kpack | Compression | Ratio | Peak RSS", per_gpu::row),
    ("install", ROCM, "kpack | `tar -xf` and `sync` | Ratio | Peak RSS", pipeline::install),
    (
        "library",
        &[ROCSPARSE],
        "Library | First small entry | Resident | All entries | Against zstd alone | Two threads against one",
        library::row,
    ),
];

fn main() {
    let corpus = env::var_os("KPACK_CORPUS").expect("KPACK_CORPUS names the corpus; benches/run.sh sets it");
    let corpus = PathBuf::from(corpus);
    let words = Vec::from_iter(env::args().skip(1));
    let is_named = |name: &str| words.iter().any(|word| word == name);
    let all_tables = !TABLES.iter().any(|table| is_named(table.0));
    let all_members = !TABLES.iter().flat_map(|table| table.1).any(|member| is_named(member.0));
    for (job, members, columns, row) in TABLES.iter().filter(|table| all_tables || is_named(table.0)) {
        println!("\n{job}\n\n| Input | {columns} |\n|{}", "---|".repeat(columns.matches('|').count() + 2));
        for &(name, arch) in members.iter().filter(|member| all_members || is_named(member.0)) {
            let tree = corpus.join(name);
            let work = tempfile::tempdir_in(&corpus).unwrap();
            row(&Member { name, arch, tree, copy_seconds: OnceLock::new(), work: work.path().to_owned() });
        }
    }
}
