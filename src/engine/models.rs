//! loom models: every interleaving of a few threads, with loom's cells detecting any data race and
//! loom itself any deadlock.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use super::Access::{Read, Update, Write};
use super::testing::with_engine;
use super::{Blocking, Completion, Engine, Job, Scope, Var};
use crate::base::Error;
use crate::base::sync::model;
use crate::pool::parallel_for;

const TOP: &Scope = &Scope(None);

/// A number that only the engine's ordering protects.
#[derive(Clone)]
struct Cell(Var, Arc<Racy>);

struct Racy(UnsafeCell<u32>);

// SAFETY: this is the claim under test, and loom panics where it is false.
unsafe impl Sync for Racy {}

impl Cell {
    fn new() -> Cell {
        Cell(Var::new(TOP, true), Arc::new(Racy(UnsafeCell::new(0))))
    }

    fn get(&self) -> u32 {
        // SAFETY: loom checks the access.
        self.1.0.with(|value| unsafe { *value })
    }

    fn set(&self, new: u32) {
        // SAFETY: loom checks the access.
        self.1.0.with_mut(|value| unsafe { *value = new });
    }

    fn read(&self, engine: &'static Engine) -> Option<u32> {
        let reading = engine.read(TOP, &self.0).unwrap().block().unwrap();
        reading.check().ok().map(|()| self.get())
    }
}

/// Queues `target = source + 1`.
fn step(engine: &'static Engine, scope: &Scope, source: &Cell, target: &Cell, tiny: bool) {
    let (from, to) = (source.clone(), target.clone());
    let body = move |_: &dyn Job, done: Completion| {
        to.set(from.get() + 1);
        done.finish(Ok(()));
    };
    engine.queue(scope, &[(&source.0, Read), (&target.0, Write)], tiny, body).unwrap();
}

#[test]
fn reads_and_writes_keep_their_order() {
    model(|| {
        with_engine(2, |engine| {
            let (a, b) = (Cell::new(), Cell::new());
            step(engine, TOP, &a, &b, false);
            step(engine, TOP, &a, &a, false);
            step(engine, TOP, &a, &a, true);
            assert_eq!((a.read(engine), b.read(engine)), (Some(2), Some(1)));
        });
    });
}

#[test]
fn crossed_pushes_from_two_threads_do_not_deadlock() {
    model(|| {
        with_engine(1, |engine| {
            let (a, b) = (Cell::new(), Cell::new());
            let (other_a, other_b) = (a.clone(), b.clone());
            let other = thread::spawn(move || step(engine, TOP, &other_b, &other_a, true));
            step(engine, TOP, &a, &b, false);
            other.join().unwrap();
            engine.barrier(TOP).block().unwrap();
            assert!(matches!((a.get(), b.get()), (1, 2) | (2, 1)));
        });
    });
}

#[test]
fn a_read_without_a_task_holds_off_a_write_and_then_lets_it_run() {
    model(|| {
        with_engine(1, |engine| {
            let a = Cell::new();
            let other_a = a.clone();
            let other = thread::spawn(move || step(engine, TOP, &other_a, &other_a, false));
            let seen = engine.read_now([&a.0].into_iter(), || (a.get(), a.get()));
            assert!(matches!(seen, None | Some((0, 0) | (1, 1))));
            other.join().unwrap();
            assert_eq!(a.read(engine), Some(1));
        });
    });
}

#[test]
fn the_last_reader_through_a_gate_lets_a_write_run() {
    model(|| {
        with_engine(1, |engine| {
            let a = Cell::new();
            let read = move |a: Cell| engine.read_now([&a.0, &a.0].into_iter(), || a.get());
            let (theirs, ours) = (a.clone(), a.clone());
            let other = thread::spawn(move || read(theirs));
            step(engine, TOP, &a, &a, true);
            assert!(matches!(read(ours), None | Some(1)));
            other.join().unwrap();
            engine.barrier(TOP).block().unwrap();
            assert_eq!(read(a), Some(1));
        });
    });
}

#[test]
fn a_task_completes_after_its_inner_work_and_with_its_failure() {
    for fails in [false, true] {
        model(move || {
            with_engine(1, |engine| {
                let (a, b) = (Cell::new(), Cell::new());
                let (from, to) = (a.clone(), b.clone());
                let callback = move |job: &dyn Job, mut done: Completion| {
                    let scope = done.scope(job, 0).unwrap();
                    thread::spawn(move || {
                        step(engine, &scope, &from, &to, false);
                        if fails {
                            let fail =
                                |_: &dyn Job, done: Completion| done.finish(Err(Error::Divide));
                            engine.queue(&scope, &[], false, fail).unwrap();
                        }
                        done.finish(Ok(()));
                    });
                };
                engine.queue(TOP, &[(&a.0, Read), (&b.0, Update)], true, callback).unwrap();
                assert_eq!(b.read(engine), (!fails).then_some(1));
            });
        });
    }
}

#[test]
fn a_parallel_loop_returns_after_all_its_pieces() {
    model(|| {
        with_engine(2, |engine| {
            let total = Cell::new();
            let target = total.clone();
            let body = move |_: &dyn Job, done: Completion| {
                let parts = [Cell::new(), Cell::new()];
                parallel_for(2, |piece| parts[piece].set(1));
                target.set(parts[0].get() + parts[1].get());
                done.finish(Ok(()));
            };
            engine.queue(TOP, &[(&total.0, Write)], false, body).unwrap();
            assert_eq!(total.read(engine), Some(2));
        });
    });
}
