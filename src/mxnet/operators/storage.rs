//! Conversion between dense and sparse storage.

use crate::base::{Result, Storage};
use crate::builtins::cast_storage;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["cast_storage"], build, samples: &[Sample::unary("stype=default")] },
];

fn build(_: &'static str, attrs: &AttrReader) -> Result<Op> {
    let kinds =
        [("default", Storage::Dense), ("row_sparse", Storage::RowSparse), ("csr", Storage::Csr)];
    Ok(cast_storage(attrs.choice("stype", None, &kinds)?))
}
