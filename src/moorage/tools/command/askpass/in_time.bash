# Runs the user's program for passwords, and ends it if it takes as long as one that asks a person would.
# The scripts beside this file set $program, and their arguments are the prompt.

[ -n "$program" ] || exit 1
exec 3>&2 2>/dev/null # bash would report each job's end
set -m                # each job gets a process group, so that it can be ended with its children
"$program" "$@" </dev/null 2>&3 3>&- &
asked=$!
{
    sleep 5
    echo "moorage: $program gave no answer within 5 s, and nobody can be asked for a password here." >&3
    kill -KILL -- -$asked
} >/dev/null &
timer=$!
set +m
wait $asked
status=$?
kill -KILL -- -$timer -$asked
exit $status
