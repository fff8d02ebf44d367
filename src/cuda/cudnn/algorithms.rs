//! Choosing among cuDNN's algorithms.
//!
//! The choice depends on the problem, the device and cuDNN's version alone. Timing them, or asking
//! how much memory is free, would let results differ from one run to the next.

use std::ffi::c_int;

use cudarc::cudnn::sys::cudnnHandle_t;

use super::api::{Cudnn, Verdict, is_unsupported};
use super::{Descriptors, Pass, Problem};
use crate::base::Result;

/// An algorithm is a last resort if its workspace is over this, and over four times the arrays.
const MODEST_WORKSPACE: usize = 256 << 20;

#[derive(Clone, Copy)]
pub(super) struct Algorithm {
    pub(super) number: c_int,
    pub(super) workspace: usize,
}

/// The deterministic algorithms for a pass, in the order of cuDNN's heuristics.
///
/// # Safety
/// Nothing else uses `handle` meanwhile, and its context is current.
pub(super) unsafe fn rank(
    cudnn: &Cudnn,
    handle: cudnnHandle_t,
    problem: &Problem,
    pass: Pass,
    Descriptors { input, weight, output, convolution }: &Descriptors,
) -> Result<Vec<Algorithm>> {
    // `general` are the deterministic ones that take the most shapes. `atomic` add in any order.
    let (suggest, measure, [a, b, c], general, atomic): (_, _, _, &[c_int], &[c_int]) = match pass {
        Pass::Output => (
            cudnn.cudnnGetConvolutionForwardAlgorithm_v7,
            cudnn.cudnnGetConvolutionForwardWorkspaceSize,
            [input.0, weight.0, output.0],
            &[1, 0],
            &[],
        ),
        Pass::Input => (
            cudnn.cudnnGetConvolutionBackwardDataAlgorithm_v7,
            cudnn.cudnnGetConvolutionBackwardDataWorkspaceSize,
            [weight.0, output.0, input.0],
            &[1],
            &[0],
        ),
        Pass::Weight => (
            cudnn.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
            cudnn.cudnnGetConvolutionBackwardFilterWorkspaceSize,
            [input.0, output.0, weight.0],
            &[1],
            &[0, 3],
        ),
    };
    // There are at most eight, and each may be listed with and without tensor cores.
    let (mut verdicts, mut count) = ([Verdict::default(); 16], 0);
    let (room, list) = (verdicts.len() as c_int, verdicts.as_mut_ptr());
    // SAFETY: the caller's promise, and there is room for as many as are asked for.
    let status = unsafe { suggest(handle, a, b, convolution.0, c, room, &mut count, list) };
    if !is_unsupported(status) {
        cudnn.check("choosing a cuDNN algorithm", status)?;
    }
    let suggested = (verdicts.iter().take(count as usize))
        .filter(|verdict| verdict.status == 0 && verdict.is_deterministic == 1)
        .map(|verdict| verdict.algorithm);
    let mut ranked: Vec<Algorithm> = Vec::new();
    for number in suggested.chain(general.iter().copied()) {
        let mut workspace = 0;
        // A verdict's own figure may be for another kind of math than the descriptor's.
        if !atomic.contains(&number)
            && ranked.iter().all(|known| known.number != number)
            // SAFETY: the caller's promise, and the pointer is to a local.
            && unsafe { measure(handle, a, b, convolution.0, c, number, &mut workspace) } == 0
        {
            ranked.push(Algorithm { number, workspace });
        }
    }
    let elements: usize = problem.shapes.iter().map(|shape| shape.iter().product::<usize>()).sum();
    let modest = MODEST_WORKSPACE.max(4 * elements * problem.dtype.size());
    ranked.sort_by_key(|algorithm| algorithm.workspace.max(modest));
    Ok(ranked)
}
