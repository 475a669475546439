//! Finds compiled kernels, in cubins or in the cache, by the names that people and tools use.

use crate::input;
use anyhow::{Context, Result};
use cutile_ir::{Arch, Function};
use cutile_toolchain::{
    cache::{Entry, Key},
    debug_info::{Cubin, KernelInfo},
    symbol::{demangle, unescape},
};
use serde_json::json;
use std::path::{Path, PathBuf};

/// Where to look for kernels.
#[derive(clap::Args)]
pub struct Source {
    /// Look in this cubin instead of the cache; may be repeated
    #[arg(long, value_name = "FILE")]
    cubin: Vec<PathBuf>,
    /// Only cached kernels for this architecture, such as sm_90
    #[arg(long, conflicts_with = "cubin")]
    arch: Option<Arch>,
}

/// Which kernels a command is about.
#[derive(clap::Args)]
pub struct Selection {
    /// A part of a kernel's Rust path, or the start of its symbol; `*` is any text
    pattern: Option<String>,
    #[command(flatten)]
    source: Source,
}

impl Selection {
    /// The kernels whose symbols match the pattern, by this rule.
    pub fn find(&self, matches: fn(&str, &str) -> bool) -> Result<Vec<Kernel>> {
        self.source.find(|symbol| matches(symbol, self.pattern()))
    }

    pub fn none_match(&self) -> String {
        self.source.none_match(self.pattern())
    }

    fn pattern(&self) -> &str {
        self.pattern.as_deref().unwrap_or("*")
    }
}

/// One build of one kernel.
pub struct Kernel {
    pub info: KernelInfo,
    pub file: PathBuf,
    /// What it was compiled from, if its file is an entry of the cache.
    pub key: Option<Key>,
}

impl Source {
    /// The kernels whose symbols are wanted. Those of the cache come most recently used first.
    pub fn find(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Kernel>> {
        let mut kernels = Vec::new();
        for path in &self.cubin {
            kernels.extend(kernels_in(path, &input::read(path)?, &wanted)?);
        }
        if self.cubin.is_empty() {
            let compiler = input::compiler()?;
            for file in compiler.cache().iter().flat_map(|cache| cache.kernels()) {
                // An entry that is damaged, or has just been evicted, is not in the cache.
                let Ok(bytes) = input::read(&file.path) else { continue };
                if Entry::decode(&bytes).is_some_and(|entry| wanted(&entry.symbol)) {
                    kernels.extend(kernels_in(&file.path, &bytes, &wanted)?);
                }
            }
            kernels.retain(|kernel| self.arch.is_none() || kernel.arch() == self.arch);
        }
        Ok(kernels)
    }

    pub fn none_match(&self, name: &str) -> String {
        let for_arch = self.arch.map(|arch| format!(" for {arch}")).unwrap_or_default();
        match self.cubin.is_empty() {
            true => format!(
                "no kernel in the cache matches `{name}`{for_arch}: a kernel is cached when it is \
                 first launched on a GPU or given to `compile_for`, and `cargo cutile cache` lists them"
            ),
            false => format!("no kernel in the given cubins matches `{name}`"),
        }
    }
}

fn kernels_in(path: &Path, bytes: &[u8], wanted: impl Fn(&str) -> bool) -> Result<Vec<Kernel>> {
    let cubin = Cubin::parse(bytes).with_context(|| path.display().to_string())?;
    let key = Entry::decode(bytes).map(|entry| entry.key);
    let kernels = cubin.kernels().iter().filter(|info| wanted(info.symbol()));
    Ok(kernels
        .map(|info| Kernel { info: info.clone(), file: path.into(), key: key.clone() })
        .collect())
}

impl Kernel {
    pub fn name(&self) -> String {
        full_name(self.info.symbol())
    }

    pub fn arch(&self) -> Option<Arch> {
        self.key.as_ref()?.arch()
    }

    pub fn flags(&self) -> Option<String> {
        Some(self.key.as_ref()?.flags.join(" "))
    }

    pub fn to_json(&self) -> serde_json::Value {
        let location = self.info.location();
        json!({
            "symbol": self.info.symbol(),
            "rust_path": self.info.rust_path(),
            "file": location.as_ref().map(|at| at.file.to_string_lossy()),
            "line": location.as_ref().map(|at| at.line),
            "arch": self.arch().map(|arch| arch.to_string()),
            "flags": self.key.as_ref().map(|key| &key.flags),
            "cubin": self.file.to_string_lossy(),
        })
    }

    /// Its Tile IR, if its file is an entry of the cache.
    pub fn function(&self) -> Option<Function> {
        let (module, _) = cutile_ir::bytecode::read(&self.key.as_ref()?.bytecode).ok()?;
        module.functions.into_iter().find(|function| function.name == self.info.symbol())
    }
}

/// The Rust path with its generic arguments and variant, or else the symbol.
pub fn full_name(symbol: &str) -> String {
    match demangle(symbol) {
        Some(name) if name.variant.is_empty() => name.to_string(),
        Some(name) => format!("{name} ({})", name.variant),
        None => symbol.to_owned(),
    }
}

/// Whether the pattern occurs in the Rust name, or is the start of the symbol. `*` is any text.
pub fn matches_pattern(symbol: &str, pattern: &str) -> bool {
    let name = normalize(&full_name(symbol));
    let pattern = normalize(pattern);
    // Each part between stars must occur after the one before it.
    let after_last_part = pattern.split('*').try_fold(&*name, |rest, part| {
        let (_, after) = rest.split_once(part)?;
        Some(after)
    });
    after_last_part.is_some() || symbol.starts_with(&pattern)
}

/// Whether `name` is the symbol, or what Rust or a C++ demangler calls it. Leading modules, the
/// generic arguments and the variant may be left out, as Nsight does.
pub fn has_name(symbol: &str, name: &str) -> bool {
    if symbol == name {
        return true;
    }
    let Some(known) = demangle(symbol) else { return false };
    let name = normalize(name);
    let spellings = [known.path.clone(), known.to_string(), format!("{known}({})", known.variant)];
    spellings.iter().any(|spelling| match normalize(spelling).strip_suffix(&name) {
        // What was left out must be whole modules of the kernel, not of one of its arguments.
        Some(left_out) => {
            left_out.is_empty() || (left_out.ends_with("::") && !left_out.contains('<'))
        }
        None => false,
    })
}

/// Removes the differences between Rust's spelling of a name and those of C++ demanglers.
fn normalize(name: &str) -> String {
    let name = name.trim().trim_start_matches("void ");
    let spellings = [
        ("(bool)0", "false"),
        ("(bool)1", "true"),
        ("(int)", ""),
        ("(long)", ""),
        ("(__int128)", ""),
        ("$closure$", "{{closure}}"),
        ("::<", "<"),
        ("r#", ""),
    ];
    let name = spellings.iter().fold(name.to_owned(), |name, (from, to)| name.replace(from, to));
    // A C++ demangler leaves our escapes, such as `$uf6$`, as they are.
    let name = unescape(&name).unwrap_or(name);
    name.replace(' ', "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use cutile_toolchain::symbol::{GenericArg::*, mangle};

    #[test]
    fn a_kernel_is_known_by_each_tools_name_for_it() {
        let symbol =
            mangle(&["app", "größe", "gemm"], &[Type("app::T"), Int(8), Bool(true)], "a16");
        for name in [
            &symbol,
            "gemm",
            "app::größe::gemm",
            "größe::gemm::<app::T, 8, true>",
            "void app::gr$uf6$$udf$e::gemm<app::T, 8, true>(a16)",
            "void app::größe::gemm<app::T, (int)8, (bool)1>(a16)",
        ] {
            assert!(has_name(&symbol, name), "{name}");
        }
        for name in ["", "emm", "app::gemm", "T,8,true>", "gemm<app::T, 8, true>(a1)"] {
            assert!(!has_name(&symbol, name), "{name}");
        }
        assert!(
            ["", "größe", "app::*<*, 8", "_ZN3app"].iter().all(|p| matches_pattern(&symbol, p))
        );
        assert!(!["gemm*app::g", "3app"].iter().any(|p| matches_pattern(&symbol, p)));
    }
}
