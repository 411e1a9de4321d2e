//! One tree of a job, with where it is written.

use crate::containers::{FileManifests, Part};
use crate::system::files::Output;

pub struct TreeJob<'a> {
    pub part: &'a Part<'a>,
    pub output: &'a Output<'a>,
    pub manifests: FileManifests,
}
