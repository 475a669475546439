//! The symbols of kernels: Itanium C++ names, which NVIDIA's tools and `c++filt` all read.
//!
//! `my_crate::gemm::<f32, 128>` in the variant `a16` is named as the C++ function
//! `void my_crate::gemm<f32, 128>(a16)`. PTX allows only ASCII letters, digits, `_` and `$` in a
//! name, so any other character is written as `$u`, its code point in hexadecimal, and `$`.

mod demangle;
#[cfg(test)]
mod tests;

pub use demangle::{Demangled, demangle, display_name, unescape};

/// Path segments that have a spelling of their own.
const SPECIAL: [(&str, &str); 3] =
    [("{{closure}}", "$closure$"), ("{{constant}}", "$constant$"), ("", "$$")];

/// Generic arguments that lie deeper than this are named as plain text.
const MAX_DEPTH: usize = 32;

/// A Rust path in one spelling, whichever a user gave it.
pub(crate) fn plain_path(path: &str) -> String {
    path.replace("r#", "").replace("::<", "<").replace(' ', "")
}

/// One generic argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GenericArg<'a> {
    /// A type by its Rust name, such as `f32` or `my_crate::Scale<2>`.
    Type(&'a str),
    /// An integer constant.
    Int(i128),
    /// A `bool` constant.
    Bool(bool),
}

/// The symbol of one specialization of the kernel at `path`. `variant`, which may be empty, tells
/// apart specializations that have the same generic arguments.
pub fn mangle(path: &[&str], generics: &[GenericArg<'_>], variant: &str) -> String {
    let mut symbol = String::from("_Z");
    push_name(&mut symbol, if path.is_empty() { &[""] } else { path }, generics, 0);
    if !generics.is_empty() {
        symbol.push('v'); // only a template's name has a return type
    }
    match variant {
        "" => symbol.push('v'),
        _ => push_segment(&mut symbol, variant),
    }
    symbol
}

/// Writes a path and its generic arguments. `N`…`E` encloses a path of several segments, and `I`…`E`
/// the arguments.
fn push_name(symbol: &mut String, path: &[&str], generics: &[GenericArg<'_>], depth: usize) {
    let nested = path.len() > 1;
    if nested {
        symbol.push('N');
    }
    for segment in path {
        push_segment(symbol, segment);
    }
    if !generics.is_empty() {
        symbol.push('I');
        for &argument in generics {
            push_argument(symbol, argument, depth);
        }
        symbol.push('E');
    }
    if nested {
        symbol.push('E');
    }
}

/// Writes a type as its name, and a constant as `L`, the letter of its C++ type, its value and `E`.
fn push_argument(symbol: &mut String, argument: GenericArg<'_>, depth: usize) {
    match argument {
        GenericArg::Bool(value) => symbol.push_str(if value { "Lb1E" } else { "Lb0E" }),
        GenericArg::Int(value) => {
            let ty = match (i32::try_from(value), i64::try_from(value)) {
                (Ok(_), _) => 'i',
                (_, Ok(_)) => 'l',
                _ => 'n',
            };
            let sign = if value < 0 { "n" } else { "" };
            symbol.push_str(&format!("L{ty}{sign}{}E", value.unsigned_abs()));
        }
        GenericArg::Type(name) => match split_type(name).filter(|_| depth < MAX_DEPTH) {
            Some((path, generics)) => push_name(symbol, &path, &generics, depth + 1),
            None => push_segment(symbol, name),
        },
    }
}

/// The path and arguments of a type of the form `a::B` or `a::B<C, 1>`.
fn split_type(name: &str) -> Option<(Vec<&str>, Vec<GenericArg<'_>>)> {
    let (path, arguments) = match name.split_once('<') {
        Some((path, rest)) => (path, split_arguments(rest.strip_suffix('>')?)?),
        None => (name, Vec::new()),
    };
    let plain = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "_:{}#".contains(c);
    (!path.is_empty() && path.chars().all(plain)).then(|| (path.split("::").collect(), arguments))
}

/// Splits at the commas that are inside no brackets. Unbalanced brackets give `None`.
fn split_arguments(list: &str) -> Option<Vec<GenericArg<'_>>> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    for (at, c) in list.char_indices() {
        match c {
            '<' | '(' | '[' => depth += 1,
            '>' | ')' | ']' => depth = depth.checked_sub(1)?,
            ',' if depth == 0 => {
                parts.push(&list[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    parts.push(&list[start..]);
    let arguments = parts.into_iter().map(str::trim).map(|text| {
        if let Ok(number) = text.parse() {
            GenericArg::Int(number)
        } else if let Ok(truth) = text.parse() {
            GenericArg::Bool(truth)
        } else {
            GenericArg::Type(text)
        }
    });
    (depth == 0).then(|| arguments.collect())
}

/// Writes one identifier, escaped, after its length.
fn push_segment(symbol: &mut String, segment: &str) {
    let segment = segment.strip_prefix("r#").unwrap_or(segment);
    let mut text = String::new();
    if let Some((_, spelling)) = SPECIAL.iter().find(|(name, _)| *name == segment) {
        text.push_str(spelling);
    } else {
        // A leading digit would join the length, and `_GLOBAL_` starts C++'s unnamed namespace.
        let reserved =
            segment.starts_with(|c: char| c.is_ascii_digit()) || segment.starts_with("_GLOBAL_");
        for (at, c) in segment.char_indices() {
            if (c.is_ascii_alphanumeric() || c == '_') && !(reserved && at == 0) {
                text.push(c);
            } else {
                text.push_str(&format!("$u{:x}$", u32::from(c)));
            }
        }
    }
    symbol.push_str(&format!("{}{text}", text.len()));
}
