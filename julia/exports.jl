# The public names. docs/interface.md says what is promised of them.

export NativeOp, FunctionOp, operator
export list_arguments, list_outputs, list_auxiliary_states, infer_shape
export gradient, withgradient, pullback, stop_gradient, with_training, check_gradient
export jacobian, hessian, pushforward
export NDArray, SparseNDArray, relu, sigmoid, softmax, logsoftmax, onecold
export gelu, swish, leakyrelu, logitcrossentropy, gather, topk
export conv, conv_transpose, maxpool, meanpool, batchnorm, layernorm, groupnorm, dropout
export upsample, upsample_nearest, upsample_linear, upsample_bilinear, upsample_trilinear
export batched_mul, dot_product_attention, lstm, gru
export OperatorError, synchronize, recover!, free!, memory_stats
export Graph, Variable, init_params, register_op
export load_arrays, save_arrays, load_graph, save_graph, load_checkpoint, save_checkpoint
export load_onnx, save_onnx
export SGD, Adam, update!, KVStore, init!, pull!, setupdater!
export load_library, optimize_for
export cpu, gpu, device, to_device, CudaKernel, launch!

# Public, and written after the package's name.
const QUALIFIED_NAMES = (
    (:forward, :backward, :infer_type, :infer_storage, :init_param)...,
    (:differentiable, :uses_ndarrays, :threadsafe)...,
    (:zeros, :ones, :rand, :randn, :seed!, :random_state, :storage, :RowSparseArray)...,
    # Plots and the statistics packages export these.
    (:scatter, :softplus, :logsumexp)...,
    (:cuda_functional, :rank, :nranks, :trace, :pending)...,
)

declare_public(QUALIFIED_NAMES)
