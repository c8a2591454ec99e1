#!/usr/bin/env bash
# Trains every shipped weights file:  make.sh EUROSAT UCMERCED OUTPUT
# Finished files are kept and interrupted runs go on, so it can be stopped and started.
set -euo pipefail
declare -A data=([sentinel2]="$1" [aerial]="$2")
output=$3

train() { # recipe, start, teacher
  [ -e "$output/$1.safetensors" ] || rsmap train "${data[${1%%_*}]}" --recipe "$(dirname "$0")/$1.toml" \
    ${2:+--start "$output/$2.safetensors"} ${3:+--teacher "$output/$3.safetensors"} -o "$output/$1.safetensors"
}

train sentinel2_fg_swin_kan_1
train sentinel2_fg_swin_kan_2 sentinel2_fg_swin_kan_1
train sentinel2_fg_swin_kan_3 sentinel2_fg_swin_kan_2 sentinel2_fg_swin_kan_2
train sentinel2_fg_swin_kan sentinel2_fg_swin_kan_3
train aerial_fg_swin_kan_1 sentinel2_fg_swin_kan_3
train aerial_fg_swin_kan_2 aerial_fg_swin_kan_1
train aerial_fg_swin_kan_3 aerial_fg_swin_kan_2
train aerial_fg_swin_kan aerial_fg_swin_kan_3 aerial_fg_swin_kan_3
for model in lace_net csat fs_lmffnet rmsenet; do
  last="sentinel2_${model}_1"
  train "$last" "" sentinel2_fg_swin_kan_2
  train "aerial_${model}_1" "$last" aerial_fg_swin_kan_1
  train "aerial_$model" "aerial_${model}_1" aerial_fg_swin_kan
  if [ -e "$(dirname "$0")/sentinel2_${model}_2.toml" ]; then
    train "sentinel2_${model}_2" "$last"
    last="sentinel2_${model}_2"
  fi
  train "sentinel2_$model" "$last"
done
