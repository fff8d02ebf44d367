//! The derivatives in the table of functions, as expressions.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};

use super::functions::functions;
use super::operators::Operand;
use super::{Expr, Func};

macro_rules! differentiate {
    ($y:ident, $dy:ident;
     $($(#[$doc:meta])* $name:ident($first:ident $(, $arg:ident)*): $class:ident => [$($partial:expr),*];)*) => {
        $(
            #[allow(non_snake_case, dead_code, reason = "the notation of the derivatives")]
            fn $name<'a>($first: impl Operand<'a> $(, $arg: impl Operand<'a>)*) -> Expr<'a> {
                let any = $first.expr()$(.or($arg.expr()))*.expect("an argument is no constant");
                Expr::apply(Func::$name, &[$first.beside(any) $(, $arg.beside(any))*])
            }
        )*

        impl Func {
            /// The gradient of each argument, given the result and its gradient. Those left off the
            /// end are zero.
            #[allow(unused_variables, reason = "a derivative need not use every argument")]
            pub(super) fn partials<'a>(
                self,
                args: &[Expr<'a>],
                $y: Expr<'a>,
                $dy: Expr<'a>,
            ) -> Vec<Expr<'a>> {
                match (self, args) {
                    $((Func::$name, &[$first $(, $arg)*]) => vec![$($partial),*],)*
                    _ => unreachable!("{self:?} does not take {} arguments", args.len()),
                }
            }
        }
    };
}

functions!(differentiate);
