//! Einstein's notation, as products of matrices.

use std::collections::BTreeMap;

use super::Value;
use crate::base::{Error, Result, Shape};

/// A letter, or a negative number that counts the axes of an ellipsis from its end.
type Label = i32;

/// A value with a label for each axis.
struct Term<'a>(Value<'a>, Vec<Label>);

fn labels(text: &str, hidden: usize) -> Result<Vec<Label>> {
    let (before, after, hidden) =
        text.split_once("...").map_or((text, "", 0), |(a, b)| (a, b, hidden));
    if !before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic()) {
        return Err(Error::argument(format!("{text:?} is no list of letters")));
    }
    let letters = |text: &str| Vec::from_iter(text.bytes().map(Label::from));
    Ok([letters(before), (-(hidden as Label)..0).collect(), letters(after)].concat())
}

impl<'a> Term<'a> {
    /// The axes of the labels in `groups` in that order, with each group as one axis.
    fn arranged(&self, groups: &[&[Label]]) -> Result<Value<'a>> {
        let axis = |label: &Label| self.1.iter().position(|own| own == label);
        let axes = |group: &[Label]| Vec::from_iter(group.iter().filter_map(axis));
        let shape = self.0.shape();
        let len = |group: &&[Label]| {
            axes(group).iter().map(|&axis| shape[axis]).collect::<Shape>().count()
        };
        self.0.permute(&axes(&groups.concat()))?.reshape(&Vec::from_iter(groups.iter().map(len)))
    }

    /// Takes the diagonal of axes with one label, and sums those whose label is not `needed`.
    fn reduced(self, needed: &[Label]) -> Result<Term<'a>> {
        let Term(mut x, mut labels) = self;
        for axis in (0..labels.len()).rev() {
            if let Some(twin) = labels[..axis].iter().position(|&label| label == labels[axis]) {
                let len = x.shape()[axis];
                let square = x.move_axis(axis, twin)?.merged(twin..twin + 2)?;
                x = square.part(|whole| whole.slice(twin, 0, len, len as isize + 1))?;
            } else if !needed.contains(&labels[axis]) {
                x = x.sum(&[axis], false)?;
            } else {
                continue;
            }
            labels.remove(axis);
        }
        Ok(Term(x, labels))
    }
}

/// NumPy's `einsum`. The operands are multiplied from left to right.
pub(crate) fn einsum<'a>(equation: &str, operands: &[Value<'a>]) -> Result<Value<'a>> {
    let equation = equation.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let misfit = || Error::shape(format!("the equation {equation} does not fit its operands"));
    let (mut terms, mut sizes) = (Vec::new(), BTreeMap::<Label, (usize, usize)>::new());
    for (text, &x) in left.split(',').zip(operands) {
        let labels = labels(text, (x.rank() + 3).saturating_sub(text.len()))?;
        for (&label, &len) in labels.iter().zip(x.shape().iter()) {
            let (size, uses) = sizes.entry(label).or_insert((len, 0));
            (*size, *uses) = (if *size == 1 { len } else { *size }, *uses + 1);
        }
        terms.push(
            Some(Term(x, labels)).filter(|term| term.1.len() == x.rank()).ok_or_else(misfit)?,
        );
    }
    let wanted = match right {
        Some(text) => labels(text, sizes.range(..0).count())?,
        None => sizes.keys().copied().filter(|label| *label < 0 || sizes[label].1 == 1).collect(),
    };
    let is_new =
        |(at, label): (usize, &Label)| sizes.contains_key(label) && !wanted[..at].contains(label);
    if left.split(',').count() != operands.len() || !wanted.iter().enumerate().all(is_new) {
        return Err(misfit());
    }
    let dims = |labels: &[Label]| Vec::from_iter(labels.iter().map(|label| sizes[label].0));
    let mut product: Option<Term> = None;
    for (index, Term(x, own)) in terms.iter().enumerate() {
        let later = terms[index + 1..].iter().flat_map(|term| &term.1);
        let needed = Vec::from_iter(later.chain(&wanted).copied());
        let earlier = product.as_ref().map_or(&[][..], |term| &term.1);
        let b =
            Term(x.broadcast(&dims(own))?, own.clone()).reduced(&[&needed, earlier].concat())?;
        let Some(a) = product else {
            product = Some(b);
            continue;
        };
        let (shared, rows): (Vec<_>, Vec<_>) = a.1.iter().partition(|label| b.1.contains(label));
        let (batch, summed): (Vec<_>, Vec<_>) =
            shared.iter().partition(|label| needed.contains(label));
        let columns = Vec::from_iter(b.1.iter().copied().filter(|label| !shared.contains(label)));
        let y = a
            .arranged(&[&batch, &rows, &summed])?
            .matmul(b.arranged(&[&batch, &summed, &columns])?)?;
        let labels = [batch, rows, columns].concat();
        product = Some(Term(y.reshape(&dims(&labels))?, labels));
    }
    product.ok_or_else(misfit)?.arranged(&[&wanted])?.reshape(&dims(&wanted))
}
