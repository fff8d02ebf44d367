//! The Trace Event format, which Perfetto and `chrome://tracing` show.

use std::cmp::Reverse;
use std::io::{Result, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::log::{Log, Stint};
use crate::base::wording::wording;

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// Shares one thread's stints among lanes. The format wants the slices of a lane to nest, and
/// callbacks that wait take turns on one thread without nesting.
pub(super) fn lanes(mut stints: Vec<&Stint>) -> Vec<Vec<&Stint>> {
    stints.sort_by_key(|stint| (stint.start, Reverse(stint.end)));
    let mut lanes = Vec::<Vec<_>>::new();
    // For each lane, the ends of its open slices, innermost last.
    let mut open = Vec::<Vec<Duration>>::new();
    for stint in stints {
        let lane = open.iter_mut().position(|ends| {
            while ends.pop_if(|end| *end <= stint.start).is_some() {}
            ends.last().is_none_or(|end| stint.end <= *end)
        });
        let lane = lane.unwrap_or_else(|| {
            lanes.push(Vec::new());
            open.push(Vec::new());
            lanes.len() - 1
        });
        open[lane].push(stint.end);
        lanes[lane].push(stint);
    }
    lanes
}

pub(super) fn write(log: &Log, out: &mut dyn Write) -> Result<()> {
    let process =
        json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "NativeOps"}});
    write!(out, "{{\"traceEvents\": [\n{process}")?;
    let mut emit = |event: Value| write!(out, ",\n{event}");
    let (mut tid, mut hosts, host) = (0, 0, wording().thread());
    for (thread, (_, name)) in log.threads.iter().enumerate() {
        let name = name.clone().unwrap_or_else(|| {
            hosts += 1;
            if hosts == 1 { host.to_owned() } else { format!("{host} {hosts}") }
        });
        let stints = log.stints.iter().filter(|stint| stint.thread == thread).collect();
        for (index, lane) in lanes(stints).into_iter().enumerate() {
            tid += 1;
            let name = if index == 0 { name.clone() } else { format!("{name} (overlap {index})") };
            emit(json!({
                "ph": "M", "pid": 1, "tid": tid, "name": "thread_name", "args": {"name": name},
            }))?;
            for stint in lane {
                let task = &log.tasks[stint.task];
                emit(json!({
                    "ph": "X", "pid": 1, "tid": tid, "name": task.name,
                    "cat": if stint.assists { "assist" } else { "run" },
                    "ts": micros(stint.start), "dur": micros(stint.end - stint.start),
                    "args": {
                        "call": stint.task,
                        "phase": task.phase.to_string(),
                        "waited_us": micros(task.started - task.queued),
                    },
                }))?;
                // Waits overlap freely, so they are asynchronous events, on tracks of their own.
                let edges = [("b", task.queued), ("e", stint.start)];
                for (edge, time) in edges.into_iter().filter(|_| !stint.assists) {
                    emit(json!({
                        "ph": edge, "pid": 1, "tid": tid, "name": task.name, "cat": "wait",
                        "id": stint.task, "ts": micros(time),
                    }))?;
                }
            }
        }
    }
    writeln!(out, "\n]}}")
}
