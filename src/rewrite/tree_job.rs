//! One tree of a job, with the output that it is written to and the manifests that list its files.

use crate::containers::{FileManifests, Part};
use crate::system::files::Output;

pub struct TreeJob<'a> {
    pub part: &'a Part<'a>,
    pub output: &'a Output<'a>,
    pub manifests: FileManifests,
}
