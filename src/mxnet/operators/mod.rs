//! MXNet's operators. Each file exports the `ENTRIES` of one operator or family.

use std::sync::LazyLock;

use super::registry::Registry;

/// Declares the modules, and registers their entries.
macro_rules! families {
    ($($family:ident,)*) => {
        $(pub(crate) mod $family;)*
        pub(crate) static REGISTRY: LazyLock<Registry> =
            LazyLock::new(|| Registry::new(&[$($family::ENTRIES),*]));
    };
}

families! {
    activations,
    attention,
    boxes,
    concat,
    create,
    deformable,
    elementwise,
    embedding,
    gather,
    loss,
    nnlib,
    normalize,
    order,
    precision,
    product,
    ranges,
    rearrange,
    recurrent,
    reduce,
    resample,
    samples,
    sequences,
    storage,
    targets,
    windows,
}
