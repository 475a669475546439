//! Resolves the names in `#[shape(..)]` and `#[like(..)]` to the arguments that give their values.
//!
//! The first required input that has a name as one of its axes defines it. `..` is defined in the same way.
//!
//! ```text
//! #[shape(.., n)] x        any leading axes, then any extent
//! #[shape(n / 2)] bias     the last axis of argument 0, divided by 2
//! #[like(x)] y             the leading axes of argument 0, then its last
//! ```

use super::parse::{Kind, Parameter, Shape, Tensor};
use proc_macro2::TokenStream;
use quote::quote;
use syn::{BinOp, Error, Expr, Ident, Lit};

pub(super) struct Shapes<'a> {
    /// The parameters that a caller passes.
    pub arguments: &'a [&'a Parameter],
    /// The module of the types that describe a signature.
    pub private: &'a TokenStream,
}

fn is_dots(axis: &Expr) -> bool {
    matches!(axis, Expr::Range(range) if range.start.is_none() && range.end.is_none())
}

/// Whether the axes start with `..`, and the others.
fn split_leading(axes: &[Expr]) -> (bool, &[Expr]) {
    match axes {
        [first, rest @ ..] if is_dots(first) => (true, rest),
        _ => (false, axes),
    }
}

impl Shapes<'_> {
    /// The `Pattern` of `parameter`, which is `tensor`.
    pub fn pattern(&self, parameter: &Parameter, tensor: &Tensor) -> syn::Result<TokenStream> {
        let private = self.private;
        let refuse = |message: &str| Err(Error::new(parameter.name.span(), message));
        let may_be_absent = tensor.is_optional && parameter.is_output();
        if may_be_absent && !matches!(tensor.shape, Shape::Like(_)) {
            return refuse("an optional output needs `#[like(..)]` of an optional input");
        }
        match &tensor.shape {
            Shape::Unstated if parameter.is_output() => {
                refuse("state the shape of this output, with `#[like(x)]` or `#[shape(.., n)]`")
            }
            Shape::Unstated => {
                let axes = vec![quote!(#private::Extent::Any); tensor.rank];
                Ok(
                    quote!(#private::Pattern { leading: #private::Leading::None, axes: &[#(#axes),*], like: None }),
                )
            }
            Shape::Like(model) => self.like(parameter, tensor, model),
            Shape::Axes(axes) if axes.len() != tensor.rank => refuse(&format!(
                "this tensor's rank is {}, so its shape needs as many entries; `..` counts as one",
                tensor.rank
            )),
            Shape::Axes(axes) => self.stated(parameter, axes),
        }
    }

    fn stated(&self, parameter: &Parameter, all: &[Expr]) -> syn::Result<TokenStream> {
        let private = self.private;
        let (has_leading, axes) = split_leading(all);
        let leading = if has_leading {
            let has_dots = |(_, axes): &(usize, &[Expr])| split_leading(axes).0;
            let Some((of, _)) = self.defining_inputs().find(has_dots) else {
                return Err(Error::new_spanned(&all[0], "no required input has `..` in its shape"));
            };
            quote!(#private::Leading::Of(#of))
        } else {
            quote!(#private::Leading::None)
        };
        let extent = |axis: &Expr| match axis {
            Expr::Infer(_) if !parameter.is_output() => Ok(quote!(#private::Extent::Any)),
            _ => self.extent(axis),
        };
        let axes = axes.iter().map(extent).collect::<syn::Result<Vec<_>>>()?;
        Ok(quote!(#private::Pattern { leading: #leading, axes: &[#(#axes),*], like: None }))
    }

    fn like(
        &self,
        parameter: &Parameter,
        tensor: &Tensor,
        name: &Ident,
    ) -> syn::Result<TokenStream> {
        let private = self.private;
        let refuse = |message: String| Err(Error::new(name.span(), message));
        let found = self.arguments.iter().enumerate().find(|(_, it)| it.name == *name);
        let Some((of, model)) = found.and_then(|(of, it)| Some((of, it.tensor()?))) else {
            return refuse(format!("`{name}` is not an input of this operation"));
        };
        if matches!(model.shape, Shape::Like(_)) {
            return refuse(format!("`{name}` is itself like another input: name that one"));
        }
        if model.rank != tensor.rank {
            return refuse(format!("`{name}` has rank {}, not {}", model.rank, tensor.rank));
        }
        if model.is_optional != (tensor.is_optional && parameter.is_output()) {
            return refuse(
                "an optional output is like an optional input, and nothing else is".into(),
            );
        }
        let has_leading = matches!(&model.shape, Shape::Axes(axes) if split_leading(axes).0);
        let leading = if has_leading { quote!(Of(#of)) } else { quote!(None) };
        let from_end = (0..model.rank - usize::from(has_leading)).rev();
        Ok(quote!(#private::Pattern {
            leading: #private::Leading::#leading,
            axes: &[#(#private::Extent::Axis { of: #of, from_end: #from_end }),*],
            like: Some(#of),
        }))
    }

    /// The position and the axes of each required input that states them.
    fn defining_inputs(&self) -> impl Iterator<Item = (usize, &[Expr])> {
        self.arguments.iter().enumerate().filter_map(|(position, it)| match it.tensor()? {
            Tensor { shape: Shape::Axes(axes), is_optional: false, .. } => {
                Some((position, &axes[..]))
            }
            _ => None,
        })
    }

    fn extent(&self, expression: &Expr) -> syn::Result<TokenStream> {
        let private = self.private;
        let unknown = || {
            let message = "expected a name, a number, or `+`, `-`, `*` or `/` of those; only the first axis may be `..`, and only an input's `_`";
            Error::new_spanned(expression, message)
        };
        match expression {
            Expr::Paren(inner) => self.extent(&inner.expr),
            Expr::Group(inner) => self.extent(&inner.expr),
            Expr::Lit(literal) => {
                let Lit::Int(number) = &literal.lit else { return Err(unknown()) };
                let number: usize = number.base10_parse()?;
                Ok(quote!(#private::Extent::Number(#number)))
            }
            Expr::Path(path) => self.named(path.path.get_ident().ok_or_else(unknown)?),
            Expr::Binary(binary) => {
                let operator = match binary.op {
                    BinOp::Add(_) => quote!(Add),
                    BinOp::Sub(_) => quote!(Subtract),
                    BinOp::Mul(_) => quote!(Multiply),
                    BinOp::Div(_) => quote!(Divide),
                    _ => return Err(unknown()),
                };
                let left = self.extent(&binary.left)?;
                let right = self.extent(&binary.right)?;
                Ok(
                    quote!(#private::Extent::Computed(#private::Operator::#operator, &#left, &#right)),
                )
            }
            _ => Err(unknown()),
        }
    }

    fn named(&self, name: &Ident) -> syn::Result<TokenStream> {
        let private = self.private;
        let is_number = |it: &&Parameter| it.name == *name && matches!(it.kind, Kind::Number);
        if let Some(of) = self.arguments.iter().position(is_number) {
            let ty = &self.arguments[of].ty;
            // The type's own span shows which parameter is no `usize`.
            return Ok(quote!(#private::Extent::argument(#of, ::core::marker::PhantomData::<#ty>)));
        }
        let is_name = |axis: &Expr| matches!(axis, Expr::Path(path) if path.path.is_ident(name));
        for (of, axes) in self.defining_inputs() {
            if let Some(axis) = axes.iter().position(is_name) {
                let from_end = axes.len() - 1 - axis;
                return Ok(quote!(#private::Extent::Axis { of: #of, from_end: #from_end }));
            }
        }
        let message = format!(
            "nothing gives `{name}` a value: make it an axis of a required input, or a `usize` parameter"
        );
        Err(Error::new(name.span(), message))
    }
}
