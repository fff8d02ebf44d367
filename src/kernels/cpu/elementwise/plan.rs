//! Turning a program into loops over registers.

use std::collections::HashMap;
use std::sync::OnceLock;

use smallvec::smallvec;

use super::block::Loop;
use super::loops;
use crate::base::DType;
use crate::kernels::expr::{Fault, Func, Kind, Node, Program};

#[derive(Clone, Copy)]
pub(super) enum Action {
    /// Stores these eight bytes.
    Word(u64),
    /// Stores the run-time scalar with this index.
    Scalar(usize),
    /// Repeats one element over a block.
    Splat(DType),
    Loop(Loop),
    /// Fails where the second argument is true. The first, of this type, is what the error quotes.
    Check(Fault, DType),
}

/// An action on slots, which number the inputs and then the registers.
pub(super) struct Step {
    pub(super) action: Action,
    pub(super) out: usize,
    /// The last is repeated if there are fewer.
    pub(super) args: [usize; 4],
}

/// A program, ready to run on the host.
pub(crate) struct Plan {
    pub(super) inputs: Vec<DType>,
    pub(super) dtype: DType,
    /// The steps that depend on no array, and so are not repeated for each block.
    pub(super) setup: Vec<Step>,
    /// The steps for each block. The last, and no other, writes `result`.
    pub(super) steps: Vec<Step>,
    pub(super) result: usize,
    /// The slot of a second result, which one step writes.
    pub(super) second: Option<usize>,
    /// The inputs that the last step reads.
    pub(super) last_reads: Vec<usize>,
    pub(super) registers: usize,
    /// The time for one element, roughly, in additions.
    pub(crate) cost: usize,
}

/// A value with a slot that no other has, until `Planner::finish` shares the registers.
#[derive(Clone, Copy)]
struct Value {
    slot: usize,
    dtype: DType,
    /// Whether it is a single element that stands for all.
    uniform: bool,
}

struct Planner {
    plan: Plan,
    slots: usize,
    /// For the slot of a uniform value, that of a block full of it.
    splats: HashMap<usize, usize>,
}

impl Plan {
    pub(crate) fn new(program: &Program) -> Plan {
        Plan::of(program, program.nodes.len(), program.nodes.len() - 1, None)
    }

    /// The plan that converts as `as` does.
    pub(crate) fn converting(from: DType, to: DType) -> &'static Plan {
        static PLANS: [[OnceLock<Plan>; 8]; 8] = [const { [const { OnceLock::new() }; 8] }; 8];
        PLANS[from as usize][to as usize].get_or_init(|| {
            let input = Node { dtype: from, kind: Kind::Input(0), args: smallvec![] };
            let cast = Node { dtype: to, kind: Kind::Cast, args: smallvec![0] };
            Plan::new(&Program { inputs: vec![from], nodes: vec![input, cast] })
        })
    }

    /// The plan for the two arguments of the last node, which have its type. The first of them is the
    /// plan's `second` result.
    pub(crate) fn of_pair(program: &Program) -> Plan {
        let last = program.nodes.len() - 1;
        let args = &program.nodes[last].args;
        Plan::of(program, last, args[1], Some(args[0]))
    }

    /// Computes the first `count` nodes.
    fn of(program: &Program, count: usize, result: usize, second: Option<usize>) -> Plan {
        let plan = Plan {
            inputs: program.inputs.clone(),
            dtype: program.dtype(),
            setup: Vec::new(),
            steps: Vec::new(),
            result: 0,
            second: None,
            last_reads: Vec::new(),
            registers: 0,
            cost: 1,
        };
        let mut planner = Planner { plan, slots: program.inputs.len(), splats: HashMap::new() };
        let mut values: Vec<Value> = Vec::with_capacity(program.nodes.len());
        for node in &program.nodes[..count] {
            let args: Vec<Value> = node.args.iter().map(|&arg| values[arg]).collect();
            values.push(match node.kind {
                Kind::Input(slot) => Value { slot, dtype: node.dtype, uniform: false },
                Kind::Scalar(index) => planner.emit(Action::Scalar(index), node.dtype, &[]),
                Kind::Const(bits) => planner.constant(f64::from_bits(bits), node.dtype),
                Kind::Cast => planner.cast(args[0], node.dtype),
                Kind::Apply(func) => match clamp(program, node).or_else(|| choice(program, node)) {
                    Some((run, nodes)) => {
                        planner.run((run, 1), node.dtype, &nodes.map(|node| values[node]))
                    }
                    None => planner.apply(func, &args, node.dtype),
                },
                Kind::Guard(fault) => {
                    planner.emit(Action::Check(fault, node.dtype), node.dtype, &args);
                    args[0]
                }
            });
        }
        planner.finish(values[result], second.map(|second| values[second]))
    }
}

/// For a `Select` on a comparison in its own type: that comparison, the nodes that it compares, and the
/// two that are chosen from.
fn compared(program: &Program, node: &Node) -> Option<(Func, [usize; 4])> {
    let condition =
        (node.kind == Kind::Apply(Func::Select)).then(|| &program.nodes[node.args[0]])?;
    let (Kind::Apply(comparison), &[a, b]) = (condition.kind, &condition.args[..]) else {
        return None;
    };
    (program.nodes[a].dtype == node.dtype)
        .then_some((comparison, [a, b, node.args[1], node.args[2]]))
}

/// For a `Select` that can make its own comparison: its loop and the nodes that it reads.
fn choice(program: &Program, node: &Node) -> Option<(Loop, [usize; 4])> {
    let (comparison, nodes) = compared(program, node)?;
    Some((loops::choice(comparison, node.dtype)?, nodes))
}

/// The same for the two `Select`s of `high < x ? above : x < low ? low : x`.
fn clamp(program: &Program, node: &Node) -> Option<(Loop, [usize; 4])> {
    let (Func::Lt, [high, x, above, rest]) = compared(program, node)? else { return None };
    let (Func::Lt, [y, low, below, inside]) = compared(program, &program.nodes[rest])? else {
        return None;
    };
    ([y, below, inside] == [x, low, x])
        .then_some((loops::clamp(node.dtype)?, [x, low, high, above]))
}

impl Planner {
    fn emit(&mut self, action: Action, dtype: DType, args: &[Value]) -> Value {
        let uniform = args.iter().all(|arg| arg.uniform);
        let slots: Vec<usize> =
            args.iter().map(|&arg| if uniform { arg.slot } else { self.block(arg).slot }).collect();
        let out = self.slots;
        self.slots += 1;
        let args = std::array::from_fn(|i| *slots.get(i).or(slots.last()).unwrap_or(&out));
        let steps = if uniform { &mut self.plan.setup } else { &mut self.plan.steps };
        steps.push(Step { action, out, args });
        Value { slot: out, dtype, uniform }
    }

    /// `value` with an element for each of a block.
    fn block(&mut self, value: Value) -> Value {
        if !value.uniform {
            return value;
        }
        if !self.splats.contains_key(&value.slot) {
            let splat = self.emit(Action::Splat(value.dtype), value.dtype, &[value]);
            self.splats.insert(value.slot, splat.slot);
        }
        Value { slot: self.splats[&value.slot], uniform: false, ..value }
    }

    fn constant(&mut self, value: f64, dtype: DType) -> Value {
        self.emit(Action::Word(dtype.word(value)), dtype, &[])
    }

    fn cast(&mut self, value: Value, dtype: DType) -> Value {
        use DType::{F16, F32, F64};
        match (value.dtype, dtype) {
            (from, to) if from == to => value,
            (F16, F32) | (F32 | F64, F16) => {
                self.emit(Action::Loop(loops::half_cast(value.dtype)), dtype, &[value])
            }
            (F16, _) | (_, F16) => {
                let single = self.cast(value, F32);
                self.cast(single, dtype)
            }
            (from, to) => self.emit(Action::Loop(loops::cast(from, to)), dtype, &[value]),
        }
    }

    fn apply(&mut self, func: Func, args: &[Value], dtype: DType) -> Value {
        let operands = args[args.len() - 1].dtype;
        if operands == DType::F16 && func != Func::Select {
            let args: Vec<Value> = args.iter().map(|&arg| self.cast(arg, DType::F32)).collect();
            let wide = if dtype == DType::F16 { DType::F32 } else { dtype };
            let result = self.apply(func, &args, wide);
            return self.cast(result, dtype);
        }
        self.run(loops::function(func, operands), dtype, args)
    }

    fn run(&mut self, (run, cost): (Loop, usize), dtype: DType, args: &[Value]) -> Value {
        let result = self.emit(Action::Loop(run), dtype, args);
        self.plan.cost += if result.uniform { 0 } else { cost };
        result
    }

    fn copy(&mut self, value: Value) -> Value {
        let value = self.block(value);
        self.emit(Action::Loop(loops::identity(value.dtype)), value.dtype, &[value])
    }

    /// Makes the last step write `result`, and reuses each register after its last reading.
    fn finish(mut self, result: Value, second: Option<Value>) -> Plan {
        let second = second.map(|value| self.copy(value).slot);
        if self.plan.steps.last().is_none_or(|step| step.out != result.slot) {
            self.copy(result);
        }
        let mut plan = self.plan;
        let inputs = plan.inputs.len();
        // Nothing reads a step that a `Select` has taken over.
        let mut is_read = vec![false; self.slots];
        plan.steps
            .iter()
            .flat_map(|step| step.args)
            .chain(second)
            .for_each(|slot| is_read[slot] = true);
        is_read[plan.steps[plan.steps.len() - 1].out] = true;
        plan.steps.retain(|step| is_read[step.out] || matches!(step.action, Action::Check(..)));
        let mut last_use = vec![0; self.slots];
        for (index, step) in plan.steps.iter().enumerate() {
            step.args.iter().chain([&step.out]).for_each(|&slot| last_use[slot] = index);
        }
        second.iter().for_each(|&slot| last_use[slot] = usize::MAX);
        let mut assigned: Vec<usize> = (0..self.slots).collect();
        let mut unused = inputs..;
        let mut fresh = || unused.next().expect("the range has no end");
        for step in &mut plan.setup {
            (assigned[step.out], last_use[step.out]) = (fresh(), usize::MAX);
            (step.out, step.args) = (assigned[step.out], step.args.map(|slot| assigned[slot]));
        }
        let (mut free, last) = (Vec::new(), plan.steps.len() - 1);
        for (index, step) in plan.steps.iter_mut().enumerate() {
            let reused = if index == last || Some(step.out) == second { None } else { free.pop() };
            assigned[step.out] = reused.unwrap_or_else(&mut fresh);
            for &slot in step.args.iter().chain([&step.out]) {
                if slot >= inputs && last_use[slot] == index && !free.contains(&assigned[slot]) {
                    free.push(assigned[slot]);
                }
            }
            (step.out, step.args) = (assigned[step.out], step.args.map(|slot| assigned[slot]));
        }
        (plan.result, plan.second) = (plan.steps[last].out, second.map(|slot| assigned[slot]));
        plan.last_reads = plan.steps[last].args.into_iter().filter(|&slot| slot < inputs).collect();
        plan.last_reads.dedup();
        plan.registers = fresh() - inputs;
        plan
    }
}
