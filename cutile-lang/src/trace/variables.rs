//! Follows the user's variables, in a kernel that is lowered for a debugger or a trace.
//!
//! The macros announce each binding, each assignment and the end of each block. From those the
//! tracer knows which variables are alive, and emits an [update](cutile_ir::variables) for each
//! change. The location of each op names those that are visible:
//!
//! ```text
//! let x = 1;              update x                  visible: none
//! let mut y;                                        `y` is alive, but not set
//! y = x + 1;       =>     addi; update y            visible: x
//! let x = y * 2;          muli; update x'           visible: x, y
//! out.store(x);           store                     visible: y, x'
//! ```

use super::{
    Content, Handle, PRINT_SPACE, Part, TensorInfo, Tracer, Ty, Val, Window, part::lanes_of,
};
use cutile_ir::{
    Attrs, Lane, Loc, Location, Notes, Opcode, Payload, SubprogramId, Type,
    variables::{ScopeId, Update, Variable, VariableId, VariableKind},
};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// How a name is bound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    /// As a function's parameter.
    Parameter,
    /// As a const generic.
    Generic,
    /// By a pattern in a body.
    Local,
}

/// Where a variable is declared. Two that are alive at once differ in this.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    /// How many calls are in progress.
    depth: usize,
    /// How many variables of the call are alive already. A macro's bindings may share a position.
    position: usize,
    subprogram: SubprogramId,
    line: u32,
}

/// A variable whose block has not ended.
struct Alive {
    name: &'static str,
    kind: VariableKind,
    site: Site,
    content: Part,
    /// Its entry in the function's table, while it is set. That changes with its type, as when an
    /// option becomes `Some`.
    id: Option<VariableId>,
}

/// The variables of one lowering.
#[derive(Default)]
pub(super) struct Watch {
    /// Oldest first.
    alive: Vec<Alive>,
    /// The number of each entry in the function's tables.
    ids: FxHashMap<(Site, Variable), VariableId>,
    scopes: FxHashMap<Vec<VariableId>, ScopeId>,
    updates: FxHashMap<Update, u32>,
}

impl Tracer {
    /// Whether variables are followed at this point. A combiner runs for many lanes at once, so its
    /// variables have no one value.
    pub(crate) fn is_watching(&self) -> bool {
        self.watch.is_some() && self.combiner_start.is_none()
    }

    fn watch(&mut self) -> &mut Watch {
        self.watch.get_or_insert_default()
    }

    /// A mark to [`end_variables`](Self::end_variables) back to.
    pub(crate) fn alive_variables(&mut self) -> usize {
        self.watch().alive.len()
    }

    /// Ends all but the `kept` oldest variables.
    pub(crate) fn end_variables(&mut self, kept: usize) {
        self.watch().alive.truncate(kept);
        self.relocate();
    }

    /// Binds `name` to `content` at the current location.
    pub(crate) fn declare_variable(&mut self, name: &'static str, binding: Binding, content: Part) {
        let Some(&here) = self.function.locations.get(self.loc) else { return };
        let depth = self.call_depth();
        let position = self.watch().alive.iter().filter(|other| other.site.depth == depth).count();
        let site = Site { depth, position, subprogram: here.subprogram, line: here.line };
        let kind = match binding {
            Binding::Parameter => VariableKind::Parameter,
            Binding::Generic | Binding::Local => VariableKind::Local,
        };
        let content = self.with_tensors_described(content);
        let mut variable = Alive { name, kind, site, content, id: None };
        variable.id = self.identify(&variable);

        // A debugger that stops as a function begins must find its parameters set.
        let op_loc = match (binding, here.caller) {
            (Binding::Local, _) => self.loc,
            (_, Loc::UNKNOWN) => self.function.loc,
            (_, call) => call,
        };
        self.update_whole(&mut variable, op_loc);
        self.watch().alive.push(variable);
        self.relocate();
    }

    /// Updates each variable that has the place which was just given `new`.
    pub(crate) fn note_assignment(&mut self, new: Part) {
        self.change_variables(new, |t, variable, old_id, replaced| {
            if variable.id != old_id {
                return t.update_whole(variable, t.loc);
            }
            for run in replaced.chunk_by(|leaf, next| leaf + 1 == *next) {
                t.update(variable, run[0]..run[0] + run.len(), t.loc);
            }
        });
    }

    /// Takes note that a branch or loop has put `restored` back in its place. No value changes at run
    /// time, but a variable that one arm has set is unset again in the next.
    pub(crate) fn note_restored(&mut self, restored: Part) {
        self.change_variables(restored, |_, _, _, _| {});
    }

    /// Puts `new` into each variable that has its place. `changed` is then given that variable, its
    /// entry from before, and the positions of its new leaves.
    fn change_variables(
        &mut self,
        new: Part,
        changed: impl Fn(&mut Self, &mut Alive, Option<VariableId>, Vec<usize>),
    ) {
        let new = self.with_tensors_described(new);
        let mut alive = std::mem::take(&mut self.watch().alive);
        for variable in &mut alive {
            if let Some(replaced) = variable.content.replace(&new) {
                let old_id = variable.id;
                variable.id = self.identify(variable);
                changed(self, variable, old_id, replaced);
            }
        }
        self.watch().alive = alive;
        self.relocate();
    }

    /// Records the tile that is being stored through `window`.
    pub(super) fn note_store(&mut self, window: &Window, tile: Val) {
        if !self.is_watching() {
            return;
        }
        let TensorInfo { name, element, .. } = *self.tensor(window);
        let Some(&Location { subprogram, line, .. }) = self.function.locations.get(self.loc) else {
            return;
        };
        let site = Site { depth: 0, position: 0, subprogram, line };
        let content = Part::made_up(Content::Lanes(element, tile));
        let mut stored = Alive { name, kind: VariableKind::Stored, site, content, id: None };
        stored.id = self.identify(&stored);
        self.update_whole(&mut stored, self.loc);
    }

    /// The variables that the innermost call can name.
    pub(super) fn visible_variables(&mut self) -> ScopeId {
        let depth = self.call_depth();
        let Some(watch) = &mut self.watch else { return ScopeId::EMPTY };
        let own =
            Vec::from_iter(watch.alive.iter().filter(|variable| variable.site.depth == depth));
        let mut visible = Vec::new();
        for (position, variable) in own.iter().enumerate() {
            let is_shadowed = own[position + 1..].iter().any(|newer| newer.name == variable.name);
            if variable.kind == VariableKind::Parameter || !is_shadowed {
                visible.extend(variable.id);
            }
        }
        if visible.is_empty() {
            return ScopeId::EMPTY;
        }
        let scopes = &mut self.function.variables.scopes;
        *watch.scopes.entry(visible).or_insert_with_key(|visible| {
            scopes.push(visible.clone());
            ScopeId(scopes.len() as u32)
        })
    }

    /// Gives the next op the variables that are visible now.
    fn relocate(&mut self) {
        if let Some(&Location { line, column, .. }) = self.function.locations.get(self.loc) {
            self.move_to(line, column);
        }
    }

    /// The entry of `variable` in the function's table, if it is set.
    fn identify(&mut self, variable: &Alive) -> Option<VariableId> {
        let Alive { name, kind, site, .. } = *variable;
        let ty = variable.content.variable_type()?;
        let entry = Variable { name: name.to_owned(), kind, ty, line: site.line };
        let all = &mut self.function.variables.all;
        let id = self.watch.as_mut()?.ids.entry((site, entry)).or_insert_with_key(|(_, entry)| {
            all.push(entry.clone());
            VariableId(all.len() as u32 - 1)
        });
        Some(*id)
    }

    /// Gives each tensor in `part` its address, its shape and its strides. An output also gets the
    /// index of its block's tile.
    fn with_tensors_described(&self, mut part: Part) -> Part {
        part.open_windows(&mut |handle: Handle| {
            let Some(window) = self.window(handle) else { return Content::Unknown };
            let tensor = self.tensor(window);
            let list = |numbers: Vec<Val>| {
                let number = |val| Part::made_up(Content::Lanes("usize", val));
                Part::made_up(Content::Array(numbers.into_iter().map(number).collect()))
            };
            let axes = || 0..window.axes.len();
            let mut fields = vec![(
                "data",
                Part::made_up(Content::Lanes(tensor.element, self.slice(window).base)),
            )];
            if !window.axes.is_empty() {
                fields
                    .push(("shape", list(axes().map(|axis| self.extent(window, axis)).collect())));
                fields.push((
                    "strides",
                    list(axes().map(|axis| self.stride(window, axis)).collect()),
                ));
            }
            if !window.index.is_empty() {
                fields.push(("index", list(window.index.clone())));
            }
            Content::Fields(fields)
        });
        part
    }

    fn update_whole(&mut self, variable: &mut Alive, op_loc: Loc) {
        self.update(variable, 0..variable.content.leaves().len(), op_loc);
    }

    /// Emits at `op_loc` the update of some `leaves` of `variable`.
    fn update(&mut self, variable: &mut Alive, leaves: Range<usize>, op_loc: Loc) {
        let vals = variable.content.leaves()[leaves.clone()].to_vec();
        // Host code can keep a value past its block. That is a mistake only if the kernel uses it.
        if !vals.iter().all(|&val| self.can_use(val)) {
            variable.id = None;
        }
        let Some(id) = variable.id.filter(|_| !vals.is_empty() && !self.halted()) else { return };
        let number = self.number_update(Update { variable: id, leaves, loc: self.loc });

        let source_loc = std::mem::replace(&mut self.loc, op_loc);
        let stored: Vec<Val> = vals.into_iter().map(|val| self.as_stored(val)).collect();
        let operands = self.values(&stored);
        let conversion = |val: &Val| if val.ty.elem().is_float() { "%f" } else { "%d" };
        let format: String = stored.iter().map(conversion).collect();
        let notes = Notes { space: Some(PRINT_SPACE), update: Some(number), ..Notes::default() };
        let attrs = Attrs { notes, ..Payload::Text(format.into()).into() };
        self.push(self.inst(Opcode::Print, &operands, attrs), [Type::Token]);
        self.loc = source_loc;
    }

    fn number_update(&mut self, update: Update) -> u32 {
        let updates = &mut self.function.variables.updates;
        let numbers = &mut self.watch.get_or_insert_default().updates;
        *numbers.entry(update).or_insert_with_key(|update| {
            updates.push(update.clone());
            updates.len() as u32 - 1
        })
    }

    /// The same numbers, in the type in which they are kept in memory.
    fn as_stored(&mut self, val: Val) -> Val {
        let elem = lanes_of("", val).stored_elem();
        let stored = Ty::scalar(elem, val.ty.signed).shaped(val.ty.dims);
        match val.ty.lane {
            Lane::Ptr(_) => self.op(Opcode::PtrToInt, &[val], Attrs::default(), stored),
            Lane::Num(_) => self.cast(val, stored),
        }
    }
}
