//! Cutting a product into blocks that suit the caches and the threads.

use std::ops::Range;

use super::Packed;
use super::tile::{Epilogue, ROWS, Sweep, Tiles};
use crate::base::Result;
use crate::kernels::cpu::work::{Shared, even_size, in_parallel, share};
use crate::pool::threads;

/// The most terms that are summed in registers. So many rows of a panel stay in the first cache.
const DEPTH: usize = 384;
/// The most rows in a block. That many times `DEPTH` elements stay in the second cache.
const HEIGHT: usize = 144;
/// The most columns in a block, whose results stay there too.
const WIDTH: usize = 384;
/// With so few terms the time goes to writing the result, which is quickest along a few long rows.
const SHALLOW: usize = 16;
/// The multiplications that make a piece of work worth handing to another thread.
const PIECE: usize = 1 << 18;

/// Fills its second argument from its first.
type Activation = fn(&[f32], &mut [f32]);

/// A product whose left operand is found through tables, so that its rows may be an image's windows.
pub(crate) struct Product<'a> {
    pub(crate) left: &'a [f32],
    /// Where each row starts.
    pub(crate) starts: &'a [usize],
    /// A row is made of equally long runs of neighbouring elements, this far from its start.
    pub(crate) runs: &'a [usize],
    pub(crate) right: &'a Packed,
    /// The elements from one row of the result to the next.
    pub(crate) pitch: usize,
    pub(crate) epilogue: Epilogue<'a>,
    /// What the results go through after that, while they are in the cache.
    pub(crate) activation: Option<Activation>,
}

impl Product<'_> {
    /// Fills `out`, on the pool's threads. They decide which sums share a block, but not the order of
    /// any sum.
    pub(crate) fn write(&self, out: &mut [f32]) -> Result<()> {
        let (rows, panels, out) = (self.starts.len(), self.right.panels(), Shared::new(out));
        let work = (rows * self.right.columns).saturating_mul(self.right.depth);
        let pieces = (work / PIECE).clamp(1, if threads() > 1 { 4 * threads() } else { 1 });
        let is_shallow = self.right.depth <= SHALLOW && self.right.columns > WIDTH;
        let (height, width) = if is_shallow { (ROWS, 8 * WIDTH) } else { (HEIGHT, WIDTH) };
        let down = rows.div_ceil(height).max(1);
        let across =
            panels.div_ceil(width / self.right.width).max(pieces.div_ceil(down).min(panels));
        let down = down.max(pieces.div_ceil(across).min(rows / (4 * ROWS)));
        in_parallel(down * across, (work / PIECE).min(16 * threads()), |blocks| {
            for block in blocks {
                let (rows, panels) =
                    (share(rows, down, block / across), share(panels, across, block % across));
                // SAFETY: blocks do not overlap, and each runs once.
                unsafe { self.write_block(rows, panels, out, 0) };
            }
            Ok(())
        })
    }

    /// Writes all of the result on this thread, with its first element at `origin`.
    ///
    /// # Safety
    /// Nothing else uses those elements until it returns.
    pub(crate) unsafe fn write_here(&self, out: Shared<f32>, origin: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.write_block(0..self.starts.len(), 0..self.right.panels(), out, origin) }
    }

    /// # Safety
    /// Nothing else uses the block's elements until it returns.
    unsafe fn write_block(
        &self,
        rows: Range<usize>,
        panels: Range<usize>,
        out: Shared<f32>,
        origin: usize,
    ) {
        let (right, tiles, starts) = (self.right, Tiles::new(), &self.starts[rows.clone()]);
        let (Some(last), Some(farthest)) = (starts.iter().max(), self.runs.iter().max()) else {
            return;
        };
        let len = right.depth / self.runs.len();
        assert!(right.width == tiles.width() && len * self.runs.len() == right.depth);
        assert!(last + farthest + len <= self.left.len() && right.columns <= self.pitch);
        assert!(origin + (rows.end - 1) * self.pitch + right.columns <= out.len);
        self.epilogue.check(right.columns, out.len);
        let (origin, mut done) = (origin + rows.start * self.pitch, 0);
        let part = even_size(len, DEPTH);
        for runs in self.runs.chunks(even_size(self.runs.len(), DEPTH / len)) {
            for skipped in (0..len).step_by(part) {
                let len = part.min(len - skipped);
                let end = done + runs.len() * len;
                for panel in panels.clone() {
                    let next = match (panel + 1 == panels.end, end == right.depth) {
                        (false, _) => right.rest(panel + 1, done),
                        (true, false) => right.rest(panels.start, end),
                        (true, true) => right.rest(panels.end % right.panels(), 0),
                    };
                    let columns = right.columns_of(panel..panel + 1);
                    let sweep = Sweep {
                        left: self.left[skipped..].as_ptr(),
                        runs,
                        len,
                        panel: right.rest(panel, done).as_ptr(),
                        ahead: next.as_ptr(),
                        out: out.first,
                        at: origin + columns.start,
                        pitch: self.pitch,
                        columns,
                        continues: done > 0,
                        epilogue: if end == right.depth {
                            self.epilogue
                        } else {
                            Epilogue::default()
                        },
                    };
                    // SAFETY: the caller's promise, and the assertions above.
                    unsafe { tiles.sweep(sweep, starts) };
                }
                done = end;
            }
        }
        if let Some(activation) = self.activation {
            let (columns, mut copy) = (right.columns_of(panels), Vec::new());
            for at in (0..rows.len()).map(|row| origin + row * self.pitch) {
                // SAFETY: the caller's promise.
                let row = unsafe { out.part(at + columns.start..at + columns.end) };
                copy.clear();
                copy.extend_from_slice(row);
                activation(&copy, row);
            }
        }
    }
}
