//! The commands that the images guide gives for Apptainer.

use super::*;

/// The guide's shell blocks under its heading for Apptainer.
fn blocks_in_guide() -> Vec<String> {
    let guide = std::fs::read_to_string(format!("{PROJECT}/docs/guides/images.md")).unwrap();
    let section = guide.split("\n## ").find(|section| section.starts_with("Apptainer\n")).unwrap();
    section
        .split("```sh\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap().replace("sm_90", "gfx1100"))
        .collect()
}

#[test]
fn the_guide_gives_a_slimmed_sif_from_a_saved_image_and_from_a_sif() {
    if !has("apptainer skopeo") {
        return;
    }
    let s = sample("");
    let [from_docker, from_sif] = &blocks_in_guide()[..] else { panic!("the guide should have two blocks") };
    // As on a cluster, Apptainer runs without root.
    let programs = s.sh("dirname $(command -v apptainer)").out;
    let run = |lines: &str| as_user(&s, &format!("export HOME=$PWD PATH=$PATH:{programs}{lines}")).exits(0);
    s.sh("skopeo --insecure-policy copy -q oci:in:app docker-archive:app.tar");
    run("apptainer build app.sif docker-archive:app.tar; apptainer build --sandbox original app.sif");
    for block in [from_docker, from_sif] {
        run(&format!("{block}apptainer build --sandbox result small.sif; rm small.sif"));
        s.sh("kpack verify result/opt --arch gfx1100 --against original/opt; test ! -e result/opt/lib/rocblas/library/T_gfx942.dat");
        assert!(s.size("result/opt/lib/x.so") < s.size("original/opt/lib/x.so"));
        s.sh("chmod -R u+w result; rm -r result");
    }
    for command in ["slim --arch gfx1100 app.sif", "inspect app.sif", "verify app.sif", "inspect - <app.sif"] {
        s.fails(&format!("kpack {command}")).says("this is an Apptainer image").says("docs/guides/images.md");
    }
    run("mksquashfs original root -quiet");
    s.fails("kpack inspect root").says("this is a squashfs image").says("apptainer build --sandbox");
}
