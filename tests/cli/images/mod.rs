//! Container images. skopeo and umoci read what we write.

mod apptainer;
mod attachments;
mod bad;
mod forms;
mod layers;
mod layouts;

use crate::support::image::{Item, Layout, tarball};
use crate::support::*;

const SLIM: &str = "kpack slim --arch gfx1100";

fn file(content: impl AsRef<[u8]>) -> Item {
    Item::File(content.as_ref().to_vec())
}

/// A base without device code, a layer with a library and a kernel database, and an application.
fn three_layers(s: &Sandbox) -> Vec<Vec<u8>> {
    Library::of(&["gfx942 gfx1100"]).build(s, "build/x.so");
    vec![
        tarball(&[
            ("etc", Item::Directory),
            ("etc/os-release", file("ID=test\n")),
            ("open", file(s.read("build/library.c"))),
        ]),
        tarball(&[
            ("opt/lib/x.so", file(s.read("build/x.so"))),
            ("opt/lib/rocblas/library/T_gfx942.dat", file(code(0, "a"))),
            ("opt/lib/rocblas/library/T_gfx1100.dat", file(code(0, "b"))),
        ]),
        tarball(&[("app/main.py", file("print(1)\n"))]),
    ]
}

/// A sandbox with those layers as the layout `in`.
pub fn sample(compression: &str) -> Sandbox {
    let s = Sandbox::new();
    Layout(&s, "in").fill(&three_layers(&s), compression);
    s
}
