// What all the kernels share. `.ci/ptx --write` compiles each .cu file to its .ptx, with clang and
// no CUDA toolkit.

#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE static inline __attribute__((device, always_inline))

typedef unsigned int u32;
typedef unsigned long long u64;
typedef u32 quad __attribute__((ext_vector_type(4)));

DEVICE u32 thread() {
    return __nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x();
}

DEVICE u32 threads() { return __nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_ntid_x(); }

// Keep in step with `word` in src/probe/cuda/pattern.rs.
DEVICE u32 pattern(u32 index, u32 seed) {
    u32 x = index * 0x9e3779b1u ^ seed;
    x ^= x >> 15;
    return x == 0 || x == ~0u ? 0x5a5a5a5au : x;
}
