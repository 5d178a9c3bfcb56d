# shellcheck shell=bash
# Completes commands and flags from the binary's own help, so there is no second list to keep.
_autokernel() {
  local program=${COMP_WORDS[0]/#\~/$HOME}
  local word=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local command=()
  ((COMP_CWORD == 1)) || command=("${COMP_WORDS[1]}")
  if [[ ${command[*]} == targets ]] && ((COMP_CWORD > 2)); then command+=("${COMP_WORDS[2]}"); fi
  local choices=
  if [[ $word == -* ]]; then
    choices=$("$program" "${command[@]}" --help 2>/dev/null |
      sed -nE 's/^ {1,10}(-[a-z], *)?(--[a-z-]+).*/\2/p')
  elif ((COMP_CWORD == 1)) || [[ ${command[*]} == targets ]]; then
    choices=$("$program" "${command[@]}" --help 2>/dev/null |
      sed -nE '/^(Subcommands|SUBCOMMANDS):/,$ s/^  ([a-z]+) .*/\1/p')
  elif [[ $previous == --target || $previous == --like || $previous == test ]]; then
    choices=$("$program" targets 2>/dev/null | sed -nE 's/^([a-z][a-z0-9-]*).*/\1/p')
  elif [[ $previous == --provider ]]; then
    choices='anthropic openai responses command files steps sweep'
  elif [[ $previous == --device ]]; then
    choices='0 cpu'
  fi
  COMPREPLY=()
  local choice
  while read -r choice; do COMPREPLY+=("$choice"); done < <(compgen -W "$choices" -- "$word")
}

# With no choice to offer, the shell completes a file's name.
complete -o default -F _autokernel autokernel
