//! Direct convolution: filters are the rows of the product, and runs of outputs its columns.

use super::Geometry;
use super::leftover::Leftover;
use super::output::Finish;
use super::product::{Product, Series, Store, check_span};
use super::stage::Stage;
use super::tile::{Column, Row, Step, TILE_ROWS};
use super::work::{CACHED_BYTES, across_or_within};
use crate::base::Result;
use crate::kernels::cpu::simd::{Real, lanes};
use crate::kernels::cpu::work::{Shared, even_size, in_parallel};
use crate::pool::parallel_chunks;
use crate::storage::Scratch;

/// The fewest outputs of a band, which is how often each weight is used once it has been fetched.
const LEAST_OUTPUTS: usize = 128;

pub(super) fn forward<T: Real>(
    g: &Geometry,
    input: &[T],
    weights: &[T],
    finish: Finish<T>,
    output: &mut [T],
) -> Result<()> {
    let (lanes, budget) = (lanes::<T>(), CACHED_BYTES / size_of::<T>());
    let flat = Stage::flat_pays(g, lanes);
    let stage = Stage::new::<T>(g, flat, budget / g.channels.max(1), LEAST_OUTPUTS)?;
    let (group_len, depth) = (check_span(g.channels * stage.channel)?, g.channels * g.taps());
    check_span(depth)?;
    // Small groups go several at a time.
    let together = even_size(g.groups, budget / 8 / group_len.max(1));
    let (bands, runs) = (stage.bands(), g.groups.div_ceil(together));
    // So do images of a vector or two, whose columns then fill a tile together.
    let images = if g.groups * bands == 1 { 4 / stage.columns(g.y.output, lanes).len() } else { 1 };
    let images = even_size(g.batch, if group_len > 2 * budget { 1 } else { images });
    let taps = stage.taps();
    let mut steps: Vec<Step> = vec![[0; 2]; depth];
    for (tap, offset) in taps.iter().enumerate() {
        for channel in 0..g.channels {
            let k = channel * taps.len() + tap;
            steps[k] = [k as u32, (channel * stage.channel + offset) as u32];
        }
    }
    let area = g.output_area();
    let rows: Vec<Row> = (0..g.filters).map(|m| Row { a: m * depth, out: m * area }).collect();
    let columns = [0, bands - 1].map(|band| {
        let mut columns = stage.columns(stage.rows(band).len(), lanes);
        let leftover = columns.pop_if(|last| {
            together * images == 1
                && stage.pitch == g.x.output
                && Leftover::<T>::pays(last, depth, lanes)
        });
        // Computing some outputs twice is quicker than storing a part of a vector.
        for i in 1..columns.len() {
            let (Column { b, out, len }, before) = (columns[i], columns[i - 1]);
            if len < lanes && before.len == lanes {
                columns[i] = Column { b: b + len - lanes, out: out + len - lanes, len: lanes };
            }
        }
        let of_image = |image: usize| {
            let (b, out) = (image * group_len, image * g.filters * area);
            columns.iter().map(move |at| Column { b: b + at.b, out: out + at.out, len: at.len })
        };
        (Vec::from_iter((0..images).flat_map(of_image)), leftover)
    });
    let output = Shared::new(output);

    across_or_within(g, g.batch.div_ceil(images) * runs * bands, |units, pieces| {
        let mut staged = Scratch::<T>::new(together * images * group_len + lanes)?;
        staged[together * images * group_len..].fill(T::zero());
        for unit in units {
            let (image, group, band) =
                (unit / bands / runs * images, unit / bands % runs * together, unit % bands);
            let (count, taken) = (together.min(g.groups - group), images.min(g.batch - image));
            let chunk = (count * taken * g.channels).div_ceil(pieces);
            parallel_chunks(
                &mut staged[..count * taken * group_len],
                chunk * stage.channel,
                |index, part| {
                    let channel = (image * g.groups + group) * g.channels + index * chunk;
                    stage.fill(band, &input[channel * g.input_area()..], part);
                },
            );
            let origin = (image * g.groups + group) * g.filters * area;
            let origin = origin + stage.rows(band).start * g.x.output;
            let (columns, leftover) = &columns[usize::from(band == bands - 1)];
            let columns = &columns[..columns.len() / images * taken];
            let leftover = leftover.map(|last| Leftover::new(last, &staged, &steps)).transpose()?;
            // A series numbers its channels by all of its rows, so only a lone group is split.
            let (tiles, pieces) =
                (g.filters.div_ceil(TILE_ROWS), if count == 1 { pieces } else { 1 });
            in_parallel(tiles, pieces, |tiles| {
                let filters = TILE_ROWS * tiles.start..g.filters.min(TILE_ROWS * tiles.end);
                let channel = group * g.filters + filters.start;
                let product = Product {
                    a: &weights[group * g.filters * depth..],
                    b: &staged,
                    store: Store::Finish(finish, channel),
                    rows: &rows[filters],
                    columns,
                    streams: true,
                    steps: &steps,
                    series: Series {
                        count,
                        a: g.filters * depth,
                        b: group_len,
                        out: g.filters * area,
                    },
                };
                // SAFETY: no other piece has these filters of this band of these images.
                unsafe {
                    product.write_shared(output, origin);
                    if let Some(leftover) = &leftover {
                        leftover.write(product.a, product.rows, (finish, channel), output, origin);
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    })
}
