#!/usr/bin/env bash
# The checks that cases are made of. The first that fails ends the script. SCRATCH names a folder for their output.
set -euo pipefail

checks=0
# A case redefines this to show its nodes' logs.
last_words() { :; }

finish() {
    if (($? == 0)); then
        echo "$checks checks passed"
    else
        last_words || true
        echo "FAILED after $checks checks"
    fi
}
trap finish EXIT
trap 'exit 1' HUP INT TERM

passed() {
    checks=$((checks + 1))
    echo "ok  $1"
}

fail() {
    printf 'NOT OK  %s\n' "$1" >&2
    printf '%s\n' "${@:2}" | tail -n 30 >&2
    exit 1
}

# check WHAT COMMAND...
check() {
    "${@:2}" >"$SCRATCH/output" 2>&1 || fail "$1" "$(<"$SCRATCH/output")"
    passed "$1"
}

# prints WHAT EXPECTED COMMAND...
prints() {
    local actual
    actual=$("${@:3}") || fail "$1" "${*:3} exited with $?" "$actual"
    [[ $actual == "$2" ]] || fail "$1" "$(diff <(echo "$2") <(echo "$actual") | head -n 20)"
    passed "$1"
}

# refuses WHAT TEXT COMMAND...: the command fails, and its output has the text.
refuses() {
    if "${@:3}" >"$SCRATCH/output" 2>&1 || ! grep -qF -- "$2" "$SCRATCH/output"; then
        fail "$1" "$(<"$SCRATCH/output")"
    fi
    passed "$1"
}

# eventually WHAT COMMAND...
eventually() {
    local deadline=$((SECONDS + 120))
    until "${@:2}" >"$SCRATCH/output" 2>&1; do
        ((SECONDS < deadline)) || fail "$1" "$(<"$SCRATCH/output")"
        sleep 0.5
    done
    passed "$1"
}

# Writes the numbers from $1 to $2 with librdkafka, and fails unless each is acknowledged.
write() {
    seq "$1" "$2" | timeout 120 kcat -q -P -b "${BROKERS:-localhost:9092}" -t orders -X enable.idempotence=true -E
}

read_all() {
    timeout 120 kcat -q -C -b "${BROKERS:-localhost:9092}" -t orders -o beginning -e -E
}

# holds WHAT N: the topic has the numbers up to N, once each and in order.
holds() {
    prints "$1" "$(seq "$2")" read_all
}
