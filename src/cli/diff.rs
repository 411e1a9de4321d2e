//! `kpack diff`

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::flags::{Nesting, Shared};
use super::sizes::{self, GrowthLimit, HtmlReport, SizeTable, Sizing, TextFormat, growth};
use super::status::Status;
use super::text::{self, Page, percent, size};
use crate::base::error::error;
use crate::commands::diff::{DiffReport, DiffRequest, diff};
use crate::containers::PIPE;
use crate::report::sizes::{GpuChanges, Key, Measure, SizeRow, SizeTree};
use crate::system::workers::Workers;

#[derive(clap::Args)]
#[command(mut_arg("by", |by| by.help("Split the change by these keys, nested in this order. Separate them with commas [default: file]")))]
#[command(mut_arg("size", |size| size.help("Measure packages and images as they are once unpacked, or as they are downloaded [default: download if both inputs are packages or images, and otherwise unpacked]")))]
#[command(mut_arg("max_size", |most| most.help("Exit with 1 if NEW is larger than this, such as 250MB or 1.5GiB. A package or an image counts with its download size, unless --size says otherwise")))]
pub struct DiffArguments {
    /// The earlier build: a wheel, a package, an image, a directory or a binary; - for stdin
    old: PathBuf,
    /// The later build, in the same format or another
    new: PathBuf,
    #[command(flatten)]
    nesting: Nesting,
    /// Also search the data of each binary for device code. This is slower
    #[arg(long)]
    deep: bool,
    #[command(flatten)]
    sizing: Sizing,
    /// Exit with 1 if NEW has grown by more than this, such as 10MB or 5%
    #[arg(long, value_name = "SIZE|PERCENT%")]
    max_growth: Option<GrowthLimit>,
}

#[derive(Serialize)]
struct DiffJson<'a> {
    old: u64,
    new: u64,
    measure: Measure,
    rows: Vec<SizeRow>,
    gpus: &'a GpuChanges,
}

pub fn run(arguments: DiffArguments, shared: &Shared, status: &Status) -> anyhow::Result<ExitCode> {
    let DiffArguments { old, new, sizing, .. } = &arguments;
    if old == PIPE && new == PIPE {
        return Err(error!(InvalidArgument, "only one of the inputs can be -").into());
    }
    sizing.html.as_deref().map(HtmlReport::check_place).transpose()?;
    let (keys, html_keys) = (sizing.keys_or(&[Key::File])?, sizing.html_keys()?);
    let request = DiffRequest {
        keys: [&keys[..], &html_keys].concat(),
        measure: sizing.size,
        wants_cause: !shared.json || sizing.html.is_some(),
        nested: arguments.nesting.nested,
        deep: arguments.deep,
    };
    let workers = Workers::new(shared.jobs(), status)?;
    let report = diff([old, new], &request, &workers)?;
    status.clear();

    let tree = SizeTree::of(&report.breakdown, &keys).without_unchanged().with_top(sizing.top(shared));
    let excesses = |format: TextFormat| {
        let name = format.name(&new.display().to_string());
        let of_size = sizing.max_size.iter().filter_map(|most| most.excess_of(&name, report.new_sizes, sizing.size));
        let of_growth = arguments.max_growth.iter().filter_map(|most| most.excess_of(&name, tree.old, tree.new));
        Vec::from_iter(of_size.chain(of_growth))
    };
    if let Some(path) = &sizing.html {
        let title = format!("{} to {}", text::last_name(old), text::last_name(new));
        let lines = [headlines(&report, &tree, TextFormat::PLAIN), excesses(TextFormat::PLAIN)].concat();
        HtmlReport { title, lines, breakdown: &report.breakdown, keys: &html_keys, is_diff: true }
            .write(path, &workers)?;
    }
    let print = || -> io::Result<()> {
        if shared.json {
            let rows = tree.rows(keys.len(), true);
            return text::json(&DiffJson {
                old: tree.old,
                new: tree.new,
                measure: report.measure,
                rows,
                gpus: &report.gpus,
            });
        }
        let (mut page, format) = (Page::new(), sizing.format(shared));
        headlines(&report, &tree, format).into_iter().try_for_each(|line| format.line(&mut page, line))?;
        format.budgets(&mut page, &excesses(format))?;
        if !tree.children.is_empty() {
            format.gap(&mut page)?;
            SizeTable { tree: &tree, keys: &keys, is_diff: true }.print(&mut page, format)?;
        }
        page.finish()
    };
    let printed = print();
    report.unreadable.iter().for_each(|error| {
        text::warning(format_args!("{error}. Its size is counted, but it is not split by GPU or kernel"))
    });
    for (path, is_download) in [old, new].into_iter().zip(report.are_downloads) {
        if report.measure == Measure::Download && !is_download && !shared.quiet {
            text::note(format_args!("{} is not a package or an image, so it counts uncompressed", path.display()));
        }
    }
    sizes::exit_code(&excesses(TextFormat::PLAIN), false, printed)
}

/// The growth, its main cause, and the GPUs that were lost or gained.
fn headlines(report: &DiffReport, tree: &SizeTree, format: TextFormat) -> Vec<String> {
    let what = if report.measure == Measure::Download { "The download size" } else { "The unpacked size" };
    let share = if tree.old > 0 { format!(" ({})", percent(tree.change(), tree.old)) } else { String::new() };
    let how_much = format!("{}{share}, from {} to {}", size(tree.change()), size(tree.old), size(tree.new));
    let mut lines = vec![match tree.growth() {
        1.. => format!("{what} grew by {how_much}."),
        0 => format!("{what} is unchanged, at {}.", size(tree.new)),
        _ => format!("{what} shrank by {how_much}."),
    }];
    if let Some(cause) = &report.cause {
        lines.push(format!("Main cause: {} ({}).", cause.describe(&|name| format.name(name)), growth(cause.growth)));
    }
    for (verb, gpus) in [("lost", &report.gpus.lost), ("gained", &report.gpus.gained)] {
        if !gpus.is_empty() {
            lines.push(format!("GPUs {verb}: {}.", gpus.join(", ")));
        }
    }
    lines
}
