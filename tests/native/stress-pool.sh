#!/bin/sh
# Build stress_pool.c with ThreadSanitizer in the current folder, and run it.
set -eu
here=$(dirname "$0")
native=$here/../../ext/native
${CLANG:-clang} -std=gnu11 -O1 -g -Wall -Wextra -fsanitize=thread -pthread -I "$native" -DSPIN_NANOSECONDS=200000 \
    "$here/stress_pool.c" "$native"/threads/*.c -o stress_pool
# A forked child cannot join the threads of its parent, which would count as a leak.
TSAN_OPTIONS=halt_on_error=1:report_thread_leaks=0 exec ./stress_pool
