//! The sentences at the end of `inspect`, on what could be saved and by which flag.

use crate::cli::text::{percent, size};
use crate::commands::inspect::{DebugSearch, InspectReport, InspectRequest};
use crate::gpu::{Vendor, list};

/// Less plain code than this, or than a tenth of what stays, is not worth a hint at `--compress`.
const LEAST_TO_HINT: u64 = 1_000_000;

pub fn lines(report: &InspectReport, request: &InspectRequest) -> Vec<String> {
    let totals = &report.totals;
    let options = &request.slim;
    let selection = &options.selection;
    let share = |bytes| format!("{} ({})", size(bytes), percent(bytes, totals.size));
    let mut lines = Vec::new();
    if let Some(saving) = report.saving {
        let about = if report.saving_is_estimate { "about " } else { "" };
        let gpus = list(selection.gpus());
        let keeping = if options.profiles.is_empty() {
            format!("Keeping only what {gpus} can load (*)")
        } else {
            format!("Keeping only what {} used of the code for {gpus} (*)", list(options.profiles.names()))
        };
        let mut steps = Vec::from_iter((!selection.is_everything()).then_some(keeping));
        for (is_asked, step) in [
            (selection.drops(Vendor::Amd), "removing AMD's code"),
            (selection.drops(Vendor::Nvidia), "removing NVIDIA's code"),
            (options.drop_unused, "removing unused binaries"),
            (options.drop_hidden, "removing hidden files"),
            (options.strip.is_some() || options.strip_device_debug, "stripping"),
            (options.compress, "compressing the code"),
        ] {
            steps.extend(is_asked.then(|| step.to_owned()));
        }
        let last = steps.pop().unwrap_or_default();
        let mut job = if steps.is_empty() { last } else { format!("{} and {last}", steps.join(", ")) };
        job[..1].make_ascii_uppercase();
        lines.push(format!("{job} would save {about}{}.", share(saving)));
        lines.extend(report.oldest_hip.map(|release| format!("The result would need HIP {release} or later.")));
        lines.extend(report.oldest_driver.map(|driver| format!("The result would need {driver} or later.")));
        if report.saving_is_estimate {
            lines.push(
                "That is an estimate from compressing a sample; `kpack slim --dry-run` gives the exact figure."
                    .to_owned(),
            );
        }
    } else if let Some((least, most)) = report.saving_range.filter(|_| report.slimmed.is_empty()) {
        let range =
            if share(least) == share(most) { share(most) } else { format!("{} to {}", share(least), share(most)) };
        lines.push(format!(
            "Keeping one GPU would save roughly {range}; add --arch with your GPU for the exact figure."
        ));
    }
    let least = LEAST_TO_HINT.max(totals.size.saturating_sub(report.saving.unwrap_or(0)) / 10);
    for (bytes, kind) in
        totals.compressible.into_iter().zip(["AMD code is not compressed", "CUDA code is not compressed with zstd"])
    {
        if bytes >= least && !options.compress {
            let whose = if selection.is_everything() { "" } else { "kept " };
            lines.push(format!(
                "{} of the {whose}{kind}; add --compress to see what compressing would save.",
                size(bytes)
            ));
        }
    }
    let embedding = report.files.iter().filter(|file| file.needs_deep);
    if let Some(largest) = embedding.clone().max_by_key(|file| file.size) {
        let name = largest.name.rsplit('/').next().unwrap_or_default();
        let who = match embedding.count() - 1 {
            0 => format!("{name} keeps"),
            more => format!("{name} and {more} more keep"),
        };
        lines.push(format!(
            "{who} device code among other data, which is counted as host code here; add --deep to count it by GPU."
        ));
    }
    for slimming in &report.slimmed {
        lines.push(format!("Note: {}.", slimming.what_happened()));
        if selection.is_everything() || slimming.has_cost(selection) {
            let or_more = if slimming.profiles.is_empty() { "" } else { " or workload" };
            lines.push(format!("If you have another GPU{or_more}: {}.", slimming.how_to_undo()));
        }
    }
    let strips = options.strip.is_some() || options.strip_device_debug;
    if strips {
        return lines;
    }
    if totals.device_debug > 0 {
        let bytes = size(totals.device_debug);
        let whose = if selection.is_everything() { "the device" } else { "that" };
        lines.push(format!("--strip-device-debug would take {bytes} (uncompressed) from {whose} code."));
    }
    if totals.unsearched_code_objects > 0 {
        lines.push("Add --device-debug to look for debug information in the compressed code too.".to_owned());
    } else if totals.device_debug == 0 && request.debug == DebugSearch::All {
        lines.push("The selected AMD code has no debug information.".to_owned());
    }
    lines
}
