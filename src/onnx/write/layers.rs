//! The core's layers as ONNX's nodes, as they behave outside training.

use std::any::Any;
use std::f64::consts::FRAC_1_SQRT_2;

use super::nodes::{int, ints};
use super::sizes::varies;
use super::translate::{Translation, by_type};
use crate::base::{Element, Error, Result, with_dtype};
use crate::builtins::axes::resolve;
use crate::builtins::gather::Gather;
use crate::builtins::layers::batch_norm::BatchNorm;
use crate::builtins::layers::convolution::Convolution;
use crate::builtins::layers::dropout::Dropout;
use crate::builtins::layers::leaky_relu::{Leaky, Negative};
use crate::builtins::layers::normalize::{Divisive, LayerNorm};
use crate::builtins::layers::pooling::Pooling;
use crate::builtins::layers::resample::{Border, Nearest, Pad};
use crate::builtins::layers::root_mean_square::RootMeanSquare;
use crate::builtins::softmax::Softmax;
use crate::graph::Operation;
use crate::kernels::cpu::pooling::{Divisor, Pool};
use crate::kernels::cpu::window::Axis;
use crate::lowering::Slide;
use crate::mxnet::AttrReader;
use crate::onnx::model::Attribute;

fn float(value: f64) -> Attribute {
    Attribute::Float(value as f32)
}

/// The attributes of a window with this padding.
fn window(axes: &[Axis], pads: Vec<usize>) -> Vec<(&'static str, Attribute)> {
    let list = |field: fn(&Axis) -> usize| ints(axes.iter().map(field));
    vec![
        ("kernel_shape", list(|axis| axis.kernel)),
        ("strides", list(|axis| axis.stride)),
        ("pads", ints(pads)),
    ]
}

impl Translation<'_> {
    pub(super) fn layer(&self, op: &dyn Any) -> Option<Result<String>> {
        by_type!(self, op: convolution, pooling, batch_norm, layer_norm, root_mean_square, divisive, leaky, dropout, softmax, pad, nearest)
    }

    /// The operators that MXNet's front end has of its own. A loss layer is its prediction.
    pub(super) fn of_mxnet(&self, operation: &Operation) -> Result<Option<String>> {
        let (attrs, Some(x)) = (AttrReader::new(&operation.attrs), self.inputs.first()) else {
            return Ok(None);
        };
        Ok(Some(match &*operation.name {
            "Embedding" => self.gather_from(&Gather::ROWS, &self.inputs[1], x)?,
            "MakeLoss" | "make_loss" | "LinearRegressionOutput" | "cast_storage" => x.name.clone(),
            "LogisticRegressionOutput" => self.nodes.op("Sigmoid", &[&x.name]),
            "SoftmaxOutput" if attrs.or("multi_output", false)? => {
                self.along_last("Softmax", &x.name, 1)
            }
            "SoftmaxOutput" if attrs.or("preserve_shape", false)? || x.rank() == 2 => {
                self.along_last("Softmax", &x.name, x.rank() - 1)
            }
            "SoftmaxOutput" => {
                let y = self.nodes.op("Softmax", &[&self.nodes.op("Flatten", &[&x.name])]);
                self.nodes.op("Reshape", &[&y, &self.nodes.op("Shape", &[&x.name])])
            }
            _ => return Ok(None),
        }))
    }

    fn names(&self) -> Vec<&str> {
        self.inputs.iter().map(|input| &*input.name).collect()
    }

    fn number(&self, value: f64) -> String {
        self.nodes.number(self.y.dtype, value)
    }

    /// A softmax along `axis`. Before version 13 it would take in the later axes too.
    fn along_last(&self, op_type: &str, x: &str, axis: usize) -> String {
        let (nodes, rank) = (self.nodes, self.y.rank());
        let place = if nodes.version() < 13 { rank - 1 } else { axis };
        let y =
            nodes.emit(op_type, &[&nodes.move_axis(x, rank, axis, place)], &[("axis", int(place))]);
        nodes.move_axis(&y, rank, place, axis)
    }

    fn softmax(&self, op: &Softmax) -> Result<String> {
        let x = &self.x().name;
        let scaled = if op.scale == 1.0 {
            x.clone()
        } else {
            self.nodes.op("Mul", &[x, &self.number(op.scale)])
        };
        Ok(self.along_last(
            if op.log { "LogSoftmax" } else { "Softmax" },
            &scaled,
            resolve(op.axis, self.y.shape())?,
        ))
    }

    fn convolution(&self, op: &Convolution) -> Result<String> {
        let (skipped, axes) = (2 - op.window.rank, &op.window.axes[2 - op.window.rank..]);
        // The padding before, the padding after, and how far the result of a transpose goes past that.
        let (before, after, extra) = self.constant(|trial| {
            let geometry = op.geometry(&self.x().shapes[trial])?;
            let axes = &[geometry.y, geometry.x][skipped..];
            let reach = |axis: &Axis| (axis.output - 1) * axis.stride + axis.reach() + 1;
            let after = |axis: &Axis| {
                if op.is_transposed() {
                    reach(axis).saturating_sub(axis.input + axis.pad)
                } else {
                    axis.pad
                }
            };
            let extra = axes
                .iter()
                .filter(|_| op.is_transposed())
                .map(|axis| (axis.input + axis.pad).saturating_sub(reach(axis)));
            Ok((
                Vec::from_iter(axes.iter().map(|axis| axis.pad)),
                Vec::from_iter(axes.iter().map(after)),
                Vec::from_iter(extra),
            ))
        })?;
        let mut attributes = window(axes, [before, after].concat());
        attributes.extend([
            ("group", int(op.groups)),
            ("dilations", ints(axes.iter().map(|axis| axis.dilation))),
        ]);
        attributes.extend(op.is_transposed().then(|| ("output_padding", ints(extra))));
        Ok(self.nodes.emit(
            if op.is_transposed() { "ConvTranspose" } else { "Conv" },
            &self.names(),
            &attributes,
        ))
    }

    fn padded(&self, x: &str, mode: &str, value: f64, before: &[usize], after: &[usize]) -> String {
        let (nodes, pads) = (self.nodes, before.iter().chain(after).map(|&width| width as i64));
        let mode = ("mode", Attribute::Text(mode.into()));
        if nodes.version() < 11 {
            return nodes.emit("Pad", &[x], &[mode, ("pads", ints(pads)), ("value", float(value))]);
        }
        nodes.emit("Pad", &[x, &nodes.vector(pads), &self.number(value)], &[mode])
    }

    fn pad(&self, op: &Pad) -> Result<String> {
        let side = |first| Vec::from_iter(op.widths.iter().copied().skip(first).step_by(2));
        let mode = match op.border {
            Border::Constant => "constant",
            Border::Edge => "edge",
            Border::Reflect => "reflect",
        };
        Ok(self.padded(&self.x().name, mode, op.value, &side(0), &side(1)))
    }

    fn pooling(&self, op: &Pooling) -> Result<String> {
        let (nodes, x) = (self.nodes, self.x());
        let Some(own) = &op.window else {
            return Ok(match op.pool {
                Pool::Max => nodes.op("GlobalMaxPool", &[&x.name]),
                Pool::Mean(_) => nodes.op("GlobalAveragePool", &[&x.name]),
                Pool::Sum => nodes.reduce("ReduceSum", &x.name, &Vec::from_iter(2..x.rank()), true),
            });
        };
        let axes = &own.axes[2 - own.rank..];
        let pads = Vec::from_iter(axes.iter().map(|axis| axis.pad));
        let op_type = if op.pool == Pool::Max { "MaxPool" } else { "AveragePool" };
        let counts_zeros = matches!(op.pool, Pool::Sum | Pool::Mean(Divisor::Kernel))
            || (op.pool == Pool::Max && op.pads_with_zeros);
        if counts_zeros {
            let after =
                axes.iter().map(|axis| axis.pad + if op.round_up { axis.stride - 1 } else { 0 });
            let padded = self.padded(
                &x.name,
                "constant",
                0.0,
                &[&[0, 0], &pads[..]].concat(),
                &Vec::from_iter([0, 0].into_iter().chain(after)),
            );
            let y = nodes.emit(op_type, &[&padded], &window(axes, vec![0; 2 * own.rank]));
            let area = axes.iter().map(|axis| axis.kernel as f64).product();
            return Ok(if op.pool == Pool::Sum {
                nodes.op("Mul", &[&y, &self.number(area)])
            } else {
                y
            });
        }
        // ONNX leaves out a window that starts after the data.
        for (from, to) in x.shapes.iter().zip(&self.y.shapes) {
            for (&Axis { kernel, stride, pad, .. }, axis) in axes.iter().zip(2..) {
                let slide = Slide {
                    kernel,
                    stride,
                    dilation: 1,
                    pads: [pad as i64; 2],
                    round_up: op.round_up,
                };
                if slide.windows(from[axis])? != to[axis] || pad >= kernel {
                    return Err(Error::argument(
                        "ONNX has no window that lies wholly in the padding",
                    ));
                }
            }
        }
        let mut attributes = window(axes, pads.repeat(2));
        attributes.extend(
            (op.pool == Pool::Mean(Divisor::Padded)).then(|| ("count_include_pad", int(1))),
        );
        if op.round_up {
            nodes.needs(10, "pooling that rounds up");
            attributes.push(("ceil_mode", int(1)));
        }
        Ok(nodes.emit(op_type, &[&x.name], &attributes))
    }

    fn batch_norm(&self, op: &BatchNorm) -> Result<String> {
        let (nodes, x, axis) = (self.nodes, self.x(), resolve(op.axis, self.x().shape())?);
        let [mut gamma, beta, mean, variance] =
            [1, 2, 3, 4].map(|i| nodes.cast(&self.inputs[i].name, self.inputs[i].dtype, x.dtype));
        if op.fix_gamma {
            gamma = with_dtype!(x.dtype, T => nodes.table([x.shape()[axis]], |_| T::from_f64(1.0)));
        }
        // A vector gets an axis for the batch.
        let (added, rank) = (Vec::from_iter((x.rank() == 1).then_some(1)), x.rank().max(2));
        let data = nodes.move_axis(&nodes.unsqueeze(&x.name, added.clone()), rank, axis, 1);
        let y = nodes.emit(
            "BatchNormalization",
            &[&data, &gamma, &beta, &mean, &variance],
            &[("epsilon", float(op.eps))],
        );
        Ok(nodes.along("Squeeze", &nodes.move_axis(&y, rank, 1, axis), &added, 13, &[]))
    }

    /// `√(offset + weight * mean(x²))` along `axes`.
    fn root_of_squares(&self, x: &str, axes: &[usize], [offset, weight]: [f64; 2]) -> String {
        let nodes = self.nodes;
        let mut mean = nodes.op("Mul", &[x, x]);
        if !axes.is_empty() {
            mean = nodes.reduce("ReduceMean", &mean, axes, true);
        }
        if weight != 1.0 {
            mean = nodes.op("Mul", &[&mean, &self.number(weight)]);
        }
        nodes.op("Sqrt", &[&nodes.op("Add", &[&mean, &self.number(offset)])])
    }

    fn root_mean_square(&self, op: &RootMeanSquare) -> Result<String> {
        Ok(self.root_of_squares(&self.x().name, &op.axes, [op.offset, op.weight]))
    }

    fn layer_norm(&self, op: &LayerNorm) -> Result<String> {
        let (nodes, x, axis) = (self.nodes, self.x(), resolve(op.axis, self.x().shape())?);
        let mean = nodes.reduce("ReduceMean", &x.name, &[axis], true);
        let centered = nodes.op("Sub", &[&x.name, &mean]);
        let deviation = self.root_of_squares(&centered, &[axis], [op.eps, 1.0]);
        let [gamma, beta] =
            [1, 2].map(|i| nodes.unsqueeze(&self.inputs[i].name, 1..x.rank() - axis));
        let standard = nodes.op("Div", &[&centered, &deviation]);
        Ok(nodes.op("Add", &[&nodes.op("Mul", &[&standard, &gamma]), &beta]))
    }

    fn divisive(&self, op: &Divisive) -> Result<String> {
        let (nodes, x, (first, to_end)) = (self.nodes, &self.x().name, op.axes);
        if let Some(size) = op.radius.map(|radius| 2 * radius + 1) {
            let numbers =
                [("alpha", op.weight * size as f64), ("beta", op.power), ("bias", op.offset)]
                    .map(|(key, value)| (key, float(value)));
            return Ok(nodes.emit("LRN", &[x], &[&numbers[..], &[("size", int(size))]].concat()));
        }
        let axes = Vec::from_iter(first..if to_end { self.y.rank() } else { first + 1 });
        let sum = nodes.reduce("ReduceSum", &nodes.op("Mul", &[x, x]), &axes, true);
        let base = nodes.op(
            "Add",
            &[&nodes.op("Mul", &[&sum, &self.number(op.weight)]), &self.number(op.offset)],
        );
        Ok(nodes.op("Div", &[x, &nodes.op("Pow", &[&base, &self.number(op.power)])]))
    }

    fn leaky(&self, op: &Leaky) -> Result<String> {
        let (nodes, x) = (self.nodes, &self.x().name);
        Ok(match op.negative {
            Negative::Leaky { slope } => nodes.emit("LeakyRelu", &[x], &[("alpha", float(slope))]),
            Negative::Random { low, high } => {
                nodes.emit("LeakyRelu", &[x], &[("alpha", float((low + high) / 2.0))])
            }
            Negative::Exponential { scale, alpha } => {
                nodes.emit("Selu", &[x], &[("alpha", float(alpha)), ("gamma", float(scale))])
            }
            Negative::Parametric => {
                let slopes = &self.inputs[1];
                nodes.op(
                    "PRelu",
                    &[
                        x,
                        &nodes.unsqueeze(
                            &slopes.name,
                            (1..self.y.rank().saturating_sub(1)).filter(|_| slopes.rank() == 1),
                        ),
                    ],
                )
            }
            Negative::Gaussian => {
                let error = nodes.op("Erf", &[&nodes.op("Mul", &[x, &self.number(FRAC_1_SQRT_2)])]);
                nodes.op(
                    "Mul",
                    &[
                        &nodes.op("Mul", &[x, &nodes.op("Add", &[&error, &self.number(1.0)])]),
                        &self.number(0.5),
                    ],
                )
            }
        })
    }

    fn dropout(&self, op: &Dropout) -> Result<String> {
        if op.always {
            Err(Error::argument("it drops elements outside training too"))
        } else {
            Ok(self.x().name.clone())
        }
    }

    fn nearest(&self, op: &Nearest) -> Result<String> {
        let (nodes, mut parts) = (self.nodes, Vec::new());
        for x in &self.inputs {
            let scales = self.constant(|trial| {
                Ok([2, 3].map(|axis| self.y.shapes[trial][axis].checked_div(x.shapes[trial][axis])))
            })?;
            let scales = [1, 1, scales[0].ok_or_else(varies)?, scales[1].ok_or_else(varies)?];
            let modes =
                [("coordinate_transformation_mode", "asymmetric"), ("nearest_mode", "floor")];
            let inputs = [
                &*x.name,
                &nodes.table([0], |_| 0f32),
                &nodes.table([4], |axis| scales[axis] as f32),
            ];
            parts.push(nodes.emit(
                "Resize",
                &inputs,
                &modes.map(|(key, word)| (key, Attribute::Text(word.into()))),
            ));
        }
        let parts = Vec::from_iter(parts.iter().map(String::as_str));
        Ok(if op.sums {
            nodes.op("Sum", &parts)
        } else {
            nodes.emit("Concat", &parts, &[("axis", int(1))])
        })
    }
}
