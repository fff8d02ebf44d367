using Unicode: normalize

"BERT's tokeniser for lower-case text, with the tokens that a file such as `vocab.txt` lists."
struct WordPiece
    ids::Dict{String, Int}
end

WordPiece(path::String) = WordPiece(Dict(
    token => id - 1
    for (id, token) in enumerate(eachline(path))
))

"The ids of the longest known pieces of `word`, from left to right."
function pieces((; ids)::WordPiece, word::AbstractString)
    found, prefix = Int[], ""
    while !isempty(word)
        count = findlast(n -> haskey(ids, prefix * first(word, n)), 1:length(word))
        count === nothing && return [ids["[UNK]"]]
        push!(found, ids[prefix * first(word, count)])
        word, prefix = chop(word; head = count, tail = 0), "##"
    end
    return found
end

"The inputs of a BERT model, with a column for each text."
function (tokeniser::WordPiece)(texts::Vector{String})
    columns = map(texts) do text
        words = eachmatch(r"[[:alnum:]]+|\S", normalize(lowercase(text); stripmark = true))
        ids = [id for word in words for id in pieces(tokeniser, word.match)]
        return [tokeniser.ids["[CLS]"]; ids; tokeniser.ids["[SEP]"]]
    end
    rows = 1:maximum(length, columns)
    input_ids = [get(column, row, 0) for row in rows, column in columns]
    attention_mask = [Int(row <= length(column)) for row in rows, column in columns]
    return (; input_ids, attention_mask, token_type_ids = zero(input_ids))
end
