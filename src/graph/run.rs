//! Running a graph: finding or making its plan, and queueing that.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::infer_node::infer_op;
use super::lower::elements;
use super::plan::Plan;
use super::program::{Host, Mode};
use super::segment::{Segment, is_call};
use super::{Answer, Edge, Graph, Inference, OnUnsized, Question, Topology};
use crate::base::{Error, Result, Spec};
use crate::engine::{Engine, Reservation};
use crate::lowering::{Input, Stepwise};
use crate::ndarray::NDArray;
use crate::operator::{Context, Op, To};

enum Stage {
    Inferring(Box<Inference>),
    /// The plan, and the answers so far for its volatile steps.
    Planned(Arc<Plan>, Vec<Op>),
    /// The next segment has no plan yet.
    Unplanned,
    /// A dynamic node is being called.
    Between(usize, Box<Stepwise>),
}

/// One run of a graph. Call [`Run::advance`] and answer its questions until it has none, and then
/// [`Run::queue_segment`]. Repeat that until it gives the outputs.
pub(crate) struct Run {
    graph: Graph,
    cx: Context,
    variables: Vec<Option<NDArray>>,
    mode: Mode,
    stage: Stage,
    /// The plan of the last segment that was queued, and the outputs of the nodes that it carries.
    previous: Option<Arc<Plan>>,
    carried: Vec<NDArray>,
    /// Keeps other tasks from writing the variables between two segments.
    reservation: Option<Reservation>,
}

impl Run {
    /// `variables` has an entry for each of the topology's variables.
    pub(crate) fn new(
        cx: &Context,
        graph: &Graph,
        variables: Vec<Option<NDArray>>,
        host: Host,
    ) -> Result<Run> {
        let mode = Mode {
            is_train: cx.is_train,
            tracked: variables.iter().flatten().any(|array| cx.tracks(array)),
            tracks_fields: host != Host::default() && cx.may_be_recorded(),
            is_nested: !cx.scope.is_top_level(),
            device: variables.iter().flatten().next().map_or(cx.device, NDArray::device),
            host,
        };
        let (graph, cx) = (graph.clone(), Context { device: mode.device, ..cx.clone() });
        let (stage, carried) = (Stage::Unplanned, Vec::new());
        let mut run =
            Run { graph, cx, variables, mode, stage, previous: None, carried, reservation: None };
        run.stage = run.start_segment()?;
        Ok(run)
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    #[cfg(feature = "julia")]
    pub(crate) fn is_at_last_segment(&self) -> bool {
        matches!(&self.stage, Stage::Planned(plan, _) if plan.segment.is_last())
    }

    /// Finds a plan for the next segment, or starts to infer one.
    fn start_segment(&mut self) -> Result<Stage> {
        let Some(previous) = self.previous.clone() else {
            return self.choose(self.graph.0.plans.find(|plan| self.fits(plan)));
        };
        let (graph, segment) = (self.graph.clone(), &previous.segment);
        let (topology, mut given) = (graph.topology()?, HashMap::new());
        for (edge, array) in segment.carried_outputs(topology).zip(&mut self.carried) {
            if segment.awaited.contains(&edge) {
                *array = array.clone().sized()?;
            }
            given.insert(edge, array.clone());
        }
        // Once the dynamic node has been called, its outputs follow those that are carried.
        if let Some(node) = segment.dynamic.filter(|_| given.len() == self.carried.len()) {
            let variables = topology.variables.iter().zip(&self.variables);
            given.extend(
                variables.filter_map(|(&node, x)| Some((Edge { node, index: 0 }, x.clone()?))),
            );
            let input = |edge: &Edge| match elements(topology, &segment.folded, *edge) {
                Some(constant) => Input::Constant(constant),
                None => Input::Array(given[edge].clone()),
            };
            let op = topology.nodes[node].operation.as_ref().and_then(|o| o.composite());
            let op = op.expect("only a composite node is dynamic");
            let call = Stepwise::new(op, topology.inputs[node].iter().map(input))?;
            return Ok(Stage::Between(node, Box::new(call)));
        }
        let next = previous.next.lock().clone();
        self.choose(next.filter(|plan| self.fits(plan)))
    }

    fn choose(&self, plan: Option<Arc<Plan>>) -> Result<Stage> {
        plan.map_or_else(|| self.start_inference(), |plan| Ok(Stage::Planned(plan, Vec::new())))
    }

    fn fits(&self, plan: &Plan) -> bool {
        let matches = |(array, spec): (Option<&NDArray>, &Option<Spec>)| match (array, spec) {
            (Some(array), Some(spec)) => array.declared_spec() == *spec,
            (_, spec) => spec.is_none(),
        };
        let given = self.variables.iter().map(Option::as_ref).chain(self.carried.iter().map(Some));
        plan.mode == self.mode && given.zip(&plan.program.specs).all(matches)
    }

    fn start_inference(&self) -> Result<Stage> {
        let topology = self.graph.topology()?;
        let mut live = topology.needed(self.mode.tracked);
        check_given(topology, &self.variables, &live)?;
        let previous = self.previous.as_ref().map(|plan| &plan.segment);
        let start = previous.map_or(0, Segment::next_start);
        let carried =
            previous.iter().flat_map(|segment| segment.carried.iter().chain(&segment.dynamic));
        (0..start).filter(|&node| is_call(topology, node)).for_each(|node| live[node] = false);
        carried.clone().for_each(|&node| live[node] = true);
        let given = self.variables.iter().map(|array| array.as_ref().map(NDArray::spec)).collect();
        let mut inference = Inference::over(&self.graph, given, live)?;
        inference.on_unsized = OnUnsized::Stop;
        inference
            .lowerings
            .folded
            .extend(previous.iter().flat_map(|segment| segment.folded.clone()));
        let mut specs = self.carried.iter().map(NDArray::declared_spec);
        for &node in carried {
            let count = topology.nodes[node].output_count();
            inference.take_as_given(node, specs.by_ref().take(count).collect());
        }
        Ok(Stage::Inferring(Box::new(inference)))
    }

    /// Goes on until the host must answer a question, or until a segment can be queued. While a size
    /// that it needs is not known, this gives the error `Unsized` and changes nothing.
    pub(crate) fn advance(&mut self) -> Result<Option<Question>> {
        match &mut self.stage {
            Stage::Unplanned => {
                self.stage = self.start_segment()?;
                self.advance()
            }
            Stage::Between(node, call) => Ok(call.unbound.clone().map(|(op, inputs)| {
                let inputs = inputs.into_iter().map(Some).collect();
                Question { node: *node, inputs, outputs: None, inner: Some(op) }
            })),
            Stage::Planned(plan, answers) => Ok((plan.volatile.get(answers.len()))
                .and_then(|&step| plan.program.steps[step].question.clone())),
            Stage::Inferring(inference) => {
                if let Some(question) = inference.advance()? {
                    return Ok(Some(question));
                }
                let start = self.previous.as_ref().map_or(0, |plan| plan.segment.next_start());
                let mut plan = Plan::new(inference, self.mode, start)?;
                // An answer holds the arrays of its operator's fields, which a plan must not keep.
                let mut answers = Vec::new();
                for &step in &plan.volatile {
                    let step = &mut plan.program.steps[step];
                    let placeholder = step.node.operation.iter().map(|o| o.op.clone());
                    answers.extend(placeholder.map(|op| std::mem::replace(&mut step.op, op)));
                }
                let plan = Arc::new(plan);
                match &self.previous {
                    None => self.graph.0.plans.add(plan.clone()),
                    Some(previous) => {
                        // An operator's destructor may be foreign code, and runs after the unlock.
                        let old = previous.next.lock().replace(plan.clone());
                        drop(old);
                    }
                }
                self.stage = Stage::Planned(plan, answers);
                Ok(None)
            }
        }
    }

    /// Supplies the operator that the last question asked for.
    pub(crate) fn answer(&mut self, op: Op) -> Result<()> {
        let (plan, answers) = match &mut self.stage {
            Stage::Inferring(inference) => return inference.answer(Answer::Op(op)),
            Stage::Planned(plan, answers) => (plan, answers),
            Stage::Between(_, call) => {
                call.bind(op);
                return Ok(());
            }
            Stage::Unplanned => return Err(Error::runtime("nothing was asked")),
        };
        let step = plan.volatile.get(answers.len()).map(|&step| &plan.program.steps[step]);
        let Some((step, Some(question))) = step.map(|step| (step, &step.question)) else {
            return Err(Error::runtime("nothing was asked"));
        };
        let inputs = &mut question.inputs.clone();
        let outputs = infer_op(&op, inputs);
        if outputs.is_ok_and(|outputs| outputs == plan.program.specs_of(&step.outputs)) {
            answers.push(op);
        } else {
            self.stage = self.start_inference()?;
        }
        Ok(())
    }

    /// Queues every segment, blocking for each size that the data decides, and returns the outputs.
    #[cfg_attr(not(test), allow(dead_code, reason = "Julia must not block"))]
    pub(crate) fn queue(&mut self) -> Result<Vec<NDArray>> {
        let cx = self.cx.clone();
        loop {
            if let Some(outputs) = cx.paced(|| self.queue_segment())? {
                return outputs.into_iter().map(|y| cx.await_size(y)).collect();
            }
        }
    }

    /// Queues the steps of one segment, and returns the graph's outputs if that was the last.
    pub(crate) fn queue_segment(&mut self) -> Result<Option<Vec<NDArray>>> {
        if let Some(question) = self.advance()? {
            let node = &self.graph.topology()?.nodes[question.node];
            return Err(Error::argument("only Julia can run it here").at(node));
        }
        if let Stage::Between(node, call) = &mut self.stage {
            let node = &self.graph.topology()?.nodes[*node];
            if let Some(outputs) = call.queue(&self.cx).map_err(|error| error.at(node))? {
                self.carried.extend(outputs);
                self.stage = Stage::Unplanned;
            }
            return Ok(None);
        }
        let Stage::Planned(plan, answers) = &self.stage else {
            return Err(Error::runtime("the run has no plan"));
        };
        let (reservation, ref cx) = self.cx.start_step(self.variables.iter().flatten())?;
        let (lazy, program) = (cx.lazy(), &plan.program);
        let mut values = self.variables.clone();
        values.extend(self.carried.iter().cloned().map(Some));
        values.resize(program.specs.len(), None);
        for (value, constant) in &program.constants {
            values[*value] = Some(constant.value(&lazy)?);
        }
        // Each result is an array of its own, even if it was there at the start or is listed twice.
        let mut is_shared: Vec<bool> = values.iter().map(Option::is_some).collect();
        is_shared[self.variables.len()..][..self.carried.len()].fill(false);
        for (&value, spec) in program.zeros.iter().zip(program.specs_of(&program.zeros)) {
            values[value] = Some(lazy.full(spec, self.mode.device, 0.0)?);
        }
        let mut answers = answers.iter();
        // A trace and naive mode show each call.
        for step in program.calls(!crate::trace::is_running() && !Engine::global()?.is_naive()) {
            let op = step.question.as_ref().and_then(|_| answers.next()).unwrap_or(&step.op);
            let inputs: SmallVec<[NDArray; 5]> =
                step.inputs.iter().filter_map(|&value| values[value].clone()).collect();
            let cx = if step.gives_head { cx } else { &lazy };
            let outputs = cx.invoke(op, &inputs, To::Planned(program.specs_of(&step.outputs)));
            let outputs = outputs.map_err(|error| error.at(&step.node))?;
            step.outputs.iter().zip(outputs).for_each(|(&value, y)| values[value] = Some(y));
            step.releases.iter().for_each(|&value| values[value] = None);
        }
        let result = |&head: &usize| {
            let array = values[head].as_ref().expect("a head is never released");
            let shared = std::mem::replace(&mut is_shared[head], true);
            if shared { cx.copy(array) } else { Ok(array.clone()) }
        };
        let results = program.heads.iter().map(result).collect::<Result<_>>()?;
        if plan.segment.is_last() {
            return Ok(Some(results));
        }
        (self.previous, self.carried, self.cx) = (Some(plan.clone()), results, cx.clone());
        self.reservation.get_or_insert(reservation);
        self.stage = Stage::Unplanned;
        Ok(None)
    }
}

fn check_given(topology: &Topology, variables: &[Option<NDArray>], live: &[bool]) -> Result<()> {
    let missing: Vec<&str> = (topology.variables.iter().zip(variables))
        .filter(|&(&node, array)| live[node] && array.is_none())
        .map(|(&node, _)| &*topology.nodes[node].name)
        .collect();
    if !missing.is_empty() {
        let more = missing.len().checked_sub(13).map(|more| format!(" and {} more", more + 1));
        return Err(Error::argument(format!(
            "the graph needs a value for {}{}; pass it as a keyword or among the parameters",
            missing[..missing.len().min(12)].join(", "),
            more.unwrap_or_default()
        )));
    }
    Ok(())
}
