//! A real HIP runtime on a GPU: AMD's simulator if `KPACK_SIMULATOR` names it, or else this machine's own.

use std::env;
use std::path::PathBuf;

use crate::support::*;

/// The simulator's most faithful model.
pub const USUAL_GPU: &str = "gfx942";

pub struct Runtime {
    /// Has `libamdhip64` and all that it needs.
    pub directory: PathBuf,
    pub loads_archives: bool,
    pub gpu: String,
}

/// Each runtime that the variables name. `simulated` is the GPU that the simulator is to be.
pub fn all(simulated: &str) -> Vec<Runtime> {
    let gpu = if env::var_os("KPACK_SIMULATOR").is_some() {
        Some(simulated.to_owned())
    } else {
        Sandbox::new().sh("kpack detect").out.lines().find(|target| target.starts_with("gfx")).map(str::to_owned)
    };
    let Some(gpu) = gpu else {
        skip("it needs KPACK_SIMULATOR or an AMD GPU");
        return Vec::new();
    };
    let mut runtimes = Vec::new();
    for (variable, loads_archives) in [("KPACK_HIP", false), ("KPACK_HIP_ARCHIVES", true)] {
        let Some(list) = env::var_os(variable) else {
            skip(&format!("a part of it needs {variable}"));
            continue;
        };
        runtimes.extend(env::split_paths(&list).map(|directory| Runtime {
            directory,
            loads_archives,
            gpu: gpu.clone(),
        }));
    }
    if has("clang-22 patchelf") { runtimes } else { Vec::new() }
}

impl Runtime {
    /// A GPU whose code this one cannot run.
    pub fn other_gpu(&self) -> &'static str {
        if self.gpu == "gfx1100" { "gfx942" } else { "gfx1100" }
    }

    /// A runtime of a newer distribution brings its own C library, and so its own dynamic loader.
    pub fn own_loader(&self) -> Option<PathBuf> {
        Some(self.directory.join("ld-linux-x86-64.so.2")).filter(|loader| loader.exists())
    }

    pub fn link_flags(&self) -> String {
        let loader = self.own_loader().map(|loader| format!("-Wl,--dynamic-linker='{}'", loader.display()));
        format!(
            "'{}'/libamdhip64.so.? -Wl,--allow-shlib-undefined {}",
            self.directory.display(),
            loader.unwrap_or_default()
        )
    }

    /// Copies a program of this machine as `name`, to run with the runtime's own C library.
    pub fn copy_program(&self, s: &Sandbox, program: &str, name: &str) {
        let loader = self.own_loader().unwrap();
        s.sh(&format!("cp \"{program}\" {name}; patchelf --set-interpreter '{}' {name}", loader.display()));
    }

    pub fn run(&self, s: &Sandbox, first: &str, line: &str) -> Ran {
        s.run(&format!("ulimit -c 0; {}", self.command(s, first, line)))
    }

    /// What runs `line`, which may start with variables. `first` is where libraries are looked for before the runtime's directory.
    pub fn command(&self, s: &Sandbox, first: &str, line: &str) -> String {
        let mut variables = format!("LD_LIBRARY_PATH='{first}:{}' AMD_COMGR_CACHE=0", self.directory.display());
        if env::var_os("KPACK_SIMULATOR").is_some() {
            self.describe_gpu(s);
            // The simulated gfx90a has no copy engine that HIP 7 can use.
            variables +=
                " LD_PRELOAD=\"$KPACK_SIMULATOR\" ROCJITSU_RUNTIME_DIR=$PWD/simulator GPU_FORCE_BLIT_COPY_SIZE=0";
        }
        format!("timeout -s KILL 900 env {variables} {line}")
    }

    fn describe_gpu(&self, s: &Sandbox) {
        let (arch, version, device) = match &*self.gpu {
            "gfx90a" => ("cdna2", "90010", "29711"),
            "gfx942" => ("cdna3", "90402", "29857"),
            other => panic!("{other} is not described"),
        };
        let description = include_str!("simulated.json").replace("@ARCH@", arch).replace("@VERSION@", version);
        s.write("simulator/gpu.json", description.replace("@DEVICE@", device));
        s.write("simulator/config_path", s.path("simulator/gpu.json").to_str().unwrap());
    }
}
