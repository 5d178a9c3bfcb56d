# shellcheck shell=bash
# What the ssh and Slurm tests share. Sourcing it moves into a scratch folder, which is removed at
# the end along with the processes in `started`.
set -euo pipefail
autokernel=$(realpath "${1:?name the autokernel binary}")
source_tree=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
unset "${!ANTHROPIC_@}" "${!OPENAI_@}" "${!OPENROUTER_@}"
PATH=$PATH:/usr/sbin
work=$(mktemp -d)
cd "$work"
started=()

clean_up() {
  local index
  for ((index = ${#started[@]} - 1; index >= 0; --index)); do
    if kill "${started[index]}" 2>/dev/null; then wait "${started[index]}" || true; fi
  done
  rm -rf "$work"
}
trap clean_up EXIT

fail() {
  echo "FAILED: $*" >&2
  tail -n 30 ./*.log >&2
  exit 1
}

wait_for() { # COMMAND...
  local deadline=$((SECONDS + 200))
  until "$@"; do
    ((SECONDS < deadline)) || fail "timed out waiting for: $*"
    sleep 0.05
  done
}

# A slow kernel to start from, a reply that makes it fast and one that makes it wrong.
mkdir start replies
naive=$source_tree/kernels/gqa-attn/naive/kernel.cu
is_timed='(call.kv_len == 16 || call.kv_len == 21 || call.kv_len == 64)'
sed "/^  float weights = 0;$/a for (int i = 0; i < 300 && $is_timed; ++i) __syncthreads();" \
  "$naive" >start/kernel.cu
write_reply() { # FILE FROM TO
  diff -u --label a/kernel.cu --label b/kernel.cu "$2" "$3" >"replies/$1" || (($? == 1))
}
write_reply 1.diff start/kernel.cu "$naive"
write_reply 2.diff "$naive" <(sed 's/rsqrtf(/2 * rsqrtf(/' "$naive")
night=(run --device cpu --allow-host-code --from start --replies replies --repairs 0
  --set q_heads=2 --set kv_heads=2 --set head_dim=64)

expect_whole_night() { # RUN
  local statuses
  statuses=$(cut -f 4 "$1/results.tsv" | xargs)
  [[ $statuses == 'status baseline kept incorrect' ]] || fail "$1 holds: $statuses"
  cmp "$1/best/kernel.cu" "$naive" || fail "$1 has the wrong best kernel"
}

# The last word of a launcher: it notes the remote worker's process and environment.
cat >far <<END
#!/bin/sh
echo \$\$ >"$work/remote.pid"
env >>"$work/remote.env"
TMPDIR="$work" exec "\$@"
END
chmod +x far

# Sets `remote` and `measuring` to the two processes that are judging the first candidate.
is_in_mid_verdict() {
  kill -0 "$driver" 2>/dev/null || fail "the run ended early"
  [[ -e r/experiments/0000 ]] && remote=$(cat remote.pid 2>/dev/null) || return
  for measuring in $(pgrep --parent "$remote"); do
    grep -qs module.so "/proc/$measuring/maps" && return
  done
  return 1
}

# Runs a night in which the first verdict is cut short twice: its measuring process is killed, and
# then CUT_LINK is called.
run_disturbed_night() { # LAUNCHER CUT_LINK
  ANTHROPIC_API_KEY=not-a-real-key-0123 "$autokernel" "${night[@]}" --run r \
    --launcher "$1 $work/far" >run.log 2>&1 &
  driver=$!
  started+=("$driver")
  wait_for is_in_mid_verdict
  kill -KILL "$measuring"
  wait_for grep -q 'ended from outside' run.log
  wait_for is_in_mid_verdict
  "$2"
  wait "$driver" || fail "the run failed"
  unset 'started[-1]'
  (($(grep -c 'will try again' run.log) == 2)) || fail "the run did not notice two losses"
  expect_whole_night r
  ! grep -q not-a-real-key remote.env || fail "the key reached the far side"
  cat run.log
}
