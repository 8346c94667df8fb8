#compdef gradbus gradbus-merger gradbus-shard gradbus-worker
# It reads the programs' --help, so it fits whichever release runs.

local -a invoked=(${~words[1]}) commands options
local help word
for word in ${words[2,CURRENT-1]} ''; do
    help=$($invoked --help 2>/dev/null) || return
    commands=(${(f)"$(sed -n '/its own --help:$/,/^$/s/^  \([^ ]*\) */\1:/p' <<<$help)"})
    [[ -n $word ]] && (($commands[(I)${(b)word}:*])) || break
    invoked+=($word)
done
options=(${(f)"$(sed -nE 's/^  ... (--[a-z0-9-]+) ([^ ]+ )? */\1:/p' <<<$help)"})

if [[ $PREFIX == -* ]]; then
    options+=('--help:show the help')
    _describe option options
elif (($#commands)); then
    _describe command commands
else
    _files
fi
