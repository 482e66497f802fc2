# Bash completion for ranksim. It reads the program's own help, so it also serves a scenario of
# your own: complete -o default -F _ranksim tp_mlp

# The first words of a help page's lists of commands or scenarios.
_ranksim_names() {
    "$@" --help 2>/dev/null | awk '/^  [a-z0-9]/ { print $1 }'
}

# A line for each option of a help page: its name, then the form of its value if it takes one.
_ranksim_options() {
    "$@" --help 2>/dev/null | awk -F '  +' '/^  -/ {
        if (sub(/^--\[no-\]/, "--", $2))
            print "--no-" substr($2, 3)
        print $2
    }'
}

_ranksim_candidates() {
    local program=$1 current=$2 previous=$3 command=${4-}
    if [[ -z $command || $command == help ]]; then
        [[ $current != -* ]] || echo --help --version
        _ranksim_names "$program"
        return
    fi

    local scenarios word page=("$program" "$command")
    scenarios=$(_ranksim_names "${page[@]}")
    for word in "${@:5}"; do
        # What follows a script is the script's.
        [[ $command == torchrun && $word == *.py || $command == exec && $word == -- ]] && return
        if [[ -n $scenarios && $'\n'$scenarios$'\n' == *$'\n'"$word"$'\n'* ]]; then
            page+=("$word")
            scenarios=
        fi
    done

    local name form names=(--help)
    while read -r name form; do
        names+=("$name")
        [[ $name == "$previous" && -n $form ]] || continue
        # A value in brackets may be left out.
        [[ $form == \[* && $current == -* ]] && continue
        [[ $form == *\|* ]] && echo "${form//[][|]/ }"
        return
    done < <(_ranksim_options "${page[@]}")
    [[ $current == -* ]] && echo "${names[@]}" || echo "$scenarios"
}

_ranksim() {
    local program=${COMP_WORDS[0]/#\~\//$HOME/}
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    # Bash splits --name=value into three words.
    if [[ $current == = ]]; then
        current=
    elif [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    fi

    local word words
    read -r -d '' -a words < <(
        _ranksim_candidates "$program" "$current" "$previous" "${COMP_WORDS[@]:1:COMP_CWORD-1}"
    )
    COMPREPLY=()
    for word in "${words[@]}"; do
        [[ $word != "$current"* ]] || COMPREPLY+=("$word")
    done
}

complete -o default -F _ranksim ranksim
