//! The command-line flags that `tileiras` is given.

use crate::settings::DebugInfo;
use cutile_ir::Arch;

/// The flags for one target and level of debug information.
pub fn flags(arch: Arch, debug: DebugInfo) -> Vec<String> {
    let level: &[&str] = match debug {
        DebugInfo::None => &["-O3"],
        DebugInfo::Line => &["-O3", "--lineinfo"],
        DebugInfo::Full => &["-O0", "-g"], // it refuses `-g` at any other level
    };
    let mut flags = vec![format!("--gpu-name={arch}")];
    flags.extend(level.iter().map(|&flag| flag.to_owned()));
    flags
}

/// The target that these flags name.
pub fn arch_of(flags: &[String]) -> Option<Arch> {
    flags.iter().find_map(|flag| flag.strip_prefix("--gpu-name=")?.parse().ok())
}

/// Whether these flags turn optimization off.
pub(crate) fn are_unoptimized(flags: &[String]) -> bool {
    flags.iter().any(|flag| flag == "-O0")
}

/// Whether [`flags`] can give these. Flags read from a file reach the compiler only if so.
pub fn are_ours(given: &[String]) -> bool {
    let levels = [DebugInfo::None, DebugInfo::Line, DebugInfo::Full];
    arch_of(given).is_some_and(|arch| levels.into_iter().any(|debug| flags(arch, debug) == given))
}
