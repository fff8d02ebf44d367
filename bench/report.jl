# Tables, the chart, and the figures in the docs.

using Printf: @sprintf

# The rows that the README repeats.
const HEADLINE = split("roundtrip builtin mlp lenet resnet18 resnet50 mobilenet vit minilm")

"One workload's contestants, with NativeOps first, their median times, and the setting that gave each."
struct Outcome
    case::Case
    names::Vector{String}
    times::Vector{Float64}
    settings::Vector{String}
end

speedup(outcome::Outcome) = minimum(outcome.times[2:end]) / outcome.times[1]

three_digits(x::Real) = @sprintf("%.*f", x < 9.995 ? 2 : x < 99.95 ? 1 : 0, x)
times(ratio::Real) = three_digits(ratio) * "×"

function duration(seconds::Real)
    scale, unit = seconds < 1.0e-3 ? (1.0e6, "µs") : seconds < 1 ? (1.0e3, "ms") : (1, "s")
    return "$(three_digits(scale * seconds)) $unit"
end

verdict(target::String, met::Bool) = met ? target : "$target: missed"

"A Markdown table that also reads well on a terminal. The first row is the header."
function table(rows::Vector)
    widths = [maximum(row -> textwidth(row[i]), rows) for i in eachindex(rows[1])]
    line(row) = "| " * join(rpad.(row, widths), " | ") * " |\n"
    return join(line.([[rows[1], '-'.^widths]; rows[2:end]]))
end

function race_table(names::Vector{String}, outcomes::Vector{Outcome})
    header = ["Workload"; "Unit"; [NAMES[name] for name in names]; "Speed-up"; "Floor"]
    rows = map(outcomes) do outcome
        (; name, unit, floor) = outcome.case
        durations = Dict(outcome.names .=> duration.(outcome.times))
        row = [name; unit; [get(durations, name, "") for name in names]]
        length(durations) == 1 && return [row; ""; ""]
        ratio = speedup(outcome)
        return [row; times(ratio); floor == 0 ? "" : verdict("$(floor)×", ratio >= floor)]
    end
    return table([row[1:end - 2(length(names) == 1)] for row in [[header]; rows]])
end

function settings_table(outcomes::Vector{Outcome})
    rows = [["Workload", "The fastest setting of each peer"]]
    for (; case, names, settings) in outcomes
        listed = ["$(NAMES[name]): $setting" for (name, setting) in zip(names, settings)]
        push!(rows, [case.name, join(listed[2:end], "; ")])
    end
    return table(rows)
end

function svg_text(x::Real, y::Real, anchor::String, words::String)
    return """<text x="$x" y="$y" text-anchor="$anchor">$words</text>"""
end

"Bars of the speed-up over the fastest peer, on a logarithmic axis that starts from 1×."
function chart(outcomes::Vector{Outcome})
    ratios = speedup.(outcomes)
    low, high = floor(Int, log2(min(0.5, ratios...))), ceil(Int, log2(max(2, ratios...)))
    x(ratio) = round(130 + 450 * (log2(ratio) - low) / (high - low); digits = 1)
    bottom = 44 + 28length(outcomes)
    lines = [
        """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 $(bottom + 30)" width="640" \
        font-family="sans-serif" font-size="13" fill="#222">""",
        """<rect width="100%" height="100%" fill="#fff"/>""",
        svg_text(320, 22, "middle", "Speed of NativeOps relative to the fastest peer"),
    ]
    for power in low:high
        at, colour = x(2.0^power), power == 0 ? "#222" : "#ddd"
        push!(lines, """<path d="M$at 38V$bottom" stroke="$colour"/>""")
        push!(lines, svg_text(at, bottom + 18, "middle", @sprintf("%g×", 2.0^power)))
    end
    for (row, (outcome, ratio)) in enumerate(zip(outcomes, ratios))
        y, colour = 25 + 28row, ratio < 1 ? "#c8553d" : "#2a6fb0"
        bar = """<path d="M$(x(1)) $(y)H$(x(ratio))" stroke="$colour" stroke-width="18"/>"""
        push!(lines, bar, svg_text(120, y + 4, "end", outcome.case.name))
        push!(lines, svg_text(x(max(ratio, 1)) + 6, y + 4, "start", times(ratio)))
    end
    return join([lines; "</svg>\n"], '\n')
end

"Replaces what stands between a page's two `figures` comments."
function write_figures(path::String, figures::String)
    page, region = read(path, String), r"(?<=<!-- figures -->\n).*(?=<!-- /figures -->)"s
    occursin(region, page) || error("$path has no <!-- figures --> and <!-- /figures -->")
    write(path, replace(page, region => figures))
    return
end

function write_docs(root::String, outcomes::Vector{Outcome}, sections::Vector{String})
    main = filter(outcome -> outcome.case.floor > 0, outcomes)
    write(joinpath(root, "docs", "performance.svg"), chart(main))
    picture = "![The speed-ups of the table below, as bars](performance.svg)\n"
    write_figures(joinpath(root, "docs", "performance.md"), join([picture; sections], '\n'))
    lead = "Speed relative to the fastest of PyTorch, MXNet and JAX, or of ONNX Runtime and OpenVINO, on $(hardware()):\n\n"
    shown = filter(outcome -> outcome.case.name in HEADLINE, main)
    headline = table([[outcome.case.name for outcome in shown], times.(speedup.(shown))])
    write_figures(joinpath(root, "README.md"), lead * headline)
    return
end

hardware() = "$(readchomp(`nproc`)) cores ($(strip(Sys.cpu_info()[1].model)))"
