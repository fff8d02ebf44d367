//! The sizes of a convolution.

use crate::kernels::cpu::window::Axis;

/// The weights are `(groups * filters, channels, y.kernel, x.kernel)`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    pub(crate) batch: usize,
    pub(crate) groups: usize,
    /// The input channels of each group.
    pub(crate) channels: usize,
    /// The output channels of each group.
    pub(crate) filters: usize,
    pub(crate) y: Axis,
    pub(crate) x: Axis,
}

impl Geometry {
    pub(super) fn taps(&self) -> usize {
        self.y.kernel * self.x.kernel
    }

    pub(super) fn input_area(&self) -> usize {
        self.y.input * self.x.input
    }

    pub(super) fn output_area(&self) -> usize {
        self.y.output * self.x.output
    }

    /// The same convolution. If it is pointwise, the image becomes one column of pixels, which can be
    /// cut into bands anywhere.
    pub(super) fn simplified(&self) -> Geometry {
        let is_pointwise = |axis: Axis| (axis.kernel, axis.stride, axis.pad) == (1, 1, 0);
        if !is_pointwise(self.y) || !is_pointwise(self.x) {
            return *self;
        }
        let y = Axis { input: self.input_area(), output: self.output_area(), ..Axis::UNIT };
        Geometry { y, x: Axis::UNIT, ..*self }
    }

    pub(super) fn multiplications(&self) -> usize {
        let outputs = self.batch * self.groups * self.filters * self.output_area();
        outputs.saturating_mul(self.channels * self.taps())
    }
}
