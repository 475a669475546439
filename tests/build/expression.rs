//! Random expressions. Each has its type without help from its surroundings.

use crate::program::Generator;

/// `usize` is there twice, since most passes are about indices.
pub(crate) const TYPES: &[&str] = &["u8", "i16", "i32", "u32", "i64", "u64", "usize", "usize"];

impl Generator {
    fn constant(&mut self, ty: &str) -> String {
        match self.rng.u8(..10) {
            0 => format!("{ty}::{}", self.pick(&["MIN", "MAX"])),
            1 | 2 => {
                let edge =
                    self.pick(&[255, 1 << 15, 1 << 30, (1 << 31) - 1, 1 << 31, 1 << 32, -1, -7i64]);
                format!("({edge}i64 as {ty})")
            }
            _ => format!("{}{ty}", self.rng.u8(..10)),
        }
    }

    pub(crate) fn int(&mut self, ty: &'static str, depth: u32) -> String {
        if depth == 0 {
            let any_type = self.rng.bool();
            return match self.variable(|variable| any_type || variable.ty == ty) {
                Some((name, found)) if self.rng.u8(..5) > 0 => {
                    if found == ty {
                        name
                    } else {
                        format!("({name} as {ty})")
                    }
                }
                _ => self.constant(ty),
            };
        }
        let (inner, other) = (depth - 1, self.pick(TYPES));
        let left = |this: &mut Self| this.int(ty, inner);
        match self.rng.u8(..24) {
            0..7 => {
                let operator = self.pick(&["+", "+", "-", "-", "*", "*", "&", "|", "^"]);
                format!("({} {operator} {})", left(self), left(self))
            }
            7 | 8 => {
                format!("({} {} {})", left(self), self.pick(&["/", "%", "&"]), self.rng.u8(1..100))
            }
            9 => {
                let guard = self.pick(&[" | 1", " | 1", " & 7 | 2", ""]);
                format!("({} {} ({}{guard}))", left(self), self.pick(&["/", "%"]), left(self))
            }
            10 => format!("({} {} {})", left(self), self.pick(&["<<", ">>"]), self.int(other, 0)),
            11 => format!(
                "({} {} {})",
                left(self),
                self.pick(&["<<", ">>"]),
                self.pick(&[1, 3, 7, 24, 31, 32])
            ),
            12 | 13 => {
                let method =
                    self.pick(&["min", "max", "min", "max", "saturating_sub", "saturating_add"]);
                format!("{}.{method}({})", left(self), left(self))
            }
            14..17 => format!("({} as {ty})", self.int(other, inner)),
            17 => format!(
                "(({} as {} * -1.5) as {ty})",
                self.int(other, inner),
                self.pick(&["f32", "f64"])
            ),
            18 => format!(
                "(if {} {{ {} }} else {{ {} }})",
                self.condition(inner),
                left(self),
                left(self)
            ),
            19 => format!(
                "(if {} {{ {} }} else {{ {} }})",
                self.condition(0),
                left(self),
                self.jump()
            ),
            20 => format!("({{ {} {} }})", self.assignment(0).trim_end(), left(self)),
            21 => format!("(m.get({}) as {ty})", self.index()),
            22 => format!("(array[{} % 3] as {ty})", self.int("usize", inner)),
            _ => format!("({} as {ty})", self.condition(inner)),
        }
    }

    pub(crate) fn condition(&mut self, depth: u32) -> String {
        let (ty, inner) = (self.pick(TYPES), depth.saturating_sub(1));
        match self.rng.u8(..if depth == 0 { 5 } else { 8 }) {
            0..3 => {
                let operator = self.pick(&["<", "<=", ">", ">=", "!="]);
                format!("({} {operator} {})", self.int(ty, inner), self.int(ty, 0))
            }
            3 => format!("({} % 3 == {})", self.int(ty, inner), self.rng.u8(..2)),
            4 => format!("({} < {})", self.position(), self.pick(&["2", "a", "m.len()"])),
            5 => format!("(!{})", self.condition(inner)),
            _ => format!(
                "({} {} {})",
                self.condition(inner),
                self.pick(&["&&", "||"]),
                self.condition(inner)
            ),
        }
    }

    /// A `usize` that is often small, of a form that range analysis and hoisting can follow.
    pub(crate) fn position(&mut self) -> String {
        let counter =
            self.variable(|variable| variable.name.starts_with('i') && variable.ty == "usize");
        let base = counter.map_or_else(|| self.pick(&["block", "a"]).to_owned(), |(name, _)| name);
        format!(
            "({base}{})",
            self.pick(&["", "", "", " + 1", " + block", " + b", " / 2", " * 2", " - a % 2"])
        )
    }

    /// An index of a cell, which is now and then out of bounds.
    pub(crate) fn index(&mut self) -> String {
        match self.rng.u8(..8) {
            0..3 => self.position(),
            3 => self.rng.u8(..8).to_string(),
            _ => {
                self.int("usize", 1) + self.pick(&[" % 8", " & 7", ".min(7)", " % m.len().min(8)"])
            }
        }
    }
}
