// Stands in for libnvidia-ml.so.1, with NVIDIA's own declarations. It has one GPU, on which things
// happen as files appear in the directory NVML_STAND_IN.
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>

static int gpu;

static unsigned long long number_in(const char* name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("NVML_STAND_IN"), name);
  unsigned long long number = 0;
  FILE* file = fopen(path, "r");
  if (file == NULL) return 0;
  if (fscanf(file, "%llu", &number) != 1) number = 0;
  fclose(file);
  return number;
}

nvmlReturn_t nvmlInit_v2(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  if (uuid[0] != 'G') return NVML_ERROR_NOT_FOUND;
  *device = (nvmlDevice_t)&gpu;
  return NVML_SUCCESS;
}

// As under MIG.
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* use) {
  if (number_in("mig") != 0) return NVML_ERROR_NOT_SUPPORTED;
  *use = (nvmlUtilization_t){.gpu = 87, .memory = 12};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  *memory = (nvmlMemory_t){.total = 80ULL << 30, .free = 50ULL << 30, .used = 30ULL << 30};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* heat) {
  if (heat->version != nvmlTemperature_v1 || heat->sensorType != NVML_TEMPERATURE_GPU)
    return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  heat->temperature = 71;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  *milliwatts = 350500;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* why) {
  *why = nvmlClocksEventReasonGpuIdle |
         (number_in("hot") != 0 ? nvmlClocksEventReasonSwThermalSlowdown : 0);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t counter, unsigned long long* count) {
  if (type != NVML_MEMORY_ERROR_TYPE_UNCORRECTED || counter != NVML_VOLATILE_ECC)
    return NVML_ERROR_INVALID_ARGUMENT;
  // Two are from before the job.
  *count = 2 + number_in("ecc");
  return number_in("lost") != 0 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = (nvmlEventSet_t)&gpu;
  return NVML_SUCCESS;
}

static unsigned long long wanted;

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  wanted = types;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned timeout) {
  static unsigned long long told;
  const unsigned long long xid = number_in("xid");
  if (xid == told || (wanted & nvmlEventTypeXidCriticalError) == 0) return NVML_ERROR_TIMEOUT;
  *event = (nvmlEventData_t){(nvmlDevice_t)&gpu, nvmlEventTypeXidCriticalError, told = xid};
  return NVML_SUCCESS;
}
