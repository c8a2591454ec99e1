#!/usr/bin/env bash
# A job on some of a machine's GPUs, with a worker on each:  ./gpus.sh 2,3 local.toml
set -euo pipefail
CUDA_VISIBLE_DEVICES="$1" exec rsmap batch "${@:2}" --device cuda
