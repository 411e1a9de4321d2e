//! `install` and `uninstall`

use crate::artifacts::{SPLIT, artifact, three_shards};
use crate::support::*;

/// The repository `repo`, for gfx1100, gfx942 and any gfx11.
pub fn repository() -> Sandbox {
    let s = Sandbox::new();
    artifact(&s, "in", "gfx1100 gfx942:xnack+");
    Library::of(&["gfx11-generic gfx942:xnack+"]).build(&s, "in/extra/generic.so");
    s.write("in/extra/aotriton.images/amd-gfx11xx/k", "k");
    s.sh(&format!("kpack split --artifact-dir in -o repo {SPLIT} --archive; rm -r repo/*/"));
    s
}

const INSTALL: &str = "kpack install --prefix p";

#[test]
fn only_what_the_gpu_loads_is_downloaded_and_only_once() {
    let s = repository();
    let Server { url, log } = Server::files(&s, 1, None);
    let fetched = || {
        let mut names: Vec<_> = log
            .lock()
            .unwrap()
            .drain(..)
            .filter_map(|path| Some(path.strip_prefix("/repo/blas_lib_")?.replace(".tar.zst", "")))
            .collect();
        names.sort();
        names.dedup();
        names
    };
    s.sh(&format!("{INSTALL} {url}/repo --arch gfx1100 --dry-run; test ! -e p"))
        .prints("blas_lib_gfx11-generic")
        .prints("kB");
    assert!(fetched().is_empty());
    s.sh(&format!("ROCM_BOOTSTRAP_FORCE_GFX_ARCH=gfx1100 {INSTALL} {url}/moved/repo/"));
    assert_eq!(fetched(), ["generic", "gfx11", "gfx11-generic", "gfx1100"]);
    s.assert_launches("p/lib/libx.so.1", "gfx1100", &[(0, "gfx1100"), (1, "gfx1100")]);

    let before = s.snapshot("p");
    s.sh(&format!("{INSTALL} {url}/repo --arch gfx1100")).prints("Nothing to do");
    assert!(fetched().is_empty() && s.snapshot("p") == before);
    s.sh(&format!("{INSTALL} {url}/repo --arch gfx942; kpack verify p --arch gfx942; kpack install --list --prefix p"))
        .prints("gfx1100, gfx942");
    assert_eq!(fetched(), ["gfx942", "gfx942:xnack+"]);
    s.sh("kpack uninstall --prefix p --arch gfx942");
    assert_eq!(s.snapshot("p").into_keys().collect::<Vec<_>>(), before.into_keys().collect::<Vec<_>>());
    s.fails(&format!("{INSTALL} {url}/repo --arch gfx1030")).says("no artifact has code for gfx1030");
}

#[test]
fn a_bad_download_changes_nothing() {
    let s = repository();
    let Server { url, .. } = Server::files(&s, 3, None);
    let tarball = format!("{INSTALL} {url}/repo/blas_lib_generic.tar.zst --arch gfx1100");
    s.fails(&tarball).says("cut off").says("recoverable");
    s.edit("repo/blas_lib_generic.tar.zst", |bytes| bytes[300] ^= 1);
    s.fails(&tarball).says("blas_lib_generic.tar.zst: wrong checksum");
    s.fails(&format!("{INSTALL} repo --arch gfx1100")).says("wrong checksum");
    s.edit("repo/blas_lib_generic.tar.zst", |bytes| bytes[300] ^= 1);
    s.fails(&format!("rm repo/*generic.tar.zst.sha256sum; {tarball}")).says("no checksum");
    assert!(s.list("p").is_empty());
    s.sh(&format!("{tarball} --allow-unchecked; test -L p/lib/libx.so"));
}

#[test]
fn every_kind_of_source_installs() {
    let s = three_shards();
    s.sh("kpack recombine --input-shards-dir shards --config config.json -o groups --archive xz; mkdir dirs bare; mv groups/*/ dirs; cp groups/*.xz bare
          cp -a built/c/math/blas/stage fat; kpack pack fat -o packed; tar -czf therock-dist-linux-multiarch-7.tar.gz -C packed .");
    for source in ["groups", "dirs", "bare", "shards/c", "packed", "therock-dist-linux-multiarch-7.tar.gz"] {
        s.sh(&format!("kpack install {source} --arch gfx90a --prefix p; kpack verify p --arch gfx90a"));
        s.assert_launches("p/lib/libx.so.1", "gfx90a", &[(0, "gfx90a"), (1, "gfx90a")]);
        assert!(!s.contents("p").keys().any(|name| name.contains("gfx1030") || name.contains("gfx1100")), "{source}");
        s.sh("kpack uninstall --prefix p");
        assert!(s.list("p").is_empty(), "{source}");
    }
    s.sh("kpack install fat --arch gfx90a --prefix p; kpack install fat --arch gfx1030 --prefix p");
    s.assert_holds("p/lib/libx.so.1", &[(0, "gfx90a gfx1030"), (1, "gfx90a gfx1030")]);
}

#[test]
fn the_users_files_stop_an_install_and_survive_an_uninstall() {
    let s = repository();
    let install = "kpack install repo --arch gfx1100 --prefix p";
    s.fails(&format!("mkdir p; echo mine >p/y.so; {install}")).says("p/y.so: it is there already");
    s.fails(&format!("rm p/y.so; mkdir away; ln -s ../away p/lib; {install}")).says("p/lib: a file or a symlink");
    assert!(s.list("away").is_empty() && s.list("p") == ["lib"]);
    s.sh(&format!("{install} --force; ln p/y.so in-use; echo mine >>p/generic.so; echo mine >p/lib/notes"));
    s.fails("kpack verify p").prints("fault: generic.so: it was installed as");
    s.fails("mkdir other; echo other >other/y.so; kpack install other --arch gfx1100 --prefix p")
        .says("blas_lib_generic and other disagree on y.so");
    s.sh("cp in-use saved; kpack install other --arch gfx1100 --prefix p --force; cmp in-use saved; kpack uninstall --prefix p other");
    s.fails("kpack uninstall --prefix p nope").says("it has blas_lib_generic");
    s.sh("kpack uninstall --prefix p blas_lib").says("generic.so: kept").says("lib/notes: kept");
    assert_eq!(s.contents("p").into_keys().collect::<Vec<_>>(), ["generic.so", "lib", "lib/notes"]);
}

/// Two small versions, in which paths come, go and change their kind.
pub const VERSIONS: &str = "mkdir -p 1/app/{lib,was_dir} 2/app/{lib,was_file}; cd 1/app; echo 1 | tee lib/same lib/changed gone was_file was_dir/f
          cd ../../2/app; echo 1 >lib/same; echo 2 | tee lib/changed was_dir was_file/f; ln -s lib link; cd ../..";

#[test]
fn a_failed_restore_makes_the_prefix_unusable_until_it_is_repaired() {
    if !can_hold_calls() {
        return;
    }
    let s = Sandbox::new();
    s.sh(VERSIONS);
    s.sh("kpack install 1/app --arch gfx942 --prefix p; cp -a p old");
    let attempt = |step| s.with_fault("stuck", step, "kpack install 2/app --arch gfx942 -j1 --prefix p").exits(1);
    let message = (1..).map(attempt).find(|ran| !ran.err.contains("recoverable")).unwrap();
    let message = message
        .says("unusable")
        .says("kpack expected a file of 2 bytes")
        .says("but found nothing")
        .says("No space left")
        .says("--repair")
        .err;
    assert_eq!(s.fails("kpack uninstall --prefix p").err, message);
    s.sh("kpack install --repair --prefix p");
    assert_eq!(s.contents("p"), s.contents("old"));
    s.sh("kpack install 2/app --arch gfx942 --prefix p; diff -r -x .kpack-install 2/app p");
}

#[test]
fn an_upgrade_renews_every_gpu_that_was_installed() {
    let s = repository();
    s.sh("kpack install repo --arch gfx1100,gfx942 --prefix p; rm -r in");
    artifact(&s, "in", "gfx942:xnack+ gfx1100");
    s.sh(&format!("echo >in/extra/new; kpack split --artifact-dir in -o two {SPLIT} --archive; kpack install two --arch gfx1100 --prefix p")).prints("remove");
    s.sh("kpack install two --arch gfx1100,gfx942 --prefix fresh; diff -r -x .kpack-install p fresh");
}

#[test]
fn two_installs_at_once_take_turns() {
    let s = repository();
    s.sh("kpack install repo --arch gfx1100 --prefix p & kpack install repo --arch gfx942 --prefix p; wait $!; kpack verify p --arch gfx942");
    s.assert_launches("p/y.so", "gfx1100", &[(0, "gfx1100")]);
}

#[test]
fn device_code_that_does_not_fit_the_installed_host_code_is_refused() {
    let s = repository();
    Library::of(&["gfx1100"; 2]).build(&s, "in/extra/y.so");
    s.sh(&format!(
        "kpack install repo --arch gfx1100 --prefix p; cp -a p before; kpack split --artifact-dir in -o two {SPLIT}"
    ));
    s.fails("kpack install two/blas_lib_gfx1100 --arch gfx1100 --prefix p").says("extra/y.so has 1 wrappers");
    assert_eq!(s.contents("p"), s.contents("before"));
}

#[test]
fn names_do_not_mislead() {
    if !has("xz") {
        return;
    }
    let s = three_shards();
    s.sh("mkdir -p {x,y}/app; echo x >x/app/x; echo y >y/app/y; tar -cJf app_7.1_x86_64.tar.xz -C x/app .; cp app_7* y/app");
    s.fails("kpack install x/app y/app --arch gfx942 --prefix p").says("are both called app");
    s.sh("kpack install app_7* y/app --arch gfx942 --prefix p; test -e p/x -a -e p/y; kpack uninstall --prefix p");

    s.sh("sed -i 's/\"mi\"/\"data_center\"/' config.json; kpack recombine --input-shards-dir shards --config config.json -o groups");
    s.fails("kpack install groups --arch gfx900 --prefix p").says("no artifact has code");
    s.sh("kpack install groups --arch gfx942 --prefix p; kpack uninstall blas_lib --prefix p");
    assert!(s.list("p").is_empty());
    s.sh("mv built/c blas_lib_gfx90a; kpack install blas_lib_gfx90a --arch gfx90a --prefix p; kpack uninstall --arch gfx90a --prefix p; test -e p/y.so");
}

#[test]
fn a_database_that_a_remaining_gpu_links_to_stays() {
    let s = Sandbox::new();
    s.write("tree/rocblas/library/T_gfx1030.dat", "data");
    s.sh("ln -s T_gfx1030.dat tree/rocblas/library/T_gfx1031.dat; kpack install tree --arch gfx1030,gfx1031 --prefix p
          kpack uninstall --arch gfx1030 --prefix p; test -e p/rocblas/library/T_gfx1031.dat");
}

#[test]
fn the_receipt_lists_only_gpus_that_a_tree_has_code_for() {
    let s = Sandbox::with_tree();
    s.sh("kpack install tree --prefix p --arch gfx1100,gfx1101,gfx942,sm_86")
        .says("tree has no code for gfx942")
        .says("sm_86 is ignored");
    assert_eq!(
        s.sh("kpack install --list --prefix p --json").json()["parts"][0]["gpus"],
        serde_json::json!(["gfx1100", "gfx1101"])
    );
    s.sh("kpack uninstall --prefix p --arch gfx1101").says("fat binaries keep their code for gfx1101");
}
