//! The way back, from a symbol to its Rust path.

use super::{MAX_DEPTH, SPECIAL};
use std::fmt;

/// A kernel's name in Rust's terms. It displays as `my_crate::gemm<f32, 128>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demangled {
    /// The path, without generic arguments.
    pub path: String,
    /// The generic arguments, as Rust writes them.
    pub generics: Vec<String>,
    /// The name of the specialization, or nothing.
    pub variant: String,
}

impl fmt::Display for Demangled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.generics[..] {
            [] => f.write_str(&self.path),
            generics => write!(f, "{}<{}>", self.path, generics.join(", ")),
        }
    }
}

/// Undoes [`mangle`](super::mangle). Any other symbol gives `None`.
pub fn demangle(symbol: &str) -> Option<Demangled> {
    let mut parser = Parser(symbol.strip_prefix("_Z")?);
    let mut name = parser.name(0)?;
    if !name.generics.is_empty() {
        parser.expect("v")?;
    }
    if !parser.eat("v") {
        name.variant = parser.segment()?;
    }
    parser.0.is_empty().then_some(name)
}

/// A kernel's Rust path with its generic arguments, or else its symbol.
pub fn display_name(symbol: &str) -> String {
    demangle(symbol).map_or_else(|| symbol.to_owned(), |name| name.to_string())
}

/// What is left of a symbol.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn expect(&mut self, prefix: &str) -> Option<()> {
        self.0 = self.0.strip_prefix(prefix)?;
        Some(())
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.expect(prefix).is_some()
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let (head, rest) = self.0.split_at_checked(bytes)?;
        self.0 = rest;
        Some(head)
    }

    fn digits(&mut self) -> Option<&'a str> {
        self.take(self.0.bytes().take_while(u8::is_ascii_digit).count()).filter(|s| !s.is_empty())
    }

    fn name(&mut self, depth: usize) -> Option<Demangled> {
        let nested = self.eat("N");
        let mut path = self.segment()?;
        while nested && self.0.starts_with(|c: char| c.is_ascii_digit()) {
            path = path + "::" + &self.segment()?;
        }
        let mut generics = Vec::new();
        if self.eat("I") {
            while !self.eat("E") {
                generics.push(self.argument(depth)?);
            }
        }
        (!nested || self.eat("E")).then(|| Demangled { path, generics, variant: String::new() })
    }

    fn argument(&mut self, depth: usize) -> Option<String> {
        if self.eat("Lb0E") {
            Some("false".into())
        } else if self.eat("Lb1E") {
            Some("true".into())
        } else if self.eat("Li") || self.eat("Ll") || self.eat("Ln") {
            let sign = if self.eat("n") { "-" } else { "" };
            let digits = self.digits()?;
            self.eat("E").then(|| format!("{sign}{digits}"))
        } else if depth <= MAX_DEPTH {
            Some(self.name(depth + 1)?.to_string())
        } else {
            None
        }
    }

    fn segment(&mut self) -> Option<String> {
        let length = self.digits()?.parse().ok()?;
        let text = self.take(length)?;
        match SPECIAL.iter().find(|(_, spelling)| *spelling == text) {
            Some((name, _)) => Some((*name).into()),
            None => unescape(text),
        }
    }
}

/// Turns each `$u…$` back into its character. One that names none gives `None`.
pub fn unescape(mut text: &str) -> Option<String> {
    let mut unescaped = String::new();
    while let Some((plain, rest)) = text.split_once("$u") {
        let (code, rest) = rest.split_once('$')?;
        unescaped.push_str(plain);
        unescaped.push(char::from_u32(u32::from_str_radix(code, 16).ok()?)?);
        text = rest;
    }
    Some(unescaped + text)
}
