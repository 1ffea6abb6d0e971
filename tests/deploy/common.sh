#!/usr/bin/env bash
# What every case begins with. A case is the first process of its namespaces, so all that it starts ends with it.
: "${SCRATCH:?tests/deploy/run starts the cases}"
[[ $$ -eq 1 ]] || exit 2
source tests/deploy/checks.sh

ip link set lo up
mount -t tmpfs tmpfs /run

# The package whose name ends so.
package() {
    echo "$HIGHWATER_PACKAGES/$(grep --only-matching "highwater.*$1\$" "$HIGHWATER_PACKAGES/SHA256SUMS")"
}
