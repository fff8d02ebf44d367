//! One kernel for a whole elementwise expression.

use smallvec::SmallVec;

use super::Queue;
use super::map::Operands;
use super::queue::type_name;
use crate::base::{DType, Result, Tensor, TensorMut};
use crate::kernels::expr::{Func, Kind, Node, Program, Scalar};

pub(super) const FUNCTIONS: &str = include_str!("functions.cuh");

/// Evaluates `program` at each element of `output`. The inputs broadcast to its shape.
pub(crate) fn evaluate(
    gpu: &Queue,
    program: &Program,
    inputs: &[Tensor],
    scalars: &[Scalar],
    output: &mut TensorMut,
) -> Result<()> {
    let mut words: SmallVec<[_; 8]> =
        scalars.iter().map(|scalar| (type_name(scalar.dtype()), scalar.to_bits())).collect();
    if program.can_fail() {
        let kinds: Vec<Kind> = program.nodes.iter().map(|node| node.kind).collect();
        let report = gpu.report(move |position, value| match kinds[position as usize] {
            Kind::Guard(fault) => fault.error(value),
            _ => unreachable!("only a guard fails"),
        })?;
        words.push(("u64*", report));
    }
    let operands = Operands { inputs, scalars: &words };
    gpu.map(("fused", program), operands, &mut [output], FUNCTIONS, || {
        statements(program, scalars.len())
    })
}

/// Node `n` becomes the constant `v{n}`. Scalar `report` is where guards fail.
fn statements(program: &Program, report: usize) -> String {
    let statement = |(position, node): (usize, &Node)| {
        let (kind, check) = (type_name(node.dtype), check(node, position, report));
        format!("const {kind} v{position} = {kind}({}); {check}\n", value(program, node))
    };
    let nodes: String = program.nodes.iter().enumerate().map(statement).collect();
    format!("bool failed = false;\n{nodes} y0 = v{};", program.nodes.len() - 1)
}

/// Only the first guard that fails at an element reports.
fn check(node: &Node, position: usize, report: usize) -> String {
    match (node.kind, &node.args[..]) {
        (Kind::Guard(_), [value, bad]) => format!(
            "if (v{bad} && !failed) {{ failed = true; fail(s{report}, i, {position}, f64(v{value})); }}"
        ),
        _ => String::new(),
    }
}

fn value(program: &Program, node: &Node) -> String {
    let dtype = |position: usize| program.nodes[position].dtype;
    let widened = |&position: &usize| match dtype(position) {
        DType::F16 => format!("f32(v{position})"),
        _ => format!("v{position}"),
    };
    let (args, kind): (Vec<_>, _) =
        (node.args.iter().map(widened).collect(), type_name(node.dtype));
    match node.kind {
        Kind::Input(index) => format!("x{index}"),
        Kind::Scalar(index) => format!("s{index}"),
        Kind::Const(bits) => format!("from_f64<{kind}>(__longlong_as_double({bits}ull))"),
        Kind::Cast if node.dtype == DType::F16 && dtype(node.args[0]) != DType::F32 => {
            format!("f64({})", args[0])
        }
        Kind::Cast if dtype(node.args[0]).is_float() && !node.dtype.is_float() => {
            format!("from_f64<{kind}>({})", args[0])
        }
        Kind::Cast | Kind::Guard(_) => args[0].clone(),
        Kind::Apply(Func::Select) => format!("{} ? {} : {}", args[0], args[1], args[2]),
        Kind::Apply(func) => match spelling(func) {
            name if name.starts_with(char::is_alphabetic) => format!("{name}({})", args.join(", ")),
            operator => args.join(operator),
        },
    }
}

/// The C++ function or infix operator. It is CUDA's own, or one from functions.cuh.
#[rustfmt::skip]
fn spelling(func: Func) -> &'static str {
    use Func::*;
    match func {
        Add => "add", Sub => "subtract", Mul => "multiply", Div => " / ", Neg => "negate",
        Fma => "fma", Quot => "quotient", Rem => "rest_of", Pow => "power",
        Min => "least", Max => "greatest", Abs => "magnitude", Sign => "sign", Relu => "relu",
        Annul => "annul",
        Select => unreachable!("it is no function in C++"),
        Eq => " == ", Ne => " != ", Lt => " < ", Le => " <= ",
        And => " & ", Or => " | ", Xor => " ^ ", Not => "invert",
        Floor => "floor", Ceil => "ceil", Trunc => "trunc", Round => "round", RoundEven => "rint",
        CopySign => "copysign", NextAfter => "nextafter",
        Sqrt => "sqrt", Cbrt => "cbrt", Hypot => "hypot",
        Exp => "exp", Exp2 => "exp2", Expm1 => "expm1",
        Log => "log", Log2 => "log2", Log10 => "log10", Log1p => "log1p",
        Sin => "sin", Cos => "cos", Tan => "tan",
        Asin => "asin", Acos => "acos", Atan => "atan", Atan2 => "atan2",
        Sinh => "sinh", Cosh => "cosh", Tanh => "tanh",
        Asinh => "asinh", Acosh => "acosh", Atanh => "atanh",
        Sigmoid => "sigmoid", Softplus => "softplus", Erf => "erf", ErfInv => "erfinv",
        Gamma => "tgamma", LogGamma => "lgamma", Digamma => "digamma", Zeta => "zeta",
    }
}
