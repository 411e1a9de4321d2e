//! `detect` and `--arch native`, on made-up sysfs trees.

use serde_json::json;

use crate::support::*;

/// Each node's number and `gfx_target_version`. Node 0 is the CPU.
fn machine(nodes: &[(u32, u32)]) -> Sandbox {
    let s = Sandbox::with_tree();
    for (node, version) in [(0, 0)].iter().chain(nodes) {
        let properties = format!(
            "cpu_cores_count 0\nsimd_count {}\nname\ngfx_target_version {version}\ndevice_id 29772\n",
            node * 8
        );
        s.write(&format!("sys/class/kfd/kfd/topology/nodes/{node}/properties"), properties);
    }
    s.sh("mkdir bin sys/class/kfd/kfd/topology/nodes/99; printf '#!/bin/sh\\ncat clinfo.txt' >bin/clinfo");
    s.sh("printf '#!/bin/sh\\ncat nvidia.txt' >bin/nvidia-smi; chmod +x bin/*");
    s
}

fn run(s: &Sandbox, line: &str) -> Ran {
    s.run(&format!("unset ${{!HSA_@}} ${{!ROCM_@}}; export KPACK_SYSFS=sys PATH=$PWD/bin:$PATH; {line}"))
}

#[test]
fn nodes_are_read_in_numeric_order_and_unknown_versions_get_a_name() {
    let s = machine(&[(10, 90010), (2, 110501), (3, 110501), (11, 130700)]);
    s.sh("mkdir -p sys/class/kfd/kfd/topology/nodes/4/properties");
    let ran =
        run(&s, "kpack detect").exits(0).says("gfx1370: node 11").says("unknown").says("nodes/4/properties: skipped");
    assert_eq!(ran.out, "gfx1151\ngfx90a\ngfx1370\n");
    let gpu = json!({"target": "gfx1151", "known": true, "generic": "gfx11-generic", "node": 2, "pci_device": 29772, "poses_as": null});
    assert_eq!(run(&s, "kpack detect --json").json()["gpus"][0], gpu);
}

#[test]
fn the_environment_comes_first_and_clinfo_last() {
    let s = machine(&[(1, 110000)]);
    assert_eq!(run(&s, "ROCM_BOOTSTRAP_FORCE_GFX_ARCH=' gfx942,,GFX1030' kpack detect").out, "gfx942\ngfx1030\n");
    run(&s, "ROCM_BOOTSTRAP_FORCE_GFX_ARCH=gfx11 kpack detect").exits(2).says("'gfx11'");
    assert_eq!(run(&s, "ROCM_BOOTSTRAP_DISABLE_DETECTION=1 kpack detect").exits(0).says("turned off").out, "");

    let s = machine(&[]);
    s.write("clinfo.txt", "  Device Type:\t CL_DEVICE_TYPE_CPU\r\n  Name:\t gfx900\r\n  Device Type:\t CL_DEVICE_TYPE_GPU\r\n  Board name: x\r\n  Name:\t gfx1201\r\n");
    assert_eq!(run(&s, "kpack detect").out, "gfx1201\n");
}

#[test]
fn no_gpu_is_said_with_the_way_to_name_one() {
    let s = machine(&[]);
    run(&s, "kpack detect").exits(0).says("no AMD or NVIDIA GPU was found").says("--arch gfx1100");
    run(&s, "kpack slim tree --arch native").exits(1).says("no AMD or NVIDIA GPU was found").says("--arch gfx1100");
}

#[test]
fn native_is_the_real_gpu_and_the_one_that_it_poses_as() {
    let s = machine(&[(1, 100301)]);
    Library::of(&["gfx1030 gfx1031 gfx1100 gfx90a"]).build(&s, "x.so");
    run(&s, "kpack slim x.so --arch Native -o real.so; HSA_OVERRIDE_GFX_VERSION=10.3.0 kpack slim x.so --arch native -o both.so").exits(0);
    s.assert_holds("real.so", &[(0, "gfx1031")]);
    s.assert_holds("both.so", &[(0, "gfx1030 gfx1031")]);
    assert_eq!(
        run(&s, "HSA_OVERRIDE_GFX_VERSION=10.3.0 HSA_OVERRIDE_GFX_VERSION_1=9.0.10 kpack detect").out,
        "gfx1031\ngfx90a\n"
    );
    run(&s, "HSA_OVERRIDE_GFX_VERSION=gfx1030 kpack detect").exits(2).says("such as 10.3.0");
}

#[test]
fn an_override_counts_only_the_nodes_that_the_process_can_use() {
    let s = machine(&[(1, 110000), (2, 100301)]);
    s.sh("nodes=sys/class/kfd/kfd/topology/nodes; mkdir -p dev/dri; touch dev/dri/renderD129
          echo drm_render_minor 128 >>$nodes/1/properties; echo drm_render_minor 129 >>$nodes/2/properties");
    let gpus = &run(&s, "HSA_OVERRIDE_GFX_VERSION_1=10.3.0 kpack detect --json").json()["gpus"];
    assert_eq!([&gpus[0]["poses_as"], &gpus[1]["poses_as"]], [&json!(null), &json!("gfx1030")]);
}

#[test]
fn nvidia_gpus_are_found_beside_amds() {
    let s = machine(&[(1, 110000)]);
    s.write("nvidia.txt", "8.6\r\n12.0\r\n8.6\r\n[N/A]\r\n");
    assert_eq!(run(&s, "kpack detect").out, "gfx1100\nsm_86\nsm_120\n");
    s.write("x.fatbin", cuda::container(0, "sm_75 sm_80 sm_120", cuda::Codec::Plain));
    run(&s, "kpack slim x.fatbin --arch native -o y; kpack pack tree --arch native").exits(0);
    assert!(s.read("y") == cuda::container(0, "sm_80 sm_120", cuda::Codec::Plain));
}
