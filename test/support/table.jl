# Tables of calls that a failing test can name.

# Each line of the block as its text and a function of `arguments`.
macro table(arguments, block)
    lines = filter(line -> !(line isa LineNumberNode), block.args)
    return esc(
        :(Any[$((:(Any[$(string(line)), $arguments -> $line]) for line in lines)...)]),
    )
end
