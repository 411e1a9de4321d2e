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
pub use header::{END_MARK, NewMemberKind, edited, padding};
pub use name::stem;
pub use pack::pack;
pub use unpack::unpack;
pub use volume::{ExpectedDigests, TarVolume};
pub use walk::{TarMemberKind, copy_rest, damaged, starts_tarball, walk};
