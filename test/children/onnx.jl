# Files that claim gigabytes are refused for what is wrong with them, in a process that cannot have one more.

using NativeOps, Test

include("../support/protobuf.jl")

function weighted(fields::Pair...)
    weight = message(8 => "w", fields...)
    return model_file(
        1 => node("y = Add x w"),
        5 => weight,
        11 => declare("x", 1),
        12 => declare("y", 1),
    )
end

const GOOD = weighted(1 => 1, 2 => 1, 9 => collect(reinterpret(UInt8, [2.0f0])))
works() = ((net, params) = load_onnx(GOOD); Array(net(params; x = [1.0f0])) == [3])
@test works()

const RLIMIT_AS = 9
in_use = 1024 * parse(Int, match(r"VmSize:\s*(\d+)", read("/proc/self/status", String))[1])
@test ccall(:setrlimit, Cint, (Cint, Ptr{Int}), RLIMIT_AS, fill(in_use + 2^30, 2)) == 0

@testset "a size larger than the file" begin
    external = message(1 => "location", 2 => basename(GOOD))
    for fields in (
            (2 => 1, 9 => "four"),
            (2 => 1, 4 => "four"),
            (2 => 7, 7 => "four"),
            (2 => 1, 14 => 1, 13 => external),
        )
        @test_throws r"initializer w: .* but the file has" load_onnx(weighted(
            1 => 2^31,
            fields...,
        ))
    end
    path = tempname()
    write(path, [varint(8 * 7 + 2); varint(2^33); node("y = Neg x")])
    @test_throws "cut short" load_onnx(path)
end

@testset "functions that stand for a billion nodes" begin
    twice(i) = message(
        1 => "F$i",
        4 => "x",
        5 => "y",
        7 => node("t = F$(i + 1) x"),
        7 => node("y = F$(i + 1) t"),
        9 => message(2 => 18),
    )
    path = model_file(1 => node("y = F1 x"), 11 => declare("x", 1), 12 => declare("y", 1))
    write(path, [read(path); message((25 => twice(i) for i in 1:30)...)])
    @test_throws "too often" load_onnx(path)
end

@test works()
