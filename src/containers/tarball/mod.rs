//! Tarballs: `walk` reads one for all the others.

mod block;
mod container;
mod extensions;
mod header;
mod name;
mod pack;
mod sparse;
mod splice;
mod unpack;
mod volume;
mod walk;

pub use container::Tarball;
pub use header::{END_MARK, Shape, edited, padding};
pub use name::stem;
pub use pack::pack;
pub use unpack::unpack;
pub use volume::{Expected, TarVolume};
pub use walk::{Form, copy_rest, damaged, starts_tarball, walk};
