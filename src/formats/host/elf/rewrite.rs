//! The steps of the ELF edit: check the input, settle a [`Layout`], update the tables, and check the plan.

use object::LittleEndian as LE;

use super::layout::Layout;
use super::read::{Elf, Section};
use super::{check, tables};
use crate::base::error::{Result, error};
use crate::base::plan::{Patches, Plan, Replacements};
use crate::formats::host::{Edit, Links, Span};

pub fn rewrite(elf: &Elf<'_>, device: Option<Span>, links: &Links, edit: &Edit) -> Result<Plan> {
    check::input(elf)?;
    let layout = if links.are_packed() {
        Layout::appended(elf, links, edit)?
    } else {
        let is_device = |section: &Section| Some(section.span()) == device && elf.name(section) == elf.device_name;
        let section =
            elf.sections.iter().position(is_device).ok_or_else(|| error!(Obstacle, "it has no device section"))?;
        let load = check::device(elf, section)?;
        Layout::within(elf, links, edit, section, load)?
    };
    let mut replacements = Replacements::default();
    let mut patches = Patches::default();
    let mut header = elf.header;

    let segments = layout.segments(elf);
    header.e_phnum.set(LE, segments.len() as u16);
    header.e_phoff.set(LE, layout.offset(layout.segment_table(elf).start));
    layout.place_segment_table(elf, &segments, &mut replacements, &mut patches)?;
    layout.place_content(&mut replacements);

    let sections = tables::SectionTable::new(elf, &layout, edit);
    tables::update_references(elf, &layout, &sections, links, edit, &mut patches)?;
    sections.place(elf, &mut header, &mut replacements);
    patches.set(0, object::pod::bytes_of(&header))?;

    let plan = replacements.into_plan(elf.data.len() as u64)?.patched(&patches);
    check::plan(elf, &layout, &edit.pinned, &header, &segments, &plan)?;
    Ok(plan)
}
