/* Calls that can run at once never share counters, and a graph gets nothing but the kernel. */
#include <string.h>
#include <unistd.h>

#include "probe.h"
#include "require.h"

static void call(uint64_t* report, cudaStream_t stream) {
  const probe_info* info = probe_describe();
  const probe_strides s = {0, 0, info->head_dim};
  const probe_problem problem = {1, 1, 1, info->q_heads, info->kv_heads, info->head_dim, s,
                                 s, s, s};
  const probe_status status =
      probe_forward(&problem, report, report, report, report, NULL, 0, stream);
  if (status != PROBE_OK) puts(probe_last_error());
  REQUIRE(status == PROBE_OK);
}

static uint64_t counters_in(const uint64_t* report) {
  uint64_t address_and_sum[2];
  CUDA(cudaDeviceSynchronize());
  CUDA(cudaMemcpy(address_and_sum, report, sizeof address_and_sum, cudaMemcpyDeviceToHost));
  REQUIRE(address_and_sum[0] != 0 && address_and_sum[1] == 0);
  return address_and_sum[0];
}

static uint64_t counters_of(cudaStream_t stream, uint64_t* report) {
  call(report, stream);
  return counters_in(report);
}

/* Two calls side by side, reporting to `first` and `second`. Only the executable graph survives. */
static cudaGraphExec_t run_fork(const cudaStream_t streams[2], uint64_t* first, uint64_t* second) {
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  size_t nodes = 0;
  CUDA(cudaEventCreate(&event));
  CUDA(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
  CUDA(cudaEventRecord(event, streams[0]));
  CUDA(cudaStreamWaitEvent(streams[1], event, 0));
  call(first, streams[0]);
  call(second, streams[1]);
  CUDA(cudaEventRecord(event, streams[1]));
  CUDA(cudaStreamWaitEvent(streams[0], event, 0));
  CUDA(cudaStreamEndCapture(streams[0], &graph));
  CUDA(cudaGraphGetNodes(graph, NULL, &nodes));
  REQUIRE(nodes == 2);
  CUDA(cudaGraphInstantiate(&executable, graph, 0));
  CUDA(cudaGraphDestroy(graph));
  CUDA(cudaEventDestroy(event));
  CUDA(cudaGraphLaunch(executable, streams[0]));
  return executable;
}

int main(void) {
  skip_without_gpu(probe_describe()->capability);
  cudaStream_t streams[2];
  uint64_t* reports[2];
  for (int i = 0; i < 2; ++i) {
    CUDA(cudaStreamCreate(&streams[i]));
    CUDA(cudaMalloc((void**)&reports[i], 1 << 16));
  }

  /* The library's first call is captured, and there are enough graphs to outgrow its first slab. */
  enum { kGraphs = 70 };
  cudaGraphExec_t graphs[kGraphs];
  uint64_t seen[2 * kGraphs + 4];
  int count = 0;
  for (int i = 0; i < kGraphs; ++i) {
    graphs[i] = run_fork(streams, reports[0], reports[1]);
    seen[count++] = counters_in(reports[0]);
    seen[count++] = counters_in(reports[1]);
  }
  const cudaStream_t eager[] = {streams[0], streams[1], NULL, cudaStreamPerThread};
  for (int i = 0; i < 4; ++i) {
    seen[count++] = counters_of(eager[i], reports[0]);
    REQUIRE(counters_of(eager[i], reports[1]) == seen[count - 1]);
  }
  for (int i = 0; i < count; ++i) {
    for (int j = 0; j < i; ++j) REQUIRE(seen[i] != seen[j]);
  }

  /* A destroyed graph's counters come back, when CUDA's own thread gets to it. */
  CUDA(cudaGraphExecDestroy(graphs[0]));
  for (int tries = 0;; ++tries) {
    REQUIRE(tries < 100);
    usleep(50000);
    run_fork(streams, reports[0], reports[1]);
    const uint64_t next = counters_in(reports[0]), after = counters_in(reports[1]);
    if (next == seen[0] || after == seen[0]) break;
  }

  /* The probe's grid.y is kv_len, so this size has no valid plan. */
  const probe_info* info = probe_describe();
  const probe_strides s = {0, 64, 64};
  const probe_problem tall = {1, 1, 65536, info->q_heads, info->kv_heads, info->head_dim, s,
                              s, s, s};
  size_t bytes = 0;
  REQUIRE(probe_scratch_bytes(&tall, &bytes) == PROBE_INVALID_ARGUMENT);
  REQUIRE(strstr(probe_last_error(), "grid.y of report") != NULL);
  puts("counters are private to each stream and graph, and are reused");
  return 0;
}
