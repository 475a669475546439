//! Ops on pointers, views and tokens.
//!
//! The accesses here have no mask, token or hint. For one that has, fill in an
//! [`inst`](Builder::inst) and [`emit`](Builder::emit) it.

use super::Builder;
use crate::{Attrs, Opcode, Type, Value, ViewType};
use std::sync::Arc;

impl Builder<'_> {
    /// `pointers`, each moved by its signed distance in elements.
    pub fn offset(&mut self, pointers: Value, distances: Value) -> Value {
        self.binary(Opcode::Offset, pointers, distances, Attrs::default())
    }

    /// The numbers that `pointers` point to.
    pub fn load_pointers(&mut self, pointers: Value) -> Value {
        let tile = Type::tile(self.elem(pointers), &self.shape(pointers));
        self.emit(self.inst(Opcode::LoadPtr, &[pointers]), [tile, Type::Token])[0]
    }

    /// Stores `tile` where `pointers` point, and gives the store's token.
    pub fn store_pointers(&mut self, pointers: Value, tile: Value) -> Value {
        self.op(Opcode::StorePtr, &[pointers, tile], Attrs::default(), Type::Token)
    }

    /// Sees `tensor` as a grid of tiles, of the kind that `view` says.
    pub fn make_view(&mut self, tensor: Value, view: Arc<ViewType>) -> Value {
        let op = view.kind.maker();
        self.op(op, &[tensor], Attrs::default(), Type::View(view))
    }

    /// The tile of `view` at `index`.
    pub fn load_view(&mut self, view: Value, index: &[Value]) -> Value {
        let tile = match self.ty(view) {
            Type::View(view) => Type::tile(view.tensor.elem, &view.tile),
            other => other.clone(),
        };
        let load = self.inst(Opcode::LoadView, &[&[view], index].concat());
        self.emit(load, [tile, Type::Token])[0]
    }

    /// Stores `tile` to `view` at `index`, and gives the store's token.
    pub fn store_view(&mut self, view: Value, index: &[Value], tile: Value) -> Value {
        let operands = [&[tile, view], index].concat();
        self.op(Opcode::StoreView, &operands, Attrs::default(), Type::Token)
    }

    /// A token that follows all of `tokens`, however many they are.
    pub fn join_tokens(&mut self, tokens: &[Value]) -> Value {
        match tokens {
            [only] => *only,
            [] => self.op(Opcode::MakeToken, &[], Attrs::default(), Type::Token),
            _ => self.op(Opcode::JoinTokens, tokens, Attrs::default(), Type::Token),
        }
    }
}
