//! Reads a recipe, and finds every mistake that the text alone shows, each with its line.

use std::collections::BTreeSet;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::format::{Finish, Recipe, Variable};
use super::units::{self, DEFAULT};
use super::variables::{Part, parts};
use crate::base::error::{Error, Result, ensure, error};
use crate::base::limits;
use crate::gpu::{Selection, list};

pub struct Parsed {
    pub recipe: Recipe,
    /// The variables that occur in it.
    pub uses: BTreeSet<String>,
}

struct Document<'a> {
    text: &'a str,
    root: Spanned<DeValue<'a>>,
}

pub fn parse(text: &str) -> Result<Parsed> {
    ensure!(text.len() <= limits::RECIPE_BYTES, Malformed, "it is larger than {} bytes", limits::RECIPE_BYTES);
    let text = &text.replace("\r\n", "\n");
    let invalid = |cause: toml::de::Error| {
        let message =
            cause.message().replace("unknown field", "unknown key").replace("unknown variant", "unknown value");
        at(text, cause.span().map_or(0, |span| span.start), error!(Malformed, "{}", message.trim()))
    };
    let table = DeTable::parse(text).map_err(invalid)?;
    let document = Document { text, root: Spanned::new(0..0, DeValue::Table(table.into_inner())) };
    // A later version may have other keys.
    let version = document.root.get_ref().get("version").map(|value| &text[value.span()]);
    document.check(version.is_some(), &[], "a recipe starts with `version = 1`")?;
    if let Some(other) = version.filter(|version| *version != "1") {
        return Err(document.at(&["version"], error!(Unsupported, "unknown recipe version {other}; only 1 is known")));
    }
    let recipe = toml::from_str(text).map_err(invalid)?;
    let mut uses = BTreeSet::new();
    document.check_settings(&recipe)?;
    document.check_targets(&recipe)?;
    document.check_variables(&recipe, &document.root, &mut Vec::new(), &mut uses)?;
    Ok(Parsed { recipe, uses })
}

fn at(text: &str, offset: usize, error: Error) -> Error {
    error.within(format!("line {}", 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()))
}

pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a String>) -> Error {
    let known = Some(list(known)).filter(|known| !known.is_empty());
    error!(
        NoMatch,
        "unknown {what} '{name}'; {}",
        known.map_or("there is none".into(), |known| format!("choose from {known}"))
    )
}

/// Names become directories.
fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    ensure!(is_plain, Malformed, "'{name}' is not a name: start with a letter or digit, then those or - _ .");
    Ok(())
}

impl Document<'_> {
    /// Where the value at this path starts, or else the nearest table that would hold it.
    fn offset(&self, path: &[&str]) -> usize {
        let mut value = &self.root;
        let mut offset = 0;
        for key in path {
            let Some(inner) = value.get_ref().get(*key) else { break };
            (value, offset) = (inner, inner.span().start.max(offset));
        }
        offset
    }

    fn at(&self, path: &[&str], error: Error) -> Error {
        at(self.text, self.offset(path), error)
    }

    fn check(&self, holds: bool, path: &[&str], message: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(self.at(path, error!(Malformed, "{message}"))) }
    }

    fn check_name(&self, name: &str, path: &[&str]) -> Result<()> {
        check_name(name).map_err(|error| self.at(path, error))
    }

    fn check_settings(&self, recipe: &Recipe) -> Result<()> {
        self.check(!recipe.name.is_empty(), &[], "a recipe needs a `name`")?;
        self.check_name(&recipe.name, &["name"])?;
        for (key, names) in [("gpus", &recipe.gpus), ("accepted-gpus", &recipe.accepted_gpus)] {
            for name in names {
                let is_native = name.to_ascii_lowercase().contains("native");
                self.check(!is_native, &[key], "leave `gpus` out to build for this machine's")?;
                Selection::parse(name).map_err(|cause| self.at(&[key], error!(Malformed, "{cause}")))?;
            }
        }
        let is_size = recipe.memory_per_job_gb.is_none_or(|size| size > 0.0);
        self.check(is_size, &["memory-per-job-gb"], "the memory of a job must be above 0")?;
        let source = &recipe.source;
        self.check(source.git.is_some() == source.rev.is_some(), &["source"], "`git` and `rev` go together")?;
        self.check(source.git.is_some() || source.submodules.is_empty(), &["source"], "`submodules` needs `git`")?;
        self.check(recipe.vars.len() <= limits::RECIPE_NAMES, &["vars"], "there are too many variables")?;
        for (name, variable) in &recipe.vars {
            let is_free = !name.contains('.')
                && !GLOBAL.iter().chain(OF_TARGETS).chain(&["platform", "stage"]).any(|taken| taken == name);
            self.check(is_free, &["vars", name], &format!("a variable cannot be called '{name}'"))?;
            let is_empty = matches!(variable, Variable::Output { command } if command.is_empty());
            self.check(!is_empty, &["vars", name], "the command is empty")?;
        }
        if let Some(name) = recipe.default_platform.as_ref().filter(|name| !recipe.platforms.contains_key(*name)) {
            return Err(self.at(&["default-platform"], unknown("platform", name, recipe.platforms.keys())));
        }
        let Some(wheel) = &recipe.wheel else {
            return self.check(recipe.finish != Finish::SplitWheel, &["finish"], "`split-wheel` needs a [wheel]");
        };
        self.check(!wheel.module.is_empty(), &["wheel"], "[wheel] needs the compiled `module` to import")?;
        self.check(recipe.finish != Finish::Pack, &["finish"], "a wheel is packed by `split-wheel`")?;
        let has_prefix = recipe.finish == Finish::Install || recipe.prefix.is_some();
        self.check(!has_prefix, &["finish"], "a wheel goes into Python and not into a prefix; see [wheel] install")
    }

    fn check_targets(&self, recipe: &Recipe) -> Result<()> {
        let names = units::target_names(recipe);
        self.check(
            !names.is_empty() || recipe.wheel.is_some(),
            &[],
            "there is nothing to build: add [targets.NAME] or [wheel]",
        )?;
        let is_few =
            [names.len(), recipe.platforms.len(), recipe.variants.len()].iter().all(|&n| n <= limits::RECIPE_NAMES);
        self.check(is_few, &[], &format!("more than {} targets, platforms or variants", limits::RECIPE_NAMES))?;
        for (variant, targets) in &recipe.variants {
            self.check_name(variant, &["variants", variant])?;
            if let Some(name) = targets.keys().find(|name| !names.contains(name)) {
                return Err(self.at(&["variants", variant, name], unknown("target", name, names)));
            }
        }
        let only = recipe.platforms.is_empty().then_some(DEFAULT);
        for platform in recipe.platforms.keys().map(String::as_str).chain(only) {
            self.check_name(platform, &["platforms", platform])?;
            let merged = recipe.on(platform);
            let own = recipe.platforms.get(platform);
            let skipped = |is_own: bool| if is_own { 0 } else { 2 };
            for (name, pin) in &merged.pins {
                let is_own = own.is_some_and(|own| own.pins.contains_key(name));
                let path = &["platforms", platform, "pins", name][skipped(is_own)..];
                self.check_name(name, path)?;
                let is_whole = !pin.commit_file.is_empty() && (pin.git.is_some() || pin.path.is_some());
                self.check(is_whole, path, "a pin needs `commit-file`, and `git` or `path`")?;
            }
            for (name, target) in &merged.targets {
                let own = own.and_then(|own| own.targets.get(name));
                let fail = |is_own: bool, key: &str, error: Error| {
                    Err(self.at(&["platforms", platform, "targets", name, key][skipped(is_own)..], error))
                };
                check_name(name).or_else(|error| fail(own.is_some(), "", error))?;
                if target.output.is_none() {
                    return fail(own.is_some(), "", error!(Malformed, "target '{name}' needs an `output`"));
                }
                if let Some(toolchain) = target.toolchain.as_ref().filter(|name| !recipe.toolchains.contains_key(*name))
                {
                    let is_own = own.is_some_and(|own| own.toolchain.is_some());
                    return fail(is_own, "toolchain", unknown("toolchain", toolchain, recipe.toolchains.keys()));
                }
                for earlier in &target.after {
                    let is_own = own.is_some_and(|own| own.after.contains(earlier));
                    let Some(other) = merged.targets.get(earlier) else {
                        return fail(is_own, "after", unknown("target", earlier, merged.targets.keys()));
                    };
                    if target.shared == Some(true) && other.shared != Some(true) {
                        return fail(
                            is_own,
                            "after",
                            error!(Malformed, "'{name}' is shared, so '{earlier}' must be too"),
                        );
                    }
                }
                if let Err(circle) = units::in_order(&merged.targets, [name]) {
                    return fail(own.is_some_and(|own| !own.after.is_empty()), "after", circle);
                }
            }
        }
        Ok(())
    }

    fn check_variables<'a>(
        &self,
        recipe: &Recipe,
        value: &'a Spanned<DeValue<'_>>,
        path: &mut Vec<&'a str>,
        uses: &mut BTreeSet<String>,
    ) -> Result<()> {
        match value.get_ref() {
            DeValue::Array(items) => items.iter().try_for_each(|item| self.check_variables(recipe, item, path, uses)),
            DeValue::Table(table) => table.iter().try_for_each(|(key, inner)| {
                path.push(key.get_ref());
                self.check_variables(recipe, inner, path, uses).map(|()| _ = path.pop())
            }),
            DeValue::String(text) if text.contains("${") => {
                let here = |error| at(self.text, value.span().start, error);
                let known = self.known_at(recipe, path);
                for part in parts(text).map_err(here)? {
                    let Part::Variable(name) = part else { continue };
                    if !known.contains(name) && name.strip_prefix("env.").is_none_or(str::is_empty) {
                        return Err(here(unknown("variable", name, &known)));
                    }
                    uses.insert(name.to_owned());
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn known_at(&self, recipe: &Recipe, path: &[&str]) -> BTreeSet<String> {
        let mut known: BTreeSet<_> = GLOBAL.iter().chain(&["env.NAME"]).map(|name| name.to_string()).collect();
        // A variable sees only those above it, so none can lead back to itself.
        let limit = if path[0] == "vars" { self.offset(&path[..2]) } else { usize::MAX };
        known.extend(recipe.vars.keys().filter(|name| self.offset(&["vars", name]) < limit).cloned());
        let section = if path[0] == "platforms" { path[2] } else { path[0] };
        if ["env", "requires", "targets", "toolchains", "variants", "wheel"].contains(&section) {
            let pins = recipe.platforms.values().flat_map(|platform| platform.pins.keys()).chain(recipe.pins.keys());
            known.extend(pins.map(|name| format!("pins.{name}")).chain(["platform".to_owned()]));
        }
        if ["targets", "toolchains", "variants"].contains(&section) {
            known.extend(OF_TARGETS.iter().map(|name| name.to_string()));
            known.extend(units::target_names(recipe).into_iter().map(|name| format!("outputs.{name}")));
        }
        known.extend((section == "wheel").then(|| "stage".to_owned()));
        known
    }
}

const GLOBAL: &[&str] = &["gpus", "jobs", "python", "recipe", "rocm", "source"];
const OF_TARGETS: &[&str] = &["sanitizers", "target", "variant"];
