//! What a file is, judged by its bytes and never by its name.

#![cfg(feature = "tools")]

use std::ops::Range;

use crate::base::error::{Error, ErrorKind, Result, ensure, error};
use crate::formats::amdgpu::code_object;
use crate::formats::bundle::Bundle;
use crate::formats::host::{Device, Image, Links, Span};
use crate::formats::kpack::archive;
use crate::formats::kpack::marker::Marker;
use crate::formats::{bundle, host};
use crate::gpu::{Target, Vendor};

const STATIC_LIBRARY: &[u8] = b"!<arch>\n";

pub enum Content {
    /// Nothing that we know.
    Other,
    /// An ELF or PE file without HIP code. [`cuda_sections`] finds CUDA's, which any binary may have.
    Host,
    /// A damaged ELF or PE file that shows no sign of device code.
    BrokenHost(Error),
    /// It holds device code that we cannot reach, for this reason.
    Opaque(Error),
    Fat(Box<Fat>),
    Packed(Box<Packed>),
    /// A bare `.co`, `.hsaco` or `.fatbin` file.
    Bundles(Vec<Bundle>),
    CodeObject(Target),
    Archive,
}

/// One section of device code.
pub struct Fat {
    pub device: Device,
    pub section: Range<u64>,
    pub bundles: Vec<Bundle>,
    /// The bundle that each wrapper points at. With an obstacle, this may only count the bundles.
    pub units: Vec<usize>,
    /// Why it cannot be rewritten.
    pub obstacle: Option<Error>,
    pub build_id: Option<String>,
    pub is_signed: bool,
}

pub struct Packed {
    pub marker: Marker,
    /// The number that each wrapper gives the loader.
    pub indices: Vec<u32>,
    pub build_id: Option<String>,
}

/// Whether a file that starts like this may be a host binary or a static library.
pub fn may_be_binary(start: &[u8]) -> bool {
    host::may_be_image(start) || start.starts_with(STATIC_LIBRARY)
}

/// Whether a file that starts like this may be anything but [`Content::Other`].
pub fn may_be_known(start: &[u8]) -> bool {
    may_be_binary(start) || bundle::starts_bundle(start) || start.starts_with(archive::MAGIC)
}

impl Content {
    /// Those of a fat binary or of a bare bundle.
    pub fn bundles(&self) -> &[Bundle] {
        match self {
            Self::Fat(fat) => &fat.bundles,
            Self::Bundles(bundles) => bundles,
            _ => &[],
        }
    }

    /// Fails if the file holds device code and is damaged. `done_with` learns of ranges that are not needed again.
    pub fn read(data: &[u8], done_with: &dyn Fn(Range<u64>)) -> Result<Self> {
        let content = if data.starts_with(archive::MAGIC) {
            Ok(Self::Archive)
        } else if bundle::starts_bundle(data) {
            bundle::read_all(data, 0..data.len() as u64, done_with).map(Self::Bundles)
        } else if let Some(target) = code_object::target(data) {
            Ok(Self::CodeObject(target))
        } else if data.starts_with(STATIC_LIBRARY) && bundle::seems_present(data, done_with) {
            Err(error!(Obstacle, "it is a static library, whose code has not been linked yet"))
        } else {
            match Image::parse(data, Device::Hip) {
                Ok(None) => Ok(Self::Other),
                Ok(Some(image)) => Self::of_image(&image, data, done_with),
                Err(error) if bundle::seems_present(data, done_with) => Err(error),
                Err(error) if error.kind() == ErrorKind::Refused => Ok(Self::Host),
                Err(error) => Ok(Self::BrokenHost(error)),
            }
        };
        content.or_else(|error| if error.kind() == ErrorKind::Refused { Ok(Self::Opaque(error)) } else { Err(error) })
    }

    fn of_image(image: &Image<'_>, data: &[u8], done_with: &dyn Fn(Range<u64>)) -> Result<Self> {
        let sections = image.sections;
        if sections.device.is_none() && sections.marker.is_none() {
            ensure!(
                sections.wrappers.is_none(),
                Obstacle,
                "it has wrappers, but its device code is in no section of its own"
            );
            return Ok(Self::Host);
        }
        let links = image.links();

        if let (Some(marker), Ok(links)) = (sections.marker, &links)
            && links.are_packed()
        {
            let indices = links.wrappers.iter().map(|wrapper| wrapper.index).collect();
            let marker = Marker::read(marker.bytes(data))?;
            return Ok(Self::Packed(Box::new(Packed { marker, indices, build_id: image.build_id() })));
        }
        let Some(device) = sections.device else {
            return Err(links
                .err()
                .unwrap_or_else(|| error!(Malformed, "it has a marker, but a wrapper wants a bundle")));
        };
        Fat::read(image, Device::Hip, device, links, data, done_with).map(Box::new).map(Self::Fat)
    }
}

impl Fat {
    fn read(
        image: &Image<'_>,
        device: Device,
        span: Span,
        links: Result<Links>,
        data: &[u8],
        done_with: &dyn Fn(Range<u64>),
    ) -> Result<Self> {
        let bundles = bundle::read_all(data, span.range(), done_with)?;
        let is_native = bundles.iter().all(|bundle| (bundle.vendor == Vendor::Nvidia) == (device != Device::Hip));
        ensure!(is_native, Obstacle, "its device section holds another vendor's code");
        let (units, obstacle) = match links.and_then(|links| follow(&links, span, &bundles)) {
            Ok(units) => (units, None),
            Err(error) if error.kind() == ErrorKind::Refused => ((0..bundles.len()).collect(), Some(error)),
            Err(error) => return Err(error),
        };
        Ok(Self {
            device,
            section: span.range(),
            bundles,
            units,
            obstacle,
            build_id: image.build_id(),
            is_signed: image.is_signed(),
        })
    }
}

/// The CUDA sections of a binary, the linked code first. Any other file has none.
pub fn cuda_sections(data: &[u8], done_with: &dyn Fn(Range<u64>)) -> Result<Vec<Fat>> {
    let mut sections = Vec::new();
    for device in [Device::Cuda, Device::CudaRelocatable] {
        let image = match Image::parse(data, device) {
            Err(error) if error.kind() == ErrorKind::Refused => None,
            image => image?,
        };
        if let Some((image, span)) = image.as_ref().and_then(|image| Some((image, image.sections.device?))) {
            sections.push(Fat::read(image, device, span, image.links(), data, done_with)?);
        }
    }
    Ok(sections)
}

/// The bundle that each wrapper points at. Linkers reorder bundles, and wrappers may share one.
fn follow(links: &Links, device: Span, bundles: &[Bundle]) -> Result<Vec<usize>> {
    let mut used = vec![false; bundles.len()];
    let mut units = Vec::new();
    for (number, wrapper) in links.wrappers.iter().enumerate() {
        let offset = device.offset_of(wrapper.target).filter(|_| !wrapper.packed);
        let bundle = offset.and_then(|offset| bundles.binary_search_by_key(&offset, |bundle| bundle.range.start).ok());
        let bundle =
            bundle.ok_or_else(|| error!(Obstacle, "wrapper {number} does not point at the start of a bundle"))?;
        used[bundle] = true;
        units.push(bundle);
    }
    let unused = used.iter().position(|used| !used);
    ensure!(
        unused.is_none(),
        Obstacle,
        "no wrapper points at bundle {}, so other code may read it",
        unused.unwrap_or(0)
    );
    Ok(units)
}
