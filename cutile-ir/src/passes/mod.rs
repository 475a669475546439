//! From what the front end emits to what `tileiras` and the CPU executor get.
//!
//! [`prepare`] runs once for a kernel, and [`specialize`] once for each kind of launch. Both take a
//! verified function without tokens.

mod arguments;
mod checks;
mod dead_code;
mod defaults;
mod faults;
mod fuse;
mod interior;
mod loop_bounds;
mod narrow;
mod tokens;

pub use arguments::Fact;

use crate::{
    Block, EntryHints, Function, Inst, Opcode, Value,
    analysis::{LaunchChecks, Proven, Site},
};

/// Removes what no launch needs, and finds the checks that a launch can decide.
pub fn prepare(function: &mut Function) -> LaunchChecks {
    checks::remove_implied(function);
    dead_code::remove(function);
    LaunchChecks::of(function)
}

/// What is known of one kind of launch.
#[derive(Debug)]
pub struct Specialization<'a> {
    /// One for each parameter.
    pub facts: &'a [Fact],
    /// What [`prepare`] returned.
    pub checks: &'a LaunchChecks,
    /// Those of its checks that hold.
    pub proven: Proven,
    /// The [spaces](crate::Notes::space) that nothing writes.
    pub read_only: &'a [u32],
    /// The user's hints. Those left out are chosen.
    pub hints: EntryHints,
    /// Whether a product and a sum may be rounded once.
    pub fuse: bool,
}

/// Makes `function` the code for one kind of launch, and returns the checks that are left in it.
/// If there are any, it has one more parameter: the address of an `i32`, where a check stores its
/// position in the list, plus one, before it stops the kernel.
pub fn specialize(function: &mut Function, launch: &Specialization<'_>) -> Vec<Site> {
    arguments::assume(function, launch.facts);
    checks::remove(function, &launch.checks.numbers(launch.proven));
    let checked = contains(function, Opcode::Assert);
    if checked {
        checks::hoist(function);
    }
    // Before tokens, which would keep dead loads alive, and before fusing, which counts uses.
    dead_code::remove(function);
    if launch.fuse {
        fuse::multiply_add(function);
    }
    // Before narrowing, which hides that an index is a loop's counter.
    tokens::thread(function, launch.read_only);
    defaults::choose(function, launch.hints);
    interior::split(function);
    narrow::to_32_bits(function);
    if contains(function, Opcode::For) {
        loop_bounds::make_safe(function);
    }
    let sites = if checked { faults::report(function) } else { Vec::new() };
    dead_code::remove(function);
    sites
}

/// Runs `rewrite` on the body, which is out of the function meanwhile so that both can change.
fn with_body(function: &mut Function, rewrite: impl FnOnce(&mut Function, &mut Block)) {
    let mut body = std::mem::take(&mut function.body);
    rewrite(function, &mut body);
    function.body = body;
}

/// Gives each instruction, those in its regions first, to `rewrite`, which appends what replaces it.
pub(crate) fn rebuild(block: &mut Block, rewrite: &mut impl FnMut(Inst, &mut Vec<Inst>)) {
    let room = Vec::with_capacity(block.insts.len() * 5 / 4);
    for mut inst in std::mem::replace(&mut block.insts, room) {
        inst.regions.iter_mut().for_each(|region| rebuild(region, rewrite));
        rewrite(inst, &mut block.insts);
    }
}

fn contains(function: &Function, op: Opcode) -> bool {
    function.body.any(|inst| inst.op == op)
}

/// The instruction that defines each value, where one does.
fn definitions<'a>(
    function: &Function,
    body: &'a Block,
) -> impl Fn(Value) -> Option<&'a Inst> + use<'a> {
    let mut table = vec![None; function.types.len()];
    body.walk(&mut |inst| {
        inst.results.iter().for_each(|result| table[result.index()] = Some(inst))
    });
    move |value| table.get(value.index()).copied().flatten()
}
