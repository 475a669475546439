//! What a variable holds, as a tree, and where on the host each part of it lies.
//!
//! A kernel may assign `pair.1`, or `*sum` in a helper that was lent a variable. Syntax does not say
//! which variables that changes, but the address of the place does: see [`Part::replace`].

use super::{Handle, Val};
use cutile_ir::variables::{Field, Lanes, VariableType};
use std::any::type_name;

/// A variable, or a part of one.
#[derive(Clone)]
pub struct Part {
    /// Where it lies while the kernel is lowered, if it can be assigned.
    address: Option<usize>,
    /// Its type as `type_name` gives it. That tells a struct from its first field.
    rust_type: &'static str,
    content: Content,
}

#[derive(Clone)]
pub(crate) enum Content {
    /// Something that cannot be shown, such as a closure.
    Unknown,
    /// A number or a tile, with the name of its element type.
    Lanes(&'static str, Val),
    /// A tensor, until the tracer has put its shape and strides here.
    Window(Handle),
    Array(Vec<Part>),
    Fields(Vec<(&'static str, Part)>),
    Reference(Box<Part>),
}

impl Part {
    pub(crate) fn new<T: ?Sized>(value: &T, content: Content) -> Self {
        let address = Some(std::ptr::from_ref(value).addr());
        Self { address, rust_type: type_name::<T>(), content }
    }

    /// A struct or a tuple with these fields.
    pub fn with_fields<T>(value: &T, fields: Vec<(&'static str, Self)>) -> Self {
        Self::new(value, Content::Fields(fields))
    }

    /// A part that the tracer makes up, such as a tensor's shape.
    pub(crate) fn made_up(content: Content) -> Self {
        Self { address: None, rust_type: "", content }
    }

    fn children(&self) -> Vec<&Self> {
        match &self.content {
            Content::Array(items) => items.iter().collect(),
            Content::Fields(fields) => fields.iter().map(|(_, part)| part).collect(),
            Content::Reference(target) => vec![target],
            Content::Unknown | Content::Lanes(..) | Content::Window(_) => Vec::new(),
        }
    }

    fn children_mut(&mut self) -> Vec<&mut Self> {
        match &mut self.content {
            Content::Array(items) => items.iter_mut().collect(),
            Content::Fields(fields) => fields.iter_mut().map(|(_, part)| part).collect(),
            Content::Reference(target) => vec![target],
            Content::Unknown | Content::Lanes(..) | Content::Window(_) => Vec::new(),
        }
    }

    /// Forgets the addresses of what nothing can assign, since another variable may take its place
    /// once it has moved. What a `&mut` in it refers to can still be assigned.
    pub(crate) fn freeze(&mut self) {
        self.address = None;
        if !self.rust_type.starts_with("&mut ") {
            self.children_mut().into_iter().for_each(Self::freeze);
        }
    }

    /// Puts what `describe` gives in the place of each window.
    pub(super) fn open_windows(&mut self, describe: &mut impl FnMut(Handle) -> Content) {
        if let Content::Window(handle) = self.content {
            self.content = describe(handle);
        }
        self.children_mut().into_iter().for_each(|child| child.open_windows(describe));
    }

    /// The numbers and tiles in it, in order.
    pub(super) fn leaves(&self) -> Vec<Val> {
        match self.content {
            Content::Lanes(_, val) => vec![val],
            _ => self.children().into_iter().flat_map(Self::leaves).collect(),
        }
    }

    /// Takes in `new`, which has just been assigned, wherever this has the same place or one inside
    /// it. Returns the positions of the leaves that were replaced, unless none was.
    pub(super) fn replace(&mut self, new: &Self) -> Option<Vec<usize>> {
        if let Some(first) = self.replace_whole(new) {
            return Some((first..first + new.leaves().len()).collect());
        }
        let replaced = new.children().into_iter().filter_map(|child| self.replace(child));
        replaced.reduce(|all, more| [all, more].concat())
    }

    /// Replaces the part that has the place of `new`, and returns how many leaves come before it.
    fn replace_whole(&mut self, new: &Self) -> Option<usize> {
        if self.address.is_some() && (self.address, self.rust_type) == (new.address, new.rust_type)
        {
            *self = new.clone();
            return Some(0);
        }
        let mut before = 0;
        for child in self.children_mut() {
            if let Some(within) = child.replace_whole(new) {
                return Some(before + within);
            }
            before += child.leaves().len();
        }
        None
    }

    /// Its type, unless some of it is unknown or not yet set.
    pub(super) fn variable_type(&self) -> Option<VariableType> {
        match &self.content {
            Content::Unknown | Content::Window(_) => None,
            Content::Lanes(element, val) => {
                val.is_data().then(|| VariableType::Lanes(lanes_of(element, *val)))
            }
            Content::Reference(target) => target.variable_type(),
            Content::Array(items) => {
                let types: Vec<_> = items.iter().map(Self::variable_type).collect::<Option<_>>()?;
                // Some options in an array may be `None`, and others not.
                Some(match types.first().filter(|&first| types.iter().all(|ty| ty == first)) {
                    Some(item) => {
                        VariableType::Array { item: item.clone().into(), len: types.len() }
                    }
                    None => self.struct_type((0..).map(|i: usize| i.to_string()).zip(types)),
                })
            }
            Content::Fields(fields) => {
                let typed =
                    |(name, part): &(&str, Self)| Some(((*name).into(), part.variable_type()?));
                Some(self.struct_type(fields.iter().map(typed).collect::<Option<Vec<_>>>()?))
            }
        }
    }

    fn struct_type(
        &self,
        fields: impl IntoIterator<Item = (String, VariableType)>,
    ) -> VariableType {
        let fields = fields.into_iter().map(|(name, ty)| Field { name, ty }).collect();
        VariableType::Struct { name: as_written(self.rust_type), fields }
    }
}

/// The type of `val`, whose element type has this name.
pub(super) fn lanes_of(element: &str, val: Val) -> Lanes {
    let shape = val.ty.dims.iter().copied().collect();
    Lanes { element: element.to_owned(), lane: val.ty.lane, signed: val.ty.signed, shape }
}

/// A `type_name` as a kernel's source has that type: with no paths, and none of the stand-ins that the
/// macros put in.
fn as_written(rust_type: &str) -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:{}".contains(c);
    let mut text = String::new();
    for piece in rust_type.split_inclusive(|c| !is_in_path(c)) {
        text += match piece.rsplit("::").next().unwrap_or(piece) {
            "In<" | "InOut<" => "Tensor<",
            name => name,
        };
    }
    text = text.replace("InKernel", "");
    text = rewrite_between(&text, "Scalar<", '>', str::to_owned);
    rewrite_between(&text, "(C<", ')', |extents| {
        format!("S![{}]", extents.replace("C<", "").replace('>', "").trim_end_matches(','))
    })
}

/// Replaces each `open`, with all that follows it up to `close`, by what `rewrite` makes of the middle.
fn rewrite_between(text: &str, open: &str, close: char, rewrite: fn(&str) -> String) -> String {
    let mut pieces = text.split(open);
    let mut rewritten = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (middle, rest) = piece.split_once(close).unwrap_or((piece, ""));
        rewritten += &(rewrite(middle) + rest);
    }
    rewritten
}
