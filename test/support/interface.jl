# Reading the public names from the manual of the package that is loaded.

"The names in the last column of the table under this heading."
function promised(heading::String)
    section = match(
        Regex("^#+ $heading\\n(.*?)(?=^#|\\z)", "ms"),
        read(joinpath(pkgdir(NativeOps), "docs", "interface.md"), String),
    )
    cells = [row[1] for row in eachmatch(r"\|([^|\n]*)\|$"m, section[1])]
    return sort!([
        Symbol(name[1])
        for cell in cells
        for name in eachmatch(r"`(.*?)`", cell)
    ])
end
