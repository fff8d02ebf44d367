//! Sums and broadcasts across the processes of an MPI job, as engine tasks.
//!
//! A call queues one task for each array, and one request for the communication thread. That thread
//! alone uses MPI, and serves requests in the order of the calls. A task hands its completion to
//! the request when its array is ready, so no engine thread ever waits for another process.
//!
//! # Why it cannot deadlock
//!
//! A request waits only for its own tasks, which wait only for older work, whose requests come
//! earlier. That needs calls to come from the top level: a callback's call would be younger than
//! the requests that wait for the callback. Across processes, the `n`th request of each rank meets
//! the `n`th of every other, and [`exchange`] turns any difference between them into an error.

mod exchange;
mod library;

use std::sync::Arc;

use crossbeam_channel::{Sender, unbounded};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::base::{DType, Device, Error, Phase, Result, Spec, process};
use crate::engine::{Access, Claims, Completion, Job};
use crate::ndarray::NDArray;
use crate::operator::Context;
pub(crate) use exchange::Collective;
use exchange::{Request, Transfer};
use library::Mpi;

/// This process's place in the job.
pub(crate) struct World {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// Locked while a call queues its tasks, so that the engine and the thread see one order.
    requests: Mutex<Sender<Request>>,
}

impl World {
    /// Joins the job on first use, which blocks until the other ranks do.
    pub(crate) fn join() -> Result<&'static World> {
        static WORLD: OnceCell<World> = OnceCell::new();
        WORLD.get_or_try_init(World::start)
    }

    fn start() -> Result<World> {
        let (requests, queue) = unbounded();
        let (joined, result) = unbounded();
        let communicate = move || match Mpi::start() {
            Ok(mpi) => {
                let _ = joined.send(Ok((mpi.rank, mpi.size)));
                exchange::serve(mpi, &queue);
            }
            Err(error) => drop(joined.send(Err(error))),
        };
        let thread = process::spawn("mpi", communicate);
        thread.map_err(|error| Error::runtime(format!("cannot start a thread: {error}")))?;
        let (rank, size) = result.recv().map_err(|_| Error::runtime("MPI did not start"))??;
        Ok(World { rank, size, requests: Mutex::new(requests) })
    }

    /// Queues `collective` on arrays that every rank gives under the same names, in any order, and
    /// returns the results. An array that has failed on any rank gives a failed result on all.
    pub(crate) fn queue(
        &self,
        cx: &Context,
        collective: Collective,
        arrays: &[(String, NDArray)],
    ) -> Result<Vec<NDArray>> {
        if !cx.scope.is_top_level() {
            return Err(Error::argument(
                "a KVStore(:mpi) cannot be used in a callback, since callbacks run in a different \
                 order on each rank",
            ));
        }
        if process::is_forked() {
            return Err(Error::argument("a KVStore(:mpi) cannot be used in a forked process"));
        }
        if arrays.iter().any(|(_, array)| cx.tracks(array)) {
            return Err(Error::argument(
                "a gradient cannot follow an array to other ranks; pass stop_gradient(x)",
            ));
        }
        let cx = cx.unrecorded();
        let transfer = |(name, array): &(String, NDArray)| {
            array.check_dense()?;
            let source = cx.convert(&cx.on_host(array)?, collective.carries(array.dtype()))?;
            let target = cx.allocate(source.spec(), Device::Cpu)?;
            Ok(Transfer { name: name.clone(), source, target })
        };
        let mut transfers = arrays.iter().map(transfer).collect::<Result<Vec<_>>>()?;
        let targets: Vec<_> = transfers.iter().map(|transfer| transfer.target.clone()).collect();
        transfers.sort_by(|a, b| a.name.cmp(&b.name));
        self.send(&cx, collective, transfers)?;
        let restore = |(target, (_, array)): (&NDArray, &(String, NDArray))| {
            cx.on_device(cx.convert(target, array.dtype())?, array.device())
        };
        targets.iter().zip(arrays).map(restore).collect()
    }

    /// Queues the end of this rank's part in the job. The result is written once MPI has finished.
    pub(crate) fn leave(&self, cx: &Context) -> Result<NDArray> {
        let token = cx.full(Spec::new(DType::U8, [0]), Device::Cpu, 0.0)?;
        Ok(self.queue(cx, Collective::Leave, &[(String::new(), token)])?.swap_remove(0))
    }

    fn send(&self, cx: &Context, collective: Collective, transfers: Vec<Transfer>) -> Result<()> {
        let requests = self.requests.lock();
        let (arrivals, ready) = unbounded();
        for (index, Transfer { source, target, .. }) in transfers.iter().enumerate() {
            let mut claims = Claims::default();
            claims.add(source.var(), Access::Read);
            claims.add(target.var(), Access::Write);
            let (arrivals, bytes) = (arrivals.clone(), target.buffer().bytes());
            let job = Arc::new(Arrival { collective, index, bytes, arrivals });
            cx.push(claims, job)?;
        }
        (requests.send(Request { collective, transfers, ready }))
            .map_err(|_| Error::runtime("the thread that uses MPI has ended"))
    }
}

/// Tells the communication thread that one array of a request is ready, or has failed.
struct Arrival {
    collective: Collective,
    index: usize,
    bytes: usize,
    arrivals: Sender<(usize, Completion)>,
}

impl Job for Arrival {
    fn name(&self) -> &str {
        self.collective.name()
    }

    fn phase(&self) -> Phase {
        Phase::Update
    }

    fn is_tiny(&self) -> bool {
        true
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn run(self: Arc<Self>, done: Completion) {
        // If the request is gone, this drops the completion, which fails the result.
        let _ = self.arrivals.send((self.index, done));
    }
}
