//! Reads the text form, as `{}` or `{:#}` prints it.
//!
//! People write it too, so a value may have any name of letters, digits and underscores, `//` begins
//! a comment, and a list may go on in the line after a comma.

mod attributes;
mod function;
mod scanner;
mod types;

use crate::{Function, Global, Lane, Module, TileType, Type};
use scanner::Scanner;

/// Text that is not Tile IR.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    /// In characters, counted from 1.
    pub column: usize,
    /// What is wrong there.
    pub message: String,
}

type Parsed<T = ()> = Result<T, ParseError>;

/// The module that `text` describes. No input makes it panic.
///
/// It checks the syntax, and that each value is defined where it is read. Whether the ops suit their
/// types is for [`verify`](crate::verify()) to say.
///
/// ```
/// let module = cutile_ir::parse(
///     "entry @clear(%out: tile<ptr<f32>>) {
///        %zero = constant 0.0 : tile<f32>
///        %stored = store_ptr_tko %out, %zero : token // a store gives a token
///        return
///      }",
/// )?;
/// assert_eq!(module.functions[0].body.insts.len(), 3);
/// # Ok::<(), cutile_ir::ParseError>(())
/// ```
pub fn parse(text: &str) -> Result<Module, ParseError> {
    let mut text = Scanner::new(text);
    let mut module = Module::default();
    text.skip_lines();
    while !text.at_end() {
        if text.eat("entry") {
            module.functions.push(function::function(&mut text)?);
        } else if text.eat("global") {
            module.globals.push(global(&mut text)?);
        } else {
            return Err(text.expected("`entry` or `global`"));
        }
        text.skip_lines();
    }
    Ok(module)
}

/// As [`parse`], for text that holds one function and nothing else.
pub fn parse_function(text: &str) -> Result<Function, ParseError> {
    let mut text = Scanner::new(text);
    text.skip_lines();
    text.expect("entry")?;
    let function = function::function(&mut text)?;
    text.skip_lines();
    if text.at_end() { Ok(function) } else { Err(text.expected("the end of the text")) }
}

/// Parses what follows `global`.
fn global(text: &mut Scanner<'_>) -> Parsed<Global> {
    let private = text.eat("private");
    let constant = text.eat("constant");
    let name = text.symbol()?;
    let alignment = if text.eat_key("alignment")? { text.integer()? } else { 0 };
    let literals = text.literals()?;
    text.expect(":")?;
    let start = *text;
    let (elem, len) = match text.ty()? {
        Type::Tile(TileType { lane: Lane::Num(elem), shape }) if shape.len() == 1 => {
            (elem, shape[0])
        }
        _ => return Err(start.error("a global is a tile of numbers, with one axis")),
    };
    let lanes = literals.iter().map(|literal| literal.bits(elem)).collect::<Parsed<_>>()?;
    Ok(Global { name, elem, len, lanes, alignment, constant, private })
}
