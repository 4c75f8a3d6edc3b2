/* Stands in for driver 525 and an H100, and runs nothing. It has only functions of CUDA 12.0, and
   none that synchronises or releases the whole context. */
#include <stdint.h>
#include <string.h>

#define DOES_NOTHING(name) int name(void) { return 0; }
#define GIVES_A_HANDLE(name) int name(uint64_t *handle) { return *handle = 1024, 0; }

DOES_NOTHING(cuInit) DOES_NOTHING(cuCtxSetCurrent) DOES_NOTHING(cuFuncSetAttribute)
DOES_NOTHING(cuLaunchKernel) DOES_NOTHING(cuStreamBeginCapture_v2) DOES_NOTHING(cuStreamEndCapture)
DOES_NOTHING(cuGraphLaunch) DOES_NOTHING(cuGraphDestroy) DOES_NOTHING(cuGraphExecDestroy)
DOES_NOTHING(cuEventRecord) DOES_NOTHING(cuEventSynchronize) DOES_NOTHING(cuEventDestroy_v2)
DOES_NOTHING(cuStreamSynchronize) DOES_NOTHING(cuStreamDestroy_v2) DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuMemcpyHtoDAsync_v2) DOES_NOTHING(cuMemFree_v2) DOES_NOTHING(cuStreamWaitEvent)
GIVES_A_HANDLE(cuDevicePrimaryCtxRetain) GIVES_A_HANDLE(cuCtxGetCurrent) GIVES_A_HANDLE(cuEventCreate)
GIVES_A_HANDLE(cuStreamCreate) GIVES_A_HANDLE(cuMemAlloc_v2) GIVES_A_HANDLE(cuModuleLoadData)
GIVES_A_HANDLE(cuModuleGetFunction) GIVES_A_HANDLE(cuGraphInstantiateWithFlags)

int cuDeviceGet(int *device) { return *device = 0; }
int cuDeviceGetName(char *name) { return strcpy(name, "stand-in"), 0; }
/* Number 75 is the compute capability's major part. */
int cuDeviceGetAttribute(int *value, int attribute) { return *value = attribute == 75 ? 9 : 0, 0; }
int cuTensorMapEncodeTiled(void *map) { return (uintptr_t)map % 128 != 0; }
int cuEventElapsedTime(float *milliseconds) { return *milliseconds = 1.5f, 0; }
