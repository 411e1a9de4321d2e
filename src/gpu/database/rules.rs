//! Where each library keeps the files that it picks by the GPU's name. To add a layout, add a line here and a path to
//! `testdata/database-paths.txt`.
//!
//! A rule claims a file only if the library's loader would never open it on another GPU. The exceptions are in
//! [`FOR_ALL`] and [`SHARED`].
//!
//! RCCL needs no rule: its only file that is named for a GPU is a small table (`csv_tuner.cc`).

pub struct Rule {
    /// The name that AMD's tools give the rule.
    pub handler: &'static str,
    /// A glob for the directory in which the library looks.
    pub directory: &'static str,
    /// Globs from that directory, with `{arch}` where the GPU's name is. The first that matches decides.
    pub files: &'static [&'static str],
    /// The owner of files whose paths below the directory name none.
    pub owner: Option<&'static str>,
    /// The endings of the files that the library gives to `hipModuleLoad`, and never reads itself.
    pub modules: &'static [&'static str],
    /// The endings of the files that the library opens when it needs them, and does not look for before. A profile may
    /// take those away.
    pub on_demand: &'static [&'static str],
    /// Globs for the exceptions: files whose mere presence the library tests.
    pub tested_for: &'static [&'static str],
}

const fn rule(handler: &'static str, directory: &'static str, files: &'static [&'static str]) -> Rule {
    Rule { handler, directory, files, owner: None, modules: &[], on_demand: &[], tested_for: &[] }
}

const fn miopen(directory: &'static str) -> Rule {
    // Without a table or a model, MIOpen would choose other algorithms in silence. Without a `.kdb`, it compiles.
    Rule { on_demand: &[".kdb"], ..rule("miopen", directory, &["*{arch}*.{db,kdb,model,db.txt,fdb.txt}"]) }
}

/// Tensile loads `Kernels.so-000-<arch>.hsaco`, the master file `TensileLibrary[_lazy]_<arch>.dat` and the files that
/// this names, from the library's directory or from its subdirectory for the GPU. Files without a GPU's name, such as
/// `*_fallback.dat`, serve all GPUs. Source: `tensile_host.cpp` of rocBLAS, hipBLASLt and hipSPARSELt.
///
/// All three load code by `loadCodeObjectFile` of `HipSolutionAdapter.cpp`, which passes the path to HIP. They choose
/// among the master files by which of those exist. A table that is missing crashes them, and `formats/tensile.rs` has an
/// empty one only for `.dat`.
const fn tensile(handler: &'static str, directory: &'static str) -> Rule {
    let files = &["*{arch}*.{co,hsaco,dat,dat.zlib,yaml}", "{arch}/**"];
    Rule {
        modules: &[".co", ".hsaco"],
        on_demand: &[".co", ".hsaco", ".dat"],
        tested_for: &["TensileLibrary_{arch}.*", "TensileLibrary_lazy_{arch}.*"],
        ..rule(handler, directory, files)
    }
}

pub const RULES: &[Rule] = &[
    tensile("rocblas", "**/rocblas/library"),
    // Debian and Ubuntu put the library's version in between.
    tensile("rocblas", "**/rocblas/[0-9]*/library"),
    tensile("hipblaslt", "**/hipblaslt/library"),
    tensile("hipblaslt", "**/hipblaslt/[0-9]*/library"),
    tensile("hipsparselt", "**/hipsparselt/library"),
    tensile("hipsparselt", "**/hipsparselt/[0-9]*/library"),
    // A build without Tensile opens this instead. Source: hipSPARSELt's `kernel_launcher.cpp`.
    rule("hipsparselt", "**", &["libspmm_kernels_{arch}.so*"]),
    // Each GPU reads one directory, its own or its family's. Source: AOTriton's `packed_kernel_common.cc`.
    Rule { on_demand: &[".aks2", ".zip"], ..rule("aotriton", "**/aotriton.images", &["amd-{arch}/**"]) },
    // Source: MIOpen's `GetDbBasename` and `find_db.cpp`. If the count of compute units has no file, MIOpen takes the nearest
    // among the same processor's, so all of those stay.
    miopen("**/miopen/db"),
    miopen("**/miopen/[0-9]*/db"),
    // Source of this and the following rules: the layouts that AMD's `rocm-kpack` splits by.
    rule("miopen", "**", &["{libMIOpenCK,MIOpenCK}*_{arch}.{so,dll}*"]),
    rule("hipkernelprovider", "**/engines/{arch_content,test_arch_content}", &["**/{arch}/**"]),
    Rule {
        owner: Some("gfx1250"),
        ..rule("hotswap_cache", "**/share/rocjitsu/translations/gfx1250-b0-a0/v1", &["./*.{man,obj}"])
    },
    rule(
        "composablekernel",
        "**",
        &[
            "libdevice_conv_operations_{arch}.{a,lib}",
            "device_conv_operations_{arch}.{a,lib}",
            "composable_kerneldevice_conv_operations_{arch}Targets.cmake",
            "composable_kerneldevice_conv_operations_{arch}Targets-*.cmake",
        ],
    ),
    // Source: `rtccache_db_sys_paths` in rocFFT's `rtc_cache.cpp`.
    rule("rocfft", "**", &["rocfft_kernel_cache_{arch}.db"]),
];

/// Files that one more GPU loads: how their names start and end, and that GPU.
pub const SHARED: &[(&str, &str, &str)] = &[
    // Without them, MIOpen picks slower kernels in silence. Source: `tuning::GetModel` in `ai_heuristics.cpp`.
    ("gfx942_", ".ktn.model", "gfx950"),
];

/// Files that are named for one GPU and loaded on others.
pub const FOR_ALL: &[&str] = &[
    // MIOpen 5.7 to 6.3 loads these on every GPU without a model of its own, and throws if they are missing. Source:
    // `GetModel` in `ai_heuristics.cpp`.
    "gfx908.tn.model",
    "gfx908_metadata.tn.model",
];

/// The endings of headers and sources. Code includes them by name, whatever GPU it is built for.
pub const SOURCES: &[&str] = &[
    "h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "ipp", "tcc", "c", "cc", "cpp", "cxx", "cu", "hip", "cl", "s", "asm",
    "py", "pyi", "pyx", "pxd", "f90", "rs",
];
