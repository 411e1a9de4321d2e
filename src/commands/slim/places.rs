//! Chooses where the result for each input goes.

use std::path::{Path, PathBuf};

use crate::base::error::{Result, error};
use crate::base::progress::Progress;
use crate::containers::Input;
use crate::job::Options;
use crate::system::files::{Destination, Output, Siblings, Tree, real_path};

/// Starts an output for each input, and says where it will be.
pub fn start<'a>(
    inputs: &'a [Input],
    options: &Options,
    progress: &dyn Progress,
) -> Result<Vec<(Output<'a>, PathBuf)>> {
    let mut places = Vec::new();
    for Input { tree, .. } in inputs {
        places.push(match &options.destination {
            Some(Destination::New(path) | Destination::Merge(path)) if inputs.len() > 1 => path.join(tree.name()),
            Some(Destination::New(path)) if !tree.is_directory() && names_directory(path) => path.join(tree.name()),
            _ => options.output_path(tree, "-slim")?,
        });
    }
    if inputs.len() > 1 {
        check_apart(inputs, &places, options)?;
    }
    let siblings = Siblings::default();
    let start = |(input, place): (&'a Input, PathBuf)| {
        Ok((start_one(&input.tree, &place, options, &siblings, progress)?, place))
    };
    inputs.iter().zip(places).map(start).collect()
}

fn names_directory(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

fn start_one<'a>(
    tree: &'a Tree,
    place: &Path,
    options: &Options,
    siblings: &Siblings,
    progress: &dyn Progress,
) -> Result<Output<'a>> {
    let Options { force, dry_run, .. } = *options;
    let destination = match &options.destination {
        Some(Destination::New(_)) if !tree.is_directory() => {
            return Output::file(tree, place, force, dry_run, siblings);
        }
        Some(Destination::InPlace) => Destination::InPlace,
        Some(Destination::Merge(_)) => Destination::Merge(place.to_owned()),
        Some(Destination::New(_)) | None => Destination::New(place.to_owned()),
    };
    Output::like(tree, &destination, force, dry_run, siblings, progress)
}

/// Checks that no input or output is the same as another, or lies inside another.
fn check_apart(inputs: &[Input], places: &[PathBuf], options: &Options) -> Result<()> {
    let mut all = Vec::new();
    for input in inputs {
        all.push((real_path(&input.tree.path)?, format!("the input {}", input.tree.path.display())));
    }
    for (input, place) in inputs.iter().zip(places).filter(|_| !options.is_in_place()) {
        all.push((real_path(place)?, format!("the output for {}", input.tree.path.display())));
    }
    // In this order, what lies inside a directory comes right after it.
    all.sort_by(|a, b| a.0.cmp(&b.0));
    for [(outer, outer_name), (inner, inner_name)] in all.array_windows() {
        if inner.starts_with(outer) {
            let relation = if inner == outer { "is the same as" } else { "lies inside" };
            let hint = "name each input once, and give -o a directory outside them. If two inputs have the same name, slim them in separate runs";
            return Err(error!(InvalidArgument, "{inner_name} {relation} {outer_name}").with_hint(hint));
        }
    }
    Ok(())
}
