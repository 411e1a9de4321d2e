//! Gathers what was built into one tree. Only copies are stripped, and nothing is published from here.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::cmake::Job;
use super::format::Table;
use super::setup::Build;
use super::shell::{BuildStep, text};
use super::toolchain::Tools;
use crate::base::error::{InFile, Result, ensure, error};
use crate::base::open;
use crate::base::relative_path::RelativePath;
use crate::system::files::{os, slashed};

/// A file of a build directory, and its place in the tree.
pub struct Product<'a> {
    job: &'a Job<'a>,
    from: PathBuf,
    pub to: PathBuf,
    is_optional: bool,
}

pub fn products<'a>(jobs: &'a [Job<'a>]) -> Result<Vec<Product<'a>>> {
    let mut products = Vec::new();
    let mut makers = Table::new();
    for job in jobs {
        let usual = || ["lib"].into_iter().chain(job.unit.layout()).collect::<Vec<_>>().join("/");
        let into = job.scope.optional(&job.unit.target.into)?.unwrap_or_else(usual);
        let mut files = vec![(job.output.clone(), into, false)];
        for (file, into) in &job.unit.target.side_products {
            files.push((job.directory.path.join(file), job.scope.text(into)?, true));
        }
        for (from, into, is_optional) in files {
            let to = Path::new(&into).join(from.file_name().unwrap_or_default());
            let outside = || error!(Malformed, "{}: '{into}' is absolute, or leaves the output", job.unit.label());
            let to: PathBuf = RelativePath::new(to).ok_or_else(outside)?.into();
            if let Some((other, was_optional)) = makers.insert(slashed(&to), (job.unit.label(), is_optional)) {
                ensure!(
                    is_optional && was_optional,
                    Malformed,
                    "{other} and {} both go to {}",
                    job.unit.label(),
                    to.display()
                );
            }
            products.push(Product { job, from, to, is_optional });
        }
    }
    Ok(products)
}

impl Build<'_> {
    /// The program that strips. LLVM's comes first, since GNU strip knows only its own processor.
    pub fn stripper(&self, tools: &Tools) -> Option<PathBuf> {
        let candidates = [Some("llvm-strip"), tools.strip.as_deref(), Some("strip")];
        candidates.into_iter().flatten().find_map(|name| self.shell.find(name, &self.here))
    }

    pub fn stage(&self, product: &Product<'_>, tree: &Path) -> Result<()> {
        let mut from = product.from.clone();
        let mut to = tree.join(&product.to);
        if !self.shell.dry_run {
            if product.is_optional && (!from.is_file() || to.exists()) {
                return Ok(());
            }
            fs::create_dir_all(to.parent().unwrap_or(tree)).in_file(&to)?;
            // A versioned library is a chain of links, and programs ask for the one in the middle.
            while let Ok(next) = fs::read_link(&from)
                && next.iter().count() == 1
            {
                os::symlink(&next, &to).in_file(&to)?;
                from = from.with_file_name(&next);
                to = to.with_file_name(&next);
            }
            let mut original = open::regular_file(&from).in_file(&from)?;
            let mut copy = File::create_new(&to).in_file(&to)?;
            std::io::copy(&mut original, &mut copy).in_file(&to)?;
        }
        if product.job.unit.target.strip == Some(true) {
            let stripper = self.stripper(&product.job.tools).map_or("strip".to_owned(), text);
            let words = [&*stripper, "-s", &text(&to)];
            self.shell.run(BuildStep::new(&product.job.unit.label(), "strip", &self.here, words))?;
        }
        if self.shell.dry_run {
            return Ok(());
        }
        let copy = File::options().write(true).open(&to).in_file(&to)?;
        let original = File::open(&from).in_file(&from)?;
        os::imitate(&copy, &original, &original.metadata().in_file(&from)?, false).map(drop).in_file(&to)
    }
}
