# Fine-tunes the sentence encoder MiniLM with a contrastive loss written in Julia, and saves it as ONNX.
# It learns to route requests to four teams whose names say nothing about their work.
#
#     deps/julia.sh examples/minilm.jl [FOLDER]
#
# FOLDER holds `onnx/model.onnx` and `vocab.txt`. Without it they are downloaded (90 MB).

using NativeOps

include("support/hub.jl")
include("support/progress.jl")
include("support/wordpiece.jl")

"The cross-entropy of picking each text's own key among all keys, by their scaled similarities."
struct Contrastive <: NativeOp
    scale::Float32
end

NativeOps.list_arguments(::Contrastive) = ["texts", "keys", "labels"]
NativeOps.infer_shape(::Contrastive, (texts, keys, _)) = ([texts, keys, (texts[2],)], [()])

function NativeOps.forward(op::Contrastive, ctx, (texts, keys, labels), (loss,))
    scores = op.scale .* (keys' * texts)
    odds = exp.(scores .- maximum(scores; dims = 1))
    ctx.saved = chances = odds ./ sum(odds; dims = 1)
    loss[] = -sum(log(chances[label, i]) for (i, label) in enumerate(labels)) /
        length(labels)
end

function NativeOps.backward(
    op::Contrastive,
    ctx,
    (dloss,),
    (texts, keys, labels),
    _,
    (dtexts, dkeys, _),
)
    dscores = (ctx.saved .- (axes(keys, 2) .== labels')) .*
        (op.scale * dloss[] / length(labels))
    dtexts .= keys * dscores
    dkeys .= texts * dscores'
end

const TEAMS = ["team heron", "team walnut", "team granite", "team violet"]

# A column for each team. The last three rows are held out.
const REQUESTS = [
    "I was charged twice this month" "My parcel has not arrived" "I forgot my password" "The app crashes on launch"
    "Please send me an invoice" "Where is my delivery?" "I am locked out of my account" "The page freezes when I scroll"
    "My card payment was declined" "The courier lost the box" "The sign-in code never works" "I get an error after the update"
    "When will I get my refund?" "Can you ship to Norway?" "How do I change my username?" "The program runs very slowly"
    "The price on my bill is wrong" "The tracking number shows nothing" "Somebody else logged in as me" "The screen stays blank"
    "Why did the fee go up?" "The package went to the wrong address" "I cannot log in any more" "The software keeps hanging"
    "I want my money back" "How long does postage take?" "Reset my passcode, please" "A bug closes the window"
    "Can I pay by bank transfer?" "My order is stuck in transit" "My profile was hacked" "It crashed while saving"
]

"The graph of each text's mean token, as a vector of length one."
function sentence_encoder(tokens::Graph)
    mask = operator("expand_dims"; axis = -1)(Float32.(Variable(:attention_mask)))
    sums = dropdims(sum(tokens .* mask; dims = 2); dims = 2)
    return operator("L2Normalization")(sums; name = :embedding)
end

function main(arguments::Vector{String})
    file(name) = isempty(arguments) ?
        hub_file("Xenova/all-MiniLM-L6-v2", name) :
        joinpath(only(arguments), name)
    tokens, params = load_onnx(file("onnx/model.onnx"))
    tokenise, net = WordPiece(file("vocab.txt")), sentence_encoder(tokens)
    teams, train, test = tokenise(TEAMS),
        tokenise(vec(REQUESTS[1:5, :])),
        tokenise(vec(REQUESTS[6:end, :]))

    function report(moment::String, net::Graph, params)
        guesses = onecold(net(params; teams...)' * net(params; test...))
        correct = count(Array(guesses) .== repeat(1:4; inner = 3))
        println("$moment: $correct of 12 new requests reach their team")
        return correct
    end

    before = report("before", net, params)
    optimiser, labels = Adam(; lr = 5.0e-5), repeat(1:4; inner = 5)
    progress("fine-tuning", 1:20) do _
        loss, (grads,) = withgradient(params) do params
            return Contrastive(20)(net(params; train...), net(params; teams...), labels)
        end
        update!(optimiser, params, grads)
        return loss
    end
    after = report("after", net, params)
    @assert after >= 11 > before

    path = joinpath(
        mkpath(normpath(@__DIR__, "..", ".local", "models")),
        "minilm-teams.onnx",
    )
    save_onnx(path, net, params)
    @assert report("saved in $path", load_onnx(path)...) == after
end

main(ARGS)
