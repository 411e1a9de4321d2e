//! `librocm_kpack`, installed as a user installs it and called from C. With `KPACK_PEER_PREFIX` naming where AMD's is
//! installed, the same program, compiled against AMD's headers and linked to AMD's library, also runs with both.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

fn installed() -> Sandbox {
    let s = Sandbox::new();
    s.sh("\"$PROJECT/capi/install.sh\" prefix");
    s
}

/// Runs calls through our library and AMD's.
struct Driver {
    s: Sandbox,
    peer: Option<String>,
    /// How many calls gave the same with both, and how many differ on purpose.
    counts: std::cell::Cell<(u32, u32)>,
}

impl Driver {
    fn new() -> Self {
        let s = installed();
        let peer = std::env::var("KPACK_PEER_PREFIX").ok();
        if peer.is_none() {
            skip("the comparison with AMD's library needs KPACK_PEER_PREFIX");
        }
        let prefix = peer.as_deref().unwrap_or("prefix");
        s.sh(&format!(
            "cc \"$PROJECT/tests/cli/support/driver.c\" -I{prefix}/include -L{prefix}/lib -lrocm_kpack -o driver"
        ));
        Self { s, peer, counts: Default::default() }
    }

    /// `line` is shell, with `./driver` in it. AMD's library must print the same, or start with `theirs`.
    #[track_caller]
    fn check(&self, line: &str, expected: &str, theirs: Option<&str>) {
        let ours = self.s.sh(&format!("export LD_LIBRARY_PATH=$PWD/prefix/lib; {line}")).out;
        assert_eq!(ours.trim_end(), expected, "{line}");
        let Some(peer) = &self.peer else { return };
        let ran = self.s.run(&format!("export LD_LIBRARY_PATH={peer}/lib; {line}"));
        let printed = if ran.status.success() { ran.out.trim_end() } else { "crash" };
        assert_eq!(printed, theirs.unwrap_or(expected), "AMD's library: {line}");
        let (same, other) = self.counts.get();
        self.counts.set(if theirs.is_none() { (same + 1, other) } else { (same, other + 1) });
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if let (Some(_), (same, other)) = (&self.peer, self.counts.get()) {
            let _ = std::io::stderr()
                .write_all(format!("beside AMD's library: {same} the same, {other} different on purpose\n").as_bytes());
        }
    }
}

/// What the driver prints for this code.
fn loaded(code: &[u8]) -> String {
    format!(
        "0 {} {:08x}",
        code.len(),
        code.iter().fold(0u32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
    )
}

#[test]
fn the_prefix_has_what_builds_expect_and_the_library_exports_only_its_own() {
    let s = installed();
    let library = s.read("prefix/lib/librocm_kpack.so");
    let elf = goblin::elf::Elf::parse(&library).unwrap();
    assert_eq!(elf.soname, Some("librocm_kpack.so.0"));
    let exported: Vec<_> =
        elf.dynsyms.iter().filter(|symbol| symbol.st_shndx != 0).map(|symbol| &elf.dynstrtab[symbol.st_name]).collect();
    assert!(exported.len() == 15 && exported.iter().all(|name| name.starts_with("kpack_")), "{exported:?}");
    let system = ["libc.", "libm.", "libgcc_s.", "libpthread.", "libdl.", "ld-linux"];
    assert!(elf.libraries.iter().all(|name| system.iter().any(|known| name.starts_with(known))), "{:?}", elf.libraries);
    s.sh("for header in prefix/include/rocm_kpack/*; do echo 'int x;' | cc -std=c11 -pedantic -Wall -Werror -fsyntax-only -include $header -xc -; done");

    if has("c++ cmake make pkg-config") {
        s.write("app/main.cpp", "#include <rocm_kpack/kpack.h>\nint main() { return kpack_open(nullptr, nullptr) != KPACK_ERROR_INVALID_ARGUMENT; }");
        let lists = "cmake_minimum_required(VERSION 3.16)\nproject(app CXX)\nfind_package(rocm-kpack 0.1 REQUIRED)
                     add_executable(app main.cpp)\ntarget_link_libraries(app rocm::rocm_kpack)";
        s.write("app/CMakeLists.txt", lists);
        s.sh("mv prefix moved; cmake -S app -B build -DCMAKE_PREFIX_PATH=$PWD/moved; cmake --build build; build/app
              c++ -Wall -Werror -pedantic app/main.cpp $(PKG_CONFIG_PATH=moved/lib/pkgconfig pkg-config --cflags --libs rocm-kpack)
              LD_LIBRARY_PATH=moved/lib ./a.out");
    }
}

#[test]
fn every_error_code_and_many_threads_are_clean_under_valgrind() {
    let s = installed();
    Library::of(&["gfx942 gfx1100"; 8]).build(&s, "fat/lib/x.so");
    s.sh("kpack pack fat --group g -o tree; for name in version flipped index; do cp tree/.kpack/g_gfx942.kpack $name; done");
    s.edit("version", |archive| archive[4] = 2);
    s.edit("flipped", |archive| archive[500] ^= 1);
    s.edit("index", |archive| archive.truncate(archive.len() - 9));
    s.write("huge", archive(&[&[0; 40_000]], &|index| index["toc"]["a#0"]["gfx942"]["original_size"] = json!(1 << 30)));
    s.sh("cc -std=c11 -pthread \"$PROJECT/tests/cli/support/contract.c\" -Iprefix/include -Lprefix/lib -lrocm_kpack -Wl,-rpath,$PWD/prefix/lib -o contract
          ./contract memory; cp -r tree whole; ./contract");
    if has("valgrind") {
        s.sh("rm -r tree; mv whole tree; valgrind -q --error-exitcode=1 --leak-check=full ./contract");
    }
}

/// A zstd archive with these records, whose index files the first under `a#0` until `change` has had its say.
fn archive(records: &[&[u8]], change: &dyn Fn(&mut Value)) -> Vec<u8> {
    let mut blob = (records.len() as u32).to_le_bytes().to_vec();
    records.iter().for_each(|record| blob.extend([&(record.len() as u32).to_le_bytes()[..], record].concat()));
    let mut index = json!({
        "format_version": 1, "group_name": "g", "gfx_arch_family": "f", "gfx_arches": ["gfx942"],
        "toc": {"a#0": {"gfx942": {"type": "hsaco", "ordinal": 0, "original_size": 9000}}},
        "compression_scheme": "zstd-per-kernel", "zstd_offset": 16, "zstd_size": blob.len(),
    });
    change(&mut index);
    [&b"KPAK\x01\0\0\0"[..], &(16 + blob.len() as u64).to_le_bytes(), &blob, &rmp_serde::to_vec(&index).unwrap()]
        .concat()
}

#[test]
fn unusual_and_broken_archives_give_amds_codes() {
    let d = Driver::new();
    let code = code(0, "gfx942");
    let compress = |bytes: &[u8]| zstd::bulk::compress(bytes, 3).unwrap();
    let frame = compress(&code);
    let ok = loaded(&code);
    let check = |bytes: Vec<u8>, expected: &str, theirs: Option<&str>| {
        d.s.write("x", bytes);
        d.check("./driver get x 'a#0' gfx942", expected, theirs);
    };
    let with =
        |pointer: &str, value: Value| archive(&[&frame], &|index| *index.pointer_mut(pointer).unwrap() = value.clone());
    let without = |pointer: &str, key: &str| {
        archive(&[&frame], &|index| _ = index.pointer_mut(pointer).unwrap().as_object_mut().unwrap().remove(key))
    };
    let record = |parts: &[&[u8]]| archive(&[&parts.concat()], &|_| {});
    let replaced = |old: &[u8], new: &[u8]| {
        let bytes = record(&[&frame]);
        let at = find(&bytes, old);
        [&bytes[..at], new, &bytes[at + old.len()..]].concat()
    };
    let plain = |scheme: &str, size: usize| {
        archive(&[&code], &|index| {
            (index["compression_scheme"], index["blobs"]) = (json!(scheme), json!([{"offset": 24, "size": size}]))
        })
    };
    let entry = "/toc/a#0/gfx942";
    let skippable = b"\x50\x2a\x4d\x18\x02\0\0\0hi";

    for bytes in [
        record(&[&frame]),
        [record(&[&frame]), b"trailing".to_vec()].concat(),
        archive(&[&frame, b"junk"], &|_| {}),
        with("/format_version", json!(9)),
        without("", "group_name"),
        without("", "gfx_arches"),
        without(entry, "type"),
        replaced(b"\xaeformat_version", b"\x03"),
        replaced(b"\xa5hsaco", b"\xc7\x01\x05x"),
        replaced(b"\xa4type", b"\xc4\x01x"),
        record(&[&zstd::encode_all(&code[..], 22).unwrap()]),
        record(&[skippable, &frame, skippable]),
        record(&[&compress(&code[..10]), &compress(&code[10..])]),
        plain("none", 9000),
        plain("unheard-of", 9000),
    ] {
        check(bytes, &ok, None);
    }
    for (bytes, expected) in [
        (Vec::new(), "9"),
        (b"KPAK".to_vec(), "3"),
        (replaced(b"KPAK", b"KPAX"), "3"),
        (replaced(b"KPAK\x01", b"KPAK\x02"), "4"),
        (record(&[&frame])[..100].to_vec(), "3"),
        (record(&[&frame])[..9100].to_vec(), "10"),
        (replaced(b"\x88\xb2compression", b"\x98\xb2compression"), "10"),
        (replaced(b"\xa3a#0", b"\xc4\x03a#0"), "5"),
        (with("/compression_scheme", json!("unheard-of")), "5"),
        (with("/zstd_size", json!((1u64 << 32) + 1)), "3"),
        (with("/zstd_size", json!(100)), "3"),
        (with(&format!("{entry}/ordinal"), json!(1)), "5"),
        (with(&format!("{entry}/original_size"), json!(9001)), "6"),
        (with(&format!("{entry}/original_size"), json!(8999)), "6"),
        (without(entry, "original_size"), "6"),
        (record(&[&frame, &[0; 4]]), "6"),
        (record(&[&code]), "6"),
    ] {
        check(bytes, expected, None);
    }
    check(with(&format!("{entry}/ordinal"), json!(-1)), "10", Some("crash"));
    check(with(&format!("{entry}/ordinal"), json!("0")), "10", Some("crash"));
    check(with(&format!("{entry}/original_size"), json!(1u64 << 63)), "3", Some("crash"));
    d.check("./driver get absent a b", "2", None);
}

#[test]
fn our_archives_are_listed_alike() {
    let d = Driver::new();
    Library::of(&["gfx90a", "gfx90a:xnack-"]).build(&d.s, "tree/x.so");
    let [any, off] = [(0, "gfx90a"), (1, "gfx90a:xnack-")].map(|(unit, target)| loaded(&code(unit, target)));
    for compression in ["none", "zstd"] {
        d.s.sh(&format!("kpack pack tree --force --group g --compression {compression}"));
        let expected =
            format!("x.so#0 gfx90a {any}\nx.so#0 gfx90a:xnack- {any}\nx.so#1 gfx90a 5\nx.so#1 gfx90a:xnack- {off}");
        d.check("./driver list tree-packed/.kpack/g_gfx90a.kpack", &expected, None);
    }
}

#[test]
fn the_search_and_the_environment() {
    let d = Driver::new();
    d.s.sh("mkdir -p t/lib t/.kpack t/gfx908 other; ln -s t/lib linked; : >t/lib/x.so; ln -s ../t/lib/x.so other/x.so; echo junk >t/.kpack/g_gfx906.kpack");
    let write = |path: &str, arch: &str, keys: &[&str]| {
        let entries: Vec<_> = keys.iter().map(|key| (*key, arch, path.as_bytes())).collect();
        Archive::write(&d.s.path(path), &[arch], &entries);
        loaded(path.as_bytes())
    };
    let [base, off, own, generic, nested, extra] = [
        write("t/.kpack/g_gfx90a.kpack", "gfx90a", &["x#0", "x#1"]),
        write("t/.kpack/g_gfx90a:xnack-.kpack", "gfx90a:xnack-", &["x#0"]),
        write("t/.kpack/g_gfx1100.kpack", "gfx1100", &["x#0"]),
        write("t/.kpack/g_gfx11-generic.kpack", "gfx11-generic", &["x#0", "x#1"]),
        write("t/gfx908/a.kpack", "gfx908", &["x#0"]),
        write("extra.kpack", "gfx90a", &["x#0"]),
    ];
    let marker = |name: &str, value: Value| d.s.write(name, rmp_serde::to_vec(&value).unwrap());
    let paths = json!(["../.kpack/g_@GFXARCH@.kpack", "../@GFXARCH@/a.kpack"]);
    marker("m", json!({"kernel_name": "x", "kpack_search_paths": paths, "unknown": [1, {"a": null}]}));
    marker("absolute", json!({"kernel_name": "x", "kpack_search_paths": [d.s.path("extra.kpack")]}));
    marker("nameless", json!({"kpack_search_paths": paths}));
    marker("pathless", json!({"kernel_name": "x", "kpack_search_paths": []}));
    marker("long", json!({"kernel_name": "x", "kpack_search_paths": paths, "z": "z".repeat(65_500)}));

    let full = "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-";
    for (environment, arguments, expected, theirs) in [
        ("", &*format!("m t/lib/x.so 0 {full}"), &*off, None),
        ("", "m t/lib/x.so 0 gfx90a:sramecc+:xnack+", &base, None),
        ("", "m t/lib/x.so 0 gfx1101 gfx11-generic", &generic, None),
        ("", "m t/lib/x.so 0 gfx1100 gfx11-generic", &own, None),
        ("", "m t/lib/x.so 0 gfx11-generic gfx1100", &generic, None),
        ("", "m t/lib/x.so 0 gfx908", &nested, None),
        ("", "m linked/x.so 0 gfx90a", &base, None),
        ("", "m t/lib/renamed.so 0 gfx90a", &base, None),
        ("", "absolute nowhere/x.so 0 gfx90a", &extra, None),
        ("", "m other/x.so 0 gfx90a", "13", None),
        ("", "m t/lib/x.so 0 gfx1030", "13", None),
        ("", "m t/lib/x.so 0 gfx906", "13", None),
        ("", "m t/lib/x.so 0 ''", "13", None),
        ("", "m t/lib/x.so 0", "1", None),
        ("", "m t/lib/x.so 2 gfx90a", "5", None),
        ("", "absolute x.so 0 gfx1030", "14", None),
        ("", "nameless x.so 0 gfx90a", "12", None),
        ("", "pathless x.so 0 gfx90a", "12", None),
        ("", "long t/lib/x.so 0 gfx90a", "12", None),
        ("ROCM_KPACK_PATH=:absent:extra.kpack", "m t/lib/x.so 0 gfx90a", &extra, None),
        ("ROCM_KPACK_PATH=extra.kpack ROCM_KPACK_PATH_PREFIX=t/gfx908/a.kpack", "m t/lib/x.so 0 gfx908", "14", None),
        ("ROCM_KPACK_PATH=t/.kpack", "m t/lib/x.so 0 gfx90a", "13", None),
        ("ROCM_KPACK_PATH=extra.kpack", "nameless x.so 0 gfx90a", "12", None),
        ("ROCM_KPACK_PATH=:", "m t/lib/x.so 0 gfx90a", &base, None),
        ("ROCM_KPACK_PATH_PREFIX=extra.kpack", "m t/lib/x.so 0 gfx90a", &extra, None),
        ("ROCM_KPACK_DISABLE=false", "m t/lib/x.so 0 gfx90a", "8", None),
        ("ROCM_KPACK_DISABLE=01", "m t/lib/x.so 0 gfx90a", &base, None),
        // The July library stops at the first archive that lists a target.
        ("", &format!("m t/lib/x.so 1 {full}"), &base, Some("5")),
        ("", "m t/lib/x.so 1 gfx1100 gfx11-generic", &generic, Some("5")),
        ("ROCM_KPACK_PATH_PREFIX=extra.kpack", "m t/lib/x.so 1 gfx90a", &base, Some("5")),
    ] {
        d.check(&format!("{environment} ./driver load {arguments}"), expected, theirs);
    }

    let ran =
        d.s.sh("LD_LIBRARY_PATH=prefix/lib ROCM_KPACK_DEBUG=1 ./driver load m t/lib/x.so 7 gfx906:xnack- gfx1100");
    let ran = ran
        .says("no code for x#7 on gfx906:xnack-, gfx906, gfx1100")
        .says("t/.kpack/g_gfx906:xnack-.kpack: No such file");
    let ran = ran.says("g_gfx906.kpack: truncated").says("g_gfx1100.kpack: it lists gfx1100, and lacks the key");
    assert!(ran.err.lines().all(|line| line.starts_with("kpack: ")));
}
