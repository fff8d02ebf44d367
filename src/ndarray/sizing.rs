//! Results whose size the data decides.
//!
//! Such a call returns an *unsized* array, which has a variable and an identity but no elements. The
//! running operator resizes it, and that makes an ordinary array with the same variable and identity.
//! Whoever has waited for the call to succeed gets that array, and uses it from then on.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use triomphe::Arc;

use super::{Form, NDArray, View};
use crate::base::{Device, Error, Result, Shape, Spec, Storage};
use crate::engine::{Reading, Scope};

pub(super) struct Cell {
    /// The inferred shape, with [`Shape::UNKNOWN`] for some lengths.
    declared: Shape,
    resized: OnceLock<NDArray>,
    /// Whether the call is known to have succeeded. One that fails after it has resized gives no
    /// size, so that what a program sees does not depend on when it asks.
    is_confirmed: AtomicBool,
}

/// The error for an array whose size is needed. The caller waits for the array, and tries again.
#[derive(Debug)]
pub(crate) struct Unsized(pub(crate) NDArray);

impl fmt::Display for Unsized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the size of an array of shape {} is not known yet", self.0.declared_shape())
    }
}

impl std::error::Error for Unsized {}

impl NDArray {
    /// An unsized array. The caller must queue the call that resizes and writes it.
    pub(crate) fn without_size(scope: &Scope, spec: Spec, device: Device) -> Result<NDArray> {
        if spec.storage != Storage::Dense {
            return Err(Error::argument("the data cannot decide the size of a sparse result"));
        }
        let empty =
            NDArray::unwritten(scope, Spec::new(spec.dtype, spec.shape.assuming(0)), device)?;
        let cell =
            Cell { declared: spec.shape, resized: OnceLock::new(), is_confirmed: false.into() };
        let view =
            View { home: empty.hold_memory(), form: empty.form().clone(), sizing: Some(cell) };
        Ok(NDArray { view: Some(Arc::new(view)), ..empty })
    }

    #[inline]
    fn sizing(&self) -> Option<&Cell> {
        self.view.as_ref()?.sizing.as_ref()
    }

    #[inline]
    pub(crate) fn is_unsized(&self) -> bool {
        self.sizing().is_some()
    }

    /// The shape that inference gave it.
    #[inline]
    pub(crate) fn declared_shape(&self) -> &Shape {
        self.sizing().map_or(self.shape(), |cell| &cell.declared)
    }

    /// The type, the storage and that shape.
    pub(crate) fn declared_spec(&self) -> Spec {
        Spec { shape: self.declared_shape().clone(), ..self.spec() }
    }

    /// Gives an unsized array its memory, which holds no value yet. Only its running call may.
    pub(crate) fn resize(&self, shape: Shape) -> Result<&NDArray> {
        let declared = self.declared_shape();
        let fits = |(&n, &m): (&usize, &usize)| n == m || n == Shape::UNKNOWN;
        if declared.rank() != shape.rank() || !declared.iter().zip(shape.iter()).all(fits) {
            return Err(Error::shape(format!("a result of shape {declared} cannot be {shape}")));
        }
        let twice = || Error::argument("the result has its size already");
        let cell = self.sizing().ok_or_else(twice)?;
        let spec = Spec::new(self.dtype(), shape);
        let memory = NDArray::taken(&Scope::default(), spec, self.device(), false)?;
        let form = Form { identity: self.identity(), ..memory.form().clone() };
        let array = NDArray { var: self.var.clone(), ..memory.with_form(form) };
        cell.resized.set(array).map_err(|_| twice())?;
        self.resized().ok_or_else(twice)
    }

    /// What a task that holds the variable works on: the array itself, or what `resize` has made.
    #[inline]
    pub(crate) fn resized(&self) -> Option<&NDArray> {
        self.sizing().map_or(Some(self), |cell| cell.resized.get())
    }

    /// The array with its size, or [`Unsized`] if nobody has waited for that yet.
    #[inline]
    pub(crate) fn sized(self) -> Result<NDArray> {
        if self.is_unsized() { self.confirmed() } else { Ok(self) }
    }

    #[cold]
    fn confirmed(self) -> Result<NDArray> {
        let cell = self.sizing().filter(|cell| cell.is_confirmed.load(Ordering::Acquire));
        let array = cell.and_then(|cell| cell.resized.get()).cloned();
        array.ok_or_else(|| Error::Foreign(std::sync::Arc::new(Unsized(self))))
    }

    /// Like `sized`, given a turn on the variable that has come. This reports the call's failure.
    pub(crate) fn sized_at(&self, turn: &Reading) -> Result<NDArray> {
        // Nothing can write the array before it is confirmed, so until then a failure is its call's.
        self.clone().sized().or_else(|_| {
            turn.check()?;
            self.resized().ok_or_else(|| Error::runtime("the array's call gave it no size"))?;
            self.sizing().iter().for_each(|cell| cell.is_confirmed.store(true, Ordering::Release));
            self.clone().sized()
        })
    }
}
