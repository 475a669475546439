//! The format of a crash dump: a zip of the bytecode, its text, and a description of the failure.

use crate::{
    diagnostics::disassemble,
    process::Ending,
    tileiras::{self, INPUT, OUTPUT},
};
use std::{
    io::{self, Cursor, Write},
    time::Duration,
};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

const FORMAT_VERSION: &str = "1";
const HEADING: &str = "cutile crash dump, format ";
const OUTPUT_HEADING: &str = "\n\ncompiler output:\n";
const TEXT: &str = "kernel.tileir";
const INFO: &str = "debug_info.txt";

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
    /// What further runs showed, on one line, for people to read.
    pub triage: String,
    /// Whether `bytecode` fails as the kernel did, if that was tried. If so, `output` is of that run.
    pub confirmed: Option<bool>,
    /// What it printed.
    pub output: String,
}

impl CrashDump {
    /// The member that every format of dump has, and by which one is recognized.
    pub const DESCRIPTION: &str = INFO;

    /// The zip file.
    pub fn to_zip(&self) -> io::Result<Vec<u8>> {
        let text = disassemble(&self.bytecode).map_err(io::Error::other)?;
        let info = self.describe();
        let members =
            [(INPUT, &self.bytecode[..]), (TEXT, text.as_bytes()), (INFO, info.as_bytes())];
        // With no compression, a user's program builds no compressor. The date is the zip format's
        // first day, and so tells nothing of the machine.
        let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored);
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, contents) in members {
            zip.start_file(name, options)?;
            zip.write_all(contents)?;
        }
        Ok(zip.finish()?.into_inner())
    }

    /// The text of the description: a heading, a `name: value` line for each field, and the output.
    fn describe(&self) -> String {
        let Self { ending, compiler_version, triage, output, .. } = self;
        let flags = self.flags.join(" ");
        let target = self.flags.first().and_then(|flag| flag.strip_prefix("--gpu-name="));
        let status = match *ending {
            Ending::Exited(code) => format!("exit {code}"),
            Ending::Signaled(signal) => format!("signal {signal}"),
            Ending::TimedOut(limit) => format!("timeout {}", limit.as_secs_f64()),
        };
        let confirmed = match self.confirmed {
            Some(true) => "yes",
            Some(false) => "no",
            None => "unknown",
        };
        format!(
            "{HEADING}{FORMAT_VERSION}\n\
             error: `tileiras` {ending}\n\
             status: {status}\n\
             triage: {triage}\n\
             confirmed: {confirmed}\n\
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

    /// Reads a dump, which may have come from anyone. `unpack` gives a member of its zip by name, so
    /// the caller decides where in a zip the dump lies, and how much may be unpacked.
    pub fn from_members(
        mut unpack: impl FnMut(&str) -> io::Result<Vec<u8>>,
    ) -> Result<Self, DumpError> {
        let mut member =
            |name: &str| unpack(name).map_err(|e| DumpError::Archive(format!("{name}: {e}")));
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
        if !tileiras::are_ours(&flags) {
            return Err(DumpError::Field("flags"));
        }
        Ok(Self {
            flags,
            ending: parse_status(field("status")?).ok_or(DumpError::Field("status"))?,
            compiler_version: field("tileiras")?.to_owned(),
            triage: field("triage")?.to_owned(),
            confirmed: match field("confirmed")? {
                "yes" => Some(true),
                "no" => Some(false),
                "unknown" => None,
                _ => return Err(DumpError::Field("confirmed")),
            },
            output: output.to_owned(),
            bytecode: member(INPUT)?,
        })
    }
}

fn parse_status(text: &str) -> Option<Ending> {
    match text.split_once(' ')? {
        ("exit", code) => code.parse().ok().map(Ending::Exited),
        ("signal", signal) => signal.parse().ok().map(Ending::Signaled),
        ("timeout", seconds) => {
            Duration::try_from_secs_f64(seconds.parse().ok()?).ok().map(Ending::TimedOut)
        }
        _ => None,
    }
}
