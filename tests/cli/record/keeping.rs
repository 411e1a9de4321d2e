//! What `--profile` keeps of each kind of input, and how `verify` checks that.

use serde_json::{Value, json};

use super::*;
use crate::python::CHECK_RECORD;

/// The tree must have all that `WORKLOAD` needs, and no other code.
#[track_caller]
fn assert_only_used(s: &Sandbox, tree: &str) {
    s.assert_holds(&format!("{tree}/lib/liba.so"), &[(0, ""), (1, "gfx942"), (2, "")]);
    s.assert_holds(&format!("{tree}/lib/libb.so"), &[(3, "")]);
    let stay = ["Any_fallback.dat", "TensileLibrary_lazy_gfx942.dat", "Used_gfx942.co", "Used_gfx942.dat"];
    let mut files = s.list(&format!("{tree}/{DATABASE}"));
    files.retain(|name| name != "Idle_gfx942.dat");
    assert_eq!(files, stay);
    for name in stay {
        assert_eq!(s.read(&format!("{tree}/{DATABASE}/{name}")), s.read(&format!("t/{DATABASE}/{name}")), "{name}");
    }
    let idle: Value = rmp_serde::from_slice(&s.read(&format!("{tree}/{DATABASE}/Idle_gfx942.dat"))).unwrap();
    assert_eq!(idle, json!({"solutions": [], "library": {"type": "Problem", "rows": []}}));
}

#[test]
fn a_tree_keeps_only_what_was_used_and_the_summary_can_be_believed() {
    let s = recorded();
    s.sh("kpack slim t --profile p.json -o o").says("other shapes, data types or options").prints("1 unused table");
    assert_only_used(&s, "o");

    let summary = s.sh("kpack slim t --profile p.json --dry-run --json").json();
    let bytes = |tree: &str| s.snapshot(tree).values().map(|(.., content)| content.len() as u64).sum::<u64>();
    assert_eq!((&summary["bytes_before"], &summary["bytes_after"]), (&json!(bytes("t")), &json!(bytes("o"))));
    assert_eq!(summary["emptied_files"], json!([format!("{DATABASE}/Idle_gfx942.dat")]));
    assert_eq!(s.sh("kpack inspect t --profile p.json --json").json()["saving"], bytes("t") - bytes("o"));

    s.sh("kpack slim o --profile p.json -o again; kpack slim t --profile p.json --compress -o small");
    assert_eq!(s.contents("again"), s.contents("o"));
    assert_only_used(&s, "small");

    let kept = |flags: &str| {
        let summary = s.sh(&format!("kpack slim t --profile p.json {flags} --dry-run --json")).json();
        let shares = summary["shares"].as_array().unwrap();
        shares.iter().find(|share| share["cause"] == "needed-code").unwrap()["bytes"].as_u64().unwrap()
    };
    assert!(kept("--compress") <= kept(""));
}

#[test]
fn in_place_it_needs_force_and_spares_other_links() {
    let s = recorded();
    s.sh(&format!("cp -al t mine; ln mine/{DATABASE}/{{Idle,Twin}}_gfx942.dat"));
    let before = s.contents("t");
    for command in ["slim", "pack"] {
        s.fails(&format!("kpack {command} mine --profile p.json --in-place")).says("--force");
    }
    s.sh("kpack slim mine --profile p.json --in-place --force");
    s.sh(&format!("cd mine/{DATABASE}; test Idle_gfx942.dat -ef Twin_gfx942.dat; rm Twin_gfx942.dat"));
    assert_only_used(&s, "mine");
    assert_eq!(s.contents("t"), before);
}

#[test]
fn a_used_file_stays_under_all_its_names() {
    let s = recorded();
    s.sh(&format!(
        "cd t/{DATABASE}; ln Used_gfx942.dat A_gfx942.dat; ln Used_gfx942.dat Z_gfx942.dat
         ln -s Idle_gfx942.dat Link_gfx942.dat; ln -s Idle_gfx942.co Link_gfx942.co"
    ));
    s.sh(&format!("kpack record t -o p.json --force -- {WORKLOAD} open t/{DATABASE}/Link_gfx942.dat"));
    s.sh("kpack slim t --profile p.json -o o; kpack pack t --profile p.json -o packed");
    for tree in ["o", "packed"] {
        s.sh(&format!(
            "for f in Used Link; do cmp {{t,{tree}}}/{DATABASE}/${{f}}_gfx942.dat; done; kpack verify {tree}"
        ));
    }
}

#[test]
fn a_file_that_is_opened_through_a_symlink_counts() {
    let s = install();
    s.sh(&format!(
        "mkdir store; mv t/{DATABASE}/Used_gfx942.dat store; ln -s $PWD/store/Used_gfx942.dat t/{DATABASE}
         kpack record t -o p.json -- {WORKLOAD}; kpack slim t --profile p.json -o o; kpack verify o --profile p.json"
    ));
    assert_only_used(&s, "o");
    // An image that was made from such a tree has the file itself.
    s.sh("cp -rL t whole; kpack slim whole --profile p.json -o o --force");
    assert_only_used(&s, "o");
}

#[test]
fn profiles_add_up_and_an_unrecorded_gpu_keeps_all() {
    let s = recorded();
    s.sh("kpack record t -o q.json -- ./run memory code/2-gfx942; kpack slim t --profile p.json --profile q.json -o o");
    s.assert_holds("o/lib/liba.so", &[(0, ""), (1, "gfx942"), (2, "gfx942")]);

    s.sh("kpack slim t --profile p.json --arch gfx942,gfx1100 -o two").says("all code for gfx1100 stays");
    s.assert_holds("two/lib/liba.so", &[(0, "gfx1100"), (1, BOTH), (2, "gfx1100")]);
    assert!(s.list(&format!("two/{DATABASE}")).contains(&"Idle_gfx1100.co".to_owned()));
    s.fails("kpack slim t --profile p.json --arch gfx1100").says("no profile was recorded on gfx1100");
}

#[test]
fn gpus_that_were_used_together_each_find_code_in_a_used_bundle() {
    let s = install();
    s.sh("kpack record t -o p.json -- ./run memory code/0-gfx942 gpu gfx1100 memory code/2-gfx1100
          kpack slim t --profile p.json -o o");
    s.assert_holds("o/lib/liba.so", &[(0, BOTH), (1, ""), (2, BOTH)]);
}

#[test]
fn flags_spare_files_and_cuda_code_is_left_to_arch() {
    let s = recorded();
    s.sh("cp \"$PROJECT/testdata/fuzz/cuda/concat\" t/k; kpack slim t --arch sm_86 -o plain");
    s.sh("kpack slim t --profile p.json --keep-databases --exclude libb.so -o o; cmp {t,o}/lib/libb.so; cmp {t,o}/k");
    assert_eq!(s.contents("o/lib/rocblas"), s.contents("t/lib/rocblas"));
    s.sh("kpack slim t --profile p.json --arch sm_86 -o both; cmp {plain,both}/k").says("does not list CUDA kernels");
    assert_only_used(&s, "both");
}

#[test]
fn pack_gives_each_wrapper_its_own_code_or_none() {
    let s = recorded();
    s.sh("kpack pack t --profile p.json -o one; kpack pack t -o all; kpack slim all --profile p.json -o two");
    for tree in ["one", "two"] {
        assert!(s.launch(&format!("{tree}/lib/liba.so"), "gfx942") == [None, Some(code(1, "gfx942")), None], "{tree}");
        s.sh(&format!("kpack verify {tree} --arch gfx942; kpack unpack {tree} --force -o o; kpack verify o"));
        s.assert_holds("o/lib/liba.so", &[(0, ""), (1, "gfx942"), (2, "")]);
        assert_eq!(s.contents(&format!("{tree}/lib/rocblas")), s.contents("o/lib/rocblas"));
        assert!(s.size(&format!("{tree}/{DATABASE}/Idle_gfx942.dat")) < 50);
    }
}

#[test]
fn an_image_a_package_and_a_wheel_give_what_the_tree_gives() {
    if !has("skopeo umoci dpkg-deb python3") {
        return;
    }
    let s = recorded();
    s.sh("mkdir -p root/opt; cp -a t root/opt/rocm; tar -cf first.tar -C root --exclude=rocblas .
          tar -cf second.tar -C root opt/rocm/lib/rocblas");
    image::Layout(&s, "image").fill(&[s.read("first.tar"), s.read("second.tar")], "+gzip");
    s.sh("kpack slim image --profile p.json -o small; kpack verify small --arch gfx942");
    s.unpack_image("oci:small:app", "x");
    assert_only_used(&s, "x/rootfs/opt/rocm");

    s.write("root/DEBIAN/control", "Package: a\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a\n");
    s.sh("(cd root; find opt -type f | xargs md5sum >DEBIAN/md5sums); dpkg-deb -b root in.deb
          kpack slim in.deb --profile p.json -o out.deb; kpack verify out.deb --profile p.json
          dpkg-deb -R out.deb deb; cd deb; md5sum -c DEBIAN/md5sums");
    assert_only_used(&s, "deb/opt/rocm");

    s.write("check.py", CHECK_RECORD);
    s.write("site/a-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n");
    s.write("site/a-1.dist-info/METADATA", "Name: a\nVersion: 1\n");
    s.sh("cp -a t site/a; cd site; find a -type f | while read -r f; do
            echo \"$f,sha256=$(openssl dgst -sha256 -binary $f | basenc --base64url | tr -d =),\"; done >a-1.dist-info/RECORD
          python3 -m zipfile -c ../a-1-py3-none-any.whl *; cd ..
          kpack slim a-1-py3-none-any.whl --profile p.json -o out.whl; python3 check.py out.whl
          python3 -m zipfile -e out.whl wheel; kpack verify wheel --arch gfx942");
    assert_only_used(&s, "wheel/a");
}

#[test]
fn verify_accepts_emptied_units_and_misses_used_code() {
    let s = recorded();
    s.sh("kpack slim t --profile p.json -o o; kpack verify o --arch gfx942");
    s.sh("kpack verify o").prints("all code that p.json did not use");
    s.fails("kpack verify o --arch gfx1100");
    s.sh("kpack record t -o q.json -- ./run memory code/2-gfx942; kpack verify t --profile q.json");
    s.fails("kpack verify o --profile q.json").prints("lib/liba.so").prints("lacks code that the profile has used");

    s.sh("cp -a o bare; rm bare/.kpack-slim.json; kpack verify bare --arch gfx942").prints("OK, with 1 warning");
    for line in ["kpack verify bare --profile p.json", "kpack verify o --arch gfx942"] {
        assert!(s.sh(line).out.ends_with("OK\n"), "{line}");
    }
    s.fails(&format!("cp -a o less; rm less/{DATABASE}/Used_gfx942.dat; kpack verify less")).prints("it is gone");
    s.sh("kpack slim t --profile q.json -o other; cp other/lib/liba.so o/lib");
    s.fails("kpack verify o").prints("lacks code that the profile has used");
}

#[test]
fn code_is_known_with_or_without_its_debug_information() {
    let Some(s) = crate::device_debug::with_debug_information() else { return };
    build_stand_in(&s);
    s.sh("mv tree full; rm full/no-*; kpack slim full --strip-device-debug -o stripped
          for t in full stripped; do kpack extract $t --arch gfx906 -o $t-code; done; ! diff -r {full,stripped}-code");
    for (recorded, slimmed) in [("full", "stripped"), ("stripped", "full")] {
        s.sh(&format!(
            "kpack record {recorded} -o p.json --force -- ./run gpu gfx906 memory {recorded}-code/*
             kpack slim {slimmed} --profile p.json -o o --force; kpack extract o --arch gfx906 -o kept --force
             diff -r kept {slimmed}-code
             kpack slim {slimmed} --profile p.json --strip-device-debug -o o --force; kpack verify o --profile p.json"
        ));
    }
}

#[test]
fn so_is_code_from_outside_the_root() {
    let Some(s) = crate::device_debug::with_debug_information() else { return };
    build_stand_in(&s);
    Library::of(&["gfx906"]).build(&s, "app/liba.so");
    s.write("own", code(0, "gfx906"));
    s.sh("rm tree/no-*; kpack record app -o p.json -- ./run gpu gfx906 memory own memory before/offload*906*
          kpack slim tree --profile p.json --strip-device-debug -o once; kpack slim once --profile p.json -o twice
          cmp {once,twice}/offload-compress.so");
    assert!(!s.sh("kpack slim once --profile p.json --dry-run").err.contains("unused code stays"));
}

#[test]
fn an_opened_file_stays_as_a_symlink_and_with_another_gpus_name() {
    let s = install();
    s.sh(&format!(
        "D={DATABASE}; kpack record t -o p.json -- {WORKLOAD} open t/$D/Idle_gfx1100.dat
         mv t/$D/{{Used,Shared}}_gfx942.dat; ln -s Shared_gfx942.dat t/$D/Used_gfx942.dat
         kpack slim t --profile p.json -o o; kpack verify o --profile p.json
         cmp {{t,o}}/$D/Used_gfx942.dat; cmp {{t,o}}/$D/Idle_gfx1100.dat; test ! -e o/$D/Used_gfx1100.dat"
    ))
    .says("3 of 6 files");
}

#[test]
fn code_files_are_known_plain_and_compressed_and_in_a_package_of_their_own() {
    let s = install();
    add_real_code(&s);
    s.sh(&format!(
        "D={DATABASE}; mkdir t/bare; cp t/$D/Used_gfx942.co t/bare/used.hsaco; cp t/$D/Idle_gfx942.co t/bare/idle.hsaco
         kpack slim t --compress -o small; kpack record small -o p.json -- ./run memory t/$D/Used_gfx942.co open small/$D/Used_gfx942.co
         kpack slim t --profile p.json -o o; mkdir -p data/usr; cp -r small/lib/rocblas data/usr; kpack slim data --profile p.json -o d"
    ));
    assert_eq!(s.list("o/bare"), ["used.hsaco"]);
    for database in [format!("o/{DATABASE}"), "d/usr/rocblas/library".to_owned()] {
        assert_eq!(s.sh(&format!("cd {database}; ls *.co")).out, "Used_gfx942.co\n");
    }
}

#[test]
fn one_of_a_profiles_gpus_can_be_chosen() {
    let s = install();
    s.sh(&format!(
        "kpack record t -o p.json -- {WORKLOAD} gpu gfx1100 memory code/1-gfx1100 file t/{DATABASE}/Used_gfx1100.co"
    ));
    let ran = s.sh("kpack slim t --profile p.json --arch gfx942 -o o; kpack verify o --arch gfx942");
    assert!(!ran.says("also used gfx1100, which --arch leaves out").err.contains("another build"));
    assert_only_used(&s, "o");
}

#[test]
fn a_packed_tree_is_no_other_build_and_is_not_said_to_be_compressed() {
    let s = recorded();
    let ran = s.sh("kpack pack t -o packed; kpack pack packed --profile p.json -o o; kpack verify o --profile p.json");
    assert!(!ran.says("packed already keep all their code").err.contains("does not have"));
    assert_eq!(s.contents("o/.kpack"), s.contents("packed/.kpack"));
    let ran = s.sh("kpack slim packed --profile p.json -o slim").prints("code that p.json did not use");
    assert!(!ran.out.contains("compressing"), "{ran:?}");
}

#[test]
fn verify_misses_an_emptied_table_an_absent_library_and_code_that_is_only_in_a_copy() {
    let s = recorded();
    s.sh(&format!(
        "kpack slim t --profile p.json -o o; kpack record t -o table.json -- {WORKLOAD} open t/{DATABASE}/Idle_gfx942.dat
         kpack record t -o unit.json -- ./run memory code/2-gfx942; cp -r o copy; mkdir copy/x; cp t/lib/liba.so copy/x"
    ));
    s.fails("kpack verify o --profile table.json").prints("Idle_gfx942.dat: the profile has used it, and it is gone");
    s.fails("kpack verify copy --profile unit.json").prints("lib/liba.so: it lacks code");
    s.sh("rm t/lib/liba.so; kpack verify t --profile p.json").prints("warning: p.json: it has also used lib/liba.so");
}

#[test]
fn a_table_that_competes_with_a_used_one_stays_and_unused_packages_of_kernels_go() {
    let s = install();
    let name = |types: &str, rest: &str| {
        format!("{DATABASE}/TensileLibrary_Type_{types}_Contraction_l_Ailk_Bljk_Cijk_Dijk_{rest}gfx942.dat")
    };
    let [used, rival, other] = [name("SS", ""), name("SS", "CU304_"), name("HH", "")];
    s.write(&format!("t/{used}"), table("used"));
    s.write(&format!("t/{rival}"), table("rival"));
    s.write(
        &format!("t/{other}"),
        rmp_serde::to_vec(&json!({"format_version": 2, "library": "x".repeat(99)})).unwrap(),
    );
    let flash = "aotriton.images/amd-gfx942/flash";
    s.sh(&format!(
        "mkdir -p t/{flash}; echo >t/{flash}/used.zip; echo >t/{flash}/idle.zip
         kpack record t -o p.json -- {WORKLOAD} open t/{used} open t/{flash}/used.zip"
    ));
    let summary = s.sh(&format!("kpack slim t --profile p.json -o o --json; cmp {{t,o}}/{rival}")).json();
    assert_eq!(summary["emptied_files"], json!([format!("{DATABASE}/Idle_gfx942.dat"), other]));
    assert_eq!(s.list(&format!("o/{flash}")), ["used.zip"]);
}

#[test]
fn pack_keeps_the_other_vendors_gpus_in_the_record() {
    let s = recorded();
    cuda::library(&s, "t/cuda.so", &[(".nv_fatbin", cuda::container(0, "sm_80 sm_89", cuda::Codec::Plain))], "");
    s.sh("kpack slim t --arch gfx942,sm_89 -o slim; kpack pack slim --profile p.json -o o");
    assert_eq!(s.sh("cat o/.kpack-slim.json").json()["gpus"], json!(["sm_89", "gfx942"]));
}

#[test]
fn a_profile_of_another_gpu_is_refused_unless_that_is_allowed() {
    let s = recorded();
    s.fails("kpack slim t --profile p.json --arch gfx1100 --force").says("--allow no-gpu-profile");
    s.sh("kpack slim t --profile p.json --arch gfx1100 --allow no-gpu-profile")
        .says("no profile was recorded on gfx1100");
    s.assert_holds("t-slim/lib/libb.so", &[(3, "gfx1100")]);
}
