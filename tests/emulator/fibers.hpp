// CUDA's execution model on one CPU thread: blocks run in sequence, and a block's threads are
// fibers.
#pragma once
#include <cstdint>
#include <functional>

#ifndef __x86_64__
#error "the emulator switches fibers in x86-64 assembly"
#endif

// Saves the stack pointer to `*saved_stack_pointer`, and resumes the fiber at `next_stack_pointer`.
// It replaces `swapcontext`, which makes a system call at every switch.
extern "C" void switch_fiber(void** saved_stack_pointer, void* next_stack_pointer);
asm(R"(
.text
.globl switch_fiber
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

struct Dim1 {
  unsigned x;
};
inline Dim1 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr unsigned MAX_THREADS_PER_BLOCK = 256, WARP_SIZE = 32, STACK_WORDS = 4096;

struct Barrier {
  unsigned live_count;  // the threads that have not returned from the kernel
  unsigned arrived_count;
  unsigned generation;

  void release_if_complete() {
    if (arrived_count != live_count) return;
    arrived_count = 0;
    ++generation;
  }
};

alignas(16) inline void* stacks[MAX_THREADS_PER_BLOCK][STACK_WORDS];
// The saved stack pointer of each fiber, which is null once the fiber has finished.
inline void* fiber_stack_pointers[MAX_THREADS_PER_BLOCK];
inline void* scheduler_stack_pointer;
inline Barrier block_barrier, warp_barriers[MAX_THREADS_PER_BLOCK / WARP_SIZE];
inline const std::function<void()>* current_kernel;

inline Barrier& get_warp_barrier() { return warp_barriers[threadIdx.x / WARP_SIZE]; }

inline void arrive_and_wait(Barrier& barrier) {
  unsigned generation = barrier.generation;
  ++barrier.arrived_count;
  barrier.release_if_complete();
  while (barrier.generation == generation) {
    switch_fiber(&fiber_stack_pointers[threadIdx.x], scheduler_stack_pointer);
  }
}

[[noreturn]] inline void run_fiber() {
  (*current_kernel)();
  for (Barrier* barrier : {&block_barrier, &get_warp_barrier()}) {
    --barrier->live_count;
    barrier->release_if_complete();
  }
  void* discarded_stack_pointer;
  fiber_stack_pointers[threadIdx.x] = nullptr;
  switch_fiber(&discarded_stack_pointer, scheduler_stack_pointer);
  __builtin_unreachable();
}

inline void run_grid(unsigned block_count, unsigned thread_count,
                     const std::function<void()>& kernel) {
  current_kernel = &kernel;
  gridDim.x = block_count;
  blockDim.x = thread_count;
  for (blockIdx.x = 0; blockIdx.x < block_count; ++blockIdx.x) {
    block_barrier = {thread_count, 0, 0};
    for (Barrier& barrier : warp_barriers) barrier = {WARP_SIZE, 0, 0};
    for (unsigned thread = 0; thread < thread_count; ++thread) {
      // `switch_fiber` pops six registers, and then returns into `run_fiber`.
      stacks[thread][STACK_WORDS - 2] = reinterpret_cast<void*>(run_fiber);
      fiber_stack_pointers[thread] = &stacks[thread][STACK_WORDS - 8];
    }
    while (block_barrier.live_count) {
      // Descending order exposes a kernel that relies on its threads running in ascending order.
      for (threadIdx.x = thread_count; threadIdx.x-- > 0;) {
        void* stack_pointer = fiber_stack_pointers[threadIdx.x];
        if (stack_pointer) switch_fiber(&scheduler_stack_pointer, stack_pointer);
      }
    }
  }
}

// Returns the `value` of every lane of the warp. It is double-buffered, so one barrier suffices.
inline const uint64_t* gather_warp_values(uint64_t value) {
  static uint64_t buffers[2][MAX_THREADS_PER_BLOCK];
  uint64_t* buffer = buffers[get_warp_barrier().generation % 2];
  buffer[threadIdx.x] = value;
  arrive_and_wait(get_warp_barrier());
  return buffer + threadIdx.x / WARP_SIZE * WARP_SIZE;
}

// Returns a bit for each lane whose `value` equals this lane's `expected`.
inline unsigned match_warp_values(uint64_t value, uint64_t expected) {
  const uint64_t* values = gather_warp_values(value);
  unsigned lanes = 0;
  for (unsigned lane = 0; lane < WARP_SIZE; ++lane)
    lanes |= unsigned(values[lane] == expected) << lane;
  return lanes;
}

}  // namespace emulator
