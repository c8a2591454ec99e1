#!/usr/bin/env bash
# Trains weights like each shipped file:  make.sh EUROSAT UCMERCED LANDCOVER OUTPUT
# LANDCOVER is the folder that workflows/landcover/ makes.
# Finished files are kept and interrupted runs go on, so it can be stopped and started.
set -euo pipefail
usage="usage: make.sh EUROSAT UCMERCED LANDCOVER OUTPUT"
output=${4:?$usage}
declare -A data=([sentinel2]="$1" [aerial]="$2")

train() { # recipe, start, teacher
  [ -e "$output/$1.safetensors" ] || rsmap train "${data[${1%%_*}]}" --recipe "$(dirname "$0")/$1.toml" \
    ${2:+--start "$output/$2.safetensors"} ${3:+--teacher "$output/$3.safetensors"} -o "$output/$1.safetensors"
}

teacher=
for model in fg_swin_kan lace_net csat fs_lmffnet rmsenet; do
  train "sentinel2_$model"
  train "aerial_$model" "sentinel2_$model" "$teacher"
  teacher=aerial_fg_swin_kan
done

name=landcover_fg_swin_kan
[ -e "$output/$name.safetensors" ] || python "$(dirname "$0")/../landcover/train_decoder.py" "$3" \
  "$(dirname "$0")/$name.toml" "$output/sentinel2_fg_swin_kan.safetensors" "$output/$name.safetensors"
