//! The flag `--per-gpu` of `slim`, and its summary.

use std::process::ExitCode;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::flags::Shared;
use super::text::{self, Page, count, percent, size};
use crate::gpu::list;
use crate::packaging::wheel::{Naming, PerGpuReport};

impl ValueEnum for Naming {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Variant, Self::LocalVersion]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(if *self == Self::Variant { "variant" } else { "local-version" }))
    }
}

pub fn print(report: &PerGpuReport, shared: &Shared) -> anyhow::Result<ExitCode> {
    report.warnings.iter().for_each(|remark| text::warning(format_args!("{}: {}", remark.path, remark.message)));
    if shared.json {
        text::json(report)?;
    } else if !shared.quiet {
        let mut page = Page::new();
        let verb = if report.dry_run { "Would write" } else { "Wrote" };
        page.line(format_args!("{verb} {} into {}", count(report.wheels.len(), "wheel"), report.output))?;
        page.line("")?;
        let rows = report.wheels.iter().map(|wheel| {
            let gpus = if wheel.gpus.is_empty() { "all others".to_owned() } else { list(&wheel.gpus) };
            vec![size(wheel.size), percent(wheel.size, wheel.fat_size), wheel.path.clone(), gpus]
        });
        page.table("rrll", [["download", "share", "wheel", "GPUs"].map(str::to_owned).into()].into_iter().chain(rows))?;
        if !report.indexes.is_empty() {
            page.line("")?;
            page.line(format_args!(
                "Also wrote {}, which your index must serve beside the wheels.",
                list(&report.indexes)
            ))?;
        }
        page.finish()?;
    }
    report.notes.iter().filter(|_| !shared.quiet).for_each(text::note);
    Ok(ExitCode::SUCCESS)
}
