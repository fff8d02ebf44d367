//! The manual's list of the operators that are staged. It needs neither a GPU nor NVRTC.

use std::collections::BTreeSet;

use crate::builtins::linear_algebra::{Cholesky, LogDeterminant, Solve};
use crate::builtins::nonzero::NonZero;
use crate::builtins::recurrence::Recurrence;
use crate::builtins::scatter::Scatter;
use crate::mxnet::tests::cases;
use crate::operator::Operator;

const MARK: &str = "<!-- NATIVEOPS_UPDATE_DOCS=1 make test-rust writes this table. -->\n\n";

#[test]
fn the_manual_lists_what_is_staged() {
    // The core operators that Julia calls by no name of the registry.
    let unnamed: [(&str, &dyn Operator); 6] = [
        ("`\\`, `/` and `inv` of matrices", &Solve),
        ("`det` and its logarithms", &LogDeterminant),
        ("`cholesky`", &Cholesky),
        ("`findall` and indexing by a mask", &NonZero { name: "" }),
        ("`cumprod`", &Recurrence { name: "", axis: 0, backwards: false }),
        ("`setindex!`", &Scatter),
    ];
    let julia = unnamed.iter().filter(|(_, op)| !op.traits().gpu).map(|(name, _)| name.to_string());
    let mxnet = cases().filter(|case| case.kernels().iter().any(|op| !op.traits().gpu));
    let mxnet = BTreeSet::from_iter(mxnet.map(|case| format!("`{}`", case.name)));
    let table = format!(
        "| From | Staged |\n|---|---|\n| Julia | {} |\n| MXNet | {} |\n| ONNX | {} |",
        Vec::from_iter(julia).join("; "),
        Vec::from_iter(mxnet).join(", "),
        crate::onnx::tests::staged().join(", "),
    );
    let manual = include_str!("../../../docs/gpu.md");
    let (before, rest) = manual.split_once(MARK).expect("a comment stands before the table");
    let current = format!("{before}{MARK}{table}\n\n{}", rest.split_once("\n\n").unwrap().1);
    if std::env::var_os("NATIVEOPS_UPDATE_DOCS").is_some() {
        return std::fs::write("docs/gpu.md", current).unwrap();
    }
    assert!(manual == current, "run NATIVEOPS_UPDATE_DOCS=1 make test-rust");
}
