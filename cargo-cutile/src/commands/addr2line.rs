//! `cargo cutile addr2line`: from an address in a kernel to its source line.

use crate::{
    kernels::{Kernel, Source, has_name},
    output,
};
use anyhow::{Context, Result, bail, ensure};
use cutile_toolchain::debug_info::SourceFrame;
use serde_json::json;
use std::{collections::BTreeSet, path::Path, process::ExitCode};

/// Turn a kernel and an offset into the source line, with its inlined frames
///
/// Of several builds of one kernel in the cache, the one used last is taken.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cargo cutile addr2line _ZN3app5saxpyILi256EEEvv+0x2c0
  cargo cutile addr2line 'at void app::saxpy<(int)256>()+0x2c0'
  cargo cutile addr2line --cubin saxpy.cubin saxpy 0x2c0")]
pub struct Args {
    /// NAME+OFFSET, NAME OFFSET, or OFFSET in NAME. The name is mangled or not; the offset is hexadecimal
    #[arg(required = true)]
    address: Vec<String>,
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let address = args.address.join(" ");
    let (name, offset) = parse(&address).with_context(|| {
        format!("{address:?} is not a kernel and an offset, such as `gemm+0x2c0`")
    })?;
    let kernels = args.source.find(|symbol| has_name(symbol, name))?;
    let Some(kernel) = kernels.first() else {
        output::note(args.source.none_match(name));
        if args.json {
            output::json(json!({ "symbol": null, "offset": offset, "frames": [] }))?;
        }
        return output::answer(false);
    };
    let symbols: BTreeSet<_> = kernels.iter().map(|k| (k.name(), k.info.symbol())).collect();
    if symbols.len() > 1 {
        let list: String =
            symbols.iter().map(|(name, symbol)| format!("\n  {symbol}  {name}")).collect();
        bail!("`{name}` could be any of these; give its symbol:{list}");
    }
    if kernels.len() > 1 {
        output::note(format_args!(
            "note: of {} builds, this is {} ({}); --arch or --cubin picks another",
            kernels.len(),
            kernel.file.display(),
            kernel.flags().unwrap_or_else(|| "the first given".into()),
        ));
    }
    let size = kernel.info.code_bytes();
    ensure!(offset < size, "{offset:#x} is outside `{}`, which has {size:#x} bytes", kernel.name());

    let frames = frames(kernel, offset);
    if args.json {
        let frames = frames.iter().map(|frame| {
            json!({ "function": frame.function, "file": frame.file.to_string_lossy(), "line": frame.line })
        });
        let frames: Vec<_> = frames.collect();
        output::json(
            json!({ "symbol": kernel.info.symbol(), "offset": offset, "frames": frames }),
        )?;
    } else if frames.is_empty() {
        output::note("this instruction has no source line; CUTILE_DEBUG=none leaves them all out");
    } else {
        for (depth, frame) in frames.iter().enumerate() {
            let prefix = if depth == 0 { "" } else { "  inlined into " };
            let function = frame.function.as_deref().unwrap_or("a helper");
            output::line(format_args!(
                "{prefix}{function} at {}:{}",
                frame.file.display(),
                frame.line
            ))?;
        }
    }
    output::answer(!frames.is_empty())
}

/// The bytecode of a cache entry knows the names of helpers that the cubin has lost.
fn frames(kernel: &Kernel, offset: u64) -> Vec<SourceFrame> {
    let mut frames = kernel.info.frames_at(offset);
    let Some(function) = kernel.function() else { return frames };
    let is_same_line = |(of_op, of_cubin): (&cutile_ir::Frame, &SourceFrame)| {
        of_op.line == of_cubin.line && of_cubin.file.ends_with(Path::new(&of_op.file))
    };
    // The cubin's frames are the outermost of some op's. This finds the first such op.
    let mut found = None;
    function.body.walk(&mut |inst| {
        let of_op = function.locations.frames(inst.loc);
        let Some(inner_frames) = of_op.len().checked_sub(frames.len()) else { return };
        let outermost = &of_op[inner_frames..];
        if found.is_none() && outermost.iter().zip(&frames).all(is_same_line) {
            found = Some(outermost.to_vec());
        }
    });
    for (frame, known) in frames.iter_mut().zip(found.unwrap_or_default()) {
        frame.function.get_or_insert(known.function);
    }
    frames
}

/// Reads an address as tools print it, alone or with the rest of `compute-sanitizer`'s line.
fn parse(text: &str) -> Option<(&str, u64)> {
    let hex = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok();
    let text = text.trim_start_matches(['=', ' ']).trim_end();
    let text = text.trim_start_matches("at ").trim_start_matches("Device Frame:").trim_start();
    // `0x2c0 in NAME`
    if let Some((offset, name)) = text.split_once(" in ").filter(|_| text.starts_with("0x")) {
        return Some((name, hex(offset)?));
    }
    // `NAME+0x2c0` or `NAME 0x2c0`, perhaps followed by ` in lib.rs:7`
    let text = text.split_once(" in ").map_or(text, |(address, _source)| address);
    let (name, offset) = text.rsplit_once('+').or_else(|| text.rsplit_once(' '))?;
    Some((name.trim(), hex(offset)?))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn addresses_are_read_as_tools_print_them() {
        for (text, name) in [
            ("_Z1kv+0x2c0", "_Z1kv"),
            ("a::k 2c0", "a::k"),
            ("a::k + 0x000002c0", "a::k"),
            ("=========     at void a::k<f32, 8>(a16)+0x2c0 in lib.rs:7", "void a::k<f32, 8>(a16)"),
            ("=========     at 0x2c0 in a::k()", "a::k()"),
        ] {
            assert_eq!(parse(text), Some((name, 0x2c0)));
        }
        assert_eq!(["k", "k+", "k+0xzz", ""].map(parse), [None; 4]);
    }
}
