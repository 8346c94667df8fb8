# shellcheck shell=bash
# Completion for the gradbus programs. It reads their --help, so it fits whichever release runs.

_gradbus() {
    local current=$2 previous=$3 command=("${1/#\~/$HOME}") help commands word choices
    COMPREPLY=()
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}" ''; do
        help=$("${command[@]}" --help 2>/dev/null) || return
        commands=$(sed -n '/its own --help:$/,/^$/s/^  \([^ ]*\).*/\1/p' <<<"$help")
        [[ $word && $'\n'$commands$'\n' == *$'\n'"$word"$'\n'* ]] || break
        command+=("$word")
    done
    # Bash splits --name=value at the sign.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}

    if [[ $current == -* ]]; then
        choices="--help $(sed -n 's/^  ... \(--[a-z0-9-]*\) .*/\1/p' <<<"$help")"
    elif [[ $help =~ \ "$previous"\ ([a-z]+(\|[a-z]+)+) ]]; then
        choices=${BASH_REMATCH[1]//|/ }
    else
        choices=$commands
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
}

complete -o default -F _gradbus gradbus gradbus-merger gradbus-shard gradbus-worker
