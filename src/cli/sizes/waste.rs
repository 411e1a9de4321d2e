//! Prints what `inspect --waste` has found.

use std::io;

use super::table::TextFormat;
use crate::cli::text::{Page, percent, size};
use crate::report::sizes::{Waste, WasteKind};

pub fn print_waste(page: &mut Page, waste: &Waste, total: u64, top: usize, format: TextFormat) -> io::Result<()> {
    format.gap(page)?;
    if waste.items.is_empty() {
        return format.line(
            page,
            "Waste: none. There are no repeated kernels, identical files, hidden files or CUDA line information.",
        );
    }
    format.line(page, format_args!("Waste: {} ({})", size(waste.bytes), percent(waste.bytes, total)))?;
    for items in waste.items.chunk_by(|a, b| a.kind == b.kind) {
        let title = match items[0].kind {
            WasteKind::RepeatedKernel => {
                "in kernels that several source files have each compiled into the same binary. Instantiate each kernel in one source file"
            }
            WasteKind::IdenticalFiles => "in further copies of identical files",
            WasteKind::HiddenFile => {
                "in files that later layers hide. They are still downloaded; `kpack slim --drop-hidden` removes them"
            }
            WasteKind::LineInformation => "in CUDA line information, which nvcc adds with -lineinfo",
        };
        format.gap(page)?;
        format.line(page, format_args!("{} {title}.", size(items.iter().map(|item| item.bytes).sum())))?;
        let (shown, folded) = items.split_at(top.min(items.len()));
        let has_copies = items[0].copies.is_some();
        let row = |bytes: String, copies: String, name| {
            if has_copies { vec![bytes, copies, name] } else { vec![bytes, name] }
        };
        let mut rows = vec![row("size".into(), "copies".into(), "name".into())];
        for item in shown {
            let file = format.name(&item.file);
            let name = match (&item.kernel, &item.other_files[..]) {
                (Some(kernel), _) => format!("{} in {file}", format.name(kernel)),
                (_, [other, ..]) => format!("{file}, also as {}", format.name(other)),
                _ if item.kind == WasteKind::HiddenFile && !item.layer.is_empty() => {
                    format!("{file} in {}", format.name(&item.layer))
                }
                _ => file,
            };
            rows.push(row(size(item.bytes), item.copies.unwrap_or(0).to_string(), name));
        }
        if !folded.is_empty() {
            rows.push(row(
                size(folded.iter().map(|item| item.bytes).sum()),
                String::new(),
                format!("({} more)", folded.len()),
            ));
        }
        format.table(page, rows)?;
    }
    Ok(())
}
