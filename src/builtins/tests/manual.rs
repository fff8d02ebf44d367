//! The operator that docs/contributing.md adds, in a registry of its own.

#[rustfmt::skip]
#[path = "quadratic.rs"]
mod quadratic;

use crate::base::Result;
use crate::builtins::Sample;
use crate::operator::{Context, Registry};

#[test]
fn the_manual_shows_this_very_file() {
    let block = format!("```rust\n{}```", include_str!("quadratic.rs"));
    assert!(include_str!("../../../docs/contributing.md").contains(&block));
}

#[test]
fn it_has_the_right_values_and_gradient() -> Result<()> {
    let (registry, cx) = (Registry::new(&[quadratic::ENTRIES]), Context::default());
    let sample = quadratic::samples().remove(0);
    let op = registry.build(sample.name, &sample.attrs)?;
    let y = cx.call(&op, &[cx.array(&[-1f32, 0.0, 2.0], [3])?])?;
    assert_eq!(cx.to_vec::<f32>(&y[0])?, [6.0, 3.0, 9.0]);
    assert_eq!(sample.check(&registry)?, None);
    Ok(())
}
