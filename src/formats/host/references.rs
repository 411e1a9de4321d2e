//! What leads into a device section.

use std::ops::Range;

use crate::base::error::Obstacle;

pub struct Pointers {
    /// The address that each wrapper leads to. A packed one leads to no bundle.
    pub wrappers: Vec<Option<u64>>,
    pub references: Vec<Reference>,
    /// No use of the section can be hidden from us, as in an object file, where each needs a relocation or a symbol.
    pub are_all: bool,
}

/// A use of device code by something other than a wrapper.
pub struct Reference {
    /// Never empty.
    pub addresses: Range<u64>,
    pub by: Referrer,
}

pub enum Referrer {
    /// With its own address.
    Pointer(u64),
    /// An instruction, or a word of a program with a fixed address. No relocation confirms it, so it may be chance.
    Unrelocated(u64),
    /// With the symbol's name, if it is known.
    Export(Option<String>),
}

impl Reference {
    pub fn to(address: u64, by: Referrer) -> Self {
        Self::covering(address, 1, by)
    }

    pub fn covering(address: u64, size: u64, by: Referrer) -> Self {
        Self { addresses: address..address.saturating_add(size.max(1)), by }
    }
}

impl Referrer {
    pub fn obstacle(&self) -> Obstacle {
        Obstacle::new(match self {
            Self::Pointer(site) | Self::Unrelocated(site) => {
                format!("something other than a wrapper, at {site:#x}, refers to the device code")
            }
            Self::Export(Some(name)) => format!("it exports its device code as '{name}'"),
            Self::Export(None) => "it exports its device code".to_owned(),
        })
    }
}
