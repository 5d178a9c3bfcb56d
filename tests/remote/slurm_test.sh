#!/usr/bin/env bash
# Usage, as root: slurm_test.sh AUTOKERNEL
# Runs nights on the CPU device through a Slurm of its own, which nothing outside can reach.
if [[ ${1:-} != --isolated ]]; then exec unshare --net "$0" --isolated "$@"; fi
shift
unset "${!SLURM_@}" "${!SBATCH_@}"
here=$(dirname "$(realpath "$0")")
# shellcheck source=tests/remote/night.sh
source "$here/night.sh"
# shellcheck source=tests/remote/slurm.sh
source "$here/slurm.sh"
start_slurm

echo '== A queue is waited out, and a run that is stopped leaves it.'
blocker=$(sbatch --parsable --exclusive --output=/dev/null --wrap='sleep 600')
wait_for has_jobs --states=RUNNING
for signal in TERM KILL; do
  "$autokernel" "${night[@]}" --run r --launcher 'srun --job-name=waiting' >stopped.log 2>&1 &
  wait_for has_jobs --name=waiting --states=PENDING
  kill "-$signal" $!
  wait $! || true
  sleep 2
  ! has_jobs --name=waiting || fail "SIG$signal left a job in the queue"
done
# Longer than the limits on a kernel's call and on a silent link.
(sleep 70 && scancel "$blocker") &

echo '== A killed worker and a cancelled job lose nothing.'
cancel_job() { scancel --name=verdict; }
run_disturbed_night 'srun --job-name=verdict --exclusive' cancel_job
grep -q SLURM_JOB_ID remote.env || fail "the worker did not run as a job"
wait_for has_no_jobs

echo '== Two jobs judge side by side.'
"$autokernel" run --run pair --device cpu --set q_heads=2 --set kv_heads=2 --experiments 4 \
  --provider sweep --launcher 'srun --cpus-per-task=2' --launcher 'srun --cpus-per-task=2' >pair.log &
pair=$!
started+=("$pair")
are_both_judging() { [[ -e pair/experiments/0000 && $(squeue --noheader --states=RUNNING | wc -l) == 2 ]]; }
wait_for are_both_judging
wait "$pair" || fail "the run with two workers failed"
unset 'started[-1]'
(($(wc -l <pair/results.tsv) == 6)) || fail "the run with two workers lost an experiment"

echo '== Inside an allocation, each verdict is a step of it.'
rm remote.env
salloc --cpus-per-task=4 "$autokernel" "${night[@]}" --run held \
  --launcher "srun --ntasks=1 $work/far" >held.log || fail "the run inside salloc failed"
expect_whole_night held
(($(grep ^SLURM_JOB_ID= remote.env | sort -u | wc -l) == 1)) || fail "the run took several jobs"

echo "== The manual's batch script resumes after pre-emption."
sed -n '/^#!\/bin\/bash/,/^```/p' "$source_tree/docs/install.md" | sed '$d; /--gres/d' >night.sbatch
job=$(PATH=$(dirname "$autokernel"):$PATH sbatch --parsable night.sbatch "${night[@]:1}")
wait_for test -e results/night/experiments/0000
sleep 1
srun --partition=urgent --exclusive true
wait_for has_no_jobs
cat "night-$job.log"
grep -q 'resumed after experiment' "night-$job.log" || fail "the job was not resumed"
expect_whole_night results/night
echo 'All passed.'
