#!/bin/sh
# Run a command whose Python loads a PYDL_SANITIZE=1 build of pydl. The first finding ends the process.
set -eu
LD_PRELOAD=$(${CLANG:-clang} -print-file-name="libclang_rt.asan-$(uname -m).so")
[ -f "$LD_PRELOAD" ] || LD_PRELOAD=$(${CLANG:-clang} -print-file-name=libclang_rt.asan.so)
[ -f "$LD_PRELOAD" ] || { echo "clang's sanitizer runtime is missing. Debian calls it libclang-rt-dev." >&2; exit 1; }
export LD_PRELOAD
# Python does not free everything at exit, and some tests ask for more memory than there is.
ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1:abort_on_error=1:${ASAN_OPTIONS:-}"
# Python allocates so often that a long memory of each block would cost more than the checks.
export ASAN_OPTIONS="malloc_context_size=2:quarantine_size_mb=16:allocator_release_to_os_interval_ms=-1:$ASAN_OPTIONS"
UBSAN_OPTIONS="suppressions='$(cd "$(dirname "$0")" && pwd)/ubsan-suppressions.txt':${UBSAN_OPTIONS:-}"
export UBSAN_OPTIONS="halt_on_error=1:print_stacktrace=1:abort_on_error=1:$UBSAN_OPTIONS"
export PYTHONMALLOC=malloc
exec "$@"
