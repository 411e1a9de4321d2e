//! `kpack detect`

use std::process::ExitCode;

use serde_json::json;

use super::flags::Shared;
use super::text::{self, Page};
use crate::gpu::detect::Gpu;
use crate::gpu::{Target, detect, generic_of, list};

pub fn run(shared: &Shared) -> anyhow::Result<ExitCode> {
    let machine = detect::detect()?;
    for warning in &machine.warnings {
        text::warning(warning);
    }
    let targets = distinct_targets(&machine.gpus);
    if shared.json {
        let gpus: Vec<_> = machine.gpus.iter().map(describe).collect();
        text::json(&json!({ "source": machine.source, "targets": targets, "gpus": gpus }))?;
    } else {
        let mut page = Page::new();
        if shared.verbose {
            for gpu in &machine.gpus {
                page.line(in_words(gpu))?;
            }
        } else {
            for target in &targets {
                page.line(target)?;
            }
        }
        page.finish()?;
    }
    if !shared.quiet {
        if machine.gpus.is_empty() {
            text::note(format_args!("{}; {}", machine.why_none(), detect::HOW_TO_NAME));
        }
        if !shared.verbose && !shared.json {
            for gpu in &machine.gpus {
                if gpu.poses_as.is_some() || !gpu.is_known() {
                    text::note(in_words(gpu));
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The targets that the GPUs are or pose as, each once.
fn distinct_targets(gpus: &[Gpu]) -> Vec<String> {
    let mut targets = Vec::new();
    for gpu in gpus {
        for target in std::iter::once(&gpu.target).chain(&gpu.poses_as) {
            let name = target.to_string();
            if !targets.contains(&name) {
                targets.push(name);
            }
        }
    }
    targets
}

fn describe(gpu: &Gpu) -> serde_json::Value {
    json!({
        "target": gpu.target.to_string(),
        "known": gpu.is_known(),
        "generic": generic_of(&gpu.target.processor),
        "node": gpu.node,
        "pci_device": gpu.pci_device,
        "poses_as": gpu.poses_as.as_ref().map(Target::to_string),
    })
}

fn in_words(gpu: &Gpu) -> String {
    let facts = [
        gpu.node.map(|node| format!("node {node}")),
        gpu.pci_device.map(|device| format!("PCI device {device:#06x}")),
        generic_of(&gpu.target.processor).map(|generic| format!("also runs {generic}")),
        gpu.poses_as.as_ref().map(|posed| format!("poses as {posed} through HSA_OVERRIDE_GFX_VERSION")),
        (!gpu.is_known()).then(|| "unknown to this kpack".to_owned()),
    ];
    let facts = list(facts.into_iter().flatten());
    if facts.is_empty() { gpu.target.to_string() } else { format!("{}: {facts}", gpu.target) }
}
