//! MXNet's operators. Each file exports the `ENTRIES` of one operator or family.

use super::registry::Entry;

/// Declares the modules, and lists their entries.
macro_rules! families {
    ($($family:ident,)*) => {
        $(mod $family;)*
        pub(super) const FAMILIES: &[&[Entry]] = &[$($family::ENTRIES),*];
    };
}

families! {
    activations,
    concat,
    create,
    elementwise,
    embedding,
    gather,
    loss,
    normalize,
    product,
    rearrange,
    reduce,
    resample,
    storage,
    windows,
}
