// Runs CUDA kernels on the host: one block at a time, with a fiber for each of its threads.
//
// A thread runs until it needs others, at a barrier or a shuffle, and each warp runs as far as it can before the next
// starts. The order flips from block to block, so a missing barrier gives a wrong result rather than a lucky one. In a
// cooperative launch, a block likewise runs until it spins on another, and is then put aside with its shared memory.
#include <link.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __noinline__
#define __launch_bounds__(threads)
// Shared variables are this library's only thread-local ones, which lets each block start with them poisoned.
#define __shared__ static thread_local
#define CHECK_INDEX(index, size) \
    if ((index) < 0 || (index) >= (size)) emulator::fail("index %lld is outside a view of %lld", index, size)
#define DYNAMIC_SHARED emulator::block->dynamic_shared
#define SPIN() emulator::spin()

#undef M_PI
#undef M_2_SQRTPI
#undef INFINITY
#undef NAN

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int LANES = 32, MAX_THREADS = 1024, MAX_BLOCKS = 256, STACK_BYTES = 32 << 10, GUARD_BYTES = 4096;
enum State { READY, AT_BARRIER, AT_SHUFFLE, SPINNING, DONE };

#ifdef __x86_64__  // swapcontext makes a system call, and is thirty times slower.
struct Context { void* stack; };

__attribute__((naked, noipa)) static void switch_context(Context*, Context*) {
    asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov (%rsi), %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

static void start_context(Context* context, char* stack, void (*entry)()) {
    void** top = (void**)(stack + STACK_BYTES);
    top[-2] = (void*)entry;
    context->stack = top - 8;
}
#else
typedef ucontext_t Context;

static void switch_context(Context* from, Context* to) { swapcontext(from, to); }

static void start_context(Context* context, char* stack, void (*entry)()) {
    getcontext(context);
    context->uc_stack.ss_sp = stack, context->uc_stack.ss_size = STACK_BYTES;
    makecontext(context, entry, 0);
}
#endif

struct Thread {
    Context context;
    State state;
    int line, source_lane;  // Of the barrier or shuffle that it waits at.
    bool has_fenced, must_fence;  // Since its last barrier; and before its next.
    unsigned long long offered, received;
};

// What _kernels.py asks for.
struct Launch {
    void** arguments;
    unsigned blocks, threads, shared_bytes;
    bool is_cooperative, is_backwards, flushes_denormals;
};

struct Block {
    Thread threads[MAX_THREADS];
    alignas(64) char stacks[MAX_THREADS][STACK_BYTES + 64];
    char *static_shared, *dynamic_shared;  // The first is a copy, for while the block is put aside.
    unsigned index;
    bool is_reversed;
};

static Block *blocks[MAX_BLOCKS], *block;  // Those that have started come first. The rest are kept for their stacks.
static Thread* threads;
static Context scheduler;
static void (*kernel_call)(void**);
static const Launch* launch;
static char failure[200];
static bool is_reversed;
static long progress;
__shared__ volatile char anchor;

static void pause(State state, int line = 0) {
    Thread& thread = threads[threadIdx.x];
    thread.state = state, thread.line = line;
    switch_context(&thread.context, &scheduler);
}

[[noreturn]] static void fail(const char* format, long long first = 0, long long second = 0) {
    snprintf(failure, sizeof failure, format, first, second);
    for (;;) pause(DONE);
}

static void run_thread() {
    kernel_call(launch->arguments);
    pause(DONE);
}

// Here every write is seen at once. A GPU needs a fence before a block says that it has arrived, and one after it waits.
static void spin() {
    if (!launch->is_cooperative) fail("a block waits for another, which only a cooperative launch is sure to run");
    if (!threads[threadIdx.x].has_fenced) fail("a block waits for another without a fence before");
    threads[threadIdx.x].must_fence = true;
    pause(SPINNING);
}

static void fence() { threads[threadIdx.x].has_fenced = true, threads[threadIdx.x].must_fence = false; }

static int in_order(int position, int count) { return block->is_reversed ? count - 1 - position : position; }

static const char* run_warp(int first) {
    Thread* lanes = threads + first;
    for (;;) {
        int shuffling = 0;
        for (int i = 0; i < LANES; i++) {
            Thread& thread = threads[threadIdx.x = first + in_order(i, LANES)];
            if (thread.state == READY) switch_context(&scheduler, &thread.context);
            if (*failure) return failure;
            shuffling += thread.state == AT_SHUFFLE;
        }
        if (shuffling == 0) return nullptr;
        for (int i = 0; i < LANES; i++) {
            if (shuffling < LANES || lanes[i].line != lanes[0].line) return "only some lanes reached a shuffle";
            lanes[i].received = lanes[lanes[i].source_lane].offered, lanes[i].state = READY;
        }
    }
}

// Until it is done, or can go no further without another block.
static const char* run_block(bool* is_done) {
    const int count = blockDim.x;
    for (int i = 0; i < count; i++)
        if (threads[i].state == SPINNING) threads[i].state = READY;
    for (;; progress++) {
        for (int warp = 0; warp < count / LANES; warp++)
            if (const char* error = run_warp(in_order(warp, count / LANES) * LANES)) return error;
        for (int i = 0; i < count; i++)
            if (threads[i].state == SPINNING) return *is_done = false, nullptr;
        for (int i = 0; i < count; i++) {
            if (threads[i].state != threads[0].state || threads[i].line != threads[0].line)
                return "only some threads reached a barrier";
            if (threads[i].must_fence) return "a block waits for another without a fence after";
        }
        if (threads[0].state == DONE) return *is_done = true, nullptr;
        for (int i = 0; i < count; i++) threads[i].state = READY, threads[i].has_fenced = false;
    }
}

struct Span { char* start; size_t size; };

static int find_shared_memory(dl_phdr_info* library, size_t, void* found) {
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const Span span = {(char*)library->dlpi_tls_data, library->dlpi_phdr[i].p_memsz};
        if (library->dlpi_phdr[i].p_type == PT_TLS && span.start <= &anchor && &anchor < span.start + span.size)
            return *(Span*)found = span, 1;
    }
    return 0;
}

static void start_block(Block*& fresh, unsigned index, Span shared) {
    if (!fresh) {
        fresh = (Block*)aligned_alloc(alignof(Block), sizeof(Block));
        fresh->static_shared = (char*)malloc(shared.size), fresh->dynamic_shared = nullptr;
    }
    memset(fresh->static_shared, 0xff, shared.size);
    if (const size_t size = launch->shared_bytes) {
        fresh->dynamic_shared = (char*)realloc(fresh->dynamic_shared, size + GUARD_BYTES);
        memset(fresh->dynamic_shared, 0xff, size + GUARD_BYTES);
    }
    fresh->index = index, fresh->is_reversed = is_reversed = !is_reversed;
    for (unsigned i = 0; i < launch->threads; i++) {
        Thread& thread = fresh->threads[i];
        thread.state = READY, thread.has_fenced = thread.must_fence = false;
        start_context(&thread.context, fresh->stacks[i], run_thread);
    }
}

// Another block starts only when those that have started are all waiting.
static const char* run_blocks(Span shared) {
    for (unsigned started = 0, running = 0; started < launch->blocks;) {
        if (running == MAX_BLOCKS) return "too many blocks wait at once";
        start_block(blocks[running++], launch->is_backwards ? launch->blocks - 1 - started : started, shared);
        started++;
        for (long before = -1; before != progress;) {
            before = progress;
            for (unsigned at = running; at-- > 0;) {
                block = blocks[at], threads = block->threads, blockIdx.x = block->index;
                memcpy(shared.start, block->static_shared, shared.size);
                bool is_done;
                if (const char* error = run_block(&is_done)) return error;
                if (!is_done) {
                    memcpy(block->static_shared, shared.start, shared.size);
                    continue;
                }
                for (int i = 0; launch->shared_bytes && i < GUARD_BYTES; i++)
                    if (block->dynamic_shared[launch->shared_bytes + i] != char(0xff))
                        return "a kernel wrote past its shared memory";
                std::swap(blocks[at], blocks[--running]), progress++;
            }
        }
        if (running && started == launch->blocks) return "blocks wait for each other for ever";
    }
    return nullptr;
}

// CuPy compiles with -ftz=true. Returns the earlier setting.
static bool flush_denormals(bool flushes) {
#if defined(__x86_64__)
    const unsigned before = __builtin_ia32_stmxcsr(), bits = 0x8040;
    __builtin_ia32_ldmxcsr(flushes ? before | bits : before & ~bits);
#else
    const unsigned before = __builtin_aarch64_get_fpcr(), bits = 1 << 24;
    __builtin_aarch64_set_fpcr(flushes ? before | bits : before & ~bits);
#endif
    return before & bits;
}

static const char* run_grid(void (*call)(void**), const Launch* given) {
    if (given->threads % LANES || given->threads > MAX_THREADS) return "a block must be 1 to 32 whole warps";
    Span shared;
    anchor = 0;
    if (!dl_iterate_phdr(find_shared_memory, &shared)) return "the emulator cannot find its shared memory";
    kernel_call = call, launch = given, gridDim.x = given->blocks, blockDim.x = given->threads, *failure = 0;
    const bool flushed = flush_denormals(given->flushes_denormals);
    const char* error = run_blocks(shared);
    flush_denormals(flushed);
    return error;
}

// The size of each parameter, as the compiler sees it.
template <typename... P>
static void describe(void (*)(P...), char* out) { ((out += sprintf(out, "%zu ", sizeof(P))), ...); }

template <typename... P, size_t... I>
static void unpack(void (*kernel)(P...), void** given, std::index_sequence<I...>) { kernel(*(P*)given[I]...); }

template <typename... P>
static void call(void (*kernel)(P...), void** given) { unpack(kernel, given, std::index_sequence_for<P...>()); }

template <typename T>
static T shuffle(unsigned mask, T value, int source_lane, int line) {
    if (mask != 0xffffffffu) fail("only full masks are emulated");
    Thread& thread = threads[threadIdx.x];
    memcpy(&thread.offered, &value, sizeof value);
    thread.source_lane = source_lane;
    pause(AT_SHUFFLE, line);
    memcpy(&value, &thread.received, sizeof value);
    return value;
}

}  // namespace emulator

#define __syncthreads() emulator::pause(emulator::AT_BARRIER, __LINE__)
#define __threadfence() emulator::fence()
#define __shfl_xor_sync(mask, value, bits) emulator::shuffle(mask, value, (threadIdx.x ^ (bits)) % 32, __LINE__)

template <typename T>
static T atomicAdd(T* place, T value) { return std::exchange(*place, *place + value); }

template <typename T>
static T atomicCAS(T* place, T expected, T value) { return std::exchange(*place, *place == expected ? value : *place); }

static double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
static unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }
__attribute__((noipa)) static float __fmul_rn(float a, float b) { return a * b; }

#define EXPORT extern "C" __attribute__((visibility("default")))
#define EXPORT_KERNEL(number, kernel)                                                           \
    EXPORT void describe_##number(char* out) { emulator::describe(kernel, out); }               \
    EXPORT const char* launch_##number(const emulator::Launch* launch) {                        \
        return emulator::run_grid([](void** given) { emulator::call(kernel, given); }, launch); \
    }
