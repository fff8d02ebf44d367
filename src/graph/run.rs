//! Running a graph: finding or making its plan, and queueing that.

use std::sync::Arc;

use smallvec::SmallVec;

use super::infer_node::infer_op;
use super::plan::Plan;
use super::program::{Host, Mode};
use super::{Answer, Graph, Inference, Question, Topology};
use crate::base::{Error, Result, Spec};
use crate::ndarray::NDArray;
use crate::operator::{Context, Op, To};

enum Stage {
    Inferring(Box<Inference>),
    /// The plan, and the answers so far for its volatile steps.
    Planned(Arc<Plan>, Vec<Op>),
}

/// One run of a graph. Call [`Run::advance`] and answer its questions until it has none, and then
/// [`Run::queue`].
pub(crate) struct Run {
    graph: Graph,
    cx: Context,
    variables: Vec<Option<NDArray>>,
    mode: Mode,
    stage: Stage,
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
            device: variables.iter().flatten().next().map_or(cx.device, NDArray::device),
            host,
        };
        let matches = |(array, spec): (&Option<NDArray>, &Option<Spec>)| match (array, spec) {
            (Some(array), Some(spec)) => array.spec() == *spec,
            (_, spec) => spec.is_none(),
        };
        let fits = |plan: &Plan| {
            plan.mode == mode && variables.iter().zip(&plan.program.specs).all(matches)
        };
        let stage = match graph.0.plans.find(fits) {
            Some(plan) => Stage::Planned(plan, Vec::new()),
            None => start_inference(graph, &variables, mode)?,
        };
        let cx = Context { device: mode.device, ..cx.clone() };
        Ok(Run { graph: graph.clone(), cx, variables, mode, stage })
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Goes on until the host must answer a question, or until the run can be queued.
    pub(crate) fn advance(&mut self) -> Result<Option<Question>> {
        match &mut self.stage {
            Stage::Planned(plan, answers) => Ok((plan.volatile.get(answers.len()))
                .and_then(|&step| plan.program.steps[step].question.clone())),
            Stage::Inferring(inference) => {
                if let Some(question) = inference.advance()? {
                    return Ok(Some(question));
                }
                let mut plan = Plan::new(inference, self.mode)?;
                // An answer holds the arrays of its operator's fields, which a plan must not keep.
                let mut answers = Vec::new();
                for &step in &plan.volatile {
                    let step = &mut plan.program.steps[step];
                    let placeholder = step.node.operation.iter().map(|o| o.op.clone());
                    answers.extend(placeholder.map(|op| std::mem::replace(&mut step.op, op)));
                }
                let plan = Arc::new(plan);
                self.graph.0.plans.add(plan.clone());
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
            self.stage = start_inference(&self.graph, &self.variables, self.mode)?;
        }
        Ok(())
    }

    /// Queues every step, and returns the graph's outputs.
    pub(crate) fn queue(&mut self) -> Result<Vec<NDArray>> {
        if let Some(question) = self.advance()? {
            let node = &self.graph.topology()?.nodes[question.node];
            return Err(Error::argument("only Julia can run it here").at(node));
        }
        let Stage::Planned(plan, answers) = &self.stage else {
            return Err(Error::runtime("the run has no plan"));
        };
        let (_step, cx) = &self.cx.start_step(self.variables.iter().flatten())?;
        let (lazy, program) = (cx.lazy(), &plan.program);
        let mut values = self.variables.clone();
        values.resize(program.specs.len(), None);
        for (value, constant) in &program.constants {
            values[*value] = Some(constant.value(&lazy)?);
        }
        // Each result is an array of its own, even if it was there at the start or is listed twice.
        let mut is_shared: Vec<bool> = values.iter().map(Option::is_some).collect();
        for (&value, spec) in program.zeros.iter().zip(program.specs_of(&program.zeros)) {
            values[value] = Some(lazy.full(spec, self.mode.device, 0.0)?);
        }
        let mut answers = answers.iter();
        for step in &program.steps {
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
        program.heads.iter().map(result).collect()
    }
}

fn start_inference(graph: &Graph, variables: &[Option<NDArray>], mode: Mode) -> Result<Stage> {
    let topology = graph.topology()?;
    let live = needed_nodes(topology, mode.tracked);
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
    let given = variables.iter().map(|array| array.as_ref().map(NDArray::spec)).collect();
    Ok(Stage::Inferring(Box::new(Inference::over(graph, given, live)?)))
}

/// Which nodes the outputs depend on, and with `labels` their gradients too.
fn needed_nodes(topology: &Topology, labels: bool) -> Vec<bool> {
    let mut live = vec![false; topology.nodes.len()];
    topology.heads.iter().for_each(|head| live[head.node] = true);
    for (position, node) in topology.nodes.iter().enumerate().rev() {
        let Some(operation) = node.operation.as_ref().filter(|_| live[position]) else { continue };
        for (argument, edge) in topology.inputs[position].iter().enumerate() {
            live[edge.node] |= labels || !operation.op.is_label(argument);
        }
    }
    live
}
