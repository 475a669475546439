//! Shrinks a module that makes the compiler fail, while it still does.
//!
//! Any op can go, since a parameter or a constant takes the place of its results. What is left
//! compiles, but may not run. To shrink a kernel that must still run, give [`shrink`] other edits.
//!
//! If the fault is in `sqrt`:
//!
//! ```text
//! entry (p) {                  entry (x) {
//!     x = load p
//!     y = sqrt x         =>        y = sqrt x
//!     store y to p
//! }                            }
//! ```

mod ops;
mod regions;
mod search;
mod stand_in;

use crate::{Block, Function, Module, Payload, Value, verify};
pub use regions::{drop_carried, flatten};
use rustc_hash::{FxHashMap, FxHashSet};
pub use search::{Edit, Places, shrink};

/// The smallest module found for which `still_fails` holds. It should hold for `module`.
///
/// `still_fails` sees only modules that verify, and none twice. A module that does not verify comes
/// back as it is.
pub fn reduce(module: Module, still_fails: &mut dyn FnMut(&Module) -> bool) -> Module {
    if verify(&module).is_err() {
        return module;
    }
    shrink(module, EDITS, &mut |module| verify(module).is_ok() && still_fails(module))
}

/// Those that remove most come first. The search ends because each edit leaves fewer regions, or as
/// many and fewer ops, or as many of both and fewer operands or parameters.
const EDITS: &[Edit<Module>] = &[
    drop_functions,
    |module, places| each(module, places, ops::drop_with_inputs),
    |module, places| each(module, places, |f, places| regions::flatten(f, places, 0)),
    |module, places| each(module, places, |f, places| regions::flatten(f, places, 1)),
    |module, places| each(module, places, ops::store_and_return),
    |module, places| each(module, places, ops::drop_alone),
    |module, places| each(module, places, regions::drop_carried),
    |module, places| each(module, places, ops::forward),
    |module, places| each(module, places, ops::drop_optional_operands),
    |module, places| each(module, places, ops::drop_parameters),
    drop_globals,
];

/// Makes `edit` to every function, whose places then count as one list.
fn each(module: &mut Module, places: &mut Places, edit: fn(&mut Function, &mut Places)) {
    module.functions.iter_mut().for_each(|function| edit(function, places));
}

fn drop_functions(module: &mut Module, places: &mut Places) {
    let mut functions = std::mem::take(&mut module.functions);
    module.functions.extend(functions.extract_if(.., |_| !places.pick()));
    // One stays, even if the fault needs none.
    if module.functions.is_empty() {
        module.functions.extend(functions.into_iter().next());
    }
}

/// Drops globals that no op names.
fn drop_globals(module: &mut Module, places: &mut Places) {
    let mut named = FxHashSet::default();
    for function in &module.functions {
        function.body.walk(&mut |inst| {
            if let Payload::Text(text) = &inst.attrs.payload {
                named.insert(&**text);
            }
        });
    }
    module.globals.retain(|global| named.contains(&*global.name) || !places.pick());
}

/// The values that some op reads.
fn used_values(body: &Block) -> FxHashSet<Value> {
    let mut used = FxHashSet::default();
    body.walk(&mut |inst| used.extend(inst.uses()));
    used
}

/// Values to read in place of others. A replacement is defined before what it replaces.
type Replacements = FxHashMap<Value, Value>;

/// Makes each use in `body` read its replacement, or the replacement of that.
fn substitute(body: &mut Block, replacements: &Replacements) {
    body.walk_mut(&mut |inst| {
        for value in inst.uses_mut() {
            while let Some(&other) = replacements.get(value) {
                *value = other;
            }
        }
    });
}
