//! The entries of a sparse array. Their memory is taken when an operator makes them, since only it
//! knows their number.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::base::{DType, Device, Error, Result, Spec, Storage};
use crate::storage::Scratch;

/// Where a sparse array keeps its value. Writing the array replaces the parts whole.
pub(super) struct Cell {
    pub(super) spec: Spec,
    pub(super) parts: Mutex<Option<Arc<Parts>>>,
}

impl Cell {
    pub(super) fn new(spec: &Spec, device: Device) -> Result<Arc<Cell>> {
        check_rank(spec)?;
        if device != Device::Cpu {
            return Err(Error::argument(format!("a sparse array cannot be on {device}")));
        }
        Ok(Arc::new(Cell { spec: spec.clone(), parts: Mutex::new(None) }))
    }
}

fn check_rank(spec: &Spec) -> Result<()> {
    match (spec.storage, spec.shape.rank()) {
        (Storage::Csr, 2) | (Storage::RowSparse, 1..) => Ok(()),
        (storage, _) => Err(Error::shape(format!(
            "{storage} storage cannot hold shape {}; csr takes two dimensions, and row_sparse at \
             least one",
            spec.shape
        ))),
    }
}

/// The stored entries of a sparse array: elements for CSR, and whole rows for row-sparse.
pub(crate) struct Parts {
    pub(super) spec: Spec,
    pub(super) values: Scratch<u8>,
    indices: Scratch<i64>,
    offsets: Scratch<i64>,
}

fn zeros<T: bytemuck::Pod>(len: usize) -> Result<Scratch<T>> {
    let mut scratch = Scratch::new(len)?;
    scratch.fill(T::zeroed());
    Ok(scratch)
}

impl Parts {
    /// Room for `stored` entries, with zeros in every part.
    pub(crate) fn zeros(spec: Spec, stored: usize) -> Result<Parts> {
        check_rank(&spec)?;
        spec.bytes()?;
        let offsets = if spec.storage == Storage::Csr { spec.shape[0] + 1 } else { 0 };
        let values = zeros(stored.saturating_mul(entry_bytes(&spec)))?;
        Ok(Parts { values, indices: zeros(stored)?, offsets: zeros(offsets)?, spec })
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.spec
    }

    /// The entries' bytes.
    pub(crate) fn values(&self) -> &[u8] {
        &self.values
    }

    /// Each entry's column (CSR) or row (row-sparse), from 0.
    pub(crate) fn indices(&self) -> &[i64] {
        &self.indices
    }

    /// Where each row of a CSR array starts, and where the last ends. Empty for row-sparse.
    pub(crate) fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    /// The values, the indices and the offsets.
    pub(crate) fn slices_mut(&mut self) -> (&mut [u8], &mut [i64], &mut [i64]) {
        (&mut self.values, &mut self.indices, &mut self.offsets)
    }

    /// How many entries there are room for in one run of ascending indices.
    fn run_length(&self) -> usize {
        self.spec.shape[usize::from(self.spec.storage == Storage::Csr)]
    }

    /// The positions of each run of ascending indices: a CSR row, or all of a row-sparse array.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let rows = self.offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize);
        rows.chain((self.spec.storage == Storage::RowSparse).then_some(0..self.indices.len()))
    }

    pub(super) fn check(&self) -> Result<()> {
        let (stored, limit) = (self.indices.len() as i64, self.run_length() as i64);
        let fault = if let (Some(&first), Some(&last)) = (self.offsets.first(), self.offsets.last())
            && (first != 0 || last != stored || !self.offsets.is_sorted())
        {
            format!("its offsets must rise from 0 to {stored}, the number of its values")
        } else if let Some(index) = self.indices.iter().find(|index| !(0..limit).contains(index)) {
            format!("its zero-based index {index} is outside a dimension of length {limit}")
        } else if !self.runs().all(|run| self.indices[run].is_sorted_by(|a, b| a < b)) {
            "its indices must ascend, without repeats".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::argument(format!("a {} array is malformed: {fault}", self.spec)))
    }

    /// The entries of the row-major array `dense` that are not all zero.
    pub(crate) fn compress(spec: Spec, dense: &[u8]) -> Result<Parts> {
        check_rank(&spec)?;
        let (bytes, dtype) = (entry_bytes(&spec).max(1), spec.dtype);
        let kept = || {
            let entries = dense.chunks_exact(bytes).enumerate();
            entries
                .filter(|(_, entry)| !entry.chunks_exact(dtype.size()).all(|x| is_zero(dtype, x)))
        };
        let mut parts = Parts::zeros(spec, kept().count())?;
        let length = parts.run_length();
        let (values, indices, offsets) = parts.slices_mut();
        for (next, (position, entry)) in kept().enumerate() {
            values[next * bytes..][..bytes].copy_from_slice(entry);
            indices[next] = (position % length) as i64;
            if let Some(count) = offsets.get_mut(position / length + 1) {
                *count += 1;
            }
        }
        (1..offsets.len()).for_each(|row| offsets[row] += offsets[row - 1]);
        Ok(parts)
    }

    /// Writes every element into the row-major array `dense`.
    pub(crate) fn expand(&self, dense: &mut [u8]) {
        dense.fill(0);
        let (bytes, length) = (entry_bytes(&self.spec), self.run_length());
        for (number, run) in self.runs().enumerate() {
            for next in run {
                let position = number * length + self.indices[next] as usize;
                dense[position * bytes..][..bytes]
                    .copy_from_slice(&self.values[next * bytes..][..bytes]);
            }
        }
    }
}

fn entry_bytes(spec: &Spec) -> usize {
    let elements = if spec.storage == Storage::Csr { 1 } else { spec.shape[1..].iter().product() };
    elements * spec.dtype.size()
}

/// Whether the little-endian `element` equals zero, as a float with only its sign set does.
fn is_zero(dtype: DType, element: &[u8]) -> bool {
    let significant = if dtype.is_float() { 0x7f } else { 0xff };
    element
        .split_last()
        .is_some_and(|(high, low)| high & significant == 0 && low.iter().all(|&byte| byte == 0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::Scope;
    use crate::ndarray::NDArray;

    fn spec(storage: Storage) -> Spec {
        Spec::new(DType::F32, [3, 2]).stored_as(storage)
    }

    #[test]
    fn compressing_drops_zeros_of_either_sign_and_expanding_restores_them() {
        let dense = [0.0f32, 2.0, -0.0, 0.0, 5.0, 6.0];
        for (storage, values, indices, offsets) in [
            (Storage::Csr, &[2.0f32, 5.0, 6.0][..], &[1i64, 0, 1][..], &[0i64, 1, 1, 3][..]),
            (Storage::RowSparse, &[0.0, 2.0, 5.0, 6.0], &[0, 2], &[]),
        ] {
            let parts = Parts::compress(spec(storage), bytemuck::cast_slice(&dense)).unwrap();
            assert_eq!(bytemuck::cast_slice::<u8, f32>(parts.values()), values);
            assert_eq!((parts.indices(), parts.offsets()), (indices, offsets));
            let mut again = [9.0f32; 6];
            parts.expand(bytemuck::cast_slice_mut(&mut again));
            assert_eq!(again, dense);
        }
    }

    #[test]
    fn malformed_entries_are_refused() {
        for (storage, indices, offsets, fault) in [
            (Storage::Csr, [0, 1], &[0i64, 2, 1, 2][..], "offsets must rise"),
            (Storage::Csr, [0, 1], &[0, 1, 2, 3], "offsets must rise"),
            (Storage::Csr, [0, 1], &[-1, 1, 2, 2], "offsets must rise"),
            (Storage::Csr, [0, 2], &[0, 1, 2, 2], "index 2 is outside"),
            (Storage::Csr, [1, 0], &[0, 2, 2, 2], "must ascend"),
            (Storage::RowSparse, [-1, 2], &[], "index -1 is outside"),
            (Storage::RowSparse, [1, 1], &[], "must ascend"),
        ] {
            let mut parts = Parts::zeros(spec(storage), 2).unwrap();
            parts.indices.copy_from_slice(&indices);
            parts.offsets.copy_from_slice(offsets);
            let error = NDArray::from_parts(&Scope::default(), parts).unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
