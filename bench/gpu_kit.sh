#!/bin/sh
# Checks, tunes and times Falconet on this machine's GPUs, and writes report.md here.
#
#   ./run            every GPU
#   ./run vulkan:0   these devices, which may be software ones
#
# The exit status is 1 if any step failed.
set -u
kit=$(cd "$(dirname "$0")" && pwd)
report=$PWD/report.md
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

# The machine's own libraries suit its GPU driver best, so a spare one is used only in place of one
# that is missing.
mkdir "$work/lib"
/sbin/ldconfig -p >"$work/installed" 2>/dev/null
for spare in "$kit"/spare/*; do
  grep -qF "${spare##*/} " "$work/installed" || ln -s "$spare" "$work/lib"
done
export LD_LIBRARY_PATH="$kit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:$work/lib"
export FALCONET_CACHE="$work/cache"
cd "$kit" || exit

failures=0
# step TITLE ARGUMENTS...: runs the command, and adds its output and its time to the report.
step() {
  title=$1
  shift
  echo "$title"
  start=$(date +%s%N)
  bin/falconet "$@" >"$work/output" 2>&1
  status=$?
  milliseconds=$((($(date +%s%N) - start) / 1000000))
  verdict=passed
  [ $status -eq 0 ] || { verdict="FAILED with status $status"; failures=$((failures + 1)); }
  printf '\n## %s: %s, in %s ms\n\n```\n$ falconet %s\n%s\n```\n' \
    "$title" "$verdict" "$milliseconds" "$*" "$(cat "$work/output")" >>"$report"
}

# train DEVICE: the first epoch includes compiling, so the second gives the time of a step.
train() {
  step "Training on $1" train --mlp 784,1024,512,10 --data training.npz --split 0 --epochs 2 \
    --backend "$1" --no-fallback -o "$work/trained.onnx"
  [ $status -eq 0 ] || return
  LC_ALL=C awk -F, -v device="$1" 'END {
    printf "\nA training step on %s takes %.2f ms, and the loss ends at %s.\n", device,
      1000 * $7 / ($2 / 2), $3
  }' "$work/trained.csv" >>"$report"
}

printf '# Falconet on %s\n\n%s\n' "$(uname -srm)" "$(bin/falconet --version 2>&1)" >"$report" || exit
step Devices devices
devices=${*:-$(awk '$3 == "GPU:" { print $1 }' "$work/output")}
if [ -z "$devices" ]; then
  echo "No GPU was found, and $report says why. To try a software device, give its name." >&2
  exit 1
fi

for model in models/*; do
  case $model in *.npz) continue ;; esac
  set -- "$model" -i "${model%.*}.npz"
  step "$model on cpu" bench "$@"
  for device in $devices; do
    step "$model on $device, untuned" bench "$@" --backend "$device"
    step "Tuning $model on $device" tune "$@" --backend "$device"
    step "Checking $model on $device" verify "$@" --backend "$device"
    step "$model on $device, tuned" bench "$@" --backend "$device"
    step "$model on $device, in fp16" bench "$@" --backend "$device" --precision fp16
  done
done
for device in cpu $devices; do train "$device"; done

printf '\n%s steps failed.\n' $failures | tee -a "$report"
echo "The report is $report"
[ $failures -eq 0 ]
