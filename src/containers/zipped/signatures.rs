//! The members that vouch for the others, and so no longer hold once one of those has changed.

/// Whether the member signs the others: those of a wheel, of a jar, or of a NuGet package.
pub fn is_signature(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let in_meta_inf = upper.strip_prefix("META-INF/").filter(|rest| !rest.contains('/'));
    let is_of_jar =
        |rest: &str| rest.starts_with("SIG-") || [".SF", ".RSA", ".DSA", ".EC"].iter().any(|end| rest.ends_with(end));
    name.ends_with(".dist-info/RECORD.jws")
        || name.ends_with(".dist-info/RECORD.p7s")
        || in_meta_inf.is_some_and(is_of_jar)
        || name == ".signature.p7s"
}

pub fn is_jar_manifest(name: &str) -> bool {
    name.eq_ignore_ascii_case("META-INF/MANIFEST.MF")
}

/// The manifest of a signed jar has a section for each member, with its `Name` and a digest such as `SHA-256-Digest`.
/// This takes out the digests of the changed members, and a section that had nothing else to say.
pub fn without_digests(manifest: &[u8], is_changed: impl Fn(&str) -> bool) -> Vec<u8> {
    // A line that starts with a space continues the attribute before it.
    let lines: Vec<_> = manifest.split_inclusive(|&byte| byte == b'\n').collect();
    let attributes: Vec<_> = lines.chunk_by(|_, next| next.starts_with(b" ")).collect();
    let is_blank = |attribute: &[&[u8]]| attribute[0].trim_ascii().is_empty();
    let mut new = Vec::new();
    for section in attributes.split_inclusive(|attribute| is_blank(attribute)) {
        let mut kept = section.to_vec();
        let (key, name) = key_and_value(section[0]);
        if key == "name" && is_changed(&name) {
            kept.retain(|attribute| !key_and_value(attribute).0.ends_with("-digest"));
            if kept.len() < section.len() && kept[1..].iter().all(|attribute| is_blank(attribute)) {
                continue;
            }
        }
        new.extend(kept.concat().concat());
    }
    new
}

/// The key is in lower case.
fn key_and_value(lines: &[&[u8]]) -> (String, String) {
    let mut joined = Vec::new();
    for line in lines {
        joined.extend(line.strip_prefix(b" ").unwrap_or(line).iter().filter(|byte| !b"\r\n".contains(byte)));
    }
    let text = String::from_utf8_lossy(&joined);
    let (key, value) = text.split_once(": ").unwrap_or_default();
    (key.to_ascii_lowercase(), value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_digests_of_changed_members_go() {
        let sections = [
            "Manifest-Version: 1.0\r\n\r\n",
            "Name: lib/a\r\n .so\r\nSHA-512-Digest: AA\r\n AA\r\nSHA1-Digest: BB\r\n\r\n",
            "Name: same\r\nSHA-256-Digest: CC\r\n\r\n",
            "Name: b.so\r\nSealed: true\r\n",
            "SHA-256-Digest: DD\r\n",
        ];
        let new = without_digests(sections.concat().as_bytes(), |name| ["lib/a.so", "b.so"].contains(&name));
        assert_eq!(String::from_utf8(new).unwrap(), [sections[0], sections[2], sections[3]].concat());
    }
}
