#!/usr/bin/env bash
# Usage: packages_test.sh BUILD_FOLDER
# Installs the build in each way, and uses the result from an empty folder.
set -euxo pipefail
build=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/empty"
cd "$work/empty"
version=$("$build/autokernel" --version)

prefix="$work/préfix one"
cmake --install "$build" --component program --prefix "$prefix"
"$prefix/bin/autokernel" run --target rmsnorm --device cpu --provider sweep --experiments 0
grep -q baseline results/*/results.tsv

cpack --config "$build/CPackConfig.cmake" -B "$work"
mkdir "$work/tarball"
tar -C "$work/tarball" --strip-components 1 -xf "$work"/autokernel-*.tar.gz
[[ $("$work/tarball/bin/autokernel" --version) == "$version" ]]
if command -v dpkg-shlibdeps; then
  dpkg-deb --extract "$work"/autokernel_*.deb "$work/root"
  [[ $("$work/root/usr/bin/autokernel" --version) == "$version" ]]
  [[ $(dpkg-deb --field "$work"/autokernel_*.deb Depends) == *libcurl* ]]
  [[ ! -e $work/root/usr/lib/autokernel ]]
fi

# shellcheck source=scripts/completion.bash
source "$prefix/share/bash-completion/completions/autokernel"
completions() {
  COMP_WORDS=("$prefix/bin/autokernel" "$@")
  COMP_CWORD=$#
  _autokernel
  echo "${COMPREPLY[*]}"
}
[[ $(completions doc) == doctor ]]
[[ $(completions --ver) == --version ]]
[[ $(completions run --hours 1 --budget) == --budget-usd ]]
[[ $(completions run --provider a) == anthropic ]]
[[ $(completions status --budget) == '' ]]
[[ $(completions run --run '') == '' ]]
