// A team is `size` neighbouring blocks with a barrier of their own. _runtime/teams.pyx launches them.

#ifndef SPIN  // The emulator's hook, at which it lets another block run.
#define SPIN()
#endif

constexpr int COUNTER_STEP = 32;  // Each team's counter has a cache line to itself.

struct Team {
    unsigned* counter;
    int size, number, rank;

    __device__ Team(unsigned* counters, int size) : size(size), number(blockIdx.x / size), rank(blockIdx.x % size) {
        counter = size > 1 ? counters + number * COUNTER_STEP : nullptr;
    }

    // Every thread of the team must call this. Afterwards each sees what any of them wrote before it.
    //
    // The arrivals add up to one ROUND, so the last of them, and no other, carries into the high bits. It leaves the low
    // bits at zero, and the high ones cannot change again until every block has come to the next barrier. The fences
    // make a release of the addition and an acquire of the read, and the block's barriers extend both to its threads.
    __device__ void sync() const {
        constexpr unsigned ROUND = 1 << 16;
        __syncthreads();
        if (size == 1) return;
        if (threadIdx.x == 0) {
            __threadfence();
            const unsigned round = atomicAdd(counter, rank == 0 ? ROUND - (size - 1) : 1u) / ROUND;
            while (*(volatile unsigned*)counter / ROUND == round) SPIN();
            __threadfence();
        }
        __syncthreads();
    }
};
