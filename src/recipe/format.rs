//! `kpack.toml`, version 1, as it is written. `docs/reference/recipes.md` describes each key.

use std::collections::BTreeMap;

use serde::Deserialize;

pub type Table<T> = BTreeMap<String, T>;

/// Declares a table of the recipe, all of whose keys may be left out.
macro_rules! tables {
    ($($item:item)*) => {
        $(#[derive(Clone, Default, Deserialize)] #[serde(default, deny_unknown_fields, rename_all = "kebab-case")] $item)*
    };
}

tables! {
    pub struct Recipe {
        pub version: u64,
        pub name: String,
        pub finish: Finish,
        pub prefix: Option<String>,
        pub config: Option<String>,
        pub gpus: Vec<String>,
        pub accepted_gpus: Vec<String>,
        pub memory_per_job_gb: Option<f64>,
        pub python: Option<String>,
        pub default_platform: Option<String>,
        pub source: Source,
        pub requires: Requires,
        pub vars: Table<Variable>,
        pub env: Table<Value>,
        pub pins: Table<Pin>,
        pub toolchains: Table<Toolchain>,
        pub targets: Table<RecipeTarget>,
        pub platforms: Table<Platform>,
        /// Lists of directories, by variant, then target, then define.
        pub variants: Table<Table<Table<Vec<String>>>>,
        pub wheel: Option<Wheel>,
    }

    pub struct Source {
        pub path: Option<String>,
        pub git: Option<String>,
        pub rev: Option<String>,
        pub submodules: Vec<String>,
    }

    pub struct Pin {
        pub path: Option<String>,
        pub git: Option<String>,
        pub commit_file: String,
    }

    pub struct Requires {
        pub programs: Vec<String>,
        pub files: Vec<String>,
        pub env: Vec<String>,
        pub modules: Vec<String>,
        pub rocm: bool,
        pub rocm_torch: bool,
    }

    pub struct Toolchain {
        pub kind: ToolchainKind,
        pub cc: Option<String>,
        pub cxx: Option<String>,
        pub sanitizer_cc: Option<String>,
        pub sanitizer_cxx: Option<String>,
        pub strip: Option<String>,
        pub defines: Table<Value>,
        /// Defines whose values must exist.
        pub paths: Table<String>,
    }

    #[serde(expecting = "struct Target")]
    pub struct RecipeTarget {
        pub source: Option<String>,
        pub output: Option<String>,
        pub toolchain: Option<String>,
        pub defines: Table<Value>,
        pub into: Option<String>,
        pub strip: Option<bool>,
        pub shared: Option<bool>,
        pub after: Vec<String>,
        /// Files of the build directory that may be missing, each with its directory in the output.
        pub side_products: Table<String>,
    }

    /// What a platform adds to the top level.
    pub struct Platform {
        pub requires: Requires,
        pub env: Table<Value>,
        pub pins: Table<Pin>,
        pub targets: Table<RecipeTarget>,
    }

    pub struct Wheel {
        pub module: String,
        pub source: Option<String>,
        pub env: Table<Value>,
        pub install: InstallMethod,
        pub venv: Option<String>,
        pub device_package_prefix: Option<String>,
        pub overlay_root: Option<String>,
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Finish {
    #[default]
    Stage,
    Pack,
    Slim,
    Install,
    SplitWheel,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToolchainKind {
    #[default]
    Host,
    /// One compile makes host and device code.
    Hip,
    Device,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstallMethod {
    #[default]
    Auto,
    Global,
    Venv,
    None,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of strings, an integer, true or false")]
pub enum Value {
    Text(String),
    List(Vec<String>),
    Integer(i64),
    Switch(bool),
}

#[derive(Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a value, or { command = [\"program\", \"argument\"] }")]
pub enum Variable {
    Value(Value),
    Output { command: Vec<String> },
}

impl Recipe {
    /// The top level with all that this platform adds or overrides.
    pub fn on(&self, platform: &str) -> Platform {
        let mut merged = self.platforms.get(platform).cloned().unwrap_or_default();
        let own = &mut merged.requires;
        let common = self.requires.clone();
        own.programs.extend(common.programs);
        own.files.extend(common.files);
        own.env.extend(common.env);
        own.modules.extend(common.modules);
        own.rocm |= common.rocm;
        own.rocm_torch |= common.rocm_torch;
        fill(&mut merged.env, &self.env);
        fill(&mut merged.pins, &self.pins);
        for (name, common) in self.targets.clone() {
            let own = merged.targets.entry(name).or_default();
            fill(&mut own.defines, &common.defines);
            fill(&mut own.side_products, &common.side_products);
            own.after.extend(common.after);
            own.source = own.source.take().or(common.source);
            own.output = own.output.take().or(common.output);
            own.toolchain = own.toolchain.take().or(common.toolchain);
            own.into = own.into.take().or(common.into);
            own.strip = own.strip.or(common.strip);
            own.shared = own.shared.or(common.shared);
        }
        merged
    }
}

/// Adds the entries of `common` whose keys `own` lacks.
fn fill<T: Clone>(own: &mut Table<T>, common: &Table<T>) {
    for (key, value) in common {
        own.entry(key.clone()).or_insert_with(|| value.clone());
    }
}
