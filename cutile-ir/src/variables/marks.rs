//! Chooses the places where a debugger can stop.
//!
//! `tileiras` moves, merges and interleaves ops even at `-O0`, so their own lines say little of how far
//! a block has got. It does keep the order of accesses that tokens chain. So one such access is put
//! wherever the code goes on to another line. That is a *mark*, and all machine code up to the next
//! mark counts as its line.
//!
//! A mark is a *statement* if it begins its line, and only there do breakpoints and `next` stop. A line
//! begins when its call gets further than it has been, or when a loop goes round:
//!
//! ```text
//! 3  for k in 0..n {              statement 3; for k {
//! 4      let y = half(x)                  update k; statement 4; update v
//! 5          .sqrt();       =>            statement 9; mulf
//! 6  }                                    statement 5; sqrt
//! 8  fn half(v: f32) -> f32 {             mark 4; update y
//! 9      v * 0.5                          statement 3; continue
//! 10 }                            }
//! ```

use crate::{Builder, Function, Inst, Loc, Location, Opcode, SubprogramId};

/// A place from which on the code belongs to one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    /// The line, with the calls that led there and the variables that are visible.
    pub loc: Loc,
    /// Whether the line begins here.
    pub is_statement: bool,
}

impl Mark {
    /// The line that `tileiras` is told for the first mark of a function. The others count on from it,
    /// so the line table of a cubin says where each has ended up. No source file is this long.
    pub const FIRST_LINE: u32 = 1 << 24;
}

/// How far one call has got.
#[derive(Clone)]
struct Call {
    subprogram: SubprogramId,
    caller: Loc,
    /// The line of its latest statement.
    line: u32,
    /// The updates that it has made. One comes again when an unrolled loop goes round.
    updates: Vec<u32>,
}

impl Call {
    fn contains(&self, location: &Location) -> bool {
        (self.subprogram, self.caller) == (location.subprogram, location.caller)
    }

    /// Moves to an op on `line`, which may be an update. Returns whether that begins the line.
    fn advance(&mut self, line: u32, update: Option<u32>) -> bool {
        let earlier = self.updates.iter().position(|&made| Some(made) == update);
        self.updates.truncate(earlier.unwrap_or(self.updates.len()));
        self.updates.extend(update);
        let begins = line > self.line || earlier.is_some();
        if begins {
            self.line = line;
        }
        begins
    }
}

/// How far the code has got at one op.
#[derive(Clone, Default)]
struct Progress {
    /// The calls in progress, with the kernel first.
    calls: Vec<Call>,
    /// The latest mark, unless a branch has begun or ended since.
    marked: Option<Loc>,
    /// The innermost loop.
    in_loop: Option<Loc>,
}

struct Marker<'a> {
    marks: Vec<Mark>,
    write: &'a mut dyn FnMut(&mut Builder<'_>, u32),
}

/// Calls `write` in the place of each mark, with its position in the list that this returns.
pub(super) fn insert(
    function: &mut Function,
    write: &mut dyn FnMut(&mut Builder<'_>, u32),
) -> Vec<Mark> {
    // No debugger is to stop before the kernel's parameters are set.
    let sets_parameter =
        |inst: &Inst| inst.attrs.notes.update.is_some() && inst.loc == function.loc;
    let mut prologue = function.body.insts.iter().rposition(sets_parameter).map_or(0, |at| at + 1);

    let mut marker = Marker { marks: Vec::new(), write };
    let mut progress = Progress::default();
    function.rewrite_top_down(|b, inst| match prologue.checked_sub(1) {
        Some(rest) => {
            prologue = rest;
            b.push(inst);
        }
        None => marker.inst(b, inst, &mut progress),
    });
    marker.marks
}

impl Marker<'_> {
    fn inst(&mut self, b: &mut Builder<'_>, mut inst: Inst, progress: &mut Progress) {
        if belongs_to_its_line(b.function(), &inst) {
            self.reach(b, &inst, progress);
        }
        match (inst.op, progress.in_loop) {
            (Opcode::If | Opcode::For | Opcode::Loop, _) => self.regions(b, &mut inst, progress),
            (Opcode::Continue, Some(header)) => self.mark(b, header, true, progress),
            _ => {}
        }
        b.push(inst);
    }

    /// Marks each line that `inst` begins, in its callers first, or else the line that it goes back to.
    fn reach(&mut self, b: &mut Builder<'_>, inst: &Inst, progress: &mut Progress) {
        let chain = b.function().locations.calls_to(inst.loc);
        let in_progress = progress.calls.iter().zip(&chain);
        let kept = in_progress.take_while(|(call, (_, location))| call.contains(location)).count();
        progress.calls.truncate(kept);

        for (depth, &(loc, Location { subprogram, caller, line, .. })) in chain.iter().enumerate() {
            if depth == progress.calls.len() {
                progress.calls.push(Call { subprogram, caller, line: 0, updates: Vec::new() });
            }
            let update = inst.attrs.notes.update.filter(|_| loc == inst.loc);
            if progress.calls[depth].advance(line, update) {
                self.mark(b, loc, true, progress);
            }
        }

        let line_of = |loc| {
            let location = b.function().locations.get(loc)?;
            Some((location.subprogram, location.caller, location.line))
        };
        let is_marked = progress.marked.and_then(line_of) == line_of(inst.loc);
        if !is_marked && inst.op != Opcode::Continue {
            self.mark(b, inst.loc, false, progress);
        }
    }

    /// Each region begins where its op is. The code after it goes on from the one that got furthest.
    fn regions(&mut self, b: &mut Builder<'_>, inst: &mut Inst, progress: &mut Progress) {
        progress.marked = None;
        let in_loop = if inst.op == Opcode::If { progress.in_loop } else { Some(inst.loc) };
        let depth = progress.calls.len();
        let ends = inst.regions.iter_mut().map(|region| {
            let mut inside = Progress { in_loop, ..progress.clone() };
            b.rewrite_list(&mut region.insts, |b, inner| self.inst(b, inner, &mut inside));
            inside.calls.truncate(depth);
            inside.calls
        });
        let furthest =
            ends.max_by_key(|calls| calls.last().map(|call| (call.line, call.updates.len())));
        progress.calls = furthest.unwrap_or_default();
    }

    fn mark(&mut self, b: &mut Builder<'_>, loc: Loc, is_statement: bool, progress: &mut Progress) {
        if b.function().locations.get(loc).is_some() {
            (self.write)(b, self.marks.len() as u32);
            self.marks.push(Mark { loc, is_statement });
            progress.marked = Some(loc);
        }
    }
}

/// Whether `inst` is code that the user wrote on its line, and no mere bookkeeping.
fn belongs_to_its_line(function: &Function, inst: &Inst) -> bool {
    use Opcode::*;
    let is_located = inst.loc != Loc::UNKNOWN && inst.loc != function.loc;
    is_located && !matches!(inst.op, Constant | Assume | MakeToken | JoinTokens | Yield)
}
