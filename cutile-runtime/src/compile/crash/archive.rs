//! The format of a crash dump: a zip of the bytecode, its text, and a description of the failure.

use crate::compile::{
    Ending,
    invoke::{self, INPUT, OUTPUT},
    tools::disassemble,
};
use std::{
    io::{self, Cursor, Read, Write},
    time::Duration,
};
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

const FORMAT_VERSION: &str = "1";
const HEADING: &str = "cutile crash dump, format ";
const OUTPUT_HEADING: &str = "\n\ncompiler output:\n";
const TEXT: &str = "kernel.tileir";
const INFO: &str = "debug_info.txt";

/// No member is unpacked beyond this.
const MAX_MEMBER_BYTES: u64 = 64 << 20;

/// A file that is not a crash dump that we can read.
#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    /// The zip, or a member of it, is damaged or missing.
    #[error("not a readable crash dump: {0}")]
    Archive(String),
    /// It is of another version of the format.
    #[error("the crash dump has format {0:?}, but this version reads {FORMAT_VERSION}: update it")]
    Version(String),
    /// A line of its description is missing or means nothing.
    #[error("the crash dump's {INFO} has no valid `{0}` line")]
    Field(&'static str),
}

/// The contents of a crash dump. Whoever fills this in has made every part anonymous.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CrashDump {
    /// The compiler's input.
    pub bytecode: Vec<u8>,
    /// Its flags.
    pub flags: Vec<String>,
    /// How it failed.
    pub ending: Ending,
    /// Its version.
    pub compiler_version: String,
    /// What further runs showed, on one line.
    pub triage: String,
    /// What it printed.
    pub output: String,
}

impl CrashDump {
    /// The zip file.
    pub fn to_zip(&self) -> io::Result<Vec<u8>> {
        let text = disassemble(&self.bytecode).map_err(io::Error::other)?;
        let info = self.describe();
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let members =
            [(INPUT, &self.bytecode[..]), (TEXT, text.as_bytes()), (INFO, info.as_bytes())];
        for (name, bytes) in members {
            zip.start_file(name, options)?;
            zip.write_all(bytes)?;
        }
        Ok(zip.finish()?.into_inner())
    }

    fn describe(&self) -> String {
        let Self { ending, compiler_version, triage, output, .. } = self;
        let flags = self.flags.join(" ");
        let target = self.flags.first().and_then(|flag| flag.strip_prefix("--gpu-name="));
        let status = match *ending {
            Ending::Exited(code) => format!("exit {code}"),
            Ending::Signaled(signal) => format!("signal {signal}"),
            Ending::TimedOut(limit) => format!("timeout {}", limit.as_secs_f64()),
        };
        format!(
            "{HEADING}{FORMAT_VERSION}\n\
             error: `tileiras` {ending}\n\
             status: {status}\n\
             triage: {triage}\n\
             target: {}\n\
             flags: {flags}\n\
             tileiras: {compiler_version}\n\
             cutile-runtime: {}\n\
             host: {} {}\n\
             reproduce: tileiras {INPUT} -o {OUTPUT} {flags}\
             {OUTPUT_HEADING}{output}",
            target.unwrap_or_default(),
            env!("CARGO_PKG_VERSION"),
            std::env::consts::ARCH,
            std::env::consts::OS,
        )
    }

    /// Reads a zip file, which may have come from anyone.
    pub fn from_zip(bytes: &[u8]) -> Result<Self, DumpError> {
        let mut zip =
            ZipArchive::new(Cursor::new(bytes)).map_err(|e| DumpError::Archive(e.to_string()))?;
        let mut member = |name: &str| {
            read_member(&mut zip, name).map_err(|e| DumpError::Archive(format!("{name}: {e}")))
        };
        let info = String::from_utf8_lossy(&member(INFO)?).into_owned();
        let (fields, output) = info.split_once(OUTPUT_HEADING).unwrap_or((&info, ""));
        let version = fields.lines().next().and_then(|line| line.strip_prefix(HEADING));
        match version.ok_or(DumpError::Field("format"))? {
            FORMAT_VERSION => {}
            other => return Err(DumpError::Version(other.to_owned())),
        }
        let field = |name: &'static str| {
            let value = fields.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
            value.ok_or(DumpError::Field(name))
        };

        let flags: Vec<_> = field("flags")?.split(' ').map(str::to_owned).collect();
        Ok(Self {
            flags: invoke::are_ours(&flags).then_some(flags).ok_or(DumpError::Field("flags"))?,
            ending: parse_status(field("status")?).ok_or(DumpError::Field("status"))?,
            compiler_version: field("tileiras")?.to_owned(),
            triage: field("triage")?.to_owned(),
            output: output.to_owned(),
            bytecode: member(INPUT)?,
        })
    }
}

fn read_member(zip: &mut ZipArchive<Cursor<&[u8]>>, name: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    zip.by_name(name)?.take(MAX_MEMBER_BYTES + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 > MAX_MEMBER_BYTES {
        true => Err(io::Error::other(format!("it is over {} MiB", MAX_MEMBER_BYTES >> 20))),
        false => Ok(bytes),
    }
}

fn parse_status(text: &str) -> Option<Ending> {
    match text.split_once(' ')? {
        ("exit", code) => code.parse().ok().map(Ending::Exited),
        ("signal", signal) => signal.parse().ok().map(Ending::Signaled),
        ("timeout", s) => Duration::try_from_secs_f64(s.parse().ok()?).ok().map(Ending::TimedOut),
        _ => None,
    }
}
