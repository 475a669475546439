//! Random statements. Every program type-checks and ends, and some panic on some inputs.
//!
//! A program reads and writes eight cells through `m`, and folds what it computes into `h`.

use crate::expression::TYPES;
use fastrand::Rng;

pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) ty: &'static str,
    pub(crate) mutable: bool,
}

pub(crate) struct Generator {
    pub(crate) rng: Rng,
    /// Those in scope, oldest first, shadowed ones included.
    variables: Vec<Variable>,
    /// The labels in scope, each with whether it is a loop's.
    labels: Vec<(String, bool)>,
    names: u32,
    /// How many more statements to write.
    budget: u32,
}

/// The body of the program with this seed.
pub(crate) fn generate(seed: u64) -> String {
    let rng = Rng::with_seed(seed);
    let mut generator =
        Generator { rng, variables: Vec::new(), labels: Vec::new(), names: 0, budget: 14 };
    for name in ["block", "a", "b"] {
        generator.declare(name, "usize", false);
    }
    generator.declare("h", "u64", true);
    let mut text = "{\nlet mut h = 1u64;\nlet mut array = [1u32, 2, 3];\n".to_owned();
    for (position, name) in ["x", "y"].into_iter().enumerate() {
        let ty = generator.pick(TYPES);
        text += &format!("let mut {name} = m.table(block + {position}) as {ty};\n");
        generator.declare(name, ty, true);
    }
    while generator.budget > 0 {
        text += &generator.statement(3);
    }
    text + "h * 31 + x as u64 + (y as u64) * 7 + (array[0] ^ array[1] << 1 ^ array[2] << 2) as u64\n}"
}

impl Generator {
    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn declare(&mut self, name: &str, ty: &'static str, mutable: bool) {
        self.variables.push(Variable { name: name.to_owned(), ty, mutable });
    }

    /// The name and type of a variable that is not shadowed.
    pub(crate) fn variable(
        &mut self,
        wanted: impl Fn(&Variable) -> bool,
    ) -> Option<(String, &'static str)> {
        let all = &self.variables;
        let visible = |&at: &usize| !all[at + 1..].iter().any(|later| later.name == all[at].name);
        let found: Vec<usize> =
            (0..all.len()).filter(visible).filter(|&at| wanted(&all[at])).collect();
        self.rng.choice(found).map(|at| (all[at].name.clone(), all[at].ty))
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    pub(crate) fn assignment(&mut self, depth: u32) -> String {
        let (name, ty) = self.variable(|variable| variable.mutable).expect("`h` is mutable");
        let operator = self.pick(&["=", "+=", "-=", "*=", "^="]);
        let operator = if name == "h" { "+=" } else { operator };
        format!("{name} {operator} {};\n", self.int(ty, depth))
    }

    /// A `break`, `continue` or `return`.
    pub(crate) fn jump(&mut self) -> String {
        match self.rng.choice(&self.labels).filter(|_| self.rng.u8(..6) > 0) {
            Some((label, true)) if self.rng.bool() => format!("continue {label}"),
            Some((label, _)) => format!("break {label}"),
            None => format!("return h ^ {}", self.int("u64", 0)),
        }
    }

    fn block(&mut self, depth: u32) -> String {
        let (outer, mut text) = (self.variables.len(), String::new());
        for _ in 0..self.rng.u8(1..4) {
            text += &self.statement(if self.budget > 0 { depth } else { 0 });
        }
        self.variables.truncate(outer);
        text
    }

    /// A block within `label`, in which `counter` is a variable.
    fn labelled(
        &mut self,
        label: (&str, bool),
        counter: Option<(&str, &'static str)>,
        depth: u32,
    ) -> String {
        let outer = self.variables.len();
        self.labels.push((label.0.to_owned(), label.1));
        counter.into_iter().for_each(|(name, ty)| self.declare(name, ty, false));
        let text = self.block(depth);
        self.labels.pop();
        self.variables.truncate(outer);
        text
    }

    fn statement(&mut self, depth: u32) -> String {
        self.budget = self.budget.saturating_sub(1);
        if depth > 0 && self.rng.u8(..5) < 2 + u8::from(depth == 3) {
            return self.compound(depth - 1);
        }
        match self.rng.u8(..if self.labels.is_empty() { 17 } else { 21 }) {
            0..2 => {
                let (name, ty) = (self.pick(&["x", "y", "z"]), self.pick(TYPES));
                let value = self.int(ty, 2);
                self.declare(name, ty, true);
                format!("let mut {name} = {value};\n")
            }
            2..5 => self.assignment(2),
            5..7 => format!("h = h * 31 + {};\n", self.int("u64", 2)),
            7..10 => format!("m.set({}, h + {});\n", self.index(), self.int("u64", 1)),
            10..12 => format!("h = h * 31 + m.get({});\n", self.index()),
            12 => format!("h ^= m.table({});\n", self.index()),
            13 => format!("array[{} % 3] += {};\n", self.int("usize", 1), self.int("u32", 1)),
            14 => format!("{{ let by = {}; stir(&mut h, by); }}\n", self.int("u64", 1)),
            15 => format!(
                "assert!({} < {});\n",
                self.position(),
                self.pick(&["9", "12", "m.len()", "1 << 40"])
            ),
            _ => format!("if {} {{ {}; }}\n", self.condition(1), self.jump()),
        }
    }

    fn compound(&mut self, depth: u32) -> String {
        let (label, counter) = (self.fresh("'l"), self.fresh("i"));
        match self.rng.u8(..13) {
            0..2 => format!("if {} {{\n{}}}\n", self.condition(2), self.block(depth)),
            2 | 3 => format!(
                "if {} {{\n{}}} else {{\n{}}}\n",
                self.condition(1),
                self.block(depth),
                self.block(depth)
            ),
            4 => format!(
                "match {} % 5 {{\n0 => {{\n{}}}\n1 | 3..=4 if {} => {{\n{}}}\n_ => {{}}\n}}\n",
                self.int("u8", 1),
                self.block(depth),
                self.condition(0),
                self.block(depth)
            ),
            5..8 => {
                let start = self.pick(&["0", "0", "1", "block", "a.min(3)"]);
                let loaded = format!("{} % 9", self.int("usize", 1));
                let end =
                    self.pick(&["4usize", "m.len()", "a.min(20)", "b % 10", "block + 2", &loaded]);
                let body = self.labelled((&label, true), Some((&counter, "usize")), depth);
                format!("{label}: for {counter} in {start}..{end} {{\n{body}}}\n")
            }
            8 => {
                let ty = self.pick(TYPES);
                let (start, span) = (self.int(ty, 1), self.rng.u8(..6));
                let dots = self.pick(&["..", "..="]);
                let order = self.pick(&["", "", ".rev()", ".step_by(2)", ".rev().step_by(3)"]);
                let body = self.labelled((&label, true), Some((&counter, ty)), depth);
                format!(
                    "{{ let s = {start}; {label}: for {counter} in (s{dots}s + {span}){order} {{\n{body}}} }}\n"
                )
            }
            9 => {
                let body = self.labelled((&label, true), Some((&counter, "usize")), depth.min(1));
                format!("{label}: for {counter} in (0usize..2).unroll() {{\n{body}}}\n")
            }
            10 | 11 => {
                let head = match self.rng.bool() {
                    true => format!("while {counter} < 4 && {} {{", self.condition(1)),
                    false => format!("loop {{ if {counter} == 3 {{ break; }}"),
                };
                let body = self.labelled((&label, true), Some((&counter, "usize")), depth);
                format!("let mut {counter} = 0usize;\n{label}: {head}\n{counter} += 1;\n{body}}}\n")
            }
            _ => format!("{label}: {{\n{}}}\n", self.labelled((&label, false), None, depth)),
        }
    }
}
