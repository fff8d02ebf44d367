//! Choosing among boxes that overlap.

/// The intersection over the union of two boxes, each the lower corner and then the upper.
fn overlap(a: &[f64; 4], b: &[f64; 4]) -> f64 {
    let area =
        |[top, left, bottom, right]: [f64; 4]| (bottom - top).max(0.0) * (right - left).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    if shared > 0.0 { shared / (area(*a) + area(*b) - shared) } else { 0.0 }
}

/// The best `most` of the boxes that score above `floor`, without those that overlap a better one by
/// more than `tolerance`.
pub(crate) fn suppress(
    boxes: &[[f64; 4]],
    scores: &[f64],
    floor: Option<f64>,
    tolerance: f32,
    most: usize,
) -> Vec<usize> {
    let is_candidate = |&at: &usize| floor.is_none_or(|floor| scores[at] > floor);
    let mut order = Vec::from_iter((0..scores.len()).filter(is_candidate));
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let mut kept: Vec<usize> = Vec::new();
    for at in order {
        if kept.len() == most {
            break;
        }
        // The tolerance has single precision, and an overlap that equals it is allowed.
        if kept.iter().all(|&better| overlap(&boxes[at], &boxes[better]) as f32 <= tolerance) {
            kept.push(at);
        }
    }
    kept
}
