//! Fat binaries with any bundles, made with the C compiler alone, and the loading of them.

use std::collections::BTreeMap;
use std::fmt::Write;

use md5::{Digest, Md5};

use super::{Sandbox, bundles, july_loader};

/// Stand-in device code that no other unit or target has, and that does not compress.
pub fn code(unit: usize, target: &str) -> Vec<u8> {
    let mut code = vec![0; 9000];
    blake3::Hasher::new().update(format!("{unit} {target}").as_bytes()).finalize_xof().fill(&mut code);
    code
}

/// A plain bundle with `code` for each of the targets, which spaces separate.
pub fn bundle(unit: usize, targets: &str) -> Vec<u8> {
    let device =
        targets.split_whitespace().map(|target| (format!("hipv4-amdgcn-amd-amdhsa--{target}"), code(unit, target)));
    let entries: Vec<_> =
        [("host-x86_64-unknown-linux-gnu-".to_owned(), Vec::new())].into_iter().chain(device).collect();
    bundles::plain(&Vec::from_iter(entries.iter().map(|(id, code)| (id.as_str(), &code[..]))))
}

/// The plain form of the bundle at the start of `data`. A compressed one must be of version 2, with zstd and the right hash.
fn plain(data: &[u8]) -> Vec<u8> {
    if !data.starts_with(b"CCOB") {
        return data.to_vec();
    }
    let number = |at: usize| u32::from_le_bytes(data[at..][..4].try_into().unwrap()) as usize;
    let plain = zstd::decode_all(&data[24..number(8)]).unwrap();
    assert_eq!((&data[4..8], number(12), &data[16..24]), (&[2, 0, 1, 0][..], plain.len(), &Md5::digest(&plain)[..8]));
    plain
}

#[derive(Clone)]
pub struct Library {
    pub bundles: Vec<Vec<u8>>,
    /// The bundle that each wrapper points at.
    pub wrappers: Vec<usize>,
    /// Assembly that follows each wrapper.
    pub padding: &'static str,
    /// More C, which may name `bundle0` and so on.
    pub source: &'static str,
    pub flags: &'static str,
}

impl Library {
    /// One unit for each list of targets.
    pub fn of(units: &[&str]) -> Self {
        Self::with_bundles(units.iter().enumerate().map(|(unit, targets)| bundle(unit, targets)).collect())
    }

    pub fn with_bundles(bundles: Vec<Vec<u8>>) -> Self {
        Self { wrappers: (0..bundles.len()).collect(), bundles, padding: "", source: "", flags: "-shared" }
    }

    pub fn build(&self, sandbox: &Sandbox, path: &str) {
        let mut assembly = String::new();
        let mut declarations = String::new();
        let mut calls = String::new();
        for (number, bundle) in self.bundles.iter().enumerate() {
            sandbox.write(&format!("build/bundle{number}"), bundle);
            write!(
                assembly,
                ".section .hip_fatbin,\"a\"\n.balign 4096\nbundle{number}: .incbin \"build/bundle{number}\"\n"
            )
            .unwrap();
            writeln!(declarations, "extern HIDDEN const char bundle{number}[];").unwrap();
        }
        for (number, bundle) in self.wrappers.iter().enumerate() {
            let record = format!(".long 0x48495046, 1\n.quad bundle{bundle}, 0\n{}", self.padding);
            write!(assembly, ".section .hipFatBinSegment,\"aw\"\n.balign 8\nwrapper{number}: {record}\n").unwrap();
            writeln!(declarations, "extern HIDDEN char wrapper{number}[];").unwrap();
            write!(calls, "__hipRegisterFatBinary(wrapper{number});").unwrap();
        }
        let source = format!(
            "#define HIDDEN __attribute__((visibility(\"hidden\")))\n__asm__({:?});\n{declarations}\
             void *__hipRegisterFatBinary(void *);\n\
             __attribute__((constructor)) void register_units(void) {{ {calls} }}\n{}\n",
            assembly + ".text\n",
            self.source
        );
        sandbox.write("build/library.c", source);
        sandbox.sh(&format!(
            "mkdir -p \"$(dirname '{path}')\"; cc -fPIC -Wl,--build-id build/library.c {} -o '{path}'",
            self.flags
        ));
    }
}

impl Sandbox {
    /// What the stand-in runtime prints when the library is loaded.
    pub fn load(&self, path: &str) -> String {
        let sources = "\"$PROJECT/tests/cli/support/open.c\" \"$PROJECT/tests/matrix/fakehip.c\"";
        self.sh(&format!("[ -e open ] || cc -rdynamic {sources} -o open -ldl; ./open './{path}'")).out
    }

    /// Loads a packed library, and gives the code that each wrapper gets when HIP asks for `request`.
    pub fn launch(&self, path: &str, request: &str) -> Vec<Option<Vec<u8>>> {
        self.code_of(path, &self.load(path), request)
    }

    /// The same, from what a program has printed.
    pub fn code_of(&self, path: &str, printed: &str, request: &str) -> Vec<Option<Vec<u8>>> {
        let load = |line: &str| {
            let field = |name: &str| {
                line.split(' ').find_map(|word| word.strip_prefix(name)).unwrap_or_else(|| panic!("not packed: {line}"))
            };
            let hex = field("marker=");
            let marker: Vec<_> =
                (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
            july_loader(&self.path(path), &marker, field("index="), request)
        };
        printed.lines().filter(|line| line.starts_with("wrapper ")).map(load).collect()
    }

    /// Each wrapper of the packed library must get `code(unit, target)`.
    #[track_caller]
    pub fn assert_launches(&self, path: &str, request: &str, expected: &[(usize, &str)]) {
        let expected: Vec<_> = expected.iter().map(|(unit, target)| Some(code(*unit, target))).collect();
        assert!(self.launch(path, request) == expected, "{path} gets the wrong code for {request}");
    }
}

impl Sandbox {
    /// Loads a fat library. Each wrapper must point at a bundle with just this unit's code for these targets.
    #[track_caller]
    pub fn assert_holds(&self, path: &str, expected: &[(usize, &'static str)]) {
        let printed = self.load(path);
        let data = self.read(path);
        let loads = goblin::elf::Elf::parse(&data).unwrap().program_headers;
        let code_at = |line: &str| {
            let address = line
                .split(' ')
                .find_map(|word| word.strip_prefix("offset=0x"))
                .unwrap_or_else(|| panic!("not fat: {line}"));
            let address = usize::from_str_radix(address, 16).unwrap();
            let load = loads.iter().find(|load| load.p_type == 1 && load.vm_range().contains(&address)).unwrap();
            let bundle = &data[address - load.p_vaddr as usize + load.p_offset as usize..];
            let bundle = &plain(bundle);
            let number = |at: usize| u64::from_le_bytes(bundle[at..][..8].try_into().unwrap()) as usize;
            let mut entries = BTreeMap::new();
            let mut at = 32;
            for _ in 0..number(24) {
                let id = str::from_utf8(&bundle[at + 24..][..number(at + 16)]).unwrap();
                entries.extend(
                    id.split_once("--")
                        .map(|(_, target)| (target.to_owned(), bundle[number(at)..][..number(at + 8)].to_vec())),
                );
                at += 24 + id.len();
            }
            entries
        };
        let wanted = |(unit, targets): &(usize, &'static str)| {
            targets.split_whitespace().map(|target| (target.to_owned(), code(*unit, target))).collect()
        };
        let found: Vec<_> = printed.lines().filter(|line| line.starts_with("wrapper ")).map(code_at).collect();
        assert!(
            found == expected.iter().map(wanted).collect::<Vec<BTreeMap<_, _>>>(),
            "{:?}",
            Vec::from_iter(found.iter().map(BTreeMap::keys))
        );
    }
}
