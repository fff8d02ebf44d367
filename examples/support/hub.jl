using Downloads: download

"A file of a model on the Hugging Face Hub. The first call downloads it into `.local/models`."
function hub_file(model::String, name::String)
    path = normpath(@__DIR__, "..", "..", ".local", "models", model, name)
    isfile(path) && return path
    function progress(total::Integer, now::Integer)
        total > 0 && stdout isa Base.TTY || return
        filled = clamp(30now ÷ total, 0, 30)
        print(
            "\r$name  ",
            "█"^filled,
            "░"^(30 - filled),
            "  $(now >> 20) of $(total >> 20) MB",
        )
    end
    part = tempname(mkpath(dirname(path)))
    download("https://huggingface.co/$model/resolve/main/$name", part; progress)
    stdout isa Base.TTY && print("\r\e[K")
    return mv(part, path; force = true)
end
