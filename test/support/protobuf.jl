# Small ONNX files, written by hand.

# The bytes of a small protocol buffer, from the number and the value of each field.
varint(n::Int) = n < 128 ? UInt8[n] : UInt8[n % 128 + 128; varint(n >> 7)]
field(number::Int, value::Int) = [varint(8number); varint(value)]
field(number::Int, text::String) = field(number, collect(codeunits(text)))
field(number::Int, bytes::Vector{UInt8}) = [
    varint(8number + 2)
    varint(length(bytes))
    bytes
]
message(fields::Pair...) = reduce(
    vcat,
    [field(number, value) for (number, value) in fields],
)
declare(name, type) = message(
    1 => name,
    2 => message(1 => message(1 => type, 2 => message(1 => message(2 => name)))),
)

# A node from a line such as "y = Add a b".
function node(line::String, attributes::Pair{String, Int}...)
    outputs, (kind, inputs...) = (String.(split(side)) for side in split(line, '='))
    settings = (5 => message(1 => key, 3 => value, 20 => 2) for (key, value) in attributes)
    return message((1 .=> inputs)..., (2 .=> outputs)..., 4 => kind, settings...)
end

# The path of a model whose graph has these fields.
function model_file(fields::Pair...)
    path = tempname()
    write(path, message(7 => message(fields...), 8 => message(2 => 18)))
    return path
end
