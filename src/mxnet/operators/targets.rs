//! `MultiBoxTarget`: what each anchor of an SSD should predict, given the true boxes.

use super::boxes::{VARIANCES, numbers};
use crate::base::{Error, Result};
use crate::lowering::overlap;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::composite::{data, expect_shape, outline};
use crate::mxnet::registry::{Entry, Sample};
use crate::operator::Op;

pub(super) const ENTRIES: &[Entry] = &[Entry {
    names: &["_contrib_MultiBoxTarget"],
    build: targets,
    samples: &[Sample::new("", &[&[1, 3, 4], &[2, 1, 5], &[2, 2, 3]])],
}];

#[derive(Clone, Copy)]
struct Matching {
    /// An anchor that overlaps a true box by more than this is matched to it.
    threshold: f64,
    /// How many anchors count as background for each match, or all if this is not positive.
    ratio: f64,
    /// Only an anchor that overlaps no true box by this much can then count so.
    ceiling: f64,
}

impl Matching {
    /// The true box of each anchor that has one, and the anchors that count as background. `background`
    /// has how likely the network finds that for each.
    fn assign(
        self,
        anchors: &[[f64; 4]],
        truths: &[[f64; 4]],
        background: &[f64],
    ) -> (Vec<Option<usize>>, Vec<usize>) {
        let pairs = (0..anchors.len())
            .flat_map(|anchor| (0..truths.len()).map(move |truth| (anchor, truth)));
        let pairs = pairs.map(|(anchor, truth)| {
            (overlap(&anchors[anchor], &truths[truth]) as f32, anchor, truth)
        });
        let mut pairs = Vec::from_iter(pairs.filter(|pair| pair.0 > 1e-6));
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        // Each true box first takes the best anchor that is still free.
        let (mut matches, mut is_taken) = (vec![None; anchors.len()], vec![false; truths.len()]);
        for &(_, anchor, truth) in &pairs {
            if matches[anchor].is_none() && !std::mem::replace(&mut is_taken[truth], true) {
                matches[anchor] = Some(truth);
            }
        }
        let mut is_near = vec![false; anchors.len()];
        for &(overlap, anchor, truth) in &pairs {
            is_near[anchor] |= overlap >= self.ceiling as f32;
            if self.threshold > 0.0 && overlap > self.threshold as f32 {
                matches[anchor].get_or_insert(truth);
            }
        }
        let mut rest = Vec::from_iter(
            (0..anchors.len()).filter(|&at| matches[at].is_none() && !truths.is_empty()),
        );
        if self.ratio > 0.0 {
            rest.retain(|&at| !is_near[at]);
            rest.sort_by(|&a, &b| background[a].total_cmp(&background[b]));
            rest.truncate((matches.iter().flatten().count() as f32 * self.ratio as f32) as usize);
        }
        (matches, rest)
    }
}

/// How far `truth` is shifted from `anchor`, and the logarithms of how much larger it is.
fn encode(anchor: &[f64; 4], truth: &[f64; 4]) -> [f64; 4] {
    let shift = |at: usize| {
        (truth[at] + truth[at + 2] - anchor[at] - anchor[at + 2])
            / 2.0
            / (anchor[at + 2] - anchor[at])
    };
    let growth = |at: usize| ((truth[at + 2] - truth[at]) / (anchor[at + 2] - anchor[at])).ln();
    [shift(0), shift(1), growth(0), growth(1)]
}

fn targets(name: &'static str, attrs: &AttrReader) -> Result<Op> {
    // MXNet's kernel for the CPU takes no notice of it either.
    attrs.ignore(&["minimum_negative_samples"]);
    let matching = Matching {
        threshold: attrs.or("overlap_threshold", 0.5)?,
        ratio: attrs.or("negative_mining_ratio", -1.0)?,
        ceiling: attrs.or("negative_mining_thresh", 0.5)?,
    };
    let (ignored, variances) =
        (attrs.or("ignore_label", -1.0)?, numbers(attrs, "variances", VARIANCES)?);
    let outline = outline(name, &["anchor", "label", "cls_pred"]).outputs(&[
        "loc_target",
        "loc_mask",
        "cls_target",
    ]);
    let outline = outline.constant().completing(|inputs| {
        let (_, [_, _, count]) = data(&inputs[2..])?;
        expect_shape(&mut inputs[0], "anchor", [1, count, 4])
    });
    outline.many(move |to, inputs| {
        let ([batch, _, count], [_, most, width]) = (inputs[2].dims()?, inputs[1].dims()?);
        if width < 5 {
            return Err(Error::shape(format!(
                "a label has {width} numbers, but needs a class and a box"
            )));
        }
        let labels = inputs[1].expect(&[batch, most, width])?.slice(2, 0, 5)?;
        let (given, codes) =
            ([inputs[0], labels, inputs[2].softmax(1, false)?.at(1, 0)?], [batch, 4 * count]);
        let results = to.compute_on_host(
            name,
            &given,
            &[&codes, &codes, &[batch, count]],
            move |inputs, outputs| {
                let anchors = inputs[0].as_chunks().0;
                outputs[2].fill(ignored);
                for image in 0..batch {
                    let labels = inputs[1].as_chunks::<5>().0[image * most..][..most]
                        .iter()
                        .take_while(|row| row[0] != -1.0);
                    let (classes, truths): (Vec<_>, Vec<_>) =
                        labels.map(|&[class, corners @ ..]| (class, corners)).unzip();
                    let first = image * count;
                    let (matches, background) =
                        matching.assign(anchors, &truths, &inputs[2][first..]);
                    background.iter().for_each(|anchor| outputs[2][first + anchor] = 0.0);
                    for (anchor, truth) in
                        matches.iter().enumerate().filter_map(|(at, truth)| Some((at, (*truth)?)))
                    {
                        let (at, code) = (first + anchor, encode(&anchors[anchor], &truths[truth]));
                        (0..4).for_each(|i| outputs[0][4 * at + i] = code[i] / variances[i]);
                        outputs[1][4 * at..][..4].fill(1.0);
                        outputs[2][at] = classes[truth] + 1.0;
                    }
                }
                Ok(())
            },
        );
        results?.iter().map(|y| y.cast(inputs[0].dtype())).collect()
    })
}
