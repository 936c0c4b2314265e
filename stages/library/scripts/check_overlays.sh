#!/bin/bash
# check_overlays.sh [PATH DIGEST]...
# Shell, because it also runs inside a server's image, where pipe itself may not.
set -euo pipefail
while (($#)); do
  found=absent
  if [[ -e $1 ]]; then found=$(sha256sum <"$1" | cut -d ' ' -f 1); fi
  if [[ $1 != /* || $found != "${2,,}" ]]; then
    echo "the overlay $1 must be an absolute path that is $2, but it is $found" >&2
    exit 1
  fi
  shift 2
done
