//! Reads a recipe, and finds every mistake that the text alone shows, each with its line.

use std::collections::BTreeSet;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::format::{Finish, Recipe, RecipeTarget, Table, Variable};
use super::names::{check_name, unknown};
use super::units::{self, DEFAULT};
use super::variables::{TemplatePart, parts};
use crate::base::error::{Error, Result, ensure, error};
use crate::base::limits;
use crate::gpu::Selection;

/// The built-in variables that every string may use.
const GLOBAL: &[&str] = &["gpus", "jobs", "python", "recipe", "rocm", "source"];
/// The built-in variables that only the strings of targets, toolchains and variants may use.
const OF_TARGETS: &[&str] = &["sanitizers", "target", "variant"];

pub struct Parsed {
    pub recipe: Recipe,
    /// The variables that occur in the recipe.
    pub uses: BTreeSet<String>,
}

struct TomlDocument<'a> {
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
    let document = TomlDocument { text, root: Spanned::new(0..0, DeValue::Table(table.into_inner())) };
    // A later version may have other keys.
    let version = document.root.get_ref().get("version").map(|value| &text[value.span()]);
    document.check(version.is_some(), &[], "a recipe starts with `version = 1`")?;
    if let Some(other) = version
        && other != "1"
    {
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
    let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    error.within(format!("line {line}"))
}

impl TomlDocument<'_> {
    /// Where the value at this path starts, or else the nearest table that would hold it.
    fn offset(&self, path: &[&str]) -> usize {
        let mut value = &self.root;
        let mut offset = 0;
        for key in path {
            let Some(inner) = value.get_ref().get(*key) else { break };
            value = inner;
            offset = offset.max(inner.span().start);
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
            let is_built_in = [GLOBAL, OF_TARGETS, &["platform", "stage"]].concat().contains(&name.as_str());
            let is_free = !name.contains('.') && !is_built_in;
            self.check(is_free, &["vars", name], &format!("a variable cannot be called '{name}'"))?;
            let is_empty = matches!(variable, Variable::Output { command } if command.is_empty());
            self.check(!is_empty, &["vars", name], "the command is empty")?;
        }
        if let Some(name) = &recipe.default_platform
            && !recipe.platforms.contains_key(name)
        {
            return Err(self.at(&["default-platform"], unknown("platform", name, recipe.platforms.keys())));
        }
        self.check_wheel(recipe)
    }

    fn check_wheel(&self, recipe: &Recipe) -> Result<()> {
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
        if recipe.platforms.is_empty() {
            self.check_platform(recipe, DEFAULT)?;
        }
        for platform in recipe.platforms.keys() {
            self.check_platform(recipe, platform)?;
        }
        Ok(())
    }

    fn check_platform(&self, recipe: &Recipe, platform: &str) -> Result<()> {
        self.check_name(platform, &["platforms", platform])?;
        let merged = recipe.on(platform);
        let own = recipe.platforms.get(platform);
        for (name, pin) in &merged.pins {
            let is_own = own.is_some_and(|own| own.pins.contains_key(name));
            let path: &[&str] = if is_own { &["platforms", platform, "pins", name] } else { &["pins", name] };
            self.check_name(name, path)?;
            let is_whole = !pin.commit_file.is_empty() && (pin.git.is_some() || pin.path.is_some());
            self.check(is_whole, path, "a pin needs `commit-file`, and `git` or `path`")?;
        }
        for name in merged.targets.keys() {
            self.check_target(recipe, platform, &merged.targets, name)?;
        }
        Ok(())
    }

    /// Checks one of `targets`, which are the top level's merged with the platform's own.
    fn check_target(
        &self,
        recipe: &Recipe,
        platform: &str,
        targets: &Table<RecipeTarget>,
        name: &String,
    ) -> Result<()> {
        let target = &targets[name];
        let own = recipe.platforms.get(platform).and_then(|own| own.targets.get(name));
        // The error points into the platform's own table if the mistake is there, and else into the top level's.
        let fail = |is_own: bool, key: &str, error: Error| {
            let path: &[&str] =
                if is_own { &["platforms", platform, "targets", name, key] } else { &["targets", name, key] };
            Err(self.at(path, error))
        };
        if let Err(error) = check_name(name) {
            return fail(own.is_some(), "", error);
        }
        if target.output.is_none() {
            return fail(own.is_some(), "", error!(Malformed, "target '{name}' needs an `output`"));
        }
        if let Some(toolchain) = &target.toolchain
            && !recipe.toolchains.contains_key(toolchain)
        {
            let is_own = own.is_some_and(|own| own.toolchain.is_some());
            return fail(is_own, "toolchain", unknown("toolchain", toolchain, recipe.toolchains.keys()));
        }
        for earlier in &target.after {
            let is_own = own.is_some_and(|own| own.after.contains(earlier));
            let Some(other) = targets.get(earlier) else {
                return fail(is_own, "after", unknown("target", earlier, targets.keys()));
            };
            if target.shared == Some(true) && other.shared != Some(true) {
                return fail(is_own, "after", error!(Malformed, "'{name}' is shared, so '{earlier}' must be too"));
            }
        }
        if let Err(cycle) = units::in_order(targets, [name]) {
            return fail(own.is_some_and(|own| !own.after.is_empty()), "after", cycle);
        }
        Ok(())
    }

    /// Checks each string at or below `value`, and adds the variables that it names to `uses`.
    fn check_variables<'a>(
        &self,
        recipe: &Recipe,
        value: &'a Spanned<DeValue<'_>>,
        path: &mut Vec<&'a str>,
        uses: &mut BTreeSet<String>,
    ) -> Result<()> {
        match value.get_ref() {
            DeValue::Array(items) => {
                for item in items.iter() {
                    self.check_variables(recipe, item, path, uses)?;
                }
            }
            DeValue::Table(table) => {
                for (key, inner) in table.iter() {
                    path.push(key.get_ref());
                    self.check_variables(recipe, inner, path, uses)?;
                    path.pop();
                }
            }
            DeValue::String(text) if text.contains("${") => {
                let here = |error| at(self.text, value.span().start, error);
                let known = self.known_at(recipe, path);
                for part in parts(text).map_err(here)? {
                    let TemplatePart::Variable(name) = part else { continue };
                    let is_from_environment = name.strip_prefix("env.").is_some_and(|rest| !rest.is_empty());
                    if !known.contains(name) && !is_from_environment {
                        return Err(here(unknown("variable", name, &known)));
                    }
                    uses.insert(name.to_owned());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The variables that a string at this path may use.
    fn known_at(&self, recipe: &Recipe, path: &[&str]) -> BTreeSet<String> {
        let mut known: BTreeSet<_> = GLOBAL.iter().chain(&["env.NAME"]).map(|name| name.to_string()).collect();
        // A variable sees only those above it, so none can lead back to itself.
        let limit = if path[0] == "vars" { self.offset(&path[..2]) } else { usize::MAX };
        known.extend(recipe.vars.keys().filter(|name| self.offset(&["vars", name]) < limit).cloned());
        let section = if path[0] == "platforms" { path[2] } else { path[0] };
        if ["env", "requires", "targets", "toolchains", "variants", "wheel"].contains(&section) {
            let pins = recipe.platforms.values().flat_map(|platform| platform.pins.keys()).chain(recipe.pins.keys());
            known.extend(pins.map(|name| format!("pins.{name}")));
            known.insert("platform".to_owned());
        }
        if ["targets", "toolchains", "variants"].contains(&section) {
            known.extend(OF_TARGETS.iter().map(|name| name.to_string()));
            known.extend(units::target_names(recipe).into_iter().map(|name| format!("outputs.{name}")));
        }
        if section == "wheel" {
            known.insert("stage".to_owned());
        }
        known
    }
}
