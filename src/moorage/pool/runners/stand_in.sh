#!/bin/sh
# What npx and uvx run in place of a server, as `stand_in.sh -c COMMAND`. For npx it is the script shell.
order=$MOORAGE_STAND_IN
unset MOORAGE_STAND_IN npm_config_script_shell

case ${npm_lifecycle_event:-npx}:$order in
npx:report) # Says what would have run, and with which variables.
    printf '\0moorage-report\0%s\0' "$2"
    exec env -0
    ;;
npx:/*) # npx was started outside this directory, so that it would take no code from there.
    cd "$order" || exit
    INIT_CWD=$order
    ;;
esac

exec sh "$@" # npm runs a package's install scripts through here too.
