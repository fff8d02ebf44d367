# ResNet-18 as a graph, and its weights as timm trained them on ImageNet (Apache-2.0).

using NativeOps

include("hub.jl")

"The file of weights, which the first call downloads (47 MB)."
resnet18_file() = hub_file("timm/resnet18.a1_in1k", "model.safetensors")

"A convolution and a batch norm, whose variables have the names that PyTorch gives them."
function convnorm(
    x::Graph,
    conv::String,
    norm::String,
    num_filter::Int,
    side::Int,
    step::Int,
)
    kernel, stride, pad = (side, side), (step, step), (side ÷ 2, side ÷ 2)
    convolution = operator("Convolution"; num_filter, kernel, stride, pad, no_bias = true)
    x = convolution(x, Variable("$conv.weight"); name = conv)
    parts = (
        Variable("$norm.$part")
        for part in ("weight", "bias", "running_mean", "running_var")
    )
    return operator("BatchNorm"; eps = 1.0e-5, fix_gamma = false)(x, parts...; name = norm)
end

function residual(x::Graph, at::String, channels::Int, step::Int)
    y = relu.(convnorm(x, "$at.conv1", "$at.bn1", channels, 3, step))
    y = convnorm(y, "$at.conv2", "$at.bn2", channels, 3, 1)
    if step > 1
        x = convnorm(x, "$at.downsample.0", "$at.downsample.1", channels, 1, step)
    end
    return relu.(x .+ y)
end

"Takes `data` of size `(width, height, 3, batch)`, and gives ImageNet's 1000 logits."
function resnet18()
    x = relu.(convnorm(Variable(:data), "conv1", "bn1", 64, 7, 2))
    x = maxpool(x, (3, 3); stride = 2, pad = 1)
    for layer in 1:4, block in 0:1
        x = residual(x, "layer$layer.$block", 32 << layer, layer > 1 && block == 0 ? 2 : 1)
    end
    x = operator("Pooling"; pool_type = "avg", global_pool = true)(x; name = :features)
    fc = operator("FullyConnected"; num_hidden = 1000)
    return fc(x, Variable("fc.weight"), Variable("fc.bias"); name = :fc)
end
