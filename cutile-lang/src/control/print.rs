//! `println!`, `dbg!`, `assert!` and `panic!`.
//!
//! The macros build a [`Message`] of text and values, which becomes one `print` op in `printf`'s
//! notation: `println!("{i}: {x:.1}")` is `print "%d: %.1f\n", i, x`.

use super::Jumped;
use crate::{
    Element, Scalar, Shape, Tile, Value,
    trace::{PRINT_SPACE, Tracer, Ty, Val, trace},
};
use cutile_ir::{Attrs, Elem, Notes, Opcode, Payload, Type};

/// Up to this many `bool`s in one message print as words, each at the cost of a branch.
const MAX_SPELLED_BOOLS: usize = 4;

/// How one `{}` is formatted.
#[derive(Clone, Copy)]
pub struct Spec {
    /// The flags and width, as `printf` writes them.
    pub flags: &'static str,
    /// The digits after the point.
    pub precision: Option<u16>,
    /// `x`, `X`, `o`, `e` or `E`, or else a space.
    pub style: char,
}

#[derive(Clone)]
enum Part {
    Text(String),
    Value(Val, Spec),
}

/// A message whose values may be known only at run time.
#[derive(Clone, Default)]
pub struct Message(Vec<Part>);

/// What a kernel can format.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot print a `{Self}`",
    note = "it can print numbers, tiles and strings, and tuples and arrays of them"
)]
pub trait Show {
    /// Adds this to `message`.
    fn show(&self, message: &mut Message, spec: Spec);
    /// The shape of a tile, for `dbg!`.
    fn describe(&self) -> String {
        String::new()
    }
}

impl<T: Element> Show for Scalar<T> {
    fn show(&self, message: &mut Message, spec: Spec) {
        message.0.push(Part::Value(self.val(), spec));
    }
}

impl<T: Element, S: Shape> Show for Tile<T, S> {
    fn show(&self, message: &mut Message, spec: Spec) {
        message.0.push(Part::Value(self.val(), spec));
    }
    fn describe(&self) -> String {
        format!("Tile<{}, S!{:?}> ", T::NAME, &*S::DIMS)
    }
}

impl Show for str {
    fn show(&self, message: &mut Message, _: Spec) {
        message.push(self);
    }
}

impl<T: Show + ?Sized> Show for &T {
    fn show(&self, message: &mut Message, spec: Spec) {
        T::show(self, message, spec);
    }
    fn describe(&self) -> String {
        T::describe(self)
    }
}

impl<T: Show, const N: usize> Show for [T; N] {
    fn show(&self, message: &mut Message, spec: Spec) {
        message.list(["[", "]"], self.iter().map(|item| item as &dyn Show), spec);
    }
}

macro_rules! tuples {
    ($($ty:ident $index:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($ty: Show),*> Show for ($($ty,)*) {
            fn show(&self, message: &mut Message, spec: Spec) {
                message.list(["(", ")"], [$(&self.$index as &dyn Show),*].into_iter(), spec);
            }
        }
    };
}
crate::for_tuples!(tuples);

impl Message {
    fn push(&mut self, text: &str) {
        self.0.push(Part::Text(text.to_owned()));
    }

    fn list<'a>(
        &mut self,
        [open, close]: [&str; 2],
        items: impl Iterator<Item = &'a dyn Show>,
        spec: Spec,
    ) {
        self.push(open);
        for (position, item) in items.enumerate() {
            self.push(if position > 0 { ", " } else { "" });
            item.show(self, spec);
        }
        self.push(close);
    }

    /// Adds literal text.
    pub fn text(mut self, text: &str) -> Self {
        self.push(text);
        self
    }

    /// Adds another message.
    pub fn then(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    /// Adds a formatted value.
    pub fn value(mut self, value: &impl Show, spec: Spec) -> Self {
        value.show(&mut self, spec);
        self
    }

    /// Adds a tile's type and shape.
    pub fn type_of(self, value: &impl Show) -> Self {
        self.text(&value.describe())
    }

    /// Prints the message.
    #[track_caller]
    pub fn print(self) {
        trace(|t| print(t, self.0));
    }

    /// Stops the kernel with this message unless every lane of `condition` holds. The error that the
    /// host gets has `{}` for each run-time value, and the kernel prints them before it stops.
    #[track_caller]
    pub fn assert(self, condition: impl Value<Element = bool>) {
        trace(|t| self.check(t, condition.val()));
    }

    /// Stops the kernel with this message.
    #[track_caller]
    pub fn panic(self) -> Jumped {
        trace(|t| {
            self.check(t, Ty::BOOL.int(0));
            t.end_block();
        });
        Jumped
    }

    fn check(self, t: &mut Tracer, condition: Val) {
        let mut has_run_time_values = false;
        let mut text = String::new();
        for part in &self.0 {
            match part {
                Part::Text(piece) => text += piece,
                Part::Value(val, _) => match val.as_int().filter(|_| val.ty.elem() != Elem::I1) {
                    Some(known) => text += &known.to_string(),
                    None => {
                        has_run_time_values = true;
                        text += "{}";
                    }
                },
            }
        }
        if has_run_time_values {
            let holds = t.all_lanes(condition);
            let fails = t.not(holds);
            let line = self.text("\n");
            t.when(fails, |t| print(t, line.0.clone()));
        }
        t.check(condition, &text);
    }
}

/// Whether some lane of an assertion's condition does not hold.
#[track_caller]
pub fn fails(condition: impl Value<Element = bool>) -> Scalar<bool> {
    crate::value::apply(|t| {
        let holds = t.all_lanes(condition.val());
        t.not(holds)
    })
}

/// `printf` has no words for a `bool`, so each is first replaced by a branch over both of its texts.
fn print(t: &mut Tracer, parts: Vec<Part>) {
    let flag = |(position, part): (usize, &Part)| match part {
        Part::Value(val, _) if val.ty == Ty::BOOL => Some((position, *val)),
        _ => None,
    };
    let flags: Vec<(usize, Val)> = parts.iter().enumerate().filter_map(flag).collect();
    if let Some(&(position, flag)) = flags.first().filter(|_| flags.len() <= MAX_SPELLED_BOOLS) {
        return t.either(flag, |t, holds| {
            let mut parts = parts.clone();
            parts[position] = Part::Text(holds.to_string());
            print(t, parts);
        });
    }
    emit_print(t, parts);
}

fn emit_print(t: &mut Tracer, parts: Vec<Part>) {
    let mut format = String::new();
    let mut operands = Vec::new();
    for part in parts {
        match part {
            Part::Text(text) => format += &text.replace('%', "%%"),
            Part::Value(val, spec) => {
                let (val, conversion) = conversion(t, val, spec);
                format += &format!("%{}{conversion}", spec.flags);
                operands.push(t.value(val));
            }
        }
    }
    let notes = Notes { space: Some(PRINT_SPACE), ..Notes::default() };
    let attrs = Attrs { notes, ..Payload::Text(format.into()).into() };
    t.push(t.inst(Opcode::Print, &operands, attrs), [Type::Token]);
}

/// The value as `printf` takes it, and what follows the flags in its conversion.
fn conversion(t: &mut Tracer, val: Val, spec: Spec) -> (Val, String) {
    let wide = val.ty.elem().bits() == 64;
    if val.ty.elem().is_float() {
        let exponent = matches!(spec.style, 'e' | 'E');
        let conversion = match spec.precision {
            Some(digits) => format!(".{digits}{}", if exponent { spec.style } else { 'f' }),
            None if exponent => spec.style.to_string(),
            None => format!(".{}g", if wide { 15 } else { 7 }),
        };
        return (if wide { val } else { t.cast(val, Ty::F32) }, conversion);
    }
    let (val, letter) = match spec.style {
        'x' | 'X' | 'o' => (val.with_sign(false), spec.style),
        _ => (val, if val.ty.signed { 'd' } else { 'u' }),
    };
    if wide { (val, format!("ll{letter}")) } else { (t.cast(val, Ty::I32), letter.to_string()) }
}
