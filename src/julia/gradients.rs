//! Recording and differentiating.

use std::sync::Arc;

use super::arguments::AnySize;
use super::{export, memory};
use crate::autograd::{Pullback, Recording};
use crate::base::Error;
use crate::engine::Reservation;
use crate::ndarray::NDArray;
use crate::operator::{Context, Seeds};

export! {
    /// The recording, the context to call in, and the stand-ins for `xs`.
    fn nativeops_start_recording(cx, xs: Vec<NDArray>) -> (Arc<Recording>, Arc<Context>, Vec<NDArray>) {
        memory::expect_recording();
        let recording = Arc::new(Recording::start(&cx, &xs)?);
        let (context, inputs) = (recording.context().clone(), recording.inputs().to_vec());
        Ok((recording, Arc::new(context), inputs))
    }

    /// The pullback, and whether none of `ys` depends on what is being differentiated.
    fn nativeops_finish_recording(recording: Arc<Recording>, ys: Vec<NDArray>, refuses_losses: bool) -> (Arc<Pullback>, bool) {
        let mut pullback = recording.finish(&ys)?;
        pullback.refuses_losses = refuses_losses;
        let is_constant = pullback.is_constant();
        Ok((Arc::new(pullback), is_constant))
    }

    fn nativeops_back(cx, pullback: Arc<Pullback>, dys: Vec<Option<NDArray>>) -> Vec<Option<NDArray>> {
        pullback.queue(&cx, &dys).inspect(|grads| memory::note_gradients(grads))
    }

    /// The reservation of `arrays` and the context that may write them, or nothing twice if another
    /// step has one of them.
    fn nativeops_start_step(cx, arrays: Vec<AnySize>) -> (Option<Arc<Reservation>>, Option<Arc<Context>>) {
        match cx.start_step(arrays.iter().map(|array| &array.0)) {
            Err(Error::Busy) => Ok((None, None)),
            started => started.map(|(step, cx)| (Some(Arc::new(step)), Some(Arc::new(cx)))),
        }
    }

    fn nativeops_is_train(cx) -> bool {
        Ok(cx.is_train)
    }

    fn nativeops_top_level_context() -> Arc<Context> {
        Ok(Arc::default())
    }

    /// The caller's context with the training flag set, and perhaps a stream of seeds of its own.
    fn nativeops_derive_context(cx, is_train: bool, seed: Option<u64>) -> Arc<Context> {
        let seeds = seed.map(|seed| Arc::new(Seeds::new(seed))).or(cx.seeds.clone());
        Ok(Arc::new(Context { is_train, seeds, ..cx }))
    }
}
