//! The rule of `docs/reference/packages.md`, for every format: a rebuilt container differs from its input only in the device code,
//! and in what describes that. Python's libraries write the inputs and read the outputs.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

/// Each container that `make.py` makes, and whether it has digests of its files.
const CONTAINERS: [(&str, bool); 13] = [
    ("x.tar", true),
    ("x.tar.bz2", true),
    ("cp437.zip", false),
    ("bzip2.zip", false),
    ("lzma.zip", false),
    ("x.nupkg", false),
    ("x.jar", true),
    ("x-1-py3-none-any.whl", true),
    ("x.conda", true),
    ("x.deb", true),
    ("oci.tar", true),
    ("docker.tar.gz", true),
    ("layout", true),
];

fn digests(description: &Value) -> BTreeSet<&str> {
    description["digests"].as_array().unwrap().iter().map(|digest| digest.as_str().unwrap()).collect()
}

#[test]
fn headers_stay_and_no_digest_of_the_old_bytes_does() {
    if !has("python3 zstd") {
        return;
    }
    let s = Sandbox::new();
    Library::of(&["gfx942 gfx1100"]).build(&s, "x.so");
    let slimmed = s.sh("kpack slim x.so --arch gfx1100 -o slim.so -q; sha256sum slim.so").out;
    let names = CONTAINERS.map(|(name, _)| name).join(" ");
    let ran = s.sh(&format!(
        "scripts=$PROJECT/tests/cli/rebuilt; python3 $scripts/make.py
         for name in {names}; do kpack slim $name --arch gfx1100 -o out-$name -q; pairs+=\" $name out-$name\"; done
         python3 $scripts/describe.py $pairs"
    ));
    let descriptions = ran.json();
    for (number, (name, has_digests)) in CONTAINERS.into_iter().enumerate() {
        let [old, new] = [0, 1].map(|side| &descriptions[2 * number + side]);
        assert_eq!(old["headers"], new["headers"], "{name}");
        assert!(digests(new).contains(&slimmed[..64]), "{name} lacks the slimmed library");
        let gone = &digests(old) - &digests(new);
        let has_one =
            |description: &Value| gone.iter().any(|gone| description["text"].as_str().unwrap().contains(gone));
        assert_eq!([has_one(old), has_one(new)], [has_digests, false], "{name}: {}", new["text"]);
    }
}
