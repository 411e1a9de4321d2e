//! `kpack detect`

use std::process::ExitCode;

use serde_json::json;

use super::flags::Shared;
use super::text::{self, Page};
use crate::gpu::detect::Gpu;
use crate::gpu::{Target, detect, generic_of};

pub fn run(shared: &Shared) -> anyhow::Result<ExitCode> {
    let machine = detect::detect()?;
    machine.warnings.iter().for_each(text::warning);
    let mut targets = Vec::new();
    for target in
        machine.gpus.iter().flat_map(|gpu| [Some(&gpu.target), gpu.poses_as.as_ref()]).flatten().map(Target::to_string)
    {
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    if shared.json {
        text::json(
            &json!({ "source": machine.source, "targets": targets, "gpus": Vec::from_iter(machine.gpus.iter().map(describe)) }),
        )?;
    } else {
        let mut page = Page::new();
        if shared.verbose {
            machine.gpus.iter().try_for_each(|gpu| page.line(in_words(gpu)))?;
        } else {
            targets.iter().try_for_each(|target| page.line(target))?;
        }
        page.finish()?;
    }
    if !shared.quiet {
        if machine.gpus.is_empty() {
            text::note(format_args!("{}; {}", machine.why_none(), detect::HOW_TO_NAME));
        }
        let unusual = machine
            .gpus
            .iter()
            .filter(|gpu| !shared.verbose && !shared.json && (gpu.poses_as.is_some() || !gpu.is_known()));
        unusual.for_each(|gpu| text::note(in_words(gpu)));
    }
    Ok(ExitCode::SUCCESS)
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
    format!("{}: {}", gpu.target, crate::gpu::list(facts.into_iter().flatten())).trim_end_matches([':', ' ']).to_owned()
}
