//! C's `printf` formats, applied to each lane of a tile.

use crate::{
    plan::Reg,
    tile::{Tile, Tiles},
};
use cutile_ir::numeric::{float_value, int_value};

/// The greatest width or precision of a conversion.
const MAX_DIGITS: usize = 4096;

/// Text with a conversion for each operand.
pub(crate) struct Format {
    /// Each conversion, and the text before it.
    pieces: Vec<(String, Conversion)>,
    tail: String,
}

struct Conversion {
    flags: String,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

/// Splits off the leading characters of `text` that are in `set`.
fn take<'a>(text: &mut &'a str, set: &str) -> &'a str {
    let (taken, rest) = text.split_at(text.find(|c| !set.contains(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn take_number(text: &mut &str) -> Result<usize, &'static str> {
    match take(text, "0123456789") {
        "" => Ok(0),
        digits => (digits.parse().ok())
            .filter(|&number| number <= MAX_DIGITS)
            .ok_or("a width or precision is above the limit of 4096"),
    }
}

impl Format {
    pub fn parse(mut text: &str, operands: usize) -> Result<Self, &'static str> {
        let (mut pieces, mut tail) = (Vec::new(), String::new());
        while let Some((before, after)) = text.split_once('%') {
            tail.push_str(before);
            if let Some(rest) = after.strip_prefix('%') {
                tail.push('%');
                text = rest;
                continue;
            }
            text = after;
            let flags = take(&mut text, "-+ #0").to_owned();
            let width = take_number(&mut text)?;
            let precision =
                if take(&mut text, ".").is_empty() { None } else { Some(take_number(&mut text)?) };
            take(&mut text, "hljztL");
            let letter = text.chars().next().filter(|&letter| "diuxXocpfFeEgG".contains(letter));
            let letter = letter.ok_or("a conversion is not supported")?;
            text = &text[1..];
            let conversion = Conversion { flags, width, precision, letter };
            pieces.push((std::mem::take(&mut tail), conversion));
        }
        if pieces.len() != operands {
            return Err("it needs one conversion for each operand");
        }
        Ok(Self { pieces, tail: tail + text })
    }

    pub fn render(&self, operands: &[Reg], tiles: &Tiles) -> String {
        let mut text = String::new();
        for ((before, conversion), reg) in self.pieces.iter().zip(operands) {
            text.push_str(before);
            conversion.list(reg, &tiles[reg.slot], &reg.shape, 0, &mut text);
        }
        text + &self.tail
    }
}

impl Conversion {
    /// Writes the `index`th part of `tile` that has this shape.
    fn list(&self, reg: &Reg, tile: &Tile, shape: &[u32], index: usize, text: &mut String) {
        let [extent, inner @ ..] = shape else {
            return match tile.is_undefined(index) {
                true => text.push_str(&self.pad("", "?", false)),
                false => text.push_str(&self.lane(reg, tile.get(index))),
            };
        };
        for part in 0..*extent as usize {
            text.push_str(if part == 0 { "[" } else { ", " });
            self.list(reg, tile, inner, index * *extent as usize + part, text);
        }
        text.push(']');
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn sign(&self, negative: bool) -> &'static str {
        match () {
            () if negative => "-",
            () if self.has('+') => "+",
            () if self.has(' ') => " ",
            () => "",
        }
    }

    fn pad(&self, prefix: &str, digits: &str, zeros: bool) -> String {
        let room = self.width.saturating_sub(prefix.len());
        if self.has('-') {
            format!("{prefix}{digits:<room$}")
        } else if self.has('0') && zeros {
            format!("{prefix}{digits:0>room$}")
        } else {
            format!("{:>1$}", format!("{prefix}{digits}"), self.width)
        }
    }

    /// A letter that does not suit the type gives way to one that does.
    fn lane(&self, reg: &Reg, bits: u64) -> String {
        let float_letter = Some(self.letter).filter(|&letter| "fFeEgG".contains(letter));
        if reg.elem.is_float() {
            let letter = float_letter.unwrap_or('f');
            let text = self.float(letter.to_ascii_lowercase(), float_value(reg.elem, bits));
            return if letter.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text };
        }
        let natural = if reg.pointee.is_some() { 'p' } else { 'd' };
        let letter = if float_letter.is_none() { self.letter } else { natural };
        let alternate = |prefix| if self.has('#') && bits != 0 { prefix } else { "" };
        let (prefix, digits) = match letter {
            'c' => return self.pad("", &char::from(bits as u8).to_string(), false),
            'p' => ("0x", format!("{bits:x}")),
            'x' => (alternate("0x"), format!("{bits:x}")),
            'X' => (alternate("0X"), format!("{bits:X}")),
            'o' => ("", format!("{}{bits:o}", alternate("0"))),
            'u' => ("", bits.to_string()),
            _ => {
                let value = int_value(reg.elem, bits, reg.elem.bits() > 1);
                (self.sign(value < 0), value.unsigned_abs().to_string())
            }
        };
        match self.precision {
            Some(0) if bits == 0 => self.pad(prefix, "", false),
            Some(least) => self.pad(prefix, &format!("{digits:0>least$}"), false),
            None => self.pad(prefix, &digits, true),
        }
    }

    fn float(&self, letter: char, value: f64) -> String {
        let (sign, value) = (self.sign(value.is_sign_negative() && !value.is_nan()), value.abs());
        if !value.is_finite() {
            return self.pad(sign, if value.is_nan() { "nan" } else { "inf" }, false);
        }
        let scientific = |places: usize| {
            let text = format!("{value:.places$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            (digits.to_owned(), exponent.parse::<i32>().ok())
        };
        let fixed = |places: usize| (format!("{value:.places$}"), None);
        let precision = self.precision.unwrap_or(6);
        let (mut digits, exponent) = match letter {
            'f' => fixed(precision),
            'e' => scientific(precision),
            _ => match (precision.max(1) as i32, scientific(precision.max(1) - 1)) {
                (count, (_, Some(exponent))) if (-4..count).contains(&exponent) => {
                    fixed((count - 1 - exponent) as usize)
                }
                (_, parts) => parts,
            },
        };
        match (self.has('#'), digits.contains('.')) {
            (true, false) => digits.push('.'),
            (false, true) if letter == 'g' => {
                digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
            }
            _ => {}
        }
        if let Some(exponent) = exponent {
            digits += &format!("e{exponent:+03}");
        }
        self.pad(sign, &digits, true)
    }
}
