use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::log::Stint;
use super::*;
use crate::operator::{Context, Forward, Op, Operator};
use crate::pool::{parallel_for, threads};

/// There is one trace at a time. Other tests' calls get into it, so these use names of their own.
static TURN: Mutex<()> = Mutex::new(());

const NAP: Duration = Duration::from_millis(5);

struct Probe(&'static str, fn());

impl Operator for Probe {
    fn name(&self) -> &str {
        self.0
    }

    fn forward(&self, _: &mut Forward) -> Result<()> {
        self.1();
        Ok(())
    }
}

/// Traces `program`, and returns the table and the file's events.
fn traced(program: impl FnOnce()) -> (Vec<OperatorTime>, Vec<Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let trace = Trace::start(file.path()).unwrap();
    program();
    let table = trace.finish().unwrap();
    let json: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
    (table, json["traceEvents"].as_array().unwrap().clone())
}

fn chain(probe: Probe, calls: usize) {
    let (cx, op) = (Context::default(), Arc::new(probe) as Op);
    let mut x = cx.array(&[1f32], [1]).unwrap();
    for _ in 0..calls {
        x = cx.call(&op, &[x]).unwrap().remove(0);
    }
    cx.wait(&x).unwrap();
}

fn select<'a>(events: &'a [Value], name: &str, key: &str, value: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["name"] == name && event[key] == value).collect()
}

#[test]
fn each_call_has_a_wait_and_a_run_on_an_engine_lane() {
    let _turn = TURN.lock();
    let name = "a \"quoted\" nap";
    let (table, events) = traced(|| chain(Probe(name, || thread::sleep(NAP)), 3));
    let row = table.iter().find(|row| row.op == name).unwrap();
    assert_eq!((row.calls, row.phase), (3, Phase::Forward));
    assert!(row.run >= 3 * NAP);
    assert!(table.is_sorted_by(|a, b| a.run >= b.run));

    let time = |event: &Value, key| event[key].as_f64().unwrap();
    let mut runs = select(&events, name, "cat", "run");
    runs.sort_by_key(|run| run["args"]["call"].as_u64());
    assert_eq!(runs.len(), 3);
    assert!(runs.windows(2).all(|w| time(w[0], "ts") + time(w[0], "dur") <= time(w[1], "ts")));
    let mut waited = 0.0;
    for run in runs {
        let edge = |ph| {
            let edges = select(&events, name, "ph", ph);
            time(edges.iter().find(|edge| edge["id"] == run["args"]["call"]).unwrap(), "ts")
        };
        assert_eq!(edge("e"), time(run, "ts"));
        waited += edge("e") - edge("b");
        let lanes = select(&events, "thread_name", "ph", "M");
        let lane = lanes.iter().find(|lane| lane["tid"] == run["tid"]).unwrap();
        assert!(lane["args"]["name"].as_str().unwrap().starts_with("nativeops-"));
    }
    assert!((waited - row.wait.as_secs_f64() * 1e6).abs() < 0.01);
}

#[test]
fn a_thread_that_shares_a_loop_shows_it_on_its_own_lane() {
    let _turn = TURN.lock();
    let pool = crate::pool::Pool::new(2).unwrap();
    let (table, events) = traced(|| {
        let ticket = Ticket::queue(|| ("shared", Phase::Backward));
        pool.spawn(move || {
            ticket.start();
            let both = Barrier::new(threads());
            parallel_for(2, |_| _ = both.wait());
            ticket.end();
        });
        let stints = |log: &mut Log, task| log.stints.iter().filter(|s| s.task == task).count();
        while ticket.edit(stints) != Some(2) {
            thread::sleep(NAP);
        }
    });
    let [run, assist] = ["run", "assist"].map(|kind| select(&events, "shared", "cat", kind)[0]);
    assert_ne!(run["tid"], assist["tid"]);
    assert_eq!(assist["args"]["phase"], "backward");
    assert_eq!(table.iter().find(|row| row.op == "shared").unwrap().calls, 1);
}

#[test]
fn a_ticket_counts_only_in_its_own_trace() {
    let _turn = TURN.lock();
    let early = Ticket::queue(|| unreachable!("no trace is running"));
    let mut late = early;
    let (first, _) = traced(|| late = Ticket::queue(|| ("late", Phase::Forward)));
    let (second, _) = traced(|| {
        Ticket::queue(|| ("unfinished", Phase::Forward)).start();
        [early, late].into_iter().for_each(Ticket::end);
    });
    assert!(first.iter().chain(&second).all(|row| row.op != "late" && row.op != "unfinished"));
}

#[test]
fn a_refused_or_dropped_trace_leaves_room_for_the_next() {
    let _turn = TURN.lock();
    let folder = tempfile::tempdir().unwrap();
    let refusal = |name| Trace::start(folder.path().join(name)).err().map(|e| e.to_string());
    assert!(refusal("missing/t.json").unwrap().contains("missing/t.json"));
    assert_eq!(refusal("dropped.json"), None);
    traced(|| assert!(refusal("nested.json").unwrap().contains("cannot be nested")));
    assert!(!folder.path().join("nested.json").exists());
}

#[test]
fn slices_that_cross_get_separate_lanes() {
    let spans = [(0, 10), (2, 4), (5, 12), (10, 11), (6, 7), (8, 13)];
    let stints = spans.map(|(start, end)| {
        let [start, end] = [start, end].map(Duration::from_secs);
        Stint { task: 0, thread: 0, start, end, assists: false }
    });
    let starts = |lane: &Vec<&Stint>| lane.iter().map(|s| s.start.as_secs()).collect::<Vec<_>>();
    let lanes: Vec<_> = chrome::lanes(stints.iter().collect()).iter().map(starts).collect();
    assert_eq!(lanes, [vec![0, 2, 6, 10], vec![5], vec![8]]);
}
