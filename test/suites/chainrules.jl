# The extensions for ChainRulesCore and Functors. Those are no standard libraries, so each file of
# `chainrules/` runs only in an environment that has its packages. docs/contributing.md says how.

include("../support/errors.jl")
include("../support/manual.jl")

# The part of the manual's page under `heading`.
function section(heading::String)
    parts = split(page("docs/chainrules.md").text, "\n## ")
    return Source(heading, only(filter(startswith(heading), parts)))
end

for (package, file) in (
        "ChainRulesCore" => "core",
        "Zygote" => "zygote",
        "Optimisers" => "optimisers",
    )
    if Base.identify_package(package) === nothing
        println(
            "chainrules: the environment lacks $package, so the tests from $file.jl on are skipped",
        )
        @test_skip package
        break
    end
    include("../chainrules/$file.jl")
end
