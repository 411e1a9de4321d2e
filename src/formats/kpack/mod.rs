//! The formats of a packed tree.

pub mod archive;
pub mod marker;
pub mod restore;
