//! The GPUs of this machine, found as `rocm-bootstrap` finds them.

#![cfg(feature = "tools")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use super::Target;
use super::names::{self, gpus_named};
use crate::base::error::{Result, error};
use crate::system::process;

pub const HOW_TO_NAME: &str =
    "name a GPU yourself, as in --arch sm_90 or --arch gfx1100; `kpack inspect` lists those that a file has code for";
const DISABLE: &str = "ROCM_BOOTSTRAP_DISABLE_DETECTION";
const FORCE: &str = "ROCM_BOOTSTRAP_FORCE_GFX_ARCH";
const OVERRIDE: &str = "HSA_OVERRIDE_GFX_VERSION";
/// Where sysfs is, for those who look at another machine's.
const SYSFS: &str = "KPACK_SYSFS";
/// A broken driver can hang the programs that ask it.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Machine {
    pub gpus: Vec<Gpu>,
    /// `disabled`, `forced`, `kfd`, `clinfo` or `nvidia-smi`.
    pub source: &'static str,
    pub warnings: Vec<String>,
}

pub struct Gpu {
    pub target: Target,
    pub node: Option<u32>,
    /// The node's number as ROCr counts, which skips the nodes that this process cannot use.
    pub usable_node: Option<u32>,
    pub pci_device: Option<u64>,
    pub unique_id: Option<u64>,
    /// What the runtime is told that it is.
    pub poses_as: Option<Target>,
}

impl Gpu {
    fn named(target: Target) -> Self {
        Self { target, node: None, usable_node: None, pci_device: None, unique_id: None, poses_as: None }
    }

    pub fn is_known(&self) -> bool {
        self.target.is_nvidia() || names::is_known(&self.target)
    }
}

impl Machine {
    /// The targets whose code the runtime will load, and those whose code it might.
    pub fn targets(&self) -> (Vec<Target>, Vec<Target>) {
        let loaded = self.gpus.iter().map(|gpu| gpu.poses_as.as_ref().unwrap_or(&gpu.target).clone());
        // First-revision gfx1250 has a target of its own, and the same version number.
        let strict =
            self.gpus.iter().any(|gpu| gpu.target.processor == "gfx1250").then(|| Target::bare("gfx1250-strict"));
        (loaded.collect(), self.gpus.iter().map(|gpu| gpu.target.clone()).chain(strict).collect())
    }

    pub fn why_none(&self) -> String {
        if self.source == "disabled" {
            format!("detection is turned off by {DISABLE}=1")
        } else {
            "no AMD or NVIDIA GPU was found".to_owned()
        }
    }
}

fn variable(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn detect() -> Result<Machine> {
    detect_with(true)
}

/// The AMD GPUs that HIP would see, as what they pose as. It starts no program, and a failure finds none.
pub fn visible_to_hip() -> Vec<Target> {
    let mut gpus = detect_with(false).map(|machine| machine.gpus).unwrap_or_default();
    gpus.retain(|gpu| !gpu.target.is_nvidia() && gpu.node.is_some() == gpu.usable_node.is_some());
    let ids: Vec<_> = gpus.iter().map(|gpu| gpu.unique_id).collect();
    let visible = super::visibility::positions(&ids, |name| env::var(name).ok());
    visible
        .into_iter()
        .map(|position| gpus[position].poses_as.as_ref().unwrap_or(&gpus[position].target).clone())
        .collect()
}

fn detect_with(asks_programs: bool) -> Result<Machine> {
    let ask = |program, arguments| if asks_programs { ask(program, arguments) } else { None };
    let mut machine = Machine { source: "kfd", ..Machine::default() };
    if env::var_os(DISABLE).is_some_and(|value| value == "1") {
        machine.source = "disabled";
    } else if let Some(names) = variable(FORCE) {
        machine.source = "forced";
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let target = one_gpu(name)
                .ok_or_else(|| error!(InvalidArgument, "{FORCE} names '{name}', which is not a GPU target"))?;
            machine.gpus.push(Gpu::named(target));
        }
    } else {
        read_topology(
            &env::var_os(SYSFS).filter(|path| !path.is_empty()).map_or_else(|| PathBuf::from("/sys"), PathBuf::from),
            &mut machine,
        );
        if machine.gpus.is_empty() {
            // Windows has no KFD.
            machine.gpus =
                parse_clinfo(&ask("clinfo", &[][..]).unwrap_or_default()).into_iter().map(Gpu::named).collect();
            machine.source = if machine.gpus.is_empty() { "kfd" } else { "clinfo" };
        }
        // NVIDIA's driver comes with this program, and puts the compute capability in no file.
        let listed = ask("nvidia-smi", &["--query-gpu=compute_cap", "--format=csv,noheader"]).unwrap_or_default();
        for target in listed.lines().filter_map(|line| one_gpu(&format!("sm_{}", line.trim().replace('.', "")))) {
            machine.source = if machine.gpus.is_empty() { "nvidia-smi" } else { machine.source };
            machine.gpus.push(Gpu::named(target));
        }
    }
    for gpu in machine.gpus.iter_mut().filter(|gpu| !gpu.target.is_nvidia()) {
        let variables =
            gpu.usable_node.map(|node| format!("{OVERRIDE}_{node}")).into_iter().chain([OVERRIDE.to_owned()]);
        if let Some((name, version)) =
            variables.into_iter().find_map(|name| variable(&name).map(|version| (name, version)))
        {
            let numbers: Option<Vec<u64>> = version.split('.').map(|number| number.parse().ok()).collect();
            let Some(&[major, minor, stepping]) = numbers.as_deref() else {
                return Err(error!(InvalidArgument, "{name} is '{version}', which is not a version such as 10.3.0"));
            };
            gpu.poses_as = Some(from_version(major, minor, stepping)).filter(|posed| *posed != gpu.target);
        }
    }
    Ok(machine)
}

/// A processor, and not a family or a generic target.
fn one_gpu(name: &str) -> Option<Target> {
    let name = name.to_ascii_lowercase();
    Target::parse(&name).filter(|target| {
        !target.is_generic()
            && !target.is_spirv()
            && gpus_named(&name).is_some_and(|named| named.iter().map(|one| &one.gpu).eq([target]))
    })
}

fn from_version(major: u64, minor: u64, stepping: u64) -> Target {
    Target::bare(&format!("gfx{major}{minor:x}{stepping:x}"))
}

fn read_topology(sysfs: &Path, machine: &mut Machine) {
    let directory = sysfs.join("class/kfd/kfd/topology/nodes");
    let mut nodes: Vec<u32> = fs::read_dir(&directory)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    nodes.sort_unstable();
    let mut usable_nodes = 0..;
    for node in nodes {
        let path = directory.join(node.to_string()).join("properties");
        match fs::read(&path) {
            Ok(properties) => {
                let properties = String::from_utf8_lossy(&properties);
                let usable_node = if is_withheld(sysfs, &properties) { None } else { usable_nodes.next() };
                machine.gpus.extend(parse_node(&properties, node).map(|gpu| Gpu { usable_node, ..gpu }));
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            // A container may be given only some of the GPUs.
            Err(cause) => machine.warnings.push(format!("{}: skipped: {cause}", path.display())),
        }
    }
}

/// Whether ROCr skips the node because its render device is absent or denied (`topology.c`). Processors have none.
fn is_withheld(sysfs: &Path, properties: &str) -> bool {
    const EPERM: i32 = 1;
    let devices = sysfs.join("../dev/dri");
    let Some(minor) = property(properties, "drm_render_minor").filter(|&minor| minor > 0 && devices.is_dir()) else {
        return false;
    };
    let opened = fs::File::open(devices.join(format!("renderD{minor}")));
    opened.is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound || cause.raw_os_error() == Some(EPERM))
}

fn property(properties: &str, wanted: &str) -> Option<u64> {
    let pairs =
        properties.trim_start_matches('\u{feff}').lines().filter_map(|line| line.trim().split_once([' ', '\t']));
    pairs.filter(|(key, _)| key.eq_ignore_ascii_case(wanted)).find_map(|(_, value)| value.trim().parse().ok())
}

pub fn parse_node(properties: &str, node: u32) -> Option<Gpu> {
    let value = |wanted| property(properties, wanted);
    value("simd_count").filter(|&count| count > 0)?;
    let version = value("gfx_target_version").filter(|&version| version > 0)?;
    let target = from_version(version / 10_000, version / 100 % 100, version % 100);
    Some(Gpu { node: Some(node), pci_device: value("device_id"), unique_id: value("unique_id"), ..Gpu::named(target) })
}

fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let printed = process::output_within(Command::new(program).args(arguments), PATIENCE)?;
    Some(String::from_utf8_lossy(&printed).into_owned())
}

pub fn parse_clinfo(text: &str) -> Vec<Target> {
    let mut targets = Vec::new();
    let mut is_gpu = false;
    for line in text.lines().map(str::trim) {
        if let Some(kind) = line.strip_prefix("Device Type:") {
            is_gpu = kind.contains("CL_DEVICE_TYPE_GPU");
        } else if let Some(name) = line.strip_prefix("Name:").filter(|_| is_gpu) {
            // Features can be switched, so only the processor counts.
            targets.extend(one_gpu(name.trim()).map(|target| Target::bare(&target.processor)));
            is_gpu = false;
        }
    }
    targets
}
