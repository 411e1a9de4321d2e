//! Edits several device sections of one file, each as if the edits before it had been written.

use super::{Device, Edit, Image};
use crate::base::error::{Result, error};
use crate::base::plan::Plan;

/// The payloads copy from `data`, each from its own section. `None` if there is no edit.
pub fn rewrite_all(data: &[u8], edits: Vec<(Device, Edit)>) -> Result<Option<Plan>> {
    let mut whole: Option<Plan> = None;
    for (device, mut edit) in edits {
        let original = Image::parse_again(data, device)?;
        let Some(earlier) = whole else {
            whole = Some(original.rewrite(&original.links()?, &edit)?);
            continue;
        };
        let interim = earlier.sketch(data, &original.unread());
        let image = Image::parse_again(&interim, device)?;
        let (old, new) = original
            .sections
            .device
            .zip(image.sections.device)
            .ok_or_else(|| error!(Obstacle, "its device sections overlap"))?;
        edit.payload = edit.payload.shifted(new.offset.wrapping_sub(old.offset));
        whole = Some(image.rewrite(&image.links()?, &edit)?.after(&earlier));
    }
    Ok(whole)
}
