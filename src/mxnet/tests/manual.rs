//! The manual's table of operators, and the operator that docs/contributing.md adds.

#[rustfmt::skip]
#[path = "quadratic.rs"]
mod quadratic;

use super::Case;
use crate::base::Result;
use crate::mxnet::REGISTRY;
use crate::mxnet::registry::{Entry, Registry};
use crate::operator::Context;

fn row(entry: &'static Entry) -> String {
    let aliases =
        Vec::from_iter(entry.names[1..].iter().map(|name| format!("`{name}`"))).join(", ");
    let has_kernel = |case: Case| case.kernels().iter().all(|op| op.traits().gpu);
    let gpu = if Case::all_of(entry).all(has_kernel) { "kernel" } else { "staged" };
    format!("| `{}` | {aliases} | {gpu} |\n", entry.names[0])
}

#[test]
fn the_manual_lists_the_registry() {
    let mut entries = Vec::from_iter(REGISTRY.entries());
    entries.sort_by_key(|entry| entry.names[0].trim_start_matches('_').to_lowercase());
    let rows: String = entries.into_iter().map(row).collect();
    let manual = include_str!("../../../docs/mxnet-operators.md");
    let (text, _) = manual.split_once("-->\n\n").expect("a comment stands before the table");
    let current = format!("{text}-->\n\n| Operator | Aliases | On a GPU |\n|---|---|---|\n{rows}");
    if std::env::var_os("NATIVEOPS_UPDATE_DOCS").is_some() {
        return std::fs::write("docs/mxnet-operators.md", current).unwrap();
    }
    assert!(manual == current, "run NATIVEOPS_UPDATE_DOCS=1 make test-rust");
}

#[test]
fn the_manual_shows_this_very_file() {
    let block = format!("```rust\n{}```", include_str!("quadratic.rs"));
    assert!(include_str!("../../../docs/contributing.md").contains(&block));
}

#[test]
fn it_has_the_right_values_and_gradient() -> Result<()> {
    let (registry, cx) = (Registry::new(&[quadratic::ENTRIES]), Context::default());
    let case = Case::all_of(&quadratic::ENTRIES[0]).next().unwrap();
    let op = registry.build(case.name, &case.attrs)?;
    let y = cx.call(&op, &[cx.array(&[-1f32, 0.0, 2.0], [3])?])?;
    assert_eq!(cx.to_vec::<f32>(&y[0])?, [6.0, 3.0, 9.0]);
    assert_eq!(case.check(&registry)?, None);
    assert_eq!(case.check_derivative(&registry, 2)?, None);
    Ok(())
}
