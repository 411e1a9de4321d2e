//! One GPU's code outside any bundle, whichever vendor's it is: its target and its kernels.

#![cfg(feature = "tools")]

use std::path::Path;

use super::amdgpu::code_object::{self, Kernel};
use super::cuda::{cubin, ptx};
use crate::base::error::Result;
use crate::gpu::Target;

/// PTX may start with any comment, so its first bytes need not show what it is.
pub fn is_named_as_ptx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ptx"))
}

/// `None` unless `data` is AMD's code object, a cubin or PTX.
pub fn target(data: &[u8]) -> Option<Target> {
    code_object::target(data).or_else(|| cubin::target(data)).or_else(|| Some(ptx::header(data)?.1))
}

/// A cubin's registers, shared memory and stack stand as `vgprs`, `lds` and `scratch`. PTX gives only names.
pub fn kernels(code: &[u8]) -> Result<Vec<Kernel>> {
    let named = |name: &[u8]| Kernel { name: String::from_utf8_lossy(name).into_owned(), ..Kernel::default() };
    if let Some(kernels) = cubin::kernels(code) {
        let with_resources = |kernel: cubin::KernelSection<'_>| Kernel {
            vgprs: kernel.registers,
            lds: kernel.shared,
            scratch: kernel.stack,
            ..named(kernel.name)
        };
        return Ok(kernels.into_iter().map(with_resources).collect());
    }
    if ptx::header(code).is_some() {
        return Ok(ptx::kernel_names(code).map(named).collect());
    }
    code_object::kernels(code)
}

pub fn demangle(symbol: &str) -> Option<String> {
    /// Back references let a short symbol stand for a name of any length.
    struct Bounded(String);
    impl std::fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0.push_str(text);
            if self.0.len() > 1 << 16 { Err(std::fmt::Error) } else { Ok(()) }
        }
    }
    // A C name such as `f` would read as the type `float`.
    let parsed = cpp_demangle::Symbol::new(symbol.as_bytes()).ok().filter(|_| symbol.starts_with("_Z"))?;
    let mut name = Bounded(String::new());
    parsed.structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new()).ok()?;
    Some(name.0)
}
