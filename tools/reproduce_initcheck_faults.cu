// A plain CUDA program that fails only under compute-sanitizer's initcheck. Each thread has its own
// stream and allocations, and reads only memory that it has written.
//
//   nvcc tools/reproduce_initcheck_faults.cu -o reproduce
//   compute-sanitizer --tool initcheck ./reproduce 3000
//
// The argument is the number of allocations that a thread makes before it frees them. Both faults
// depend on timing: reports of uninitialized reads are common, and an illegal address is rare.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr int BLOCK_SIZE = 256, THREAD_COUNT = 4, COPY_COUNT = 4;
constexpr std::chrono::seconds DURATION(30);

__global__ void fill_array(int* output, int count) {
  int index = blockIdx.x * BLOCK_SIZE + threadIdx.x;
  if (index < count) output[index] = index;
}

__global__ void copy_array(int* output, const int* input, int count) {
  int index = blockIdx.x * BLOCK_SIZE + threadIdx.x;
  if (index < count) output[index] = input[index];
}

static void check_status(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(status));
  _Exit(1);
}

static void run_thread(int thread_index, size_t max_allocation_count) {
  cudaStream_t stream;
  check_status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  std::vector<int*> allocations;
  auto allocate_array = [&](int count) {
    check_status(cudaMalloc(&allocations.emplace_back(), count * sizeof(int)));
    return allocations.back();
  };
  auto deadline = std::chrono::steady_clock::now() + DURATION;
  for (int iteration = 0; std::chrono::steady_clock::now() < deadline; ++iteration) {
    int count = 100 << (iteration + thread_index) % 14, grid_size = count / BLOCK_SIZE + 1;
    int* input = allocate_array(count);
    fill_array<<<grid_size, BLOCK_SIZE, 0, stream>>>(input, count);
    for (int copy = 0; copy < COPY_COUNT; ++copy) {
      int* output = allocate_array(count);
      copy_array<<<grid_size, BLOCK_SIZE, 0, stream>>>(output, input, count);
    }
    if (allocations.size() <= max_allocation_count) continue;
    check_status(cudaStreamSynchronize(stream));
    for (int* allocation : allocations) check_status(cudaFree(allocation));
    allocations.clear();
  }
  check_status(cudaStreamSynchronize(stream));
}

int main(int argument_count, char** arguments) {
  size_t max_allocation_count = argument_count > 1 ? atoi(arguments[1]) : 3000;
  std::vector<std::thread> threads;
  for (int index = 0; index < THREAD_COUNT; ++index) {
    threads.emplace_back(run_thread, index, max_allocation_count);
  }
  for (std::thread& thread : threads) thread.join();
}
