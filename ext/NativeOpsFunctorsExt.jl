# Flux, Lux and Optimisers take every struct of a model apart, unless it is declared to be a leaf.
module NativeOpsFunctorsExt

using Functors: @leaf
using NativeOps: CudaKernel, Graph, Handle, Operator

@leaf CudaKernel
@leaf Graph
@leaf Handle
@leaf Operator

end
