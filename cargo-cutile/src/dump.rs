//! Finds and unpacks crash dumps, which may have come from anyone.
//!
//! A dump seldom arrives as it was written: a CI service zips the folder that it is in, a browser
//! unpacks it, a person packs it again. So wherever its description lies, in any nesting of folders
//! and zips, its other members are looked for beside that.

use crate::input;
use anyhow::{Context, Result, bail};
use cutile_toolchain::crash::{CrashDump, DumpError};
use std::{
    fs,
    io::{self, Cursor, Read},
    path::Path,
};
use zip::ZipArchive;

/// No member is unpacked beyond this, nor all of them together beyond the next.
const MAX_MEMBER_BYTES: u64 = 64 << 20;
const MAX_TOTAL_BYTES: u64 = 1 << 30;

/// How many zips, and how many folders on the disk, may lie within one another.
const MAX_DEPTH: usize = 4;

/// The one dump in a file or a folder. With `pick`, the one whose name has that text.
pub fn open(path: &Path, pick: Option<&str>) -> Result<CrashDump> {
    let dump = if path.is_dir() {
        let mut search = Search::default();
        search.folder(path, "", MAX_DEPTH)?;
        search.choose(pick)
    } else {
        unpack(&input::read(path)?, pick)
    };
    dump.with_context(|| path.display().to_string())
}

/// As [`open`], for the contents of a zip.
pub fn unpack(zip: &[u8], pick: Option<&str>) -> Result<CrashDump> {
    let mut search = Search::default();
    search.zip(zip, "", MAX_DEPTH);
    search.choose(pick)
}

/// A walk through folders and zips that collects every dump in them.
#[derive(Default)]
struct Search {
    /// Each dump or unreadable zip, by its path within what was given.
    found: Vec<(String, Result<CrashDump, DumpError>)>,
    unpacked_bytes: u64,
}

impl Search {
    /// `place` is empty or ends with a slash, here and in [`zip`](Self::zip).
    fn folder(&mut self, folder: &Path, place: &str, depth: usize) -> Result<()> {
        if folder.join(CrashDump::DESCRIPTION).is_file() {
            let dump =
                CrashDump::from_members(|name| self.read(fs::File::open(folder.join(name))?));
            self.found.push((place.into(), dump));
        }
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for entry in entries.with_context(|| format!("cannot read {}", folder.display()))? {
            let path = entry.path();
            let name = entry.file_name().to_string_lossy().into_owned();
            let inside = format!("{place}{name}/");
            if is_zip(&name) && path.is_file() {
                self.zip(&input::read(&path)?, &inside, MAX_DEPTH);
            } else if depth > 1 && entry.file_type()?.is_dir() {
                self.folder(&path, &inside, depth - 1)?;
            }
        }
        Ok(())
    }

    fn zip(&mut self, bytes: &[u8], place: &str, depth: usize) {
        let mut zip = match ZipArchive::new(Cursor::new(bytes)) {
            Ok(zip) => zip,
            Err(error) => return self.unreadable(place, error),
        };
        let members: Vec<String> = zip.file_names().flatten().map(Into::into).collect();
        for member in members {
            let mut unpack = |name: &str| self.read(zip.by_name(name)?);
            let (folder, name) = member.split_at(member.rfind('/').map_or(0, |slash| slash + 1));
            if name == CrashDump::DESCRIPTION {
                let dump = CrashDump::from_members(|name| unpack(&format!("{folder}{name}")));
                self.found.push((format!("{place}{folder}"), dump));
            } else if depth > 1 && is_zip(name) {
                let inside = format!("{place}{member}/");
                match unpack(&member) {
                    Ok(bytes) => self.zip(&bytes, &inside, depth - 1),
                    Err(error) => self.unreadable(&inside, error),
                }
            }
        }
    }

    fn unreadable(&mut self, place: &str, error: impl ToString) {
        self.found.push((place.into(), Err(DumpError::Archive(error.to_string()))));
    }

    /// Unpacks one member, within the limits. What is unpacked counts even if it then proves damaged.
    fn read(&mut self, member: impl Read) -> io::Result<Vec<u8>> {
        if self.unpacked_bytes > MAX_TOTAL_BYTES {
            let limit = MAX_TOTAL_BYTES >> 20;
            return Err(io::Error::other(format!("over {limit} MiB were unpacked before it")));
        }
        let mut bytes = Vec::new();
        let result = member.take(MAX_MEMBER_BYTES + 1).read_to_end(&mut bytes);
        self.unpacked_bytes += bytes.len() as u64;
        if result? as u64 > MAX_MEMBER_BYTES {
            return Err(io::Error::other(format!("it is over {} MiB", MAX_MEMBER_BYTES >> 20)));
        }
        Ok(bytes)
    }

    /// The one dump that was found, or the one whose name has the text `pick`.
    fn choose(self, pick: Option<&str>) -> Result<CrashDump> {
        let mut found = self.found;
        if found.is_empty() {
            bail!("not a readable crash dump: there is no {} in it", CrashDump::DESCRIPTION);
        }
        for (name, _) in &mut found {
            name.pop(); // its last slash
        }
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        let names: String = found.iter().map(|(name, _)| format!("\n  {name}")).collect();
        let pick = pick.unwrap_or_default();
        found.retain(|(name, _)| name.contains(pick));
        match <[_; 1]>::try_from(found) {
            Ok([(name, dump)]) if name.is_empty() => Ok(dump?),
            Ok([(name, dump)]) => dump.context(name),
            Err(none) if none.is_empty() => bail!("no dump has `{pick}` in its name:{names}"),
            Err(_) => bail!("it has several dumps; choose one with `--pick PART-OF-NAME`:{names}"),
        }
    }
}

/// macOS packs notes on each file under its name with `._` in front.
fn is_zip(name: &str) -> bool {
    name.to_lowercase().ends_with(".zip") && !name.starts_with("._")
}

#[cfg(test)]
mod tests {
    use super::{CrashDump, MAX_MEMBER_BYTES, Result};
    use std::io::{self, Cursor, Read};
    use zip::{ZipWriter, write::SimpleFileOptions};

    const STORED: &[u8] =
        include_bytes!("../../cutile-toolchain/src/tests/fixtures/crash-dump-v1.zip");

    fn unpack(zip: &[u8]) -> Result<CrashDump> {
        super::unpack(zip, None)
    }

    #[test]
    fn a_dump_that_was_cut_short_or_changed_is_refused() {
        let dump = unpack(STORED).unwrap();
        for whole in [STORED, &dump.to_zip().unwrap()] {
            assert_eq!(unpack(whole).unwrap(), dump);
            for length in (0..whole.len() - 22).step_by(7) {
                assert!(unpack(&whole[..length]).is_err(), "{length}");
            }
            let mut changed = whole.to_vec();
            let at = whole.windows(dump.bytecode.len()).position(|part| part == dump.bytecode);
            changed[at.unwrap() + 20] ^= 1;
            let error = unpack(&changed).unwrap_err().to_string();
            assert!(error.contains("kernel.tileirbc") && error.contains("checksum"), "{error}");
        }
    }

    #[test]
    fn a_member_past_the_limit_is_refused() {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let stored =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        zip.start_file("debug_info.txt", stored).unwrap();
        io::copy(&mut io::repeat(0).take(MAX_MEMBER_BYTES + 1), &mut zip).unwrap();
        let error = unpack(zip.finish().unwrap().get_ref()).unwrap_err().to_string();
        assert!(error.ends_with("debug_info.txt: it is over 64 MiB"), "{error}");
    }
}
