//! A BLAS library and its GPU runtime, loaded at run time.
//!
//! SAFETY, for the whole file: each symbol is given the type that its vendor's header declares, pointers lead to
//! memory of the sizes that go with them, and libraries are never unloaded. Beyond that we must trust the library,
//! which is why this runs in a process of its own.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::ptr::null_mut;

use libloading::Library;

use super::cases::{Case, Shape};
use super::mode::{Handle, Mode, Refusal, Setting};
use super::vendor::{self, BlasVendor};

type Opaque = *mut c_void;
/// An address on the device.
type Address = usize;
type Sgemm =
    unsafe extern "C" fn(Opaque, i32, i32, i32, i32, i32, &f32, Address, i32, Address, i32, &f32, Address, i32) -> i32;
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Opaque, i32, i32, i32, i32, i32, &f32, Address, i32, i32, Address, i32, i32, &f32, Address, i32, i32, i32, i32,
) -> i32;

/// A function with its name, for messages.
struct NamedFunction<F>(&'static str, F);

impl<F: Copy> NamedFunction<F> {
    fn new(library: &Library, name: &'static str) -> Result<Self, Refusal> {
        let symbol = unsafe { library.get::<F>(name) };
        symbol.map(|symbol| Self(name, *symbol)).map_err(|_| Refusal::new(format!("it has no function {name}")))
    }

    fn call(&self, with: impl FnOnce(F) -> i32) -> Result<(), Refusal> {
        match with(self.1) {
            0 => Ok(()),
            status => Err(Refusal::new(format!("{} gave status {status}", self.0))),
        }
    }
}

fn open(path: &Path) -> Result<&'static Library, Refusal> {
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            Err(Refusal::new(cause.to_string()))
        }
    }
}

enum Gemm {
    Plain(NamedFunction<Sgemm>),
    Typed(NamedFunction<GemmEx>),
}

pub struct Blas {
    vendor: &'static BlasVendor,
    library: &'static Library,
    create: NamedFunction<unsafe extern "C" fn(&mut Opaque) -> i32>,
    destroy: NamedFunction<unsafe extern "C" fn(Opaque) -> i32>,
    stream: NamedFunction<unsafe extern "C" fn(Opaque, &mut Opaque) -> i32>,
    query: [NamedFunction<unsafe extern "C" fn(Opaque, &mut i32) -> i32>; 2],
    update: [NamedFunction<unsafe extern "C" fn(Opaque, i32) -> i32>; 2],
    gemm: Gemm,
    axpy: NamedFunction<unsafe extern "C" fn(Opaque, i32, &f32, Address, i32, Address, i32) -> i32>,
}

impl Blas {
    /// Resolves every function that is used.
    pub fn load(path: &Path, vendor: &'static BlasVendor) -> Result<Self, Refusal> {
        let library = open(path)?;
        Ok(Self {
            vendor,
            library,
            create: NamedFunction::new(library, vendor.create)?,
            destroy: NamedFunction::new(library, vendor.destroy)?,
            stream: NamedFunction::new(library, vendor.stream)?,
            query: [NamedFunction::new(library, vendor.query[0])?, NamedFunction::new(library, vendor.query[1])?],
            update: [NamedFunction::new(library, vendor.update[0])?, NamedFunction::new(library, vendor.update[1])?],
            gemm: if vendor.is_nvidia {
                Gemm::Typed(NamedFunction::new(library, vendor.gemm)?)
            } else {
                Gemm::Plain(NamedFunction::new(library, vendor.gemm)?)
            },
            axpy: NamedFunction::new(library, vendor.axpy)?,
        })
    }

    /// The first GPU. A failure means that there is none to use.
    pub fn device(&self) -> Result<Device, Refusal> {
        // CUDA's driver interface and HIP have the same shape. HIP is the one that the library itself was linked to.
        let runtime = if self.vendor.is_nvidia { open("libcuda.so.1".as_ref())? } else { self.library };
        let pick = |cuda, hip| if self.vendor.is_nvidia { cuda } else { hip };
        let mut device = 0;
        let mut name = [0u8; 256];
        NamedFunction::<unsafe extern "C" fn(u32) -> i32>::new(runtime, pick("cuInit", "hipInit"))?
            .call(|f| unsafe { f(0) })?;
        NamedFunction::<unsafe extern "C" fn(&mut i32, i32) -> i32>::new(runtime, pick("cuDeviceGet", "hipDeviceGet"))?
            .call(|f| unsafe { f(&mut device, 0) })?;
        NamedFunction::<unsafe extern "C" fn(*mut c_char, i32, i32) -> i32>::new(
            runtime,
            pick("cuDeviceGetName", "hipDeviceGetName"),
        )?
        .call(|f| unsafe { f(name.as_mut_ptr().cast(), 255, device) })?;
        if self.vendor.is_nvidia {
            let mut context = null_mut();
            NamedFunction::<unsafe extern "C" fn(&mut Opaque, i32) -> i32>::new(runtime, "cuDevicePrimaryCtxRetain")?
                .call(|f| unsafe { f(&mut context, device) })?;
            NamedFunction::<unsafe extern "C" fn(Opaque) -> i32>::new(runtime, "cuCtxSetCurrent")?
                .call(|f| unsafe { f(context) })?;
        }
        Ok(Device {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            allocate: NamedFunction::new(runtime, pick("cuMemAlloc_v2", "hipMalloc"))?,
            upload: NamedFunction::new(runtime, pick("cuMemcpyHtoD_v2", "hipMemcpyHtoD"))?,
            download: NamedFunction::new(runtime, pick("cuMemcpyDtoH_v2", "hipMemcpyDtoH"))?,
            is_capturing: NamedFunction::new(runtime, pick("cuStreamIsCapturing", "hipStreamIsCapturing"))?,
        })
    }
}

pub struct Device {
    pub name: String,
    allocate: NamedFunction<unsafe extern "C" fn(&mut Address, usize) -> i32>,
    upload: NamedFunction<unsafe extern "C" fn(Address, *const f32, usize) -> i32>,
    download: NamedFunction<unsafe extern "C" fn(*mut f32, Address, usize) -> i32>,
    is_capturing: NamedFunction<unsafe extern "C" fn(Opaque, &mut i32) -> i32>,
}

impl Device {
    /// Copies the values to the device. The memory is held until the process ends, which makes a few megabytes in all.
    fn copy_of(&self, values: &[f32]) -> Result<Address, Refusal> {
        let mut address = 0;
        self.allocate.call(|f| unsafe { f(&mut address, size_of_val(values)) })?;
        self.upload.call(|f| unsafe { f(address, values.as_ptr(), size_of_val(values)) })?;
        Ok(address)
    }
}

pub struct Session<'a> {
    blas: &'a Blas,
    device: &'a Device,
    handle: Opaque,
}

impl<'a> Session<'a> {
    pub fn new(blas: &'a Blas, device: &'a Device) -> Result<Self, Refusal> {
        let mut handle = null_mut();
        blas.create.call(|f| unsafe { f(&mut handle) })?;
        Ok(Self { blas, device, handle })
    }

    /// `mode` is the vendor's mode that the handle is in.
    pub fn compute(&self, case: &Case, mode: Mode) -> Result<Vec<f32>, Refusal> {
        let handle = self.handle;
        let op = self.blas.vendor.no_transpose;
        let a = self.device.copy_of(&case.a)?;
        let b = self.device.copy_of(&case.b)?;
        let (result, count) = match case.shape {
            Shape::Product { m, n, k } => {
                // A call that reports success and does nothing must not pass.
                let c = self.device.copy_of(&vec![f32::NAN; m * n])?;
                let count = m * n;
                let [m, n, k] = [m, n, k].map(|size| size as i32);
                let compute =
                    if mode == Mode::Fast { vendor::CUBLAS_COMPUTE_32F } else { vendor::CUBLAS_COMPUTE_32F_PEDANTIC };
                let t = vendor::CUDA_R_32F;
                let algorithm = vendor::CUBLAS_GEMM_DEFAULT;
                match &self.blas.gemm {
                    Gemm::Plain(gemm) => {
                        gemm.call(|f| unsafe { f(handle, op, op, m, n, k, &1.0, a, m, b, k, &0.0, c, m) })
                    }
                    Gemm::Typed(gemm) => gemm.call(|f| unsafe {
                        f(handle, op, op, m, n, k, &1.0, a, t, m, b, t, k, &0.0, c, t, m, compute, algorithm)
                    }),
                }?;
                (c, count)
            }
            Shape::Axpy { factor } => {
                self.blas.axpy.call(|f| unsafe { f(handle, case.a.len() as i32, &factor, a, 1, b, 1) })?;
                (b, case.b.len())
            }
        };
        // The copy waits for the kernel, and reports its failure.
        let mut values = vec![0.0; count];
        self.device.download.call(|f| unsafe { f(values.as_mut_ptr(), result, count * 4) })?;
        Ok(values)
    }
}

impl Handle for Session<'_> {
    fn query(&self, setting: Setting) -> Result<i32, Refusal> {
        let mut value = 0;
        self.blas.query[setting as usize].call(|f| unsafe { f(self.handle, &mut value) })?;
        Ok(value)
    }

    fn update(&self, setting: Setting, value: i32) -> Result<(), Refusal> {
        let function = &self.blas.update[setting as usize];
        let status = unsafe { function.1(self.handle, value) };
        let is_unsupported = status == self.blas.vendor.not_supported;
        function.call(|_| status).map_err(|refusal| Refusal { is_unsupported, ..refusal })
    }

    fn is_capturing(&self) -> Result<bool, Refusal> {
        let mut stream = null_mut();
        let mut state = 0;
        self.blas.stream.call(|f| unsafe { f(self.handle, &mut stream) })?;
        self.device.is_capturing.call(|f| unsafe { f(stream, &mut state) })?;
        Ok(state != 0)
    }

    fn math_for(&self, mode: Mode) -> i32 {
        if mode == Mode::Fast { self.blas.vendor.fast_math } else { self.blas.vendor.pedantic_math }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let _ = self.blas.destroy.call(|f| unsafe { f(self.handle) });
    }
}
