#!/bin/bash
# dump_orders.sh DAY FILE: print a day's lines of "day,shop,cents". It runs on the machine that has the orders.
set -eu
grep "^$1," "$2" || { echo "there are no orders for $1 in $2" >&2; exit 1; }
