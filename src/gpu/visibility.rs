//! Which of a machine's AMD GPUs a HIP program sees. ROCr filters them first (`amd_filter_device.cpp`), and HIP
//! filters what is left (`rocdevice.cpp`).

#![cfg(feature = "tools")]

/// Takes each GPU's unique ID, and gives the positions of the visible ones.
pub fn positions(ids: &[Option<u64>], variable: impl Fn(&str) -> Option<String>) -> Vec<usize> {
    let mut visible: Vec<_> = (0..ids.len()).collect();
    let for_hip = variable("HIP_VISIBLE_DEVICES").or_else(|| variable("CUDA_VISIBLE_DEVICES"));
    for list in [variable("ROCR_VISIBLE_DEVICES"), for_hip].into_iter().flatten() {
        let named = |name: &str| {
            let name = name.trim().to_ascii_lowercase();
            match name.strip_prefix("gpu-") {
                Some(start) => {
                    let has_id =
                        |position: &usize| ids[*position].is_some_and(|id| format!("{id:016x}").starts_with(start));
                    visible.iter().copied().find(has_id)
                }
                None => visible.get(name.parse::<usize>().ok()?).copied(),
            }
        };
        // The first name that stands for no GPU ends the list.
        visible = list.split(',').map_while(named).collect();
    }
    visible
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hip_chooses_among_what_rocr_has_left() {
        for (variables, expected) in [
            ("", &[0, 1, 2][..]),
            ("HIP=", &[]),
            ("HIP=1 CUDA=2", &[1]),
            ("CUDA=2,-1,0", &[2]),
            ("ROCR=2,0 HIP=0", &[2]),
            ("ROCR=GPU-00000000000000AB", &[1]),
        ] {
            let variable = |name: &str| {
                let start = name.replace("_VISIBLE_DEVICES", "=");
                variables.split(' ').find_map(|pair| pair.strip_prefix(&start)).map(str::to_owned)
            };
            assert_eq!(positions(&[None, Some(0xab), Some(7)], variable), expected, "{variables}");
        }
    }
}
