//! CUDA code in containers of our own making. `nvidia.rs` has NVIDIA's tools read and write them.

use crate::support::cuda::{Codec, assert_shows, container, container_of, library, payload, source};
use crate::support::*;

const LINKED: &str = ".nv_fatbin";
const UNITS: [&str; 3] =
    ["sm_75 sm_80 sm_86 sm_90 sm_90a compute_90", "sm_80 sm_90 compute_80", "sm_75 compute_75 sm_100f"];
const FOR_SM_86: [&str; 3] = ["sm_86", "sm_80", "compute_75"];

fn containers(units: [&str; 3]) -> Vec<Vec<u8>> {
    (0..)
        .zip(units)
        .zip([Codec::Plain, Codec::Lz4, Codec::Zstd])
        .map(|((n, unit), codec)| container(n, unit, codec))
        .collect()
}

fn placed(sections: [&'static str; 3]) -> Vec<(&'static str, Vec<u8>)> {
    sections.into_iter().zip(containers(UNITS)).collect()
}

fn with_library() -> Sandbox {
    let s = Sandbox::new();
    library(&s, "tree/x.so", &placed([LINKED; 3]), "");
    s
}

#[test]
fn every_codec_is_listed_and_extracted_from_a_library_and_a_bare_file() {
    let s = with_library();
    s.write("tree/bare.fatbin", containers(UNITS).concat());
    s.sh("kpack extract tree -o code; kpack verify tree; kpack inspect tree --arch sm_86").prints("sm_80 *");
    for (unit, target) in (0..).zip(UNITS).flat_map(|(n, unit)| unit.split(' ').map(move |target| (n, target))) {
        let extension = if target.starts_with("sm_") { "cubin" } else { "ptx" };
        for file in ["x.so", "bare.fatbin"] {
            assert!(s.read(&format!("code/{file}.{unit}.{target}.{extension}")) == payload(unit, target), "{target}");
        }
    }
    assert_eq!(s.list("code").len(), 24);
}

#[test]
fn each_container_keeps_the_best_code_byte_for_byte() {
    let s = with_library();
    s.write("tree/bare.fatbin", containers(UNITS).concat());
    for (gpus, kept) in [
        ("sm_86", FOR_SM_86),
        ("sm_90", ["sm_90 sm_90a", "sm_90", "compute_75"]),
        ("sm_103,SM_75", ["sm_75 compute_90", "compute_80", "sm_75 sm_100f"]),
    ] {
        s.sh(&format!("kpack slim tree --arch {gpus} -o slim --force; kpack verify slim --arch {gpus}"));
        assert_shows(&s.load("slim/x.so"), &containers(kept));
        assert!(s.read("slim/bare.fatbin") == containers(kept).concat());
        let dropped = s.size("tree/bare.fatbin") - s.size("slim/bare.fatbin");
        assert!(s.size("slim/x.so") + dropped <= s.size("tree/x.so") + 2 * 4096);
    }
}

#[test]
fn a_container_with_nothing_usable_is_reported_and_an_unknown_kind_stays_whole() {
    let s = Sandbox::new();
    let units = ["sm_75 sm_90", "sm_90 compute_90", "sm_90 8_90 sm_80"];
    library(&s, "x.so", &Vec::from_iter([LINKED; 3].into_iter().zip(containers(units))), "");
    assert_eq!(s.sh("kpack slim x.so --arch sm_75 --dry-run").err, "");
    s.sh("kpack slim x.so --arch sm_75 -o y.so -v").says("no code for sm_75");
    assert_shows(&s.load("y.so"), &containers(["sm_75", "", units[2]]));
    s.sh("kpack verify y.so --arch sm_75").prints("no code for sm_75 in wrapper 1");
    s.fails("kpack slim x.so --arch sm_70").says("no code for sm_70").says("sm_75");
}

#[test]
fn relocatable_code_is_slimmed_too() {
    let s = Sandbox::new();
    library(&s, "x.so", &placed([LINKED, "__nv_relfatbin", "__nv_relfatbin"]), "");
    s.sh("kpack slim x.so --arch sm_86 -o y.so; kpack verify y.so --arch sm_86");
    assert_shows(&s.load("y.so"), &containers(FOR_SM_86));
    let report = s.sh("kpack inspect y.so --json").json();
    let objects = report["files"][0]["code_objects"].as_array().unwrap();
    assert_eq!(Vec::from_iter(objects.iter().map(|object| object["relocatable"] == true)), [false, true, true]);
}

#[test]
fn a_vendor_that_is_not_named_is_left_alone_and_pack_points_to_slim() {
    let s = Sandbox::new();
    let source = source(&s, &placed([LINKED; 3]), false).leak();
    Library { source, ..Library::of(&["gfx942 gfx1100"]) }.build(&s, "tree/x.so");
    for (gpus, hip, cuda) in
        [("gfx942", "gfx942", UNITS), ("sm_86", "gfx942 gfx1100", FOR_SM_86), ("gfx942,sm_86", "gfx942", FOR_SM_86)]
    {
        s.sh(&format!("kpack slim tree --arch {gpus} -o slim --force; kpack verify slim --arch {gpus}"));
        s.assert_holds("slim/x.so", &[(0, hip)]);
        assert_shows(&s.load("slim/x.so"), &containers(cuda));
    }
    s.sh("kpack pack tree -o packed").says("`kpack slim` can remove other GPUs' code");
    assert_shows(&s.load("packed/x.so"), &containers(UNITS));
    s.sh("kpack slim packed --arch sm_86 --in-place; kpack verify packed");
    assert_shows(&s.load("packed/x.so"), &containers(FOR_SM_86));
    s.assert_launches("packed/x.so", "gfx942", &[(0, "gfx942")]);
    s.fails("kpack pack tree --arch sm_86").says("kpack slim");
}

#[test]
fn a_windows_program_runs_after_slimming() {
    if has("x86_64-w64-mingw32-gcc wine") {
        let s = Sandbox::new();
        s.write("main.c", source(&s, &placed([".nv_fatb"; 3]), true) + "int main(void) {}");
        s.sh("x86_64-w64-mingw32-gcc main.c -o x.exe; kpack slim x.exe --arch sm_86 -o y.exe; kpack verify y.exe");
        assert!(s.size("y.exe") + 70_000 < s.size("x.exe"));
        assert_shows(&s.sh("wine ./y.exe").out, &containers(FOR_SM_86));
    }
}

#[test]
fn a_wheel_is_slimmed() {
    if has("python3") {
        let s = with_library();
        s.write("tree/x-1.dist-info/WHEEL", "Wheel-Version: 1.0\n");
        s.write("tree/x-1.dist-info/RECORD", "x.so,,\nx-1.dist-info/RECORD,,\n");
        s.sh("(cd tree; python3 -m zipfile -c ../x-1-py3-none-any.whl *); kpack slim x-1-*.whl --arch sm_86 -o dist/
              kpack verify dist/*.whl --arch sm_86; python3 -m zipfile -e dist/*.whl slim");
        assert_shows(&s.load("slim/x.so"), &containers(FOR_SM_86));
    }
}

#[test]
fn a_group_is_counted_by_target_and_keeps_what_the_gpu_loads() {
    let s = Sandbox::new();
    s.sh("cp \"$PROJECT/testdata/fuzz/cuda/concat\" a.fatbin; kpack verify a.fatbin --arch sm_86; kpack extract a.fatbin -o all");
    let names =
        ["compute_90.ptx", "sm_80.cubin", "sm_86.cubin", "sm_90.cubin"].map(|name| format!("a.fatbin.0.{name}"));
    assert_eq!(s.list("all"), names);
    s.sh("kpack verify a.fatbin --arch sm_86").prints("CUDA 13.4 or later, to read the compressed code");
    for (gpus, kept) in [("sm_89", &names[2..3]), ("sm_80,sm_86", &names[1..3]), ("sm_120", &names[..1])] {
        s.sh(&format!("kpack slim a.fatbin --arch {gpus} -o slim/ --force; kpack extract slim -o kept --force"));
        assert_eq!(s.list("kept"), kept);
        kept.iter().for_each(|name| assert!(s.read(&format!("kept/{name}")) == s.read(&format!("all/{name}"))));
    }
}

#[test]
fn compressed_entries_are_those_of_a_zstd_container() {
    let s = Sandbox::new();
    s.sh("cp \"$PROJECT/testdata/fuzz/cuda/concat\" a.fatbin; kpack extract a.fatbin --arch sm_86 -o code");
    let cubin = s.read("code/a.fatbin.0.sm_86.cubin").repeat(8);
    let unit = |codec| container_of(&[("sm_80", &cubin), ("sm_86", &cubin)], codec);
    let noise = container(0, "sm_86", Codec::Plain);
    library(&s, "x.so", &[(LINKED, unit(Codec::Plain)), (LINKED, unit(Codec::Lz4)), (LINKED, noise.clone())], "");
    s.sh("kpack slim x.so --compress --level 3 -o y.so").prints("NVIDIA driver 550 (CUDA 12.4) or later");
    assert_shows(&s.load("y.so"), &[unit(Codec::Zstd), unit(Codec::Zstd), noise]);
    let saving = s.sh("kpack inspect x.so --arch sm_86 --compress --json").json()["saving"].as_u64().unwrap();
    s.sh("kpack slim x.so --arch sm_86 --compress -o z.so; kpack slim z.so --compress -o again.so; cmp z.so again.so");
    assert_eq!(s.size("x.so") - s.size("z.so"), saving);
}

#[test]
fn a_bare_cubin_or_ptx_file_goes_only_if_the_gpu_cannot_run_it() {
    let s = Sandbox::new();
    s.sh("cp \"$PROJECT/testdata/fuzz/cuda/concat\" a; kpack extract a -o tree; cp tree/a.0.sm_90.cubin tree/for_sm_89.cubin");
    s.write("tree/old.PTX", "\u{feff}/* A licence. */\r\n.version 7.8\r\n.target sm_52\r\n.entry k() {}\r\n");
    s.write("tree/notes.ptx", "// .target sm_90\n");
    s.sh("kpack inspect tree --kernels").prints("6 code objects").prints("compute_52: 1 kernel").prints("registers");
    s.sh("kpack slim tree --arch sm_89; rm tree-slim/.kpack*").prints("2 files for other GPUs only");
    assert_eq!(s.list("tree-slim"), ["a.0.sm_80.cubin", "a.0.sm_86.cubin", "for_sm_89.cubin", "notes.ptx", "old.PTX"]);
    s.sh("kpack verify tree/old.PTX --arch sm_89").prints("PTX 7.8, which needs NVIDIA driver 520");
    s.sh("kpack slim tree --arch sm_89 --keep-databases -o spared; diff -r tree spared");
}

#[test]
fn damage_is_named_and_concerns_only_those_who_ask_for_cuda() {
    let s = with_library();
    s.sh("cp tree/x.so frame.so");
    s.edit("frame.so", |file| {
        let frame = find(file, b"\x28\xb5\x2f\xfd");
        file[frame] = 0;
    });
    s.fails("kpack verify frame.so").prints("a CUDA entry is damaged");
    s.fails("kpack extract frame.so -o code").says("a CUDA entry is damaged");

    Library::of(&["gfx942 gfx1100"]).build(&s, "tree/hip.so");
    s.edit("tree/x.so", |file| {
        let entry = find(file, b"\x50\xed\x55\xba") + 16;
        file[entry + 8..][..8].fill(0xff);
    });
    s.fails("kpack slim tree --arch sm_86").says("x.so").says("entry 0: truncated");
    s.sh("kpack slim tree --arch gfx942; cmp tree/x.so tree-slim/x.so");
}

#[test]
fn a_damaged_bare_file_concerns_only_those_who_ask_for_cuda() {
    let s = Sandbox::with_tree();
    s.write("tree/k.fatbin", &containers(UNITS)[0][..100]);
    s.sh("kpack slim tree --arch gfx1100; cmp tree/k.fatbin tree-slim/k.fatbin");
    for line in ["slim tree --arch gfx1100,sm_86 -o out", "inspect tree", "extract tree/k.fatbin -o out"] {
        s.fails(&format!("kpack {line}")).says("k.fatbin").says("truncated");
    }
}

#[test]
fn verify_names_a_wrapper_astray_an_emptied_library_and_a_gpu_that_it_cannot_check() {
    let s = with_library();
    s.sh("kpack verify tree --arch sm_86,gfx1100").prints("gfx1100 is not checked");
    s.write("tree/y.fatbin", container(0, "sm_70", Codec::Plain));
    s.sh("kpack slim tree --arch sm_70; kpack verify tree-slim").prints("x.so: its wrappers lead to no code");
    library(&s, "astray.so", &[placed([LINKED; 3]).remove(0), (".rodata.other", vec![7; 64])], "");
    s.fails("kpack verify astray.so").prints("wrapper 1 will not point at a fatbin");
}

#[test]
fn padding_between_segments_is_not_host_code_and_code_that_stays_is_owned_up_to() {
    let s = Sandbox::new();
    s.write("k.c", cuda::source(&s, &[(".nv_fatbin", container(0, "sm_80 sm_89", Codec::Plain))], false));
    s.sh("cc -fPIC -shared -Wl,-z,max-page-size=0x200000,-z,separate-code k.c -o x.so");
    let totals = &s.sh("kpack inspect x.so --json").json()["totals"];
    assert!(totals["host"].as_u64().unwrap() < 100_000 && totals["framing"].as_u64().unwrap() > 2_000_000);
    s.sh("kpack slim x.so --arch sm_89 --dry-run").prints("could not remove  9.08 kB  other GPUs' code in x.so");
}
