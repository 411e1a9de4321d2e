//! Inputs of ten times the usual size, each beside a tenth of itself. They need 30 GB of disk.

use crate::measure::{RUNS, command, words};
use crate::{Member, PROJECT};

pub fn rows(member: &Member) {
    for (name, kind, count, arch) in [
        ("13 GB tree", "copies", 10, member.arch),
        ("200,000 small files", "files", 200_000, "gfx1100"),
        ("20,000 code objects", "objects", 20_000, "gfx1100"),
    ] {
        let [tenth, all] = [count / 10, count].map(|count| {
            let script = format!("{PROJECT}/benches/large-input.sh");
            let input = member.work.join("input");
            command(1, &input, &words![script, kind, count.to_string(), input, member.tree]);
            let packed = member.packed(&input);
            let slim = format!("slim --arch {arch}");
            let jobs =
                [("inspect", &input), (&slim, &input), ("pack", &input), ("verify", &packed), ("unpack", &packed)];
            let ours =
                jobs.map(|(line, input)| (line.split(' ').next().unwrap().to_owned(), member.kpack(line, input)));
            let copy = command(RUNS, &member.output(), &words!["cp", "-a", input, member.output()]);
            Vec::from_iter(ours.into_iter().chain([("cp -a".to_owned(), copy)]))
        });
        for ((job, tenth), (_, all)) in tenth.into_iter().zip(all) {
            let small = tenth.seconds;
            let large = all.seconds;
            let ratio = all.seconds / tenth.seconds;
            println!("| {name} | `{job}` | {small:.2} s | {large:.2} s | {ratio:.1} | {:.0} MiB |", all.peak_mib);
        }
    }
}
