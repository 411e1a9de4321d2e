//! What a file is, judged by its bytes and never by its name.

#![cfg(feature = "tools")]

use super::amdgpu::code_object;
use super::bundle::{self, Bundle};
use super::host::{self, Device, Image};
use super::kpack::archive;
use super::kpack::marker::Marker;
use super::region::{DoneWith, Place, Region};
use super::{cuda, hip};
use crate::base::error::{Error, Obstacle, Result, ensure, error};
use crate::gpu::{Target, Vendor};

const STATIC_LIBRARY: &[u8] = b"!<arch>\n";

#[derive(Default)]
pub struct Content {
    pub kind: Kind,
    /// HIP's region first, then CUDA's linked and relocatable code.
    pub regions: Vec<Region>,
    /// For a bare code object, the bundle that could take its place.
    pub wrapped: Option<Box<Region>>,
    pub damage: Vec<Damage>,
}

#[derive(Default)]
pub enum Kind {
    /// Nothing that we know.
    #[default]
    Other,
    /// An ELF or PE file, or a static library, with or without device code.
    Host(Box<Host>),
    /// An ELF or PE file whose headers are damaged.
    BrokenHost(Error),
    /// Bundles in a file of their own.
    Bundles,
    CodeObject(Target),
    Archive,
}

/// The facts are filled in only for a binary that has device code or a marker.
#[derive(Default)]
pub struct Host {
    pub packed: Option<Packed>,
    pub build_id: Option<String>,
    pub is_signed: bool,
    /// The major release of the HIP runtime that the binary is linked to.
    pub hip_major: Option<u32>,
}

/// A binary's HIP code is in archives.
pub struct Packed {
    pub marker: Marker,
    /// The number that each wrapper gives the loader.
    pub indices: Vec<u32>,
}

/// Something that cannot be read.
pub struct Damage {
    /// Only jobs on this vendor's code are concerned. `None` concerns every job.
    pub vendor: Option<Vendor>,
    pub error: Error,
}

/// Whether a file that starts like this may be a host binary or a static library.
pub fn may_be_binary(start: &[u8]) -> bool {
    host::may_be_image(start) || start.starts_with(STATIC_LIBRARY)
}

/// Whether a file that starts like this may be anything but [`Kind::Other`].
pub fn may_be_known(start: &[u8]) -> bool {
    may_be_binary(start) || bundle::starts_bundle(start) || start.starts_with(archive::MAGIC)
}

impl Content {
    pub fn read(data: &[u8], done_with: DoneWith<'_>) -> Self {
        let mut content = Self::default();
        if data.starts_with(archive::MAGIC) {
            content.kind = Kind::Archive;
        } else if bundle::starts_bundle(data) {
            content.kind = Kind::Bundles;
            let vendor = if data.starts_with(cuda::MAGIC) { Vendor::Nvidia } else { Vendor::Amd };
            content.add(vendor, Region::whole_file(data, vendor, done_with).map(Some));
        } else if let Some(target) = code_object::target(data) {
            content.wrapped = Some(Box::new(Region::wrapping(&target, data.len() as u64)));
            content.kind = Kind::CodeObject(target);
        } else if data.starts_with(STATIC_LIBRARY) && bundle::seems_present(data, done_with) {
            content.kind = Kind::Host(Box::default());
            content
                .add(Vendor::Amd, Err(error!(Obstacle, "it is a static library, whose code has not been linked yet")));
        } else {
            content.read_host(data, done_with);
        }
        content
    }

    pub fn host(&self) -> Option<&Host> {
        if let Kind::Host(host) = &self.kind { Some(host) } else { None }
    }

    pub fn packed(&self) -> Option<&Packed> {
        self.host()?.packed.as_ref()
    }

    /// The section that `pack` would empty.
    pub fn hip_section(&self) -> Option<&Region> {
        self.regions.iter().find(|region| region.place == Place::Section(Device::Hip))
    }

    pub fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        self.regions.iter().flat_map(|region| &region.bundles)
    }

    /// Whether there is any sign of this vendor's code, readable or not.
    pub fn has_code_of(&self, vendor: Vendor) -> bool {
        self.regions.iter().any(|region| region.vendor == vendor)
            || self.damage.iter().any(|damage| damage.vendor == Some(vendor))
    }

    /// Enters the result of reading one region.
    fn add(&mut self, vendor: Vendor, read: Result<Option<Region>>) {
        match Obstacle::catch(read) {
            Ok(Ok(region)) => self.regions.extend(region),
            Ok(Err(obstacle)) => self.regions.push(Region::unknown(vendor, obstacle)),
            Err(error) => self.damage.push(Damage { vendor: Some(vendor), error }),
        }
    }

    fn read_host(&mut self, data: &[u8], done_with: DoneWith<'_>) {
        let mut host = Host::default();
        match Image::parse(data, Device::Hip) {
            Ok(None) => return,
            Ok(Some(image)) => self.add(Vendor::Amd, host.read_hip(&image, data, done_with)),
            Err(error) => {
                if bundle::seems_present(data, done_with) {
                    self.add(Vendor::Amd, Err(error.clone()));
                }
                // A sound file of a kind that we do not parse raises an obstacle.
                self.kind = match Obstacle::catch::<()>(Err(error)) {
                    Ok(_) => Kind::Host(Box::default()),
                    Err(error) => Kind::BrokenHost(error),
                };
                return;
            }
        }
        for device in [Device::Cuda, Device::CudaRelocatable] {
            self.add(Vendor::Nvidia, host.read_cuda(data, device, done_with));
        }
        self.kind = Kind::Host(Box::new(host));
    }
}

impl Host {
    fn describe(&mut self, image: &Image<'_>) {
        self.build_id = image.build_id();
        self.is_signed = image.is_signed();
        self.hip_major = hip::major_of(image);
    }

    /// A packed binary has no region, and gets its marker instead.
    fn read_hip(&mut self, image: &Image<'_>, data: &[u8], done_with: DoneWith<'_>) -> Result<Option<Region>> {
        let sections = image.sections;
        if sections.device.is_none() && sections.marker.is_none() {
            ensure!(
                sections.wrappers.is_none(),
                Obstacle,
                "it has wrappers, but its device code is in no section of its own"
            );
            return Ok(None);
        }
        self.describe(image);
        let links = image.links();
        if let (Some(marker), Ok(links)) = (sections.marker, &links)
            && links.are_packed()
        {
            let indices = links.wrappers.iter().map(|wrapper| wrapper.index).collect();
            self.packed = Some(Packed { marker: Marker::read(marker.bytes(data))?, indices });
            return Ok(None);
        }
        let Some(span) = sections.device else {
            links?;
            return Err(error!(Malformed, "it has a marker, but a wrapper wants a bundle"));
        };
        Region::section(data, Device::Hip, span, links, done_with).map(Some)
    }

    fn read_cuda(&mut self, data: &[u8], device: Device, done_with: DoneWith<'_>) -> Result<Option<Region>> {
        let Ok(Some(image)) = Obstacle::catch(Image::parse(data, device))? else { return Ok(None) };
        let Some(span) = image.sections.device else { return Ok(None) };
        self.describe(&image);
        Region::section(data, device, span, image.links(), done_with).map(Some)
    }
}
