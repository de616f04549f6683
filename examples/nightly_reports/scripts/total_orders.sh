#!/bin/bash
# total_orders.sh DAY FOLDER: write the day's report, and print it. The last line printed is the task's XCom.
set -euo pipefail
cd "$2/$1"
awk -F, '{ cents += $3 } END { printf "orders: %d, revenue: %.2f\n", NR, cents / 100 }' orders.csv | tee report.txt
