//! What to build: targets, for platforms and variants, in an order that suits them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::Options;
use super::format::{Recipe, Table, Target};
use super::parse::unknown;
use crate::base::error::{Result, ensure, error};
use crate::gpu::list;

/// The platform, or the variant, of a recipe that names none.
pub const DEFAULT: &str = "default";

pub struct Unit {
    pub platform: String,
    /// None for a target that all variants share, and in a recipe without variants.
    pub variant: Option<String>,
    pub name: String,
    pub target: Target,
}

impl Unit {
    /// `sim/graph/host`, without the parts that the recipe has no use for.
    pub fn label(&self) -> String {
        self.layout().chain([&*self.name]).collect::<Vec<_>>().join("/")
    }

    pub fn layout(&self) -> impl Iterator<Item = &str> {
        Some(&*self.platform).filter(|platform| *platform != DEFAULT).into_iter().chain(self.variant.as_deref())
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

fn check_known<'a>(what: &str, names: &[String], known: impl IntoIterator<Item = &'a String> + Clone) -> Result<()> {
    let stranger = names.iter().find(|name| !known.clone().into_iter().any(|known| known == *name));
    stranger.map_or(Ok(()), |name| Err(unknown(what, name, known)))
}

pub fn platforms(recipe: &Recipe, options: &Options) -> Result<BTreeSet<String>> {
    check_known("platform", &options.platforms, recipe.platforms.keys())?;
    Ok(match (&options.platforms[..], &recipe.default_platform, recipe.platforms.len()) {
        ([_, ..], ..) => options.platforms.iter().cloned().collect(),
        (_, Some(default), _) => [default.clone()].into(),
        (.., 0) => [DEFAULT.to_owned()].into(),
        (.., 1) => recipe.platforms.keys().cloned().collect(),
        _ => return Err(error!(InvalidArgument, "choose a --platform from {}", list(recipe.platforms.keys()))),
    })
}

pub fn choose(recipe: &Recipe, platforms: &BTreeSet<String>, options: &Options) -> Result<Vec<Unit>> {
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
        for name in in_order(&targets, targets.keys().filter(|name| is_chosen(&options.targets, name)))? {
            let target = &targets[name];
            let unit =
                |variant| Unit { platform: platform.clone(), variant, name: name.clone(), target: target.clone() };
            if target.shared == Some(true) || recipe.variants.is_empty() {
                units.push(unit(None));
            } else {
                let variants = recipe.variants.keys().filter(|name| is_chosen(&options.variants, name));
                units.extend(variants.cloned().map(Some).map(unit));
            }
        }
    }
    Ok(units)
}

/// These targets and all that they come after, each behind those.
pub fn in_order<'a>(
    targets: &'a Table<Target>,
    wanted: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<&'a String>> {
    fn visit<'a>(
        targets: &'a Table<Target>,
        name: &'a String,
        open: &mut Vec<&'a String>,
        order: &mut Vec<&'a String>,
    ) -> Result<()> {
        if !order.contains(&name) {
            ensure!(!open.contains(&name), Malformed, "these targets wait for each other: {}", list(open));
            open.push(name);
            let mut earlier = targets.get(name).into_iter().flat_map(|target| &target.after);
            earlier.try_for_each(|earlier| visit(targets, earlier, open, order))?;
            order.extend(open.pop());
        }
        Ok(())
    }
    let mut order = Vec::new();
    wanted.into_iter().try_for_each(|name| visit(targets, name, &mut Vec::new(), &mut order))?;
    Ok(order)
}
