# ChainRules, both ways: the engine's calls have rules, and a function's rule is a `FunctionOp`'s gradient.
module NativeOpsChainRulesCoreExt

using ChainRulesCore: ChainRulesCore, rrule, rrule_via_ad, unthunk
using ChainRulesCore:
    AbstractZero,
    NoTangent,
    NotImplemented,
    ProjectTo,
    Tangent,
    ZeroTangent
using ChainRulesCore: HasReverseMode, NoForwardsMode, RuleConfig
using ChainRulesCore: @non_differentiable, @not_implemented, @opt_out, @thunk
using NativeOps
using NativeOps: LinearAlgebra, Random
using NativeOps: Enter, FieldTypeError, HardwareFloat, Operator, Repeat, Tracked
using NativeOps: at_depth, check_reproduced, entries, entry, has_tracked, nesting, on_host
using NativeOps:
    opname,
    plain_type,
    plain_values,
    record,
    run_graph,
    tracked_type,
    unwrapped

include("leaves.jl")
include("tangents.jl")
include("calls.jl")
include("fields.jl")
include("config.jl")
include("mutables.jl")
include("arrays.jl")
include("graphs.jl")
include("functionop.jl")

end
