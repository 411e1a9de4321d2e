//! `install` takes whatever GNU tar and bsdtar write, and refuses what would lead outside.

use crate::support::*;

#[test]
fn every_form_installs_the_same_files() {
    if !has("tar bsdtar zstd xz") {
        return;
    }
    let s = Sandbox::new();
    s.sh("mkdir -p t/d/empty; cd t; echo one >d/a; ln d/a b; ln -s d/a link; truncate -s 1M hole ends
          for n in {1..60}; do echo $n | dd of=sparse bs=16k seek=$n conv=notrunc status=none; done; echo x | dd of=ends conv=notrunc status=none");
    for make in [
        "tar -cf x.tar --format=v7 -C t .",
        "tar -cf x.tar --format=ustar -b 4096 -C t .",
        "tar -Scf x.tar --format=oldgnu -C t .",
        "tar -Scf x.tar --format=gnu -V label -C t .",
        "tar -Scf x.tar --format=posix --sparse-version=0.0 -C t .",
        "tar -Scf x.tar --format=posix --sparse-version=0.1 -C t .",
        "tar -Sczf x.tar.gz --format=posix -V label -C t .",
        "tar -cf x.tar -g snapshot -C t .",
        "tar -cf x.tar -C t . d/a b link",
        "mkdir -p u; echo old >u/link; ln -sf link u/ends; tar -cf x.tar -C u .; tar -rf x.tar -C t .",
        "tar -c -C t . | split -b 1M --filter=gzip >x.tgz",
        "tar -c -C t . | split -b 1M --filter=zstd >x.tar.zst",
        "bsdtar -cf x.tar -C t .",
        "bsdtar -czf - -C t . | cat >x.tar.gz",
        "bsdtar -cJf - -C t . | cat >x.tar.xz",
        "bsdtar --zstd --format=pax -cf - -C t . | cat >x.tar.zst",
    ] {
        s.sh(&format!("rm -rf p x.t*; {make}; kpack install x.t* --arch gfx942 --prefix p; rm -r p/.kpack-install"));
        assert_eq!(s.contents("p"), s.contents("t"), "{make}");
    }
    s.sh("test $(du -k p/hole | cut -f1) -lt 64");
}

#[test]
fn a_damaged_map_of_holes_a_wrong_checksum_or_a_missing_end_is_refused() {
    if !has("tar") {
        return;
    }
    let s = Sandbox::new();
    s.sh("truncate -s 1M f; echo x >>f; tar -Scf x.tar --format=posix f; gzip -k x.tar");
    s.edit("x.tar", |bytes| {
        let at = find(bytes, b"\n1048576\n");
        bytes[at + 1] = b'9';
    });
    s.fails("kpack install x.tar --arch gfx942 --prefix p").says("member 'f': the map of its holes is damaged");
    s.edit("x.tar.gz", |bytes| *bytes.iter_mut().nth_back(5).unwrap() ^= 1);
    s.fails("kpack install x.tar.gz --arch gfx942 --prefix p").says("damaged");
    s.fails("touch a b; tar -cf x.tar a b; truncate -s 512 x.tar; kpack install x.tar --arch gfx942 --prefix p")
        .says("no end mark");
}

#[test]
fn dangerous_members_are_refused_by_name() {
    use tar::EntryType::{Char, Link, Regular, Symlink};
    let s = Sandbox::new();
    for (members, words) in [
        (&[("../up", Regular, "", 0)][..], "'../up': ../up is absolute or climbs out"),
        (&[("/abs", Regular, "", 0)], "'/abs'"),
        (&[("l", Symlink, "..", 0), ("l/f", Regular, "", 0)], "l/f passes through a symlink"),
        (&[("l", Symlink, "..", 0), ("h", Link, "l", 0), ("h/f", Regular, "", 0)], "h/f passes through a symlink"),
        (&[("h", Link, "../../../../x.tar", 0)], "climbs out"),
        (&[("null", Char, "", 0)], "'null': it is a device"),
        (&[("huge", Regular, "", 1 << 40)], "at 'huge' it passes"),
    ] {
        let header = |(name, kind, link, size): &(&str, _, &str, u64)| {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(*size);
            header.set_cksum();
            *header.as_bytes()
        };
        s.write("x.tar", members.iter().flat_map(header).chain([0; 1024]).collect::<Vec<_>>());
        s.fails("kpack install x.tar --arch gfx942 --prefix p").says(words);
        assert!(s.list("p").is_empty() && s.list(".") == ["p", "x.tar"]);
    }
}
