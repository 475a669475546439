//! The race check and the shuffle mode.

use crate::builder::{Buffer, Kernel, atomic, run};
use cutile_cpu::{AccessKind, Fault, FaultKind, Options};
use cutile_ir::{AtomicMode::Add, Elem::*, MemoryOrder::*, Opcode::*, Predicate::Eq, *};
use std::collections::BTreeSet;

/// Runs `blocks` blocks with the race check on. `build` gets a pointer to 32 zeros and the block's index.
fn watched(blocks: u32, build: impl FnOnce(&mut Kernel, Value, Value)) -> Result<Vec<i32>, Fault> {
    let mut k = Kernel::new();
    let (base, block) = (k.pointer(I32), k.block_id()[0]);
    build(&mut k, base, block);
    let mut buffer = Buffer::of(&[0; 32]);
    run(&k.program(), [blocks, 1, 1], &mut [&mut buffer], &Options::new().check_races(true))?;
    Ok(buffer.read().to_vec())
}

/// The kind and block of each side of a race, the earlier first.
#[track_caller]
fn sides(outcome: Result<Vec<i32>, Fault>) -> [(AccessKind, u32); 2] {
    match outcome.unwrap_err() {
        Fault {
            kind: FaultKind::Race { access, other_access, other_block, .. }, block, ..
        } => [(other_access, other_block[0]), (access, block[0])],
        fault => panic!("{fault}"),
    }
}

fn in_block(k: &mut Kernel, block: Value, index: i32, body: impl FnOnce(&mut Kernel)) {
    let index = k.int(index);
    let chosen = k.compare(Eq, block, index);
    k.when(chosen, |k| {
        body(k);
        (Yield, vec![])
    });
}

#[test]
fn overlapping_tiles_race() {
    let write = |pitch| {
        watched(3, |k, base, block| {
            let (tensor, tile) = (k.tensor(base, &[32], &[1]), k.splat(block, &[4]));
            let view =
                k.view(tensor, &[4], |view| view.kind = ViewKind::Strided([pitch][..].into()));
            k.store_view(tile, view, &[block]);
        })
    };
    assert_eq!(write(4).unwrap()[..12], [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]);
    assert_eq!(sides(write(3)), [(AccessKind::Write, 0), (AccessKind::Write, 1)]);
}

#[test]
fn a_race_shows_both_lines() {
    let mut lines = [0; 2];
    let outcome = watched(4, |k, base, block| {
        let (offsets, five) = (k.iota(&[8]), k.int(5));
        let (row, cell) = (k.offset(base, offsets), k.offset(base, five));
        lines[0] = line!() + 1;
        k.load(row, None);
        lines[1] = line!() + 1;
        in_block(k, block, 3, |k| _ = k.store(cell, five, None));
    });
    let text = outcome.clone().unwrap_err().to_string();
    let (this, other) = text.split_once("note: the other read is in block [0, 0, 0]").unwrap();
    assert!(
        this.contains(&format!(":{}:", lines[1])) && other.contains(&format!(":{}:", lines[0])),
        "{text}"
    );
    assert_eq!(sides(outcome), [(AccessKind::Read, 0), (AccessKind::Write, 3)]);
}

#[test]
fn atomics_race_only_with_plain_accesses() {
    let count = |scope, peek: bool| {
        watched(5, |k, base, block| {
            k.access(AtomicRmw, &[base, block], |inst| {
                atomic(Relaxed, Some(Add), None)(inst);
                inst.attrs.scope = Some(scope);
            });
            in_block(k, block, if peek { 2 } else { -1 }, |k| _ = k.load(base, None));
        })
    };
    assert_eq!(count(MemoryScope::Device, false).unwrap()[0], 10);
    assert_eq!(
        sides(count(MemoryScope::Device, true)),
        [(AccessKind::AtomicWrite, 0), (AccessKind::Read, 2)]
    );
    assert_eq!(
        sides(count(MemoryScope::Block, false)),
        [(AccessKind::Write, 0), (AccessKind::Write, 1)]
    );
}

/// Each block writes its own cell and takes a ticket, and the last reads them all.
#[test]
fn release_and_acquire_order_plain_accesses() {
    let gather = |publish, observe, early: bool| {
        watched(8, |k, base, block| {
            let (one, last, offsets) = (k.int(1), k.int(31), k.iota(&[8]));
            let (cell, tickets) = (k.offset(base, block), k.offset(base, last));
            let written = early.then(|| k.store(cell, one, None));
            let token = k.access(AtomicRmw, &[tickets, one], atomic(publish, Some(Add), written)).1;
            if !early {
                k.store(cell, one, Some(token));
            }
            in_block(k, block, 7, |k| {
                let token = k.access(LoadPtr, &[tickets], atomic(observe, None, Some(token))).1;
                let cells = k.offset(base, offsets);
                k.load(cells, Some(token));
            });
        })
    };
    assert!(gather(Release, Acquire, true).is_ok() && gather(AcqRel, Relaxed, true).is_ok());
    for outcome in [
        gather(Relaxed, Acquire, true),
        gather(Release, Relaxed, true),
        gather(AcqRel, Acquire, false),
    ] {
        assert_eq!(sides(outcome), [(AccessKind::Write, 0), (AccessKind::Read, 7)]);
    }
}

#[test]
fn a_lock_orders_what_it_guards() {
    let add = |unlock| {
        watched(6, |k, lock, block| {
            let (zero, one) = (k.int(0), k.int(1));
            let total = k.offset(lock, one);
            let token = k.access(AtomicCas, &[lock, zero, one], atomic(Acquire, None, None)).1;
            let (old, token) = k.load(total, Some(token));
            let new = k.same(AddI, &[old, block]);
            let token = k.store(total, new, Some(token));
            k.inst(StorePtr, &[lock, zero], &[Type::Token], atomic(unlock, None, Some(token)));
        })
    };
    assert_eq!(add(Release).unwrap()[1], 15);
    assert_eq!(sides(add(Relaxed)), [(AccessKind::Write, 0), (AccessKind::Read, 1)]);
}

/// What two cells end up as, over many seeds.
fn endings(blocks: u32, build: impl FnOnce(&mut Kernel, [Value; 2])) -> Vec<[i32; 2]> {
    let mut k = Kernel::new();
    let (base, one) = (k.pointer(I32), k.int(1));
    let cells = [base, k.offset(base, one)];
    build(&mut k, cells);
    let program = k.program();
    let ending = |seed| {
        let mut buffer = Buffer::of(&[0; 2]);
        run(&program, [blocks, 1, 1], &mut [&mut buffer], &Options::new().shuffle(seed)).unwrap();
        buffer.read::<[i32; 2]>()[0]
    };
    assert!((0..8).all(|seed| ending(seed) == ending(seed)));
    Vec::from_iter(BTreeSet::from_iter((0..48).map(ending)))
}

#[test]
fn shuffling_runs_any_block_last() {
    let endings = endings(3, |k, [x, _]| {
        let block = k.block_id()[0];
        k.store(x, block, None);
    });
    assert_eq!(endings, [[0, 0], [1, 0], [2, 0]]);
}

#[test]
fn shuffling_exposes_each_missing_token() {
    for ordered in [true, false] {
        let link = |token| ordered.then_some(token);
        let expect = |found: Vec<[i32; 2]>, right, wrong| {
            assert_eq!(
                BTreeSet::from_iter(found),
                BTreeSet::from([right, if ordered { right } else { wrong }])
            );
        };
        let read_after_write = endings(1, |k, [x, y]| {
            let one = k.int(1);
            let token = k.store(x, one, None);
            let seen = k.load(x, link(token)).0;
            k.store(y, seen, None);
        });
        expect(read_after_write, [1, 1], [1, 0]);
        let write_after_read = endings(1, |k, [x, y]| {
            let ((seen, token), one) = (k.load(x, None), k.int(1));
            k.store(y, seen, None);
            k.store(x, one, link(token));
        });
        expect(write_after_read, [1, 0], [1, 1]);
        let write_after_write = endings(1, |k, [x, y]| {
            let (one, two) = (k.int(1), k.int(2));
            let tokens = [k.store(y, one, None), k.store(x, one, None)];
            let mut token = k.op(JoinTokens, &tokens, Attrs::default(), Type::Token);
            token = k.op(AliasFence, &[token], Attrs::default(), Type::Token);
            for op in [LaunchDependents, WaitForDependencies] {
                token = k.inst(op, &[], &[Type::Token], |inst| inst.token = Some(token))[0];
            }
            k.store(x, two, link(token));
        });
        expect(write_after_write, [2, 1], [1, 1]);
        let across_turns = endings(1, |k, [x, _]| {
            let start = k.op(MakeToken, &[], Attrs::default(), Type::Token);
            k.count([1, 3, 1], &[start], |k, args| vec![k.store(x, args[0], link(args[1]))]);
        });
        expect(across_turns, [2, 0], [1, 0]);
    }
}

#[test]
fn shuffling_keeps_an_access_behind_its_assert() {
    let mut k = Kernel::new();
    let (base, far, no) = (k.pointer(I32), k.int(99), k.constant(I1, &[], &[0]));
    k.assert(no, "out of range");
    let pointer = k.offset(base, far);
    k.store(pointer, far, None);
    let program = k.program();
    for seed in 0..16 {
        let fault =
            run(&program, [1; 3], &mut [&mut Buffer::of(&[0])], &Options::new().shuffle(seed));
        assert_eq!(fault.unwrap_err().kind.to_string(), "out of range");
    }
}

#[test]
fn shuffling_exposes_a_reduction_that_does_not_commute() {
    let endings = endings(1, |k, [x, y]| {
        let tile = k.ints(&[4], &[1, 2, 3, 4]);
        let sum = k.fold(&[tile], 0, None, |k, args| vec![k.same(AddI, args)])[0];
        let first = k.fold(&[tile], 0, None, |_, args| vec![args[0]])[0];
        k.store(x, sum, None);
        k.store(y, first, None);
    });
    assert_eq!(endings, [[10, 1], [10, 2], [10, 3], [10, 4]]);
}
