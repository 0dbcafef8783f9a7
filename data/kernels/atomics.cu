// System-scope atomics, which exist from Pascal on. No earlier GPU claims atomics on a peer.

#include "common.h"

// Two GPUs, one for each `side`, together turn the inverse of the pattern into the pattern. Two
// threads on each GPU each add one byte of the difference to the same word, so a lost, repeated or
// torn addition leaves the word wrong. Each thread splits its addition into several, so that the
// first kernel is still running when the second starts.
KERNEL add(u32 *data, u32 quads, u32 seed, u32 side) {
    const u32 instalments = 16;
    for (u32 i = thread(); i < 8 * quads; i += threads()) {
        const u32 index = i / 2, expected = pattern(index, seed);
        const u32 part = (expected - ~expected) & 0xffu << 8 * (2 * side + i % 2);
#pragma unroll 1
        for (u32 k = 1; k <= instalments; k++) {
            const u32 amount = k < instalments ? expected : part - (instalments - 1) * expected;
            asm volatile("red.sys.add.u32 [%0], %1;" ::"l"(data + index), "r"(amount));
        }
    }
}
