//! What to build: targets, for platforms and variants, in an order that suits them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::format::{Recipe, RecipeTarget, Table};
use super::names::check_known;
use super::options::BuildOptions;
use crate::base::error::{Result, ensure, error};
use crate::gpu::list;

/// The platform, or the variant, of a recipe that names none.
pub const DEFAULT: &str = "default";

/// One target, for one platform and one variant.
pub struct Unit {
    pub platform: String,
    /// None for a target that all variants share, and in a recipe without variants.
    pub variant: Option<String>,
    pub name: String,
    pub target: RecipeTarget,
}

impl Unit {
    /// `sim/graph/host`, without the parts that the recipe has no use for.
    pub fn label(&self) -> String {
        self.layout().chain([&*self.name]).collect::<Vec<_>>().join("/")
    }

    /// The platform and the variant, as far as the recipe names them.
    pub fn layout(&self) -> impl Iterator<Item = &str> {
        let platform = if self.platform == DEFAULT { None } else { Some(self.platform.as_str()) };
        platform.into_iter().chain(self.variant.as_deref())
    }

    pub fn directory(&self, root: &Path) -> PathBuf {
        // No variant's name starts with an underscore.
        root.join("targets").join(&self.platform).join(self.variant.as_deref().unwrap_or("_shared")).join(&self.name)
    }

    pub fn follows(&self, other: &Unit) -> bool {
        other.platform == self.platform
            && self.target.after.contains(&other.name)
            && (other.variant.is_none() || other.variant == self.variant)
    }
}

pub fn target_names(recipe: &Recipe) -> BTreeSet<&String> {
    recipe.platforms.values().flat_map(|platform| platform.targets.keys()).chain(recipe.targets.keys()).collect()
}

pub fn platforms(recipe: &Recipe, options: &BuildOptions) -> Result<BTreeSet<String>> {
    check_known("platform", &options.platforms, recipe.platforms.keys())?;
    if !options.platforms.is_empty() {
        return Ok(options.platforms.iter().cloned().collect());
    }
    if let Some(default) = &recipe.default_platform {
        return Ok([default.clone()].into());
    }
    match recipe.platforms.len() {
        0 => Ok([DEFAULT.to_owned()].into()),
        1 => Ok(recipe.platforms.keys().cloned().collect()),
        _ => Err(error!(InvalidArgument, "choose a --platform from {}", list(recipe.platforms.keys()))),
    }
}

pub fn choose(recipe: &Recipe, platforms: &BTreeSet<String>, options: &BuildOptions) -> Result<Vec<Unit>> {
    check_known("variant", &options.variants, recipe.variants.keys())?;
    check_known("target", &options.targets, target_names(recipe))?;
    let is_chosen = |chosen: &[String], name: &String| chosen.is_empty() || chosen.contains(name);
    let mut units = Vec::new();
    for platform in platforms {
        let targets = recipe.on(platform).targets;
        if let Some(name) = options.targets.iter().find(|name| !targets.contains_key(*name)) {
            let elsewhere = recipe.platforms.iter().filter(|(_, other)| other.targets.contains_key(name));
            let elsewhere = list(elsewhere.map(|(name, _)| name));
            return Err(error!(NoMatch, "target '{name}' exists only on {elsewhere}, not on {platform}"));
        }
        let wanted = targets.keys().filter(|name| is_chosen(&options.targets, name));
        for name in in_order(&targets, wanted)? {
            let target = &targets[name];
            let unit =
                |variant| Unit { platform: platform.clone(), variant, name: name.clone(), target: target.clone() };
            if target.shared == Some(true) || recipe.variants.is_empty() {
                units.push(unit(None));
            } else {
                for variant in recipe.variants.keys() {
                    if is_chosen(&options.variants, variant) {
                        units.push(unit(Some(variant.clone())));
                    }
                }
            }
        }
    }
    Ok(units)
}

/// The `wanted` targets and all that they come after, sorted so that each follows what it waits for.
pub fn in_order<'a>(
    targets: &'a Table<RecipeTarget>,
    wanted: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<&'a String>> {
    let mut order = Vec::new();
    for name in wanted {
        visit(targets, name, &mut Vec::new(), &mut order)?;
    }
    Ok(order)
}

/// Adds `name` to `order`, behind all that it waits for. `open` is the chain of targets that wait for `name`.
fn visit<'a>(
    targets: &'a Table<RecipeTarget>,
    name: &'a String,
    open: &mut Vec<&'a String>,
    order: &mut Vec<&'a String>,
) -> Result<()> {
    if order.contains(&name) {
        return Ok(());
    }
    ensure!(!open.contains(&name), Malformed, "these targets wait for each other: {}", list(open));
    open.push(name);
    if let Some(target) = targets.get(name) {
        for earlier in &target.after {
            visit(targets, earlier, open, order)?;
        }
    }
    open.pop();
    order.push(name);
    Ok(())
}
