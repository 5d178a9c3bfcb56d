#!/usr/bin/env bash
# Usage: ssh_test.sh AUTOKERNEL
# Runs a night on the CPU device through an sshd of its own, on loopback and with throwaway keys.
# shellcheck source=tests/remote/night.sh
source "$(dirname "$0")/night.sh"

sshd=$(command -v sshd) || fail "there is no sshd. Run scripts/setup --tests."
((EUID != 0)) || mkdir -p /run/sshd
ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
echo 'Authorised use only.' >banner
cat >sshd_config <<END
ListenAddress 127.0.0.1
HostKey $work/host_key
PidFile $work/sshd.pid
AuthorizedKeysFile $work/user_key.pub
AuthenticationMethods publickey
StrictModes no
Banner $work/banner
AcceptEnv *
ForceCommand printf 'A chatty login script, with no line feed'; eval "\$SSH_ORIGINAL_COMMAND"
END

# sshd writes its process number once the port is its own.
has_bound_or_failed() { [[ -s sshd.pid ]] || ! kill -0 "$server" 2>/dev/null; }
for _ in 1 2 3 4 5; do
  port=$((20000 + RANDOM % 10000))
  "$sshd" -D -e -f "$work/sshd_config" -p "$port" 2>sshd.log &
  server=$!
  wait_for has_bound_or_failed
  [[ ! -s sshd.pid ]] || break
done
[[ -s sshd.pid ]] || fail "sshd did not start"
started+=("$server")

echo "[127.0.0.1]:$port $(cat host_key.pub)" >known_hosts
cat >ssh_config <<END
Host gpubox
  HostName 127.0.0.1
  Port $port
  IdentityFile $work/user_key
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile $work/known_hosts
  SendEnv ANTHROPIC_API_KEY
END

kill_remote_worker() { kill -KILL "$remote"; }
run_disturbed_night 'ssh -F ssh_config gpubox' kill_remote_worker
grep -q SSH_CONNECTION remote.env || fail "the worker did not run behind sshd"

"$autokernel" doctor --device cpu --launcher 'ssh -F ssh_config -tt gpubox' >terminal.log || true
grep -q "Leave out ssh's -t" terminal.log || fail "a terminal on the link was not named"
