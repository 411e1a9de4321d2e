//! Lays a region's new bundles out around its pinned ones.
//!
//! ```text
//! before  | A A A A | B B B B | pinned | C C C C | pinned |
//! after   | A | B | C |  hole | pinned |  hole   | pinned |
//! ```
//!
//! Bundles keep their order, and each goes as early as it fits: `cuobjdump` reads only up to the first hole.

use std::ops::Range;

use crate::base::error::{Result, ensure};
use crate::base::plan::Plan;
use crate::formats::region::Region;
use crate::gpu::Vendor;

/// The new content of a region.
#[derive(Default)]
pub struct Payload {
    pub plan: Plan,
    /// Where each bundle is in the plan.
    pub places: Vec<Range<u64>>,
    pub pinned: Vec<Range<u64>>,
    /// The zeros before pinned bundles.
    pub holes: Vec<Range<u64>>,
}

/// What takes the place of a bundle that is not pinned.
pub struct NewBundle {
    pub plan: Plan,
    pub alignment: u64,
}

impl Payload {
    /// `bundles` has a new bundle for each bundle of the region that is not pinned.
    pub fn lay_out(region: &Region, bundles: Vec<NewBundle>) -> Result<Self> {
        let base = region.range.start;
        let mut payload = Self::default();
        let mut free = Vec::new();
        for (position, bundle) in region.bundles.iter().enumerate() {
            payload.places.push(bundle.range.start - base..bundle.range.end - base);
            if bundle.is_pinned {
                // A pointer to the bundle's end lies in the padding behind it.
                let next = region.bundles.get(position + 1).map_or(region.range.end, |next| next.range.start);
                let start = if position == 0 { 0 } else { bundle.range.start - base };
                payload.pinned.push(start..next - base);
            } else {
                free.push(position);
            }
        }

        let mut pins = payload.pinned.clone().into_iter().peekable();
        for (position, NewBundle { plan, alignment }) in free.into_iter().zip(bundles) {
            let end_in = |payload: &Self| payload.plan.size().next_multiple_of(alignment) + plan.size();
            while let Some(pin) = pins.next_if(|pin| end_in(&payload) > pin.start) {
                payload.add_pinned(pin, base)?;
            }
            payload.plan.align(alignment);
            let start = payload.plan.size();
            payload.plan.append(&plan);
            payload.places[position] = start..payload.plan.size();
        }
        // Each hole so far is smaller than the bundle that did not fit it, and cutting it would hide that from `cuobjdump`.
        if region.vendor == Vendor::Nvidia {
            payload.holes.clear();
        }
        pins.try_for_each(|pin| payload.add_pinned(pin, base))?;
        Ok(payload)
    }

    fn add_pinned(&mut self, pin: Range<u64>, base: u64) -> Result<()> {
        ensure!(self.plan.size() <= pin.start, Obstacle, "its bundles overlap");
        self.holes.extend(Some(self.plan.size()..pin.start).filter(|hole| !hole.is_empty()));
        self.plan.pad_to(pin.start);
        self.plan.copy(base + pin.start..base + pin.end);
        Ok(())
    }
}
