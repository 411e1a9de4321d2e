//! The commands, run as a user runs them. Rewritten binaries are proven by loading them.

#![cfg(target_os = "linux")]

mod agreement;
mod artifacts;
mod bad_input;
mod build;
mod c_library;
mod compress;
mod cuda;
mod detect;
mod device_debug;
mod docs;
mod downloads;
mod elf;
mod extract;
mod images;
mod in_place;
mod inputs;
mod inspect;
mod install;
mod installs;
mod json;
mod kernels;
mod nested;
mod nvidia;
mod outputs;
mod pack;
mod packages;
mod pe;
mod peer;
mod python;
mod safety;
mod shim;
mod slim;
mod smoke;
mod split_wheel;
mod stored;
mod support;
mod tarballs;
mod targets;
mod tools;
mod unpack;
mod verify;
mod whole_files;
mod windows_host;
