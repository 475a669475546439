//! Reads words, numbers and strings from text.
//!
//! There is no list of tokens, since how text divides depends on where it stands: `4x8xf32` is two
//! extents and a type. Each method first passes over spaces and comments, but not over the end of a
//! line, which ends an op.

use super::{ParseError, Parsed};
use std::str::FromStr;

/// The most characters of the input that an error quotes.
const MAX_QUOTED: usize = 24;

/// A position in the text. A copy of it marks a place to go back to, or to blame.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    text: &'a str,
    /// The part of `text` that has not been read.
    rest: &'a str,
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, rest: text }
    }

    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\r']);
        if self.rest.starts_with("//") {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
    }

    /// Passes over the ends of lines too.
    pub fn skip_lines(&mut self) {
        while self.eat("\n") {}
    }

    /// Whether the text goes on with `expected`. A word matches only a whole word.
    pub fn sees(mut self, expected: &str) -> bool {
        self.eat(expected)
    }

    /// Whether nothing but spaces and a comment is left.
    pub fn at_end(mut self) -> bool {
        self.skip_spaces();
        self.rest.is_empty()
    }

    /// Reads `expected` if it [`sees`](Self::sees) it.
    pub fn eat(&mut self, expected: &str) -> bool {
        self.skip_spaces();
        let Some(after) = self.rest.strip_prefix(expected) else { return false };
        if expected.ends_with(is_word_char) && after.starts_with(is_word_char) {
            return false;
        }
        self.rest = after;
        true
    }

    /// Reads the `x` that follows an extent, and runs on into the next word.
    pub fn eat_times(&mut self) -> bool {
        let Some(after) = self.rest.strip_prefix('x') else { return false };
        self.rest = after;
        true
    }

    /// Reads `expected`, which must come next.
    pub fn expect(&mut self, expected: &str) -> Parsed {
        if self.eat(expected) { Ok(()) } else { Err(self.expected(&format!("`{expected}`"))) }
    }

    /// Reads `key =` if `key` comes next.
    pub fn eat_key(&mut self, key: &str) -> Parsed<bool> {
        if self.eat(key) { self.expect("=").map(|()| true) } else { Ok(false) }
    }

    /// Reads `key =`, which must come next.
    pub fn expect_key(&mut self, key: &str) -> Parsed {
        self.expect(key)?;
        self.expect("=")
    }

    /// Reads characters while they are `wanted`, which may be none.
    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.skip_spaces();
        let length = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Letters, digits and underscores. `what` describes the word, for an error.
    pub fn word(&mut self, what: &str) -> Parsed<&'a str> {
        match self.take_while(is_word_char) {
            "" => Err(self.expected(what)),
            word => Ok(word),
        }
    }

    /// Reads the name of one of `all`, if one comes next.
    pub fn eat_one_of<T: Copy>(&mut self, all: &[T], name: fn(T) -> &'static str) -> Option<T> {
        let mut after = *self;
        let word = after.take_while(is_word_char);
        let found = all.iter().copied().find(|&item| name(item) == word)?;
        *self = after;
        Some(found)
    }

    /// As [`eat_one_of`](Self::eat_one_of), where one must come next.
    pub fn one_of<T: Copy>(&mut self, all: &[T], name: fn(T) -> &'static str) -> Parsed<T> {
        self.eat_one_of(all, name).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|&item| format!("`{}`", name(item))).collect();
            self.expected(&format!("one of {}", names.join(", ")))
        })
    }

    pub fn boolean(&mut self) -> Parsed<bool> {
        self.one_of(&[true, false], |value| if value { "true" } else { "false" })
    }

    /// Whether a digit or a minus sign comes next.
    pub fn sees_number(mut self) -> bool {
        self.skip_spaces();
        self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '-')
    }

    /// A whole number in decimal.
    pub fn integer<T: FromStr>(&mut self) -> Parsed<T> {
        let start = *self;
        let digits = self.take_while(|c| c.is_ascii_digit() || c == '-');
        let what = || format!("a whole number that fits `{}`", std::any::type_name::<T>());
        digits.parse().map_err(|_| start.expected(&what()))
    }

    /// A whole number, or `?` for none.
    pub fn integer_or_unknown(&mut self) -> Parsed<Option<i64>> {
        if self.eat("?") { Ok(None) } else { self.integer().map(Some) }
    }

    /// Text in quotes, with Rust's escapes.
    pub fn string(&mut self) -> Parsed<String> {
        let start = *self;
        if !self.eat("\"") {
            return Err(self.expected("text in quotes"));
        }
        let mut text = String::new();
        loop {
            let before = *self;
            match self.next_char() {
                Some('"') => return Ok(text),
                Some('\\') => text.push(self.escape().ok_or_else(|| {
                    before.expected("an escape such as `\\n`, `\\\"` or `\\u{1b}`")
                })?),
                None | Some('\n') => return Err(start.error("this text has no closing quote")),
                Some(c) => text.push(c),
            }
        }
    }

    fn next_char(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    /// Reads what follows a backslash, and gives the character that it stands for.
    fn escape(&mut self) -> Option<char> {
        match self.next_char()? {
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            '0' => Some('\0'),
            itself @ ('\\' | '"' | '\'') => Some(itself),
            'u' => {
                let (digits, rest) = self.rest.strip_prefix('{')?.split_once('}')?;
                self.rest = rest;
                char::from_u32(u32::from_str_radix(digits, 16).ok()?)
            }
            _ => None,
        }
    }

    /// `@name`, or `@"name"`.
    pub fn symbol(&mut self) -> Parsed<String> {
        self.expect("@")?;
        if self.sees("\"") { self.string() } else { self.word("a name").map(str::to_owned) }
    }

    /// One item or more, with commas between them. A line may end after a comma.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            self.skip_lines();
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of [`separated`](Self::separated) items, between two brackets.
    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect(open)?;
        self.skip_lines();
        let items = if self.sees(close) { Vec::new() } else { self.separated(item)? };
        self.skip_lines();
        self.expect(close)?;
        Ok(items)
    }

    /// An error at the next thing in the text.
    pub fn error(mut self, message: impl Into<String>) -> ParseError {
        self.skip_spaces();
        let before = &self.text[..self.text.len() - self.rest.len()];
        let own_line = before.rsplit('\n').next().unwrap_or_default();
        ParseError {
            line: before.matches('\n').count() + 1,
            column: own_line.chars().count() + 1,
            message: message.into(),
        }
    }

    /// An error which says that `what` should come next, and what does.
    pub fn expected(mut self, what: &str) -> ParseError {
        self.skip_spaces();
        let found = match self.rest.chars().next() {
            None => "the end of the text".to_owned(),
            Some('\n') => "the end of the line".to_owned(),
            Some(first) => {
                let others = self.rest.chars().skip(1).take_while(|&c| is_word_char(c));
                let quoted: String = [first].into_iter().chain(others).take(MAX_QUOTED).collect();
                format!("{quoted:?}")
            }
        };
        self.error(format!("expected {what}, found {found}"))
    }
}
