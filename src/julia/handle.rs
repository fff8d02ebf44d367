//! The Rust values that Julia objects own.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;

use super::export;
use crate::base::{Error, Result};
use crate::callback::Request;
use crate::ndarray::NDArray;

#[derive(Clone)]
pub(super) enum Content {
    Array(NDArray),
    Object(Arc<dyn Any + Send + Sync>),
}

enum Payload {
    /// `None` once it is released.
    Shared(Mutex<Option<Content>>),
    /// Never released early, since the callback's views point into it.
    Request(Box<Request>),
}

/// Julia reads the first three fields as it wraps a new handle. The box itself lives until the
/// wrapper is collected, so releasing the content early is safe even while another thread uses it.
#[repr(C)]
pub(super) struct Handle {
    /// An array's element type, plus 256 times its kind of storage, or else -1.
    dtype: isize,
    /// An array's rank.
    rank: usize,
    /// An array's dimensions, slowest first, or an unfinished request's words. To Julia, a length
    /// that the data decides is negative.
    details: *const u8,
    payload: Payload,
}

impl Handle {
    #[inline(always)]
    pub(super) fn new(content: Content) -> Box<Handle> {
        let (dtype, rank, details) = match &content {
            Content::Array(x) => {
                let code = x.dtype() as isize + 256 * x.storage() as isize;
                let shape = x.declared_shape();
                (code, shape.rank(), shape.as_ptr().cast())
            }
            Content::Object(_) => (-1, 0, std::ptr::null()),
        };
        // With the room taken first, the fields are written straight into it.
        let room = Box::new_uninit();
        Box::write(
            room,
            Handle { dtype, rank, details, payload: Payload::Shared(Mutex::new(Some(content))) },
        )
    }

    #[inline]
    pub(super) fn of_request(mut request: Box<Request>) -> Box<Handle> {
        let details = request.words().as_ptr().cast();
        Box::new(Handle { dtype: -1, rank: 0, details, payload: Payload::Request(request) })
    }

    #[inline]
    pub(super) fn request(&self) -> Option<&Request> {
        match &self.payload {
            Payload::Request(request) => Some(request),
            Payload::Shared(_) => None,
        }
    }

    #[inline]
    pub(super) fn content(&self) -> Result<Content> {
        let content = match &self.payload {
            Payload::Shared(content) => content.lock().clone(),
            Payload::Request(_) => None,
        };
        content.ok_or_else(|| {
            Error::argument(match self.dtype {
                -1 => "this object has been released",
                _ => "this NDArray has been released with free!",
            })
        })
    }
}

/// A handle as a parameter, whatever it holds.
pub(super) struct Borrowed(pub(super) Option<*const Handle>);

export! {
    /// Drops a handle's content now. Doing so again has no effect.
    fn nativeops_release(handle: Borrowed) {
        // SAFETY: Julia keeps the wrapper of an argument alive during the call.
        if let Some(Payload::Shared(content)) = handle.0.map(|handle| unsafe { &(*handle).payload }) {
            let content = content.lock().take();
            drop(content);
        }
        Ok(())
    }
}
