#!/bin/sh
# Rewrites the PTX beside each CUDA source that it is given. Needs nvcc and ptxas.
#
# nvcc stamps its own PTX version, which older drivers refuse. These kernels need nothing newer than
# CUDA 11.0 and Maxwell, so the stamp is lowered, and ptxas checks that the code keeps to it.
set -eu
for source in "$@"; do
    ptx="${source%.cu}.ptx"
    nvcc --ptx --gpu-architecture=compute_75 --output-file "$ptx" "$source"
    sed -i -e 's/^\.version .*/.version 7.0/' -e 's/^\.target .*/.target sm_50/' "$ptx"
    ptxas --gpu-name sm_75 --output-file /dev/null "$ptx"
done
