//! LTO-IR in a file of its own.

use crate::base::bytes::{self, Le16};
use crate::gpu::Target;
use crate::gpu::nvidia::Capability;

pub const MAGIC: &[u8] = b"\xed\x43\x4e\x7f";

/// What the code was compiled for. The first tag behind the header gives that, as 900 for 9.0.
pub fn capability(data: &[u8]) -> Option<Capability> {
    let header_size = bytes::read::<Le16>(data, 12, "").ok().filter(|_| data.starts_with(MAGIC))?.get();
    let [tag, value] = bytes::read::<[Le16; 2]>(data, header_size.into(), "").ok()?.map(Le16::get);
    let capability = Capability { version: u32::from(value) / 10, suffix: None, is_ptx: false };
    (tag == 1 && Target::from(capability).is_nvidia()).then_some(capability)
}
