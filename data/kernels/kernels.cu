// The kernels of the live test, for every GPU from Kepler on.

#include "common.h"

// Keep in step with `Tally` in src/probe/cuda/pattern.rs. It counts the right words rather than the
// wrong ones, so that a kernel which never ran cannot pass.
struct Tally {
    u64 right, ones, zeros, untouched;
    // The first wrong word: its inverted index in the high 32 bits and its value in the low 32, so
    // that the maximum over all threads is the earliest word.
    u64 first;
};

DEVICE void count(u64 *total, u64 amount) {
    if (amount) asm volatile("red.add.u64 [%0], %1;" ::"l"(total), "l"(amount));
}

// Writes the pattern. If `flip` is all ones, writes its inverse, which marks a destination as
// untouched.
KERNEL fill(quad *data, u32 quads, u32 seed, u32 flip) {
    for (u32 i = thread(); i < quads; i += threads()) {
        quad value;
#pragma unroll
        for (u32 k = 0; k < 4; k++) value[k] = pattern(4 * i + k, seed) ^ flip;
        data[i] = value;
    }
}

// Several loads are in flight for each thread, to hide the latency of the link.
KERNEL copy(quad *to, const quad *from, u32 quads) {
    const u32 depth = 8, stride = threads();
    u32 i = thread();
    for (; i + (depth - 1) * stride < quads; i += depth * stride) {
        quad held[depth];
#pragma unroll
        for (u32 k = 0; k < depth; k++) held[k] = from[i + k * stride];
#pragma unroll
        for (u32 k = 0; k < depth; k++) to[i + k * stride] = held[k];
    }
    for (; i < quads; i += stride) to[i] = from[i];
}

// One thread's share of a tally.
struct Share {
    u32 right, ones, zeros, untouched;
    u64 first;
};

DEVICE void compare(Share &share, u32 index, u32 found, u32 seed) {
    const u32 expected = pattern(index, seed);
    share.right += found == expected;
    share.ones += found == ~0u;
    share.zeros += found == 0;
    share.untouched += found == ~expected;
    if (found != expected && !share.first) share.first = (u64)~index << 32 | found;
}

DEVICE void hand_in(const Share &share, Tally *tally) {
    count(&tally->right, share.right);
    count(&tally->ones, share.ones);
    count(&tally->zeros, share.zeros);
    count(&tally->untouched, share.untouched);
    if (share.first) asm volatile("red.max.u64 [%0], %1;" ::"l"(&tally->first), "l"(share.first));
}

KERNEL check(const quad *data, u32 quads, u32 seed, Tally *tally) {
    Share share = {};
    for (u32 i = thread(); i < quads; i += threads()) {
        const quad value = data[i];
#pragma unroll
        for (u32 k = 0; k < 4; k++) compare(share, 4 * i + k, value[k], seed);
    }
    hand_in(share, tally);
}

// Measures latency: one thread makes loads that each depend on the previous one. No word of the
// pattern is zero, so while the data is right, adding `found == 0` to the address only creates that
// dependency.
KERNEL chase(const volatile u32 *data, u32 loads, u32 stride, u32 seed, Tally *tally) {
    Share share = {};
    u32 found = 1;
#pragma unroll 1
    for (u32 i = 0; i < loads; i++) {
        found = data[i * stride + (found == 0)];
        compare(share, i * stride, found, seed);
    }
    hand_in(share, tally);
}

// `send` and `receive` run at once, as one block each on two GPUs. A message has a word for each
// thread, and the first is its flag. The word after the last message says that the receiver is
// running. A flag is raised when it holds its word of the pattern.

// Whether every thread saw the flag within 50 ms.
DEVICE bool await(const volatile u32 *data, u32 flag, u32 seed) {
    u64 start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    bool raised;
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        raised = data[flag] == pattern(flag, seed);
    } while (!raised && now - start < 50000000);
    return __nvvm_bar0_and(raised);
}

KERNEL send(volatile u32 *data, u32 words, u32 seed) {
    await(data, words, seed);
    for (u32 flag = 0; flag < words; flag += threads()) {
        if (thread()) data[flag + thread()] = pattern(flag + thread(), seed);
        __nvvm_membar_sys();
        __syncthreads();
        if (!thread()) data[flag] = pattern(flag, seed);
    }
}

// Stops at the first flag that is not raised in time, so the tally counts only the messages that
// were announced.
KERNEL receive(volatile u32 *data, u32 words, u32 seed, Tally *tally) {
    Share share = {};
    if (!thread()) data[words] = pattern(words, seed);
    __nvvm_membar_sys();
    for (u32 flag = 0; flag < words && await(data, flag, seed); flag += threads()) {
        __nvvm_membar_gl();
        compare(share, flag + thread(), data[flag + thread()], seed);
    }
    hand_in(share, tally);
}
