#!/bin/sh
# Asks a process to drain and exit, waits for it, and kills it if it takes too long.
#
# Usage: stop.sh PID|PID_FILE [SECONDS]
# Exits with 0 once the process is gone, 1 if it had to be killed, and 2 if it could not be asked.
set -u

fail() {
    echo "stop.sh: $1" >&2
    exit 2
}

[ $# -ge 1 ] && [ $# -le 2 ] || fail "usage: stop.sh PID|PID_FILE [SECONDS]"
pid=$1
seconds=${2:-30}
[ -f "$1" ] && pid=$(tr -d '[:space:]' <"$1")

# To kill, 0 and negative numbers mean whole groups of processes.
case $pid in '' | 0* | *[!0-9]* | ??????????*) fail "'$1' is neither a process id nor a file that holds one" ;; esac
case $seconds in '' | 0?* | *[!0-9]*) fail "'$seconds' is not a number of seconds" ;; esac

# A zombie has exited, though it answers to kill until its parent collects it.
running() {
    kill -0 "$pid" 2>/dev/null && ! grep -qs '^State:[[:space:]]*Z' "/proc/$pid/status"
}

if ! complaint=$(LC_ALL=C kill -s USR2 "$pid" 2>&1); then
    case $complaint in
    *[Nn]'o such process'*) echo "$pid is not running" && exit 0 ;;
    *) fail "$complaint" ;;
    esac
fi

tenths=$((seconds * 10))
while running; do
    if [ "$tenths" -le 0 ]; then
        echo "stop.sh: $pid is still running after $seconds s: killing it" >&2
        kill -s KILL "$pid"
        exit 1
    fi
    tenths=$((tenths - 1))
    sleep 0.1
done
echo "$pid has stopped"
