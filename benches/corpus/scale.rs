//! Inputs of ten times the usual size, each beside a tenth of itself. They need 30 GB of disk.

use std::path::Path;

use crate::measure::{Cost, RUNS, command, words};
use crate::{KPACK, Member, PROJECT};

/// Each job's name and cost on one input.
type Costs = Vec<(&'static str, Cost)>;

/// The names of kinds, such as `binaries`, select among the rows.
pub fn rows(member: &Member) {
    let inputs = [
        ("13 GB tree", "copies", 10),
        ("200,000 small files", "files", 200_000),
        ("20,000 code objects", "objects", 20_000),
        ("20,000 binaries", "binaries", 20_000),
        ("2,000 binaries, 500 directories deep", "depth", 500),
        ("100,000 artifacts in an index", "index", 100_000),
    ];
    let is_named = |kind: &str| std::env::args().any(|word| word == kind);
    let all_kinds = !inputs.iter().any(|(_, kind, _)| is_named(kind));
    for (name, kind, count) in inputs.into_iter().filter(|(_, kind, _)| all_kinds || is_named(kind)) {
        let [tenth, all] = [count / 10, count].map(|count| {
            let script = format!("{PROJECT}/benches/large-input.sh");
            let input = member.work.join("input");
            command(1, &input, &words![script, kind, count.to_string(), input, member.tree]);
            match kind {
                "index" => vec![("install --dry-run", install(member, &input, "--dry-run"))],
                "copies" => on_tree(member, &input, member.arch, false),
                _ => on_tree(member, &input, "gfx1100", matches!(kind, "binaries" | "depth")),
            }
        });
        for ((job, tenth), (_, all)) in tenth.into_iter().zip(all) {
            let small = tenth.seconds;
            let large = all.seconds;
            let ratio = all.seconds / tenth.seconds;
            println!("| {name} | `{job}` | {small:.2} s | {large:.2} s | {ratio:.1} | {:.0} MiB |", all.peak_mib);
        }
    }
}

/// With `starts_packed`, every job but `pack` takes the packed tree.
fn on_tree(member: &Member, fat: &Path, arch: &str, starts_packed: bool) -> Costs {
    let packed = &member.packed(fat);
    let input = if starts_packed { packed } else { fat };
    let mut costs = vec![
        ("inspect", member.kpack("inspect", input)),
        ("slim", member.kpack(&format!("slim --arch {arch}"), input)),
        ("pack", member.kpack("pack", fat)),
        ("verify", member.kpack("verify", packed)),
        ("unpack", member.kpack("unpack", packed)),
    ];
    if starts_packed {
        costs.push(("install", install(member, packed, "--quiet")));
    }
    costs.push(("cp -a", command(RUNS, &member.output(), &words!["cp", "-a", fat, member.output()])));
    costs
}

fn install(member: &Member, source: &Path, flag: &str) -> Cost {
    let prefix = member.output();
    command(RUNS, &prefix, &words![KPACK, "install", source, "--arch", "gfx1100", "--prefix", prefix, flag])
}
