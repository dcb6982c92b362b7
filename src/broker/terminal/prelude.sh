# Makes a new shell report the end of each command. shell.rs sends this first, after setting _mcp_key to a random key.
# shellcheck shell=sh disable=SC2154,SC3040,SC3041
case ${BASH_VERSION-} in ?*) set +o history +o vi +o emacs +H ;; esac
case ${ZSH_VERSION-} in ?*) setopt posix_builtins prompt_subst no_bang_hist no_prompt_cr no_prompt_sp no_zle ;; esac
unset HISTFILE TMOUT
_mcp_mark=$(printf '\033]%s;' "$_mcp_key")
_mcp_bell=$(printf '\007')
# Reports a command's end twice over. Ctrl-C skips this function but not the prompt,
# and a command can redirect or change the prompt but not this.
_mcp_end() {
  unset PROMPT_COMMAND precmd_functions preexec_functions
  # shellcheck disable=SC2016
  PS0='' PS2='' PS1='${_mcp_mark}${_mcp_command};$?${_mcp_bell}'
  command printf %s "$_mcp_mark$_mcp_command;$1$_mcp_bell" >/dev/tty
  return "$1"
}
# Numbers the command, and leaves it the last one's $?.
_mcp_begin() {
  _mcp_command=$1
  return "$2"
}
_mcp_command=0
_mcp_end 0
