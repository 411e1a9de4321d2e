//! How tarballs are compressed.

mod decode;
mod encode;
mod gzip;
mod method;

pub use decode::decoder;
pub use method::Compression;
