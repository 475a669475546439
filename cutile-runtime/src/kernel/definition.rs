//! What `#[tile_kernel]` says of one instance of a kernel.

use super::Hints;
use crate::symbol::GenericArg;
use cutile_ir::Arch;
use cutile_lang::{
    __private::{Given, Lowered, Signature, Source, lower_given},
    LowerError,
};

/// A kernel with its generic arguments, before it is lowered.
#[derive(Clone)]
pub struct Definition {
    pub(super) source: &'static Source,
    pub(super) generics: Vec<GenericArg<'static>>,
    body: fn(&mut Signature),
    given: Given,
    pub(super) debug: bool,
    pub(super) fuse: bool,
    hints: Vec<(Option<Arch>, Hints)>,
}

impl Definition {
    /// `body` declares the parameters and runs the rewritten function.
    pub fn new(
        source: &'static Source,
        generics: Vec<GenericArg<'static>>,
        body: fn(&mut Signature),
    ) -> Self {
        let given = Given::default();
        Self { source, generics, body, given, debug: false, fuse: true, hints: Vec::new() }
    }

    /// The hints for one architecture, or for all.
    pub fn hints(mut self, arch: Option<u16>, hints: Hints) -> Self {
        self.hints.push((arch.map(Arch), hints));
        self
    }

    /// `#[tile_kernel(debug)]`
    pub fn debug(self) -> Self {
        Self { debug: true, ..self }
    }

    /// `#[tile_kernel(fuse = ..)]`
    pub fn fuse(self, fuse: bool) -> Self {
        Self { fuse, ..self }
    }

    /// The kernel for launches that pass these options. Each adds `Some` or `None` to its generic
    /// arguments, and so to its symbol and to its name in a bundle or a tuning record.
    pub(super) fn given(mut self, given: Given) -> Self {
        let variant = |is_some| GenericArg::Type(if is_some { "Some" } else { "None" });
        self.generics.extend(given.iter().map(variant));
        Self { given, ..self }
    }

    /// Its IR, which has the user's [variables](cutile_ir::variables) if that is asked for.
    pub(super) fn lower(&self, with_variables: bool) -> Result<Lowered, LowerError> {
        lower_given(self.source, self.body, self.given, with_variables)
    }

    pub(super) fn hints_for(&self, arch: Option<Arch>) -> Hints {
        let given = |arch| {
            self.hints
                .iter()
                .find(|(target, _)| *target == arch)
                .map(|(_, hints)| *hints)
                .unwrap_or_default()
        };
        given(arch).or(given(None))
    }
}

/// The Rust path of a kernel, from the type name of the function that the macro puts inside it.
/// Unlike `module_path!`, that has the functions around it too.
pub(super) fn path_of(type_name: &str) -> Vec<&str> {
    let path = type_name.split_once("::__define").map_or(type_name, |(path, _)| path);
    let mut segments = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    for (at, c) in path.char_indices() {
        match c {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            ':' if depth == 0 && at >= start && path[at..].starts_with("::") => {
                segments.push(&path[start..at]);
                start = at + 2;
            }
            _ => {}
        }
    }
    segments.push(&path[start..]);
    segments
}

#[cfg(test)]
mod tests {
    use super::path_of;

    #[test]
    fn a_path_splits_outside_angle_brackets() {
        assert_eq!(path_of("a::b::gemm::__define<a::E, 4>"), ["a", "b", "gemm"]);
        assert_eq!(path_of("<a::B as a::T>::run::add::__define"), ["<a::B as a::T>", "run", "add"]);
    }
}
