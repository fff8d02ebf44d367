//! Convolution of `(batch, height, width, channel)` images in `f32`. Vectors run across the filters,
//! so any size of image fills them, and no image is staged unless it needs padding.

mod depthwise;

use std::sync::Arc;

use super::{Finish, Geometry, winograd};
use crate::base::{Layout, Result};
use crate::kernels::cpu::packed::{Epilogue, Packed, Product, panel_width};
use crate::kernels::cpu::simd::lanes;
use crate::pool::parallel_chunks;
use crate::storage::Scratch;

/// Elements in one piece of parallel padding.
const PIECE: usize = 1 << 15;

/// Whether `forward` takes this convolution, and fills most of its vectors.
pub(crate) fn applies(g: &Geometry) -> bool {
    let lanes = lanes::<f32>();
    let fits = if g.groups > 1 {
        (g.channels, g.filters) == (1, 1) && g.groups >= lanes
    } else if winograd::pays(g) {
        g.channels.is_multiple_of(lanes)
            && g.filters.is_multiple_of(winograd::panel_width::<f32>(g))
    } else {
        4 * g.filters >= 3 * g.filters.next_multiple_of(lanes)
    };
    fits && g.multiplications() > 0
}

/// Like the other `forward`. `pack` gives the weights at some layout of theirs, in panels of some width.
pub(crate) fn forward(
    g: &Geometry,
    input: &[f32],
    pack: impl FnOnce(&Layout, usize) -> Result<Arc<Packed>>,
    finish: Finish<f32>,
    output: &mut [f32],
) -> Result<()> {
    let layout = Layout::dense([g.filters, g.channels, g.y.kernel, g.x.kernel].into());
    if winograd::pays(g) {
        let packed = pack(&layout.permute(&[1, 2, 3, 0])?, winograd::panel_width::<f32>(g))?;
        return winograd::forward(g, true, input, packed.rest(0, 0), finish, output);
    }
    let column = |part: usize, neutral: f32| {
        let values = finish.affine?.iter().map(|pair| pair[part]);
        values.clone().any(|value| value != neutral).then(|| Vec::from_iter(values))
    };
    let (factors, offsets, Finish { addend, bounds, .. }) =
        (column(0, 1.0), column(1, 0.0), finish);
    let epilogue =
        Epilogue { factors: factors.as_deref(), offsets: offsets.as_deref(), addend, bounds };
    if g.groups > 1 {
        let by_taps = Layout::dense([g.groups, g.taps()].into()).permute(&[1, 0])?;
        let filters = pack(&by_taps, g.groups.next_multiple_of(lanes::<f32>()))?;
        return depthwise::forward(g, input, filters.rest(0, 0), epilogue, output);
    }
    let right = &*pack(&layout.permute(&[2, 3, 1, 0])?, panel_width())?;
    let padded = (g.y.pad > 0 || g.x.pad > 0).then(|| pad(g, input)).transpose()?;
    let (height, line) = (g.y.input + 2 * g.y.pad, (g.x.input + 2 * g.x.pad) * g.channels);
    let mut starts = Vec::with_capacity(g.batch * g.output_area());
    for row in 0..g.batch * g.y.output {
        let top = (row / g.y.output * height + row % g.y.output * g.y.stride) * line;
        starts.extend((0..g.x.output).map(|x| top + x * g.x.stride * g.channels));
    }
    // The pixels under a row of taps are one run, unless there are gaps between them.
    let across = if g.x.dilation == 1 { 1 } else { g.x.kernel };
    let run = |i: usize| i / across * g.y.dilation * line + i % across * g.x.dilation * g.channels;
    let (starts, runs) = (&starts, &Vec::from_iter((0..g.y.kernel * across).map(run)));
    let left = padded.as_deref().unwrap_or(input);
    Product { left, starts, runs, right, pitch: g.filters, epilogue, activation: None }
        .write(output)
}

/// The images with their borders of zeros.
fn pad(g: &Geometry, input: &[f32]) -> Result<Scratch<f32>> {
    let (border, len) = (g.x.pad * g.channels, g.x.input * g.channels);
    let (height, line) = (g.y.input + 2 * g.y.pad, len + 2 * border);
    let mut padded = Scratch::new((g.batch * height).saturating_mul(line))?;
    let together = PIECE.div_ceil(line);
    parallel_chunks(&mut padded, together * line, |piece, lines| {
        for (to, row) in lines.chunks_exact_mut(line).zip(piece * together..) {
            let y = (row % height).wrapping_sub(g.y.pad);
            if y >= g.y.input {
                to.fill(0.0);
                continue;
            }
            to[..border].fill(0.0);
            to[border..][..len]
                .copy_from_slice(&input[(row / height * g.y.input + y) * len..][..len]);
            to[border + len..].fill(0.0);
        }
    });
    Ok(padded)
}
